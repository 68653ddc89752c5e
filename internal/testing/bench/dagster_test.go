package bench

import (
	"fmt"
	"testing"
	"time"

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

func TestDagster(t *testing.T) {
	rows, now := scaled(t, 1_000_000), time.Now()
	const remaining = "SELECT count(*) || ' rows, ' || md5(string_agg(id::text, ',' ORDER BY id)) FROM event_logs"

	theirs := newDagster(t, rows, now)
	var baseline cost
	recipe := watchTransactions(t, theirs.DB, func() { baseline = timed(func() { execAll(t, theirs.DB, dagsterRecipe...) }) })

	db := newDagster(t, rows, now)
	// The recipe deletes every planned materialization, and both sides must leave the same rows.
	p := newProject(t, "dagster", "stores: {pipelines: {kind: dagster, url: %q, protect: {partition_status: false}}}", db.URL())
	var ours cost
	var deleted int
	seen := watchTransactions(t, db.DB, func() { ours, deleted = p.apply() })
	second, deletedAgain := p.apply()

	same(t, "what is left", value[string](t, db.DB, remaining), value[string](t, theirs.DB, remaining))
	same(t, "rows reported as deleted", deleted, rows-value[int](t, db.DB, "SELECT count(*) FROM event_logs"))
	same(t, "rows deleted by the second run", deletedAgain, 0)
	p.verifyLog()

	shorter, again := ratio(recipe.longest, seen.longest), ratio(ours.wall, second.wall)
	printRow(fmt.Sprintf("Dagster: %s rows, %d%% due", count(rows), deleted*100/rows), ours, baseline.of("Four DELETEs"), speed(ours, baseline, 2),
		against(fmt.Sprintf("longest transaction %s, %.0fx shorter", lasting(seen.longest), shorter), "50x", shorter >= 50),
		against(fmt.Sprintf("second run %s, 1/%.0f of the first", lasting(second.wall), again), "under 1/20", again > 20))
}
