package ducklake_test

import (
	"os"
	"testing"
	"time"
)

// oblige writes a policy in which an obligation covers the lake.
func (w *world) oblige(keys, terms string) {
	policy := w.policy(keys) + "obligations:\n  - {name: books, covers: [subject], " + terms + "}\n"
	must(w.t, os.WriteFile("keeptil.yaml", []byte(policy), 0o600))
}

func TestAMinimumBindsTheVerbsAndThePolicy(t *testing.T) {
	// The snapshots are 1000, 90, 60, 20 and 10 days old.
	for terms, left := range map[string][]int64{"keep_at_least: 75d": {2, 3, 4}, "from: deleted, keep_at_least: 75d": {1, 2, 3, 4}} {
		t.Run(terms, func(t *testing.T) {
			w := aged(t)
			w.oblige("snapshots: {older_than: 1y, time_travel: 1y}", terms)
			w.verb("expire-snapshots", "--older-than", "7d").exits(0, "obligation books (keep_at_least 75d)")
			equal(t, "the snapshots after the verb", left, w.snapshots())
			w.verb("expire-snapshots", "--versions", "3").exits(0, "obligation books")
			run(t, time.Now, "explain", "subject", "snapshot/3", "--json").exits(0, `"obligation"`, `"books"`)

			w.oblige("snapshots: {older_than: 1d}\nfiles: {older_than: 0s}", terms)
			run(t, time.Now, "apply", "--yes").exits(0, "obligation books")
			equal(t, "the snapshots after apply", left, w.snapshots())
			equal(t, "the files", w.needed(left), w.stored())
		})
	}
}

func TestHistoryThatKeeptilRemovedBreachesAMinimum(t *testing.T) {
	w := aged(t)
	w.verb("expire-snapshots", "--older-than", "30d").exits(0)
	w.oblige("snapshots: {older_than: 1y}", "keep_at_least: 45d")
	run(t, time.Now, "prove").exits(0)

	w.oblige("snapshots: {older_than: 1y}", "keep_at_least: 75d")
	run(t, time.Now, "prove", "--out", "evidence.json").exits(4, "snapshots removed data from")
	key := run(t, time.Now, "audit", "key").stdout
	run(t, time.Now, "audit", "verify", "--bundle", "evidence.json", "--key", key).exits(0, "books: breached", "snapshots removed data from")
}

func TestAPolicyThatMeetsItsMinimumIsNotBlocked(t *testing.T) {
	for terms, keys := range map[string]string{"keep_at_least: 30d": "older_than: 30d", "from: deleted, keep_at_least: 15d": "older_than: 0s, time_travel: 15d"} {
		t.Run(terms, func(t *testing.T) {
			w := aged(t)
			w.oblige("snapshots: {"+keys+"}\nfiles: {older_than: 0s}", terms)
			run(t, time.Now, "apply", "--yes").exits(0)
			equal(t, "the files", w.needed([]int64{3, 4}), w.stored())
		})
	}
}

func TestAMinimumKeepsQueuedFilesThatExpiredTooSoon(t *testing.T) {
	w := aged(t)
	for id := range int64(4) {
		must(t, os.Chtimes(w.Data.Key+w.reads[id+1]["t"][0], w.times[id+1], w.times[id+1]))
	}
	w.verb("expire-snapshots", "--older-than", "7d").exits(0)
	// Another state knows no more of that expiry than of one by DuckDB.
	t.Chdir(t.TempDir())
	w.oblige("", "from: deleted, keep_at_least: 30d")
	w.verb("cleanup-old-files", "--all").exits(0, "left 3 items as is: obligation books")
	w.oblige("", "keep_at_least: 30d")
	w.verb("cleanup-old-files", "--all").exits(0, "left 1 item as is: obligation books")
	equal(t, "the files", w.needed([]int64{3, 4}), w.stored())
}

func TestAnOptionCannotMakeDuckDBTakeWhatMustBeKept(t *testing.T) {
	w := aged(t)
	w.oblige("", "keep_at_least: 1y")
	before := w.dump()
	w.verb("set-option", "expire_older_than", "7 days").exits(1, "obligation books")
	equal(t, "the catalog", before, w.dump())
	w.verb("set-option", "expire_older_than", "1 year").exits(0)
	run(t, time.Now, "hold", "add", "case", "--store", "subject", "--match", "snapshot/1", "--reason", "A dispute").exits(0)
	w.verb("set-option", "expire_older_than", "2 years").exits(1, "hold case")
	w.verb("set-option", "expire_older_than", "").exits(0)
}
