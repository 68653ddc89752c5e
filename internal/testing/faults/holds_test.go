package faults

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// holdInMidRun places a hold on everything from another process, once a slow apply has done its first batch.
// No batch may begin after that. It returns how many items the run has on record as done.
func (tr *trial) holdInMidRun() (done int64) {
	tr.t.Helper()
	log := storetest.BenchOn(tr.t, tr.dir)
	tr.mustRun("audit", "key")
	_, wait := tr.start(nil, "apply", "--yes")
	isOutcome := func(r audit.Record) bool { return r.Type == audit.Outcome }
	err := retry.Do(tr.t.Context(), localserver.Polling(hung), func() error {
		if !slices.ContainsFunc(log.Records(), isOutcome) {
			return errors.New("no batch was done")
		}
		return nil
	})
	if err != nil {
		tr.t.Fatalf("%v:\n%s", err, wait().output)
	}
	var report legalhold.Report
	must(tr.t, json.Unmarshal([]byte(tr.mustRun("hold", "add", "case", "--store", storetest.StoreName, "--reason", "a dispute", "--json")), &report))
	applied := wait()
	if applied.code != 0 || report.Matched == nil || report.Matched.Items == 0 {
		tr.t.Errorf("the hold gives %+v, and the run %d:\n%s", report, applied.code, applied.output)
	}
	held := false
	for _, record := range log.Records() {
		held = held || record.Type == audit.Hold
		if held && record.Type == audit.Intent {
			tr.t.Errorf("a batch began after the hold: %+v", record)
		}
		if record.Type == audit.Outcome {
			done += record.Done.Items
		}
	}
	return done
}

func TestHolds(t *testing.T) {
	program := buildProgram(t)
	for name, test := range map[string]func(*testing.T, *trial){
		"beside a run that has the lake's file locked": holdOnALockedLake,
		"on a Redis that is down":                      holdOnARedisThatIsDown,
		"one that is lost stops no saving":             lostHold,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, &trial{t: t, program: program, dir: t.TempDir()})
		})
	}
}

func holdOnALockedLake(t *testing.T, tr *trial) {
	if !sqldb.HasDuckDB() {
		t.Skip("this build cannot open a DuckDB file")
	}
	const snapshots = 60
	ctx := t.Context()
	data, path := blob.Place{Key: filepath.Join(tr.dir, "data") + "/"}, filepath.Join(tr.dir, "lake.ducklake")
	bucket, err := blob.Open(ctx, data, blob.Options{})
	must(t, err)
	defer bucket.Close()
	file, err := sqldb.OpenDuckDB(ctx, path, true)
	must(t, err)
	lake := &sample.Lake{DB: file, Data: data, Bucket: bucket}
	must(t, lake.Create(ctx, data.String(), daysAgo(100+snapshots)))
	for i := 1; i < snapshots; i++ {
		must(t, lake.Commit(ctx, daysAgo(100+snapshots-i), func(c *sample.Commit) { c.Insert("orders", sample.Row{ID: 1, Customer: "ann"}) }))
	}
	must(t, file.Close())

	tr.writePolicy(storetest.Policy("ducklake", "catalog: lake.ducklake\nsnapshots: {older_than: 30d}\nrate: 4/s"))
	done := tr.holdInMidRun()
	file, err = sqldb.OpenDuckDB(ctx, path, false)
	must(t, err)
	defer file.Close()
	left, err := sqldb.Column[int64](ctx, file, "SELECT snapshot_id FROM "+lake.Name("snapshot"))
	must(t, err)
	if int64(len(left)) != snapshots-done || len(left) == 1 {
		t.Errorf("%d snapshots are left, and the log has %d as expired", len(left), done)
	}
}

func holdOnARedisThatIsDown(t *testing.T, tr *trial) {
	server := testserver.Redis(t, "redis-server")
	tr.writePolicy(storetest.Policy("redis", "url: "+server.URL()+"\nkeys: [{match: 'run_*', ttl: 1h}]"))
	server.Process.Kill()
	_, wait := tr.start(nil, "hold", "add", "case", "--store", storetest.StoreName, "--match", "run_1", "--reason", "a dispute")
	placed := wait()
	if placed.code != 1 || !strings.Contains(placed.stdout, "Hold case is in force") {
		t.Fatalf("hold add exits with %d:\n%s", placed.code, placed.output)
	}
	server.Restart()
	server.Must("mset", "run_1", "held", "run_2", "free")
	tr.mustRun("apply", "--yes")
	held, free := server.TTL(t.Context(), "run_1").Val(), server.TTL(t.Context(), "run_2").Val()
	if held > 0 || free < 0 {
		t.Errorf("the held key has %v to live, and the other %v", held, free)
	}
}

func lostHold(t *testing.T, tr *trial) {
	departed, memory, events := testserver.Redis(t, "redis-server"), testserver.Redis(t, "redis-server"), jetstreamScenario(t)
	tr.writePolicy(storetest.Policy("redis", "url: "+departed.URL()))
	tr.mustRun("hold", "add", "case", "--store", storetest.StoreName, "--reason", "a dispute")

	memory.Must("set", "thread_1", "in use", "ex", 600)
	tr.writePolicy(strings.Replace(storetest.Policy(events.kind, events.keys), storetest.StoreName, "events", 1) +
		fmt.Sprintf("  memory: {kind: redis, url: %q, keys: [{match: 'thread_*', ttl: 30d, sliding: true}]}\narchives: {cold: {url: cold}}\n", memory.URL()))
	_, wait := tr.start(nil, "apply", "--yes")
	applied := wait()
	if applied.code != 1 || !strings.Contains(applied.output, "can no longer be matched") {
		t.Errorf("apply exits with %d:\n%s", applied.code, applied.output)
	}
	ttl := memory.TTL(t.Context(), "thread_1").Val()
	if ttl > 0 && ttl < 29*24*time.Hour {
		t.Errorf("the key in use has %v to live", ttl)
	}
	tr.scenario = events
	tr.requireAll("under the lost hold", events.due, events.kept)
	tr.requireArchived(slices.Concat(events.due, events.kept))
}
