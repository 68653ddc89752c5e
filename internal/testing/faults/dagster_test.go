package faults

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// Stop is PostgreSQL's immediate shutdown, which takes its backends along and needs crash recovery.
func dagsterOnPostgres(t *testing.T) *scenario {
	return dagsterScenario(t, testserver.Postgres(t)).crashes(t, "initdb", (*localserver.Server).Stop)
}

func dagsterOnMySQL(t *testing.T) *scenario {
	return dagsterScenario(t, testserver.MySQL(t)).crashes(t, "mariadb-install-db", (*localserver.Server).Kill)
}

// dagsterScenario names a row by its id, or by its run if the writer made it.
func dagsterScenario(t *testing.T, db testserver.Database) *scenario {
	ctx, instance := t.Context(), sample.Instance{Server: db.DB}
	w := &scenario{kind: "dagster", address: db.Address, keys: "url: " + db.URL() + "\narchive: {to: cold}"}
	if *rounds > 0 { // a stall in this takes 36 times as long to notice
		w.keys += "\nreclaim: vacuum"
	}
	w.changing = regexp.MustCompile(`(?i)\bcommit\b`)
	must(t, instance.Create(ctx))
	id := 0
	for i, days := range []int{90, 80, 45, 10, 1} {
		run := sample.Run{ID: fmt.Sprint("run-", i), Status: "SUCCESS"}
		for range 3 {
			for _, e := range []struct {
				level, window int
				kind          string
			}{{10, 7, ""}, {20, 60, ""}, {30, 60, ""}, {40, 999, ""}, {10, 30, "ENGINE_EVENT"}, {10, 999, "STEP_SUCCESS"}} {
				run.Events = append(run.Events, sample.Event{Time: daysAgo(days), Level: e.level, Type: e.kind, Message: "text"})
				id++
				w.add(days >= e.window, fmt.Sprint("row/", id))
			}
		}
		must(t, instance.Add(ctx, run))
	}
	w.present = func() ([]string, error) {
		return sqldb.Column[string](ctx, db, "SELECT CASE WHEN run_id LIKE 'run-%' THEN concat('row/', id) ELSE run_id END FROM event_logs")
	}
	w.write = func(name string) ([]string, error) {
		return []string{name}, instance.Add(ctx, sample.Run{ID: name, Status: "SUCCESS", Events: []sample.Event{{Time: time.Now(), Level: 10, Message: "text"}}})
	}
	w.logged = func(_ audit.Record, item retention.Item) (names []string) {
		var data struct{ IDs string }
		must(t, json.Unmarshal(item.Data, &data))
		for ids := range strings.SplitSeq(data.IDs, ",") {
			names = append(names, span("row/", ids, "..")...)
		}
		return names
	}
	w.archived = func(r retention.Record) string { return fmt.Sprint("row/", r.Seq) }
	return w
}
