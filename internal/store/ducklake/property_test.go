package ducklake_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
)

// After any expiry and cleanup, every remaining snapshot has all its files, and no other file is left.
func TestRandomHistories(t *testing.T) {
	for i, dialect := range dialects {
		for n := range map[bool]int{true: 4, false: 1}[dialect == sqldb.SQLite] {
			seed := uint64(100*i + n)
			t.Run(fmt.Sprint(dialect, " seed ", seed), func(t *testing.T) {
				t.Chdir(t.TempDir())
				w, random := newWorld(t, dialect), rand.New(rand.NewPCG(seed, 1))
				for round := range 3 {
					w.open(func() {
						for step := range 12 {
							w.randomStep(random, 100-30*round-step)
						}
					})
					w.expireSome(random)
				}
			})
		}
	}
}

func (w *world) expireSome(random *rand.Rand) {
	before, versions := w.snapshots(), []string{"0"}
	left := slices.DeleteFunc(slices.Clone(before), func(id int64) bool {
		chosen := id == 0 || random.IntN(3) > 0
		if chosen {
			versions = append(versions, strconv.FormatInt(id, 10))
		}
		return chosen && id != w.Snapshot
	})
	stored := w.stored()
	w.verb("expire-snapshots", "--versions", strings.Join(versions, ",")).exits(0)
	equal(w.t, "the snapshots", left, w.snapshots())
	equal(w.t, "the files after an expiry alone", stored, w.stored())
	w.verb("cleanup-old-files", "--all").exits(0)
	equal(w.t, "the files", w.needed(left), w.stored())

	// The catalog must still name them, too.
	type listed struct {
		Data   string  `json:"data_file"`
		Delete *string `json:"delete_file"`
	}
	for _, id := range left {
		var named []string
		for _, file := range rowsIn[listed](w.verb("list-files", "--snapshot-version", fmt.Sprint(id), "--json")) {
			named = append(named, strings.TrimPrefix(file.Data, w.Data.Key))
			if file.Delete != nil {
				named = append(named, strings.TrimPrefix(*file.Delete, w.Data.Key))
			}
		}
		equal(w.t, fmt.Sprint("the files of snapshot ", id), w.needed([]int64{id}), slices.Sorted(slices.Values(named)))
	}
}

func TestPlanForetellsTheFilesThatAnExpiryFrees(t *testing.T) {
	for seed := range uint64(8) {
		w, random := newWorld(t, sqldb.SQLite), rand.New(rand.NewPCG(seed, 2))
		for days := 60; days > 0; days -= 2 {
			w.randomStep(random, days)
		}
		b, before := w.bench("snapshots: {older_than: 9d, keep_weekly: 5}\nfiles: {older_than: 0s}"), w.stored()
		var planned []string
		for _, entry := range b.Entries(b.MakePlan()) {
			if entry.Rule.Stage == ducklake.StageFiles {
				planned = append(planned, strings.TrimPrefix(string(entry.ID), w.Data.Key))
			}
		}
		b.MustApply()
		equal(t, "what stays and what was planned", before, w.needed(w.snapshots(), planned...))
		equal(t, "what stays", w.needed(w.snapshots()), w.stored())
	}
}

func TestPlannedBytesAreThoseThatGo(t *testing.T) {
	t.Chdir(t.TempDir())
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 90, 80, 70, 60)
	w.verb("expire-snapshots", "--older-than", "85d").exits(0) // so that one file is in the queue already
	must(t, os.Remove(w.Data.Key+w.needed([]int64{w.Snapshot - 1})[0]))
	size := func() (total int64) {
		for object, err := range w.Bucket.List(t.Context(), w.Data.Key) {
			must(t, err)
			total += object.Size
		}
		return total
	}
	before := size()
	report := w.bench("snapshots: {older_than: 9d}\nfiles: {older_than: 0s}").MustApply()
	equal(t, "what is done", retention.Tally{Items: 3, Bytes: before - size()}, ruleIn(t, report, "files").Done)
}

func TestBesideALiveWriter(t *testing.T) {
	for _, dialect := range []sqldb.Dialect{sqldb.Postgres, sqldb.MySQL, sqldb.SQLite} {
		t.Run(string(dialect), func(t *testing.T) {
			w := newWorld(t, dialect)
			w.replace("t", 90, 89)
			b := w.bench("snapshots: {older_than: 1d}\nfiles: {older_than: 0s}\norphans: {older_than: 0s}")
			var runs errgroup.Group
			written := make(chan struct{})
			runs.Go(func() error {
				for {
					report, err := b.Apply(t.Context(), engine.ApplyRequest{Stores: b.Policy.Stores})
					if err == nil && report.Any(engine.Failed) {
						err = fmt.Errorf("a run failed: %s", report.Stores[0].Error)
					}
					select {
					case <-written:
						return err
					default:
						if err != nil {
							return err
						}
					}
				}
			})
			w.open(func() {
				defer close(written)
				for step := range 60 {
					w.commit(80-step, func(c *sample.Commit) { c.Replace("t", rows(step, 2)...) })
				}
			})
			must(t, runs.Wait())
			b.MustApply()
			equal(t, "the snapshots", []int64{w.Snapshot}, w.snapshots())
			equal(t, "the files", w.needed(w.snapshots()), w.stored())
		})
	}
}
