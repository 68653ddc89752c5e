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
func (sh *shell) holdInMidRun() (done int64) {
	sh.t.Helper()
	log := storetest.BenchOn(sh.t, sh.dir)
	sh.mustRun("audit", "key")
	apply := sh.start(nil, "apply", "--yes")
	isOutcome := func(r audit.Record) bool { return r.Type == audit.Outcome }
	err := retry.Do(sh.t.Context(), localserver.Polling(hung), func() error {
		if !slices.ContainsFunc(log.Records(), isOutcome) {
			return errors.New("no batch was done")
		}
		return nil
	})
	if err != nil {
		sh.t.Fatalf("%v:\n%s", err, apply.wait().output)
	}
	var report legalhold.Report
	must(sh.t, json.Unmarshal([]byte(sh.mustRun("hold", "add", "case", "--store", storetest.StoreName, "--reason", "a dispute", "--json")), &report))
	applied := apply.wait()
	if applied.code != 0 || report.Matched == nil || report.Matched.Items == 0 {
		sh.t.Errorf("the hold gives %+v, and the run %d:\n%s", report, applied.code, applied.output)
	}
	held := false
	for _, record := range log.Records() {
		held = held || record.Type == audit.Hold
		if held && record.Type == audit.Intent {
			sh.t.Errorf("a batch began after the hold: %+v", record)
		}
		if record.Type == audit.Outcome {
			done += record.Done.Items
		}
	}
	return done
}

func TestHolds(t *testing.T) {
	program := buildProgram(t)
	for name, test := range map[string]func(*testing.T, *shell){
		"beside a run that has the lake's file locked": holdOnALockedLake,
		"on a Redis that is down":                      holdOnARedisThatIsDown,
		"one that is lost stops no saving":             lostHold,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newShell(t, program))
		})
	}
}

func holdOnALockedLake(t *testing.T, sh *shell) {
	if !sqldb.HasDuckDB() {
		t.Skip("this build cannot open a DuckDB file")
	}
	const snapshots = 60
	ctx := t.Context()
	data, path := blob.Place{Key: filepath.Join(sh.dir, "data") + "/"}, filepath.Join(sh.dir, "lake.ducklake")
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

	sh.writePolicy(storetest.Policy("ducklake", "catalog: lake.ducklake\nsnapshots: {older_than: 30d}\nrate: 4/s"))
	done := sh.holdInMidRun()
	file, err = sqldb.OpenDuckDB(ctx, path, false)
	must(t, err)
	defer file.Close()
	left, err := sqldb.Column[int64](ctx, file, "SELECT snapshot_id FROM "+lake.Name("snapshot"))
	must(t, err)
	if int64(len(left)) != snapshots-done || len(left) == 1 {
		t.Errorf("%d snapshots are left, and the log has %d as expired", len(left), done)
	}
}

func holdOnARedisThatIsDown(t *testing.T, sh *shell) {
	server := testserver.Redis(t, "redis-server")
	sh.writePolicy(storetest.Policy("redis", "url: "+server.URL()+"\nkeys: [{match: 'run_*', ttl: 1h}]"))
	server.Process.Kill()
	placed := sh.try("hold", "add", "case", "--store", storetest.StoreName, "--match", "run_1", "--reason", "a dispute")
	if placed.code != 1 || !strings.Contains(placed.stdout, "Hold case is in force") {
		t.Fatalf("hold add exits with %d:\n%s", placed.code, placed.output)
	}
	server.Restart()
	server.Must("mset", "run_1", "held", "run_2", "free")
	sh.mustRun("apply", "--yes")
	held, free := server.TTL(t.Context(), "run_1").Val(), server.TTL(t.Context(), "run_2").Val()
	if held > 0 || free < 0 {
		t.Errorf("the held key has %v to live, and the other %v", held, free)
	}
}

func lostHold(t *testing.T, sh *shell) {
	departed, memory, events := testserver.Redis(t, "redis-server"), testserver.Redis(t, "redis-server"), newScenario(t, "events", t.TempDir(), archiving, jetstreamScenario)
	sh.writePolicy(storetest.Policy("redis", "url: "+departed.URL()))
	sh.mustRun("hold", "add", "case", "--store", storetest.StoreName, "--reason", "a dispute")

	memory.Must("set", "thread_1", "in use", "ex", 600)
	sh.writePolicy("version: 1\nstores:\n" + events.section(events.rules) +
		fmt.Sprintf("  memory: {kind: redis, url: %q, keys: [{match: 'thread_*', ttl: 30d, sliding: true}]}\narchives: {cold: {url: cold}}\n", memory.URL()))
	applied := sh.try("apply", "--yes")
	if applied.code != 1 || !strings.Contains(applied.output, "can no longer be matched") {
		t.Errorf("apply exits with %d:\n%s", applied.code, applied.output)
	}
	ttl := memory.TTL(t.Context(), "thread_1").Val()
	if ttl > 0 && ttl < 29*24*time.Hour {
		t.Errorf("the key in use has %v to live", ttl)
	}
	sh.requireNone("missing under the lost hold", without(events.all(), events.observe()))
	sh.requireNone("not archived under the lost hold", without(events.all(), sh.archiveCat(events)))
}
