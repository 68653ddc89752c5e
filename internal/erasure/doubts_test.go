package erasure_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/erasure"
)

// The memo that is dropped here is all that says where people are in the archived records of a store that has left.
func TestADroppedMemoKeepsARequestOpenUntilItsDoubtIsCleared(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	r.policy("", accounts, invoices)
	r.DamageMemos(func(table, _ string) bool { return table == "personal keys" })
	doubts := r.Repair(true).Doubts
	if len(doubts) != 1 {
		t.Fatalf("the repair left the doubts %+v", doubts)
	}
	r.Erase("ticket-1", ann)
	r.apply()
	r.wantText(r.RequireStatus("ticket-1", erasure.Open).Why(), "state repair --clear "+doubts[0].ID)
	r.wantArchived("ann")

	r.must(r.ClearDoubt(t.Context(), doubts[0].ID, "the archive was erased by hand"))
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
}
