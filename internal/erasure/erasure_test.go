package erasure_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const ann = "email=ann@example.com"

func TestOneApplyErasesAPersonFromStoresArchivesAndTheState(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	r.wantArchived("ann")
	r.wantPlaces(r.Erase("ticket-1", ann), "accounts/files=0,0,1; subject/files=0,0,1; subject/archive cold=0,0,2; invoices/files=0,0,1")
	r.MustApply()
	report := r.RequireStatus("ticket-1", erasure.Done)
	r.wantPlaces(report, "accounts/files=1,0,0; subject/files=1,0,0; subject/archive cold=2,0,0; invoices/files=1,0,0")
	r.wantFiles("accounts", "blank user-70")
	r.wantFiles("chats", "new-thread-of-bob")
	r.wantFiles("invoices", "a-invoice b-invoice")
	r.wantGone(annsValues...)
	r.wantBobWhole()
	if report.Places[len(report.Places)-1].Erased == 0 {
		t.Error("the item lists that named her records are not counted")
	}
	r.Records()

	// She can sign up again.
	r.put("accounts", "user-8", 0, "email=ann@example.com id=user-8")
	r.MustApply()
	r.wantFiles("accounts", "blank user-70 user-8")
}

func TestWhatIsErasedIsNotArchivedInTheSameRun(t *testing.T) {
	r := newRig(t)
	r.Erase("ticket-1", ann)
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantGone(annsValues...)
	r.wantBobWhole()
}

func TestAPostgreSQLStateKeepsNoIdentifier(t *testing.T) {
	r := newRig(t)
	database := testserver.Postgres(t)
	r.policy("state: "+database.URL(), accounts, chats, invoices)
	db, err := state.OpenFor(t.Context(), r.Policy)
	r.must(err)
	defer db.Close()
	r.State = db
	r.MustApply()
	r.Erase("ticket-1", ann)
	pagesWith := func(text string) (count int) {
		_, err := database.ExecContext(t.Context(), `CHECKPOINT`)
		r.must(err)
		r.must(database.QueryRowContext(t.Context(), `SELECT count(*) FROM pg_class WHERE relnamespace = 'keeptil'::regnamespace AND relkind = 'r'
			AND position(convert_to($1, 'UTF8') IN pg_read_binary_file(pg_relation_filepath(oid))) > 0`, text).Scan(&count))
		return count
	}
	if pagesWith("thread-of-ann") == 0 {
		t.Fatal("the test cannot see into the state's files")
	}
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	if pagesWith("thread-of-ann")+pagesWith("ann@example.com") > 0 {
		t.Error("the state's files still have her identifiers")
	}
}

func TestAFaultAtAnyStepLosesNothingAndClaimsNothing(t *testing.T) {
	for step := 0; ; step++ {
		r := newRig(t)
		r.MustApply()
		_, err := erasure.Add(t.Context(), &r.Engine.Env, erasure.Adding{
			SkipsSearch: true, Drafts: []erasure.Draft{{Name: "ticket-1", Who: []retention.Who{{Identifier: "email", Value: "ann@example.com"}}}},
		})
		r.must(err)
		calls := 0
		// From one call on, every store is down.
		r.at = func(storetest.Step) error {
			calls++
			if calls > step*5 {
				return errors.New("down")
			}
			return nil
		}
		r.apply()
		r.at = nil
		if calls <= step*5 {
			r.RequireStatus("ticket-1", erasure.Done)
			return
		}
		r.RequireStatus("ticket-1", erasure.Open)
		r.MustApply()
		r.RequireStatus("ticket-1", erasure.Done)
		r.wantGone(annsValues...)
		r.wantBobWhole()
	}
}

func TestARecordThatTeachesMoreWaitsUntilThatIsRecorded(t *testing.T) {
	r := newRig(t)
	r.Erase("ticket-1", ann)
	r.during(storetest.Scan, "erasure", func() error {
		r.put("chats", "late-opening", 0, "user=user-7 opens=late-thread")
		r.put("chats", "late-message", 0, "in=late-thread SECRET-ann")
		return nil
	})
	r.MustApply()
	r.wantFiles("chats", "late-message late-opening new-thread-of-bob")
	r.RequireStatus("ticket-1", erasure.Open)
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantGone("SECRET-ann", "late-thread")
}

