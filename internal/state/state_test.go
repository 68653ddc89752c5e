package state

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/retention"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.Transformer("text", retention.Glob.String)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// backends make the address of a state that does not exist yet. Every test in this file runs on each.
var backends = map[string]func(*testing.T) string{
	"sqlite": func(t *testing.T) string { return filepath.Join(t.TempDir(), "a b?#%", "state.db") },
}

func openAt(t *testing.T, address string) *DB {
	t.Helper()
	db, err := Open(t.Context(), address)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// onEachBackend gives a test a fresh state. Each call of connect stands for another process on it.
func onEachBackend(t *testing.T, test func(t *testing.T, connect func() *DB)) {
	for name, fresh := range backends {
		t.Run(name, func(t *testing.T) {
			address := fresh(t)
			test(t, func() *DB { return openAt(t, address) })
		})
	}
}

func holder(t *testing.T, db *DB, who string) *Holder {
	t.Helper()
	h, err := db.NewHolder(who)
	must(t, err)
	return h
}

func TestLeases(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx, db := t.Context(), connect()
		ann, bob := holder(t, db, "ann"), holder(t, connect(), "bob")
		acquire := func(h *Holder, name string, minute int) error {
			now := noon.Add(time.Duration(minute) * time.Minute)
			return h.Acquire(ctx, name, now, now.Add(time.Minute))
		}
		verify := func(h *Holder, name string) error {
			return db.Write(ctx, func(tx Tx) error { return h.Verify(ctx, tx, name) })
		}
		must(t, errors.Join(acquire(ann, "a", 0), acquire(ann, "a", 0), acquire(ann, "b", 0), acquire(bob, "c", 0)))
		must(t, ann.Renew(ctx, noon.Add(5*time.Minute)))
		taken, _ := errors.AsType[LeaseError](acquire(bob, "a", 4))
		same(t, LeaseError{Who: "ann", Since: noon}, taken)
		must(t, verify(ann, "a"))

		must(t, acquire(bob, "a", 5))
		must(t, ann.Renew(ctx, noon.Add(time.Hour)))
		for _, name := range []string{"a", "b"} {
			if err := verify(ann, name); !errors.Is(err, ErrLeaseLost) {
				t.Errorf("after one lease lapsed, %s gives %v", name, err)
			}
		}
		must(t, errors.Join(ann.Close(ctx), verify(bob, "a"), bob.Close(ctx)))
		next := holder(t, db, "next")
		must(t, errors.Join(acquire(next, "a", 5), next.Close(ctx)))
	})
}

func TestAFailedWriteLeavesNothing(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx, db, refused := t.Context(), connect(), errors.New("refused")
		if err := db.Write(ctx, func(tx Tx) error { return errors.Join(tx.OpenIntent(ctx, 1, "s"), refused) }); !errors.Is(err, refused) {
			t.Fatal(err)
		}
		must(t, db.Read(ctx, func(tx Tx) error {
			open, err := tx.OpenIntents(ctx, "s")
			same(t, 0, len(open))
			return err
		}))
	})
}

func TestOpenIntentsKeepTheirItemLists(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx, list := t.Context(), ItemList{Salt: []byte("salt"), Data: []byte{0, 0xff}}
		must(t, connect().Write(ctx, func(tx Tx) error {
			return errors.Join(tx.OpenIntent(ctx, 4, "s"), tx.OpenIntent(ctx, 1, "s"), tx.OpenIntent(ctx, 2, "s"), tx.OpenIntent(ctx, 5, "other"),
				tx.AddItemList(ctx, 1, noon, list), tx.AddItemList(ctx, 2, noon, list), tx.AddItemList(ctx, 3, noon.Add(time.Hour), list),
				tx.CloseIntent(ctx, 2), tx.ExpireItemLists(ctx, noon.Add(time.Hour)))
		}))
		must(t, connect().Read(ctx, func(tx Tx) error {
			for seq, want := range map[int64]ItemList{1: list, 2: {}, 3: list} {
				got, _, err := tx.ItemList(ctx, seq)
				must(t, err)
				same(t, want, got)
			}
			open, err := tx.OpenIntents(ctx, "s")
			same(t, []int64{1, 4}, open)
			return err
		}))
	})
}

func TestHolds(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx := t.Context()
		h := Hold{
			Hold:  retention.Hold{ID: "1", Name: "it's; --", Owner: "legal", Reason: "why", Match: retention.Everything(), From: noon, Pins: []string{"7"}},
			Store: "old", Kind: "k", Identity: "s", PlacedAt: noon,
		}
		change := func(version int64, do func(Tx) error) {
			must(t, connect().Write(ctx, do))
			must(t, connect().Read(ctx, func(tx Tx) error {
				holds, err := tx.Holds(ctx)
				must(t, err)
				same(t, []Hold{h}, holds)
				got, err := tx.HoldsVersion(ctx, "s")
				same(t, version, got)
				return err
			}))
		}
		change(1, func(tx Tx) error { return tx.AddHold(ctx, h) })
		h.Store = "new"
		change(1, func(tx Tx) error {
			return errors.Join(tx.RenameHeldStore(ctx, "s", "new"), tx.RenameHeldStore(ctx, "other", "x"))
		})
		h.ReleasedAt, h.ReleasedBy, h.ReleaseReason, h.Lifted = noon.Add(time.Hour), "ann", "settled", true
		change(2, func(tx Tx) error { return errors.Join(tx.ReleaseHold(ctx, h), tx.MarkLifted(ctx, h.ID)) })
	})
}

func TestMemos(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx, db := t.Context(), connect()
		must(t, db.Memos("s").Save(ctx, map[string]string{"é%/1": "old", "é%/2": "gone", "éx/3": "\x00\xff", "É%/4": "d"}))
		must(t, db.Memos("s").Save(ctx, map[string]string{"é%/1": "new", "é%/2": ""}))
		must(t, db.Memos("other").Save(ctx, map[string]string{"é%/5": "e"}))
		for prefix, want := range map[string]map[string]string{"é%/": {"é%/1": "new"}, "": {"é%/1": "new", "éx/3": "\x00\xff", "É%/4": "d"}} {
			got, err := connect().Memos("s").Load(ctx, prefix)
			must(t, err)
			same(t, want, got)
		}
	})
}
