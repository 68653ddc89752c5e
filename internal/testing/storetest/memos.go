package storetest

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// DamageMemos overwrites the memos that are picked, and counts them.
func (b *Bench) DamageMemos(picked func(identity, key string) bool) (damaged int) {
	b.t.Helper()
	ctx := b.t.Context()
	must(b.t, b.State.Write(ctx, func(tx state.Tx) error {
		identities, err := tx.MemoIdentities(ctx)
		must(b.t, err)
		for _, identity := range identities {
			memos, err := tx.LoadMemos(ctx, identity, "")
			must(b.t, err)
			for key := range memos {
				if picked(identity, key) {
					damaged++
					must(b.t, tx.SaveMemo(ctx, identity, key, "{damaged"))
				}
			}
		}
		return nil
	}))
	return damaged
}

// Repair is `keeptil state repair` for the memos.
func (b *Bench) Repair(drop bool) *session.MemoRepairReport {
	b.t.Helper()
	report, err := b.RepairMemos(b.t.Context(), session.MemoRepairRequest{Kinds: b.kinds, Drop: drop})
	must(b.t, err)
	return report
}

// damagedMemos shows that a kind has a retention.MemoSort for each memo that it fails on, and that a hold outlasts them all.
func (s suite) damagedMemos(t *testing.T) {
	tr := s.start(t, 0)
	tr.Hold("case", tr.Case.Hold)
	identity := tr.MustApply().Stores[0].Identity
	left := tr.Case.Observe()
	tr.DamageMemos(func(table, _ string) bool {
		isShared := table == session.BaselinesTable || table == "kind "+s.kind.Name || strings.Contains(table, "archive")
		return isShared || strings.HasSuffix(table, identity)
	})
	failure := tr.Try(engine.ApplyRequest{}).Stores[0].Error
	if !strings.Contains(failure, "the memo \"") || !strings.Contains(failure, "keeptil state repair") {
		t.Errorf("the run's error names no memo or no repair: %q", failure)
	}
	for _, doubt := range tr.Repair(true).Doubts {
		must(t, tr.ClearDoubt(t.Context(), doubt.ID, "checked"))
	}
	tr.MustApply()
	// What is there may have changed, since a window can start again and a held item can be copied twice.
	now := tr.Case.Observe()
	for name := range left {
		if _, there := now[name]; !there {
			t.Errorf("%s went after the repair", name)
		}
	}
	tr.finish()
}
