package faults

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func dagsterOnPostgres(w *scenario) { dagsterOnServer(w, w.postgres()) }

func dagsterOnMySQL(w *scenario) { dagsterOnServer(w, w.mysql()) }

func dagsterOnServer(w *scenario, db testserver.Database) {
	w.keys = "url: " + db.URL()
	dagsterScenario(w, sample.Instance{Server: db.DB})
}

func dagsterOnSQLite(w *scenario) {
	w.keys = fmt.Sprintf("home: %q", w.dir)
	dagsterScenario(w, sample.Instance{Home: w.dir})
}

// dagsterScenario names a row by its id, or by its run if the writer made it.
func dagsterScenario(w *scenario, instance sample.Instance) {
	ctx := w.ctx()
	w.kind = "dagster"
	if w.has(archiving) {
		w.rules = "archive: {to: cold}"
	}
	if *wanted+*oneTrial > 0 { // a stall in this takes 36 times as long to notice
		w.rules += "\nreclaim: vacuum"
	}
	w.changing = regexp.MustCompile(`(?i)\bcommit\b`)
	w.hold.patterns = []string{"run/run-1"}
	promises := map[int]*promise{10: w.promise("logs.debug", "created", 7), 20: w.promise("logs.info", "created", 60)}
	inFileOf := func(run string) database {
		return func(work func(*sqldb.DB) error) error { return instance.In(ctx, sample.FileOf(run), work) }
	}
	must(w.t, instance.Create(ctx))
	id := 0
	for i, days := range []int{90, 80, 45, 1} {
		run := sample.Run{ID: fmt.Sprint("run-", i), Status: "SUCCESS"}
		before := id
		for range 2 {
			for _, e := range []struct {
				level, window int
				kind          string
			}{{10, 7, ""}, {20, 60, ""}, {30, 60, ""}, {40, 999, ""}, {10, 30, "ENGINE_EVENT"}, {10, 999, "STEP_SUCCESS"}} {
				run.Events = append(run.Events, sample.Event{Time: daysAgo(days), Level: e.level, Type: e.kind, Message: "text"})
				id++
				name := fmt.Sprint("row/", id)
				w.add(days >= e.window, name)
				addIf(i == 1, &w.hold.covers, name)
				if e.kind == "" && promises[e.level] != nil {
					promises[e.level].covers(days, name)
				}
			}
		}
		must(w.t, instance.Add(ctx, run))
		if instance.Server == nil { // each file counts from 1
			must(w.t, inFileOf(run.ID).exec(ctx, fmt.Sprint("UPDATE event_logs SET id = id + ", before)))
		}
	}
	w.toArchive = w.due
	w.present = func() (names []string, err error) {
		files := []string{"on the server"}
		if instance.Server == nil {
			files, err = filepath.Glob(filepath.Join(w.dir, sample.FileOf("*-*")))
		}
		for _, file := range files {
			rows, err := inFileOf(strings.TrimSuffix(filepath.Base(file), ".db")).texts(ctx,
				"SELECT CASE WHEN run_id LIKE 'run-%' THEN concat('row/', id) ELSE run_id END FROM event_logs WHERE run_id NOT LIKE 'person%'")
			if err != nil {
				return nil, err
			}
			names = append(names, rows...)
		}
		return names, err
	}
	// On SQLite the writer adds to one run, since keeptil rightly complains of a file that has no tables yet.
	young := sample.Run{ID: live + "run", Status: "SUCCESS", Events: []sample.Event{{Time: time.Now(), Level: 10, Message: "text"}}}
	must(w.t, instance.Add(ctx, young))
	w.write = func(name string) ([]string, error) {
		return []string{name}, inFileOf(young.ID).exec(ctx, fmt.Sprintf(
			"INSERT INTO event_logs (run_id, event, timestamp) SELECT '%s', event, timestamp FROM event_logs WHERE run_id = '%s'", name, young.ID))
	}
	w.logged = func(_ *entry, item retention.Item) (names []string) {
		var data struct{ IDs string }
		must(w.t, json.Unmarshal(item.Data, &data))
		for ids := range strings.SplitSeq(data.IDs, ",") {
			addIf(ids != "", &names, span("row/", ids, "..")...)
		}
		return names
	}
	w.archived = func(r retention.Record) string {
		if !strings.HasPrefix(string(r.Name), "run/run-") {
			return string(r.Name)
		}
		return fmt.Sprint("row/", r.Seq)
	}
	if w.has(erasing) {
		addRunsOfPeople(w, instance)
	}
}

func addRunsOfPeople(w *scenario, instance sample.Instance) {
	for _, p := range everybody {
		must(w.t, instance.Add(w.ctx(), sample.Run{
			ID: fmt.Sprint("person", p), Status: "SUCCESS", Tags: map[string]string{"user_id": fmt.Sprint(p)},
			Events: []sample.Event{{Time: daysAgo(400), Level: 30, Message: p.mark("old")}, {Time: daysAgo(1), Level: 40, Message: p.mark("new")}},
		}))
	}
	w.people.keys = "personal: [{find: {user: user_id}}]"
	w.people.earlierRules = "default_rules: false\nlogs: {warning: 1y}\narchive: {to: cold}"
	w.people.dump = func() (string, error) {
		if instance.Server == nil {
			return dumpFiles(w.dir)
		}
		events, err := sqldb.Column[string](w.ctx(), instance.Server, "SELECT event FROM event_logs")
		return strings.Join(events, "\n"), err
	}
}
