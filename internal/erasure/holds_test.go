package erasure_test

import (
	"os"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestAHoldOnAPersonKeepsTheirRecordsEverywhereAndLater(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	report := r.HoldPerson("case", "email=Ann@example.com")
	if report.Matched.Items != 3 || *report.Archived != 2 {
		t.Errorf("the hold matches %d items and %d archived records", report.Matched.Items, *report.Archived)
	}
	r.put("chats", "later-opening", 0, "user=user-7 opens=later-thread")
	r.put("chats", "later-message", 0, "in=later-thread")
	r.SetNow(newYear.AddDate(2, 0, 0))
	r.MustApply()
	r.wantFiles("chats", "later-message later-opening new-thread-of-ann")
	r.wantArchived("ann")
	r.wantIn("cold", "opens=thread-of-bob", 0)

	r.Erase("ticket-1", ann)
	r.Erase("ticket-2", "email=bob@example.com")
	r.MustApply()
	r.RequireStatus("ticket-2", erasure.Done)
	r.wantPlaces(r.RequireStatus("ticket-1", erasure.Held), "accounts/files=0,1,0; subject/files=0,3,0; subject/archive cold=0,2,0; invoices/files=0,1,0")

	_, err := legalhold.Release(t.Context(), &r.Engine.Env, legalhold.Releasing{Name: "case", Reason: "settled", Store: "invoices"})
	if err == nil || !strings.Contains(err.Error(), "release all of it") {
		t.Errorf("a release in one store gave %v", err)
	}
	r.Release("case")
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantGone(annsValues...)
	r.Records()
	r.must(r.CheckHoldRows(t.Context()))
}

func TestNothingIsDeletedWhereAHoldOnAPersonMayReachFurther(t *testing.T) {
	r := newRig(t)
	r.HoldPerson("case", ann)
	r.must(os.Rename(r.path("accounts"), r.path("away")))
	r.wantText(r.apply().Stores[1].Error, "may reach further here than is known")
	r.wantIn("cold", "SECRET-bob", 0)

	r.must(os.Rename(r.path("away"), r.path("accounts")))
	r.policy("", accounts, "subject: {kind: folder, path: chats, older_than: 30d}", invoices)
	r.wantText(r.apply().Stores[1].Error, "cannot tell their records")
	r.wantIn("chats", "SECRET-", 6)
}

func TestAHoldOnAPersonReachesTheArchivesOfAStoreThatHasLeft(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	r.policy("", accounts, invoices)
	r.SetNow(newYear.AddDate(2, 0, 0))
	plan := r.SavedPlan()
	r.HoldPerson("case", ann)
	storetest.RequireOK(t, r.Try(engine.ApplyRequest{Saved: plan}))
	r.wantArchived("ann")
	r.wantIn("cold", "SECRET-bob", 0)
}

func TestAReleasedHoldThatStillNamesThePersonKeepsTheRequestOpen(t *testing.T) {
	r := newRig(t)
	r.must(folder.Create(r.path("other"), "other"))
	r.policy("", accounts, chats, invoices, "other: {kind: folder, path: other, older_than: 10y}").MustApply()
	r.holdInOther("thread-of-ann")
	r.must(os.Rename(r.path("other"), r.path("away")))
	_, _ = r.ReleaseHold(t.Context(), "case", "settled") // it is recorded, though its store is down
	r.Erase("ticket-1", ann)
	r.apply()
	r.wantText(r.RequireStatus("ticket-1", erasure.Open).Why(), "released hold case")

	r.must(os.Rename(r.path("away"), r.path("other")))
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantGone(annsValues...)
}

func TestAReceiptNamesAHoldInForceThatHasAnIdentifier(t *testing.T) {
	r := newRig(t)
	r.must(folder.Create(r.path("other"), "other"))
	r.policy("", accounts, chats, invoices, "other: {kind: folder, path: other, older_than: 10y}").MustApply()
	r.holdInOther("thread-of-ann")
	r.Erase("ticket-1", ann)
	r.MustApply()
	r.wantText(strings.Join(r.RequireStatus("ticket-1", erasure.Done).Stays, " "), "hold case")
}

func (r *rig) holdInOther(pattern string) {
	match, err := retention.ParsePattern(pattern)
	r.must(err)
	_, err = r.AddHold(r.t.Context(), r.Policy.Stores[len(r.Policy.Stores)-1], retention.Hold{Name: "case", Match: match, Reason: "a dispute"})
	r.must(err)
}

func TestAPatternThatOutlastsARequestGoesWithItsRelease(t *testing.T) {
	for _, isStoreDown := range []bool{false, true} {
		r := newRig(t)
		r.must(folder.Create(r.path("other"), "other"))
		r.policy("", accounts, chats, invoices, "other: {kind: folder, path: other, older_than: 10y}").MustApply()
		r.holdInOther("thread-of-ann")
		r.Erase("ticket-1", ann)
		r.MustApply()
		r.RequireStatus("ticket-1", erasure.Done)
		if isStoreDown {
			r.must(os.Rename(r.path("other"), r.path("away")))
		}
		r.Release("case")
		if isStoreDown {
			r.must(os.Rename(r.path("away"), r.path("other")))
			r.MustApply()
		}
		r.wantGone(annsValues...)
		r.Records()
		r.must(r.CheckHoldRows(t.Context()))
	}
}
