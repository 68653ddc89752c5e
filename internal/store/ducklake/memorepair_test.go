package ducklake_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// The commands run as a user would run them, and the bench only damages their state.
func TestADroppedMemoStopsDeletionAndProofUntilItsDoubtIsCleared(t *testing.T) {
	w := aged(t)
	dir, err := os.Getwd()
	must(t, err)
	write := func(window string) {
		text := w.policy("snapshots: {older_than: "+window+"}\nfiles: {older_than: 0s}\norphans: {older_than: 7d}") + "schedule: 1h\n" + storetest.Promise("orphans", "gone_within: 1y")
		must(t, os.WriteFile("keeptil.yaml", []byte(text), 0o600))
	}
	keeptil := func(line string) result { return run(t, time.Now, strings.Fields(line)...) }
	write("30d")
	keeptil("apply --yes").exits(0)
	b := storetest.BenchOn(t, dir)
	verdict := func() string {
		return decode[struct{ Obligations []struct{ Verdict string } }](t, []byte(keeptil("prove --json").stdout)).Obligations[0].Verdict
	}
	equal(t, "the verdict before", "met", verdict())
	equal(t, "the damaged memos", 2, b.DamageMemos(func(table, key string) bool { return key == "timeline" || table == session.BaselinesTable }))
	write("5d")
	keeptil("apply --yes").exits(1, "subject", "the memo ", "keeptil state repair")

	keeptil("state repair").exits(4, `Repaired: the damaged memo "subject"`, `Not repaired: the damaged memo "timeline" of store subject`, "--drop-memos")
	keeptil("apply --yes").exits(1, `the memo "timeline"`)
	keeptil("state repair --drop-memos").exits(4, "Dropped", "nothing is deleted")
	keeptil("apply --yes").exits(0, "Nothing will be deleted", "--clear")
	equal(t, "the snapshots under the doubt", []int64{3, 4}, w.snapshots())
	equal(t, "the verdict under the doubt", "unknown", verdict())

	var report struct{ Memos session.MemoRepairReport }
	must(t, json.Unmarshal([]byte(keeptil("state repair --json").stdout), &report))
	clearing := "state repair --clear " + report.Memos.Doubts[0].ID
	keeptil(clearing).exits(2, "--reason")
	keeptil("state repair --clear other --reason checked").exits(2, "no doubt")
	keeptil(clearing+" --reason checked").exits(0, "The memos can all be read")
	keeptil("apply --yes").exits(0)
	equal(t, "the snapshots after it", []int64{4}, w.snapshots())
	equal(t, "the verdict after it", "met", verdict())
	var reasons []string
	for _, record := range b.Records() {
		reasons = append(reasons, record.Reason)
	}
	mentions(t, strings.Join(reasons, "\n"), "is rebuilt", "was dropped", "checked")
}

func TestASavedPlanDeletesNothingUnderALaterDoubt(t *testing.T) {
	w := aged(t)
	b := storetest.NewBench(t, ducklake.Kind).Load(w.policy("snapshots: {older_than: 70d}"))
	b.MustApply()
	before := w.snapshots()
	saved := b.Load(w.policy("snapshots: {older_than: 5d}")).SavedPlan()
	b.DamageMemos(func(_, key string) bool { return key == "timeline" })
	b.Repair(true)
	mentions(t, b.Try(engine.ApplyRequest{Saved: saved}).Stores[0].Error, "a damaged memo was dropped")
	equal(t, "the snapshots", before, w.snapshots())
}
