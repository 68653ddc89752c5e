package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// eventLog makes runs of 200 rows over 180 days; 55% of the rows are user logs. Dagster's recipe cuts at midnight
// and keeptil at the instant, so no row lies in a day on which they would differ.
const eventLog = `
INSERT INTO event_logs (id, run_id, event, dagster_event_type, "timestamp", step_key, asset_key, "partition")
SELECT id, run, format('{"__class__": "EventLogEntry", "dagster_event": %%s, "error_info": null, "level": %%s, "message": "", "pipeline_name": "etl", '
		'"run_id": "%%s", "step_key": "%%s", "timestamp": %%s, "user_message": "%%s"}',
		CASE WHEN kind IS NULL THEN 'null' ELSE format('{"__class__": "DagsterEvent", "event_specific_data": null, "event_type_value": "%%s", '
			'"logging_tags": {}, "message": "done", "pid": 7, "pipeline_name": "etl", "step_handle": {"__class__": "StepHandle", "key": "%%s", '
			'"solid_handle": {"__class__": "SolidHandle", "name": "%%2$s", "parent": null}}, "step_kind_value": "COMPUTE"}', kind, step) END,
		CASE WHEN slot < 7 OR kind IS NOT NULL THEN 10 WHEN slot < 10 THEN 20 WHEN id %% 60 < 40 THEN 30 ELSE 40 END,
		run, step, epoch, repeat(md5(id::text) || ' ', 6)),
	kind, to_timestamp(epoch) AT TIME ZONE 'UTC', step,
	CASE WHEN kind LIKE 'ASSET%%' THEN '["' || step || '"]' END, CASE WHEN kind LIKE 'ASSET%%' THEN day::text END
FROM generate_series(1, %[1]d) id,
	LATERAL (SELECT id %% 20 AS slot, md5(((id - 1) / 200)::text)::uuid::text AS run, 'step_' || id / 20 %% 10 AS step,
		(%[1]d - id) * 180::bigint / %[1]d AS day OFFSET 0) a,
	LATERAL (SELECT %[2]d - (day + (day IN (7, 30, 60))::int) * 86400 - 43200 + id %% 200 AS epoch,
		(ARRAY['ASSET_MATERIALIZATION_PLANNED', 'ENGINE_EVENT', 'HANDLED_OUTPUT', 'LOADED_INPUT', 'STEP_OUTPUT',
			'STEP_START', 'STEP_INPUT', 'ASSET_MATERIALIZATION', 'STEP_SUCCESS'])[slot - 10] AS kind OFFSET 0) b`

// dagsterRecipe is the four statements of Dagster's guide to database tuning, with keeptil's default event types.
var dagsterRecipe = []string{
	logsOfLevel(10, 7), logsOfLevel(20, 60), logsOfLevel(30, 60),
	`DELETE FROM event_logs WHERE "timestamp" < CURRENT_DATE - INTERVAL '30 days' AND dagster_event_type IN
		('ASSET_MATERIALIZATION_PLANNED', 'ENGINE_EVENT', 'HANDLED_OUTPUT', 'LOADED_INPUT', 'STEP_OUTPUT')`,
}

func logsOfLevel(level, days int) string {
	return fmt.Sprintf(`DELETE FROM event_logs WHERE dagster_event_type IS NULL AND event::jsonb->>'level' = '%d'
		AND "timestamp" < CURRENT_DATE - INTERVAL '%d days'`, level, days)
}

func newDagster(t *testing.T, rows int, now time.Time) testserver.Database {
	t.Helper()
	db := testserver.Postgres(t)
	must(t, sample.Instance{Server: db.DB}.Create(t.Context()))
	// A vacuum after one side's deletes would take a core from the other side.
	execAll(t, db.DB, "ALTER TABLE event_logs SET (autovacuum_enabled = off)", fmt.Sprintf(eventLog, rows, now.Unix()),
		"INSERT INTO runs (run_id, pipeline_name, status, run_body) SELECT run_id, 'etl', 'SUCCESS', '{}' FROM event_logs WHERE id % 200 = 0")
	settle(t, db.DB)
	return db
}

const remainingEvents = "SELECT count(*) || ' rows, ' || md5(string_agg(id::text, ',' ORDER BY id)) FROM event_logs"

// pruned is what keeptil's first and second run took, and what they left.
type pruned struct {
	first, second cost
	deleted       int
	// left has every row, and leftButPlanned those that are no planned materialization.
	left, leftButPlanned string
}

func (p *pruned) noteWhatIsLeft(t *testing.T, db *sqldb.DB) {
	t.Helper()
	p.left = value[string](t, db, remainingEvents)
	p.leftButPlanned = value[string](t, db, remainingEvents+" WHERE dagster_event_type IS DISTINCT FROM 'ASSET_MATERIALIZATION_PLANNED'")
	execAll(t, db, "DROP TABLE event_logs")
}

// pruneDagster has keeptil prune a new instance, with its first run inside around.
func pruneDagster(t *testing.T, rows int, now time.Time, protect string, around func(db *sqldb.DB, apply func())) (ours pruned) {
	db := newDagster(t, rows, now)
	p := newProject(t, "dagster", "stores: {pipelines: {kind: dagster, url: %q, protect: {%s}}}", db.URL(), protect)
	around(db.DB, func() { ours.first, ours.deleted = p.apply() })
	var deletedAgain int
	ours.second, deletedAgain = p.apply()
	same(t, "rows reported as deleted", ours.deleted, rows-value[int](t, db.DB, "SELECT count(*) FROM event_logs"))
	same(t, "rows deleted by the second run", deletedAgain, 0)
	p.verifyLog()
	ours.noteWhatIsLeft(t, db.DB)
	return ours
}

// The transactions are watched in a run of their own: the watcher would take a core from keeptil, and none from the recipe.
func TestDagster(t *testing.T) {
	rows, now := scaled(t, 1_000_000), time.Now()
	db := newDagster(t, rows, now)
	var theirs pruned
	recipe := watchTransactions(t, db.DB, func() { theirs.first = timed(func() { execAll(t, db.DB, dagsterRecipe...) }) })
	theirs.noteWhatIsLeft(t, db.DB)
	baseline := theirs.first.of("Four DELETEs")

	// The recipe deletes every planned materialization, and both sides must leave the same rows.
	unwatched := func(_ *sqldb.DB, apply func()) { apply() }
	ours := pruneDagster(t, rows, now, "partition_status: false", unwatched)
	same(t, "what is left", ours.left, theirs.left)

	byDefault := pruneDagster(t, rows, now, "", unwatched)
	same(t, "what the default policy leaves", byDefault.leftButPlanned, theirs.leftButPlanned)
	var seen transactions
	watched := pruneDagster(t, rows, now, "", func(db *sqldb.DB, apply func()) { seen = watchTransactions(t, db, apply) })
	same(t, "what the watched run leaves", watched.left, byDefault.left)

	again := ratio(ours.first.wall, ours.second.wall)
	printRow(fmt.Sprintf("Dagster: %s rows, %d%% due", count(rows), ours.deleted*100/rows), ours.first, baseline, speed(ours.first, theirs.first, 1.5),
		fmt.Sprintf("%.2fx with the default protections", ratio(theirs.first.wall, byDefault.first.wall)),
		against(fmt.Sprintf("longest transaction %s, %.0fx shorter", lasting(seen.longest), ratio(recipe.longest, seen.longest)),
			"100 ms or less", seen.longest <= 100*time.Millisecond),
		against(fmt.Sprintf("second run %s, 1/%.0f of the first", lasting(ours.second.wall), again), "under 1/20", again > 20))
}
