package faults

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/store/sql"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// In these scenarios the things are archived records. The hourly runs of an earlier day have archived three logins each.

const (
	// crowd is the fewest segments that keeptil merges.
	crowd = 8
	// unmerged is a thing that exists for as long as there is such a crowd.
	unmerged = "small segments"
)

// past is the archive of one table.
type past struct {
	*scenario
	db  database
	day time.Time
	// byTime has the due things of each segment, under the time in its name. A rewrite keeps that time.
	byTime map[string][]string
}

// segmentsToMerge has a day of small segments, whose records must all stay.
func segmentsToMerge(w *scenario) {
	h := newPast(w, 2, 10*retention.Day)
	w.add(true, unmerged)
	w.logged = func(*entry, retention.Item) []string { return []string{unmerged} }
	w.prepare = func(tr *trial) { h.runOn(tr, crowd+1, false, func(int) bool { return false }) }
}

// segmentsHeldInPart are past their keep, and each has one held record, so each is rewritten.
func segmentsHeldInPart(w *scenario) {
	h := newPast(w, 15, 10*retention.Day)
	w.prepare = func(tr *trial) {
		h.runOn(tr, 3, false, func(id int) bool { return id%10 != 1 })
		tr.mustRun("hold", "add", "standing", "--store", w.name, "--match", "main.logins/?1", "--reason", "a dispute")
		w.promises[0].overdue = w.due
	}
}

// segmentExpiredInPart is a merged segment whose first four parts are past their keep.
func segmentExpiredInPart(w *scenario) {
	const daysOld = 10
	h := newPast(w, daysOld, time.Since(midnight(daysOld).Add(4*time.Hour+30*time.Minute)))
	w.prepare = func(tr *trial) { h.runOn(tr, crowd, true, func(id int) bool { return id/10 <= 4 }) }
}

func midnight(days int) time.Time {
	return time.Now().UTC().Truncate(retention.Day).AddDate(0, 0, -days)
}

func newPast(w *scenario, daysOld int, keep time.Duration) *past {
	h := &past{scenario: w, db: w.appInSQLite(), day: midnight(daysOld), byTime: map[string][]string{}}
	w.kind = "sql"
	w.keep = fmt.Sprintf("%dmin", int(keep.Minutes()))
	w.rules = "tables: [{name: logins, table: logins, time: {column: at, as: seconds}, older_than: 30d, archive: {to: cold}}]"
	w.hold.patterns = []string{"main.logins/?2"}
	w.promise("logins", "created", 30+10)
	must(w.t, h.db.exec(w.ctx(), loginsTable))
	w.archived = func(r retention.Record) string { return strings.TrimPrefix(string(r.Name), "main.") }
	w.logged = func(_ *entry, item retention.Item) []string { return h.byTime[timeInName(string(item.ID))] }
	w.present = h.read
	if w.has(erasing) {
		addAccounts(w, h.db)
	}
	return h
}

func timeInName(segment string) string {
	at, _, _ := strings.Cut(filepath.Base(segment), "-")
	return at
}

func (h *past) folder() string { return filepath.Join(h.archiveIn(filepath.Dir(h.dir)), "logins") }

// read also names each record that is stored twice, which is debris.
func (h *past) read() (names []string, err error) {
	byFile, err := segments(h.folder())
	for _, records := range byFile {
		for _, record := range records {
			addIf(!anyMark.Match(record.Data), &names, h.archived(record))
		}
	}
	for _, name := range repeated(names) {
		names = append(names, "a second copy of "+name)
	}
	addIf(len(byFile) >= crowd, &names, unmerged)
	return names, err
}

// runOn makes the history in this process, since the program has no other clock than the machine's.
func (h *past) runOn(tr *trial, hours int, thenMerge bool, isDue func(id int) bool) {
	text := tr.policy([]*scenario{h.scenario}, "merge: true", func(w *scenario) string { return w.rules })
	tr.writePolicy(text)
	p, err := policy.Parse(config.Source{File: "keeptil.yaml", Dir: tr.dir}, []byte(text), []config.Kind{sql.Kind})
	must(h.t, err)
	db, err := tr.openState()
	must(h.t, err)
	defer db.Close()
	e := &engine.Engine{Env: session.Env{Policy: p, State: db, Actor: "tester", Margins: session.DefaultMargins()}}
	applyAt := func(at time.Time) {
		shift := time.Until(at)
		e.Clock = func() time.Time { return time.Now().Add(shift) }
		report, err := e.Apply(h.ctx(), engine.ApplyRequest{Command: "apply", Stores: p.Stores})
		must(h.t, err)
		storetest.RequireOK(h.t, report)
	}
	const age = 60
	for hour := 1; hour <= hours; hour++ {
		var rows []string
		for id := 10*hour + 1; id <= 10*hour+3; id++ {
			name := fmt.Sprint("logins/", id)
			rows = append(rows, fmt.Sprintf("(%d, %d, NULL, 'text')", id, daysAgo(age).Unix()))
			h.add(isDue(id), name)
			h.promises[0].covers(age, name)
			addIf(id%10 == 2, &h.hold.covers, name)
		}
		// An erasure then rewrites a segment that is about to be merged.
		if h.has(erasing) && hour == 1 && slices.Contains(h.due, unmerged) {
			rows = append(rows, fmt.Sprintf("(1000, %d, %d, '%s')", daysAgo(age).Unix(), erased, erased.mark("login")))
		}
		must(h.t, h.db.exec(h.ctx(), "INSERT INTO logins VALUES "+strings.Join(rows, ", ")))
		applyAt(h.day.Add(time.Duration(hour) * time.Hour))
	}
	if thenMerge {
		applyAt(h.day.AddDate(0, 0, 2))
	}
	byFile, err := segments(h.folder())
	must(h.t, err)
	for path, records := range byFile {
		var names []string
		for _, record := range records {
			names = append(names, h.archived(record))
		}
		h.byTime[timeInName(path)] = among(names, h.due)
	}
}