func TestAStoreThatIsDownKeepsTheRequestOpenAndThenOverdue(t *testing.T) {
	r := newRig(t)
	r.Erase("ticket-1", ann)
	r.must(os.Rename(r.path("invoices"), r.path("away")))
	report := r.apply()
	if len(report.Erasures) != 1 || !report.Erasures[0].HasFailed {
		t.Errorf("the run says %+v", report.Erasures)
	}
	r.wantText(r.RequireStatus("ticket-1", erasure.Open).Why(), "store invoices")
	r.wantFiles("accounts", "blank user-70")

	r.SetNow(newYear.AddDate(0, 1, 1))
	r.RequireStatus("ticket-1", erasure.Overdue)
	proof, err := r.Prove(t.Context(), newYear, r.Clock())
	r.must(err)
	if !proof.Fails() {
		t.Error("prove passes with an overdue request")
	}

	// Taking the store out of the policy does not erase what it has.
	r.policy("", accounts, chats).MustApply()
	r.wantText(r.RequireStatus("ticket-1", erasure.Overdue).Why(), "the policy has lost this store")

	r.must(os.Rename(r.path("away"), r.path("invoices")))
	r.policy("", accounts, chats, invoices).MustApply()
	r.wantText(r.RequireStatus("ticket-1", erasure.Done).Verdict(), "after its deadline")
	r.wantGone(annsValues...)
}

func TestHoldsWinRecordByRecord(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	r.HoldEach("case", "old-thread-of-ann", "new-thread-of-ann")
	r.Erase("ticket-1", ann)
	r.MustApply()
	report := r.RequireStatus("ticket-1", erasure.Held)
	r.wantPlaces(report, "accounts/files=1,0,0; subject/files=0,1,0; subject/archive cold=1,1,0; invoices/files=1,0,0")
	r.wantText(report.Why(), "hold case")

	r.Release("case")
	r.RequireStatus("ticket-1", erasure.Open)
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantGone(annsValues...)
	r.wantBobWhole()
	r.Records()
}

func TestAMinimumKeepsRecordsUntilItEndsAndDoesNotStopAClear(t *testing.T) {
	r := newRig(t)
	r.policy("obligations: [{name: law, covers: [subject, invoices], from: created, keep_at_least: 95d}]", accounts, chats, invoices)
	r.MustApply()
	r.Erase("ticket-1", ann)
	r.MustApply()
	report := r.RequireStatus("ticket-1", erasure.Held)
	r.wantPlaces(report, "accounts/files=1,0,0; subject/files=0,1,0; subject/archive cold=1,1,0; invoices/files=1,0,0")
	r.wantText(report.Why(), "obligation law")

	r.SetNow(newYear.AddDate(0, 0, 6))
	r.RequireStatus("ticket-1", erasure.Open)
	r.MustApply()
	r.wantPlaces(r.RequireStatus("ticket-1", erasure.Held), "accounts/files=1,0,0; subject/files=0,1,0; subject/archive cold=2,0,0; invoices/files=1,0,0")
	r.SetNow(newYear.AddDate(0, 0, 100))
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantGone(annsValues...)
}

func TestAHoldInMidRunStopsTheErasure(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	r.Erase("ticket-1", ann)
	r.during(storetest.Scan, "files", func() error {
		r.during(storetest.Acted, "erasure", func() error {
			r.Hold("case", "*")
			return nil
		})
		return nil
	})
	r.Margins.HoldWait = 0
	r.apply()
	r.wantArchived("ann")
	r.wantFiles("chats", "new-thread-of-ann new-thread-of-bob")
}

func TestAPlaceholderAddressWaitsForApproval(t *testing.T) {
	r := newRig(t)
	for i := range 6 {
		r.put("accounts", fmt.Sprint("guest-", i), 1, fmt.Sprint("email=none@example.com id=guest-", i))
	}
	r.wantText(r.Erase("shared", "email=none@example.com").Waiting, "6 values of user")
	r.Erase("ticket-1", ann)
	report := r.MustApply()
	if !report.Erasures[0].NeedsApproval {
		t.Errorf("the run says %+v", report.Erasures)
	}
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantFiles("accounts", "blank guest-0 guest-1 guest-2 guest-3 guest-4 guest-5 user-70")

	declined := errors.New("no")
	_, err := erasure.Approve(t.Context(), &r.Engine.Env, "shared", func(erasure.Report) error { return declined })
	if !errors.Is(err, declined) || r.Request("shared").Waiting == "" {
		t.Fatalf("a declined approval gave %v", err)
	}
	_, err = erasure.Approve(t.Context(), &r.Engine.Env, "shared", nil)
	r.must(err)
	r.MustApply()
	r.RequireStatus("shared", erasure.Done)
	r.wantFiles("accounts", "blank user-70")
}

func TestARequestOverTheLimitWaitsUntilThatIsRaised(t *testing.T) {
	r := newRig(t)
	r.policy("erasure: {limits: {max_items: 4}}", accounts, chats, invoices)
	r.wantText(r.Erase("ticket-1", ann).Waiting, "5 items")
	r.MustApply()
	r.wantFiles("accounts", "blank user-7 user-70")
	r.policy("erasure: {limits: {max_items: 5}}", accounts, chats, invoices).MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
}

func TestAStoresShareLimitDoesNotStopEveryErasure(t *testing.T) {
	r := newRig(t)
	r.policy("", strings.Replace(accounts, "{kind", "{limits: {max_percent: 50}, kind", 1), chats, invoices)
	r.Erase("ticket-1", ann)
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
}

func TestCancelStopsWhatIsNotDone(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	r.Erase("ticket-1", ann)
	r.during(storetest.Checked, "erasure", func() error {
		_, err := erasure.Cancel(t.Context(), &r.Engine.Env, "ticket-1", "ann@example.com withdrew it")
		return err
	})
	r.MustApply()
	r.wantFiles("accounts", "blank user-7 user-70")
	r.wantArchived("ann")
	r.wantText(r.RequireStatus("ticket-1", erasure.Cancelled).CancelReason, "{email} withdrew it")
	r.wantIn(".keeptil", "ann@example.com", 0)
}

func TestTheArchivesOfAStoreThatHasLeftAreErasedToo(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	r.must(os.RemoveAll(r.path("chats")))
	r.policy("", accounts, invoices)
	r.Erase("ticket-1", ann)
	r.MustApply()
	r.wantPlaces(r.RequireStatus("ticket-1", erasure.Done), "accounts/files=1,0,0; accounts/archive cold, of the former store subject=2,0,0; invoices/files=1,0,0")
	r.wantGone(annsValues...)
	r.wantArchived("bob")
}

func TestASegmentThatCannotBeReadKeepsTheRequestOpen(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	r.must(os.WriteFile(filepath.Join(r.Dir, r.FilesWith("opens=thread-of-bob")[0]), []byte("damaged"), 0o600))
	r.Erase("ticket-1", ann)
	r.apply()
	r.wantText(r.RequireStatus("ticket-1", erasure.Open).Why(), "not all segments could be searched")
}

func TestARestoreLeavesOutThoseWhoAreBeingErased(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	r.Erase("ticket-1", ann)
	cold, err := archive.Open(t.Context(), r.Policy.Archives[0])
	r.must(err)
	defer cold.Close()
	catalog, err := cold.Catalog(t.Context())
	r.must(err)
	store, _ := r.Policy.Store(storetest.StoreName)
	_, err = r.Restore(t.Context(), restore.Request{Store: store, Catalog: catalog})
	r.must(err)
	r.wantFiles("chats", "new-thread-of-ann new-thread-of-bob old-thread-of-bob opening-user-70")
}

func TestASavedPlanThatNamesThePersonIsDropped(t *testing.T) {
	r := newRig(t)
	r.policy("", accounts, strings.Replace(chats, "{kind", "{limits: {max_items: 1}, kind", 1), invoices)
	if !r.apply().Any(engine.Limited) {
		t.Fatal("no plan was saved")
	}
	r.policy("", accounts, chats, invoices).Erase("ticket-1", ann)
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantGone(annsValues...)
}

func TestARequestThatFindsNobodyIsRecordedAndDone(t *testing.T) {
	r := newRig(t)
	r.policy("", accounts, chats, "invoices: {kind: folder, path: invoices, older_than: 10y}")
	r.wantPlaces(r.Erase("ticket-1", "user=user-9"), "")
	r.MustApply()
	report := r.RequireStatus("ticket-1", erasure.Done)
	r.wantText(strings.Join(report.NotSearched, " "), "invoices")
	r.wantText(strings.Join(report.NotObserved, " "), "accounts: the records that are found by email, which the request neither gave nor could learn")
}

func TestARequestThatIsAddedInMidRunIsNotErasedBeforeItIsCounted(t *testing.T) {
	r := newRig(t)
	r.policy("erasure: {limits: {max_items: 1}}", accounts, chats, invoices)
	r.during(storetest.Scan, "files", func() error {
		_, err := erasure.Add(t.Context(), &r.Engine.Env, erasure.Adding{
			SkipsSearch: true, Drafts: []erasure.Draft{{Name: "ticket-1", Who: []retention.Who{{Identifier: "user", Value: "user-7"}}}},
		})
		return err
	})
	r.MustApply()
	r.wantIn("invoices", "SECRET-ann", 1)
}
