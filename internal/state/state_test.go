package state

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	diff := cmp.Diff(want, got, cmp.Transformer("text", retention.Glob.String))
	if diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// backends make the address of a state that does not exist yet. Every test in this file runs on each.
var backends = map[string]func(*testing.T) string{
	"sqlite":   func(t *testing.T) string { return filepath.Join(t.TempDir(), "a b?#%", "state.db") },
	"postgres": func(t *testing.T) string { return testserver.Postgres(t).URL() },
}

func open(ctx context.Context, address string) (*DB, error) {
	if url, err := config.ParseURL(address); err == nil {
		return OpenPostgres(ctx, url)
	}
	return Open(ctx, address)
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), testserver.Password) {
		t.Errorf("got %v, not %q", err, text)
	}
}

func openAt(t *testing.T, address string) *DB {
	t.Helper()
	db, err := open(t.Context(), address)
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
	h, err := db.NewHolder(t.Context(), who)
	must(t, err)
	return h
}

func TestLeases(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx, db := t.Context(), connect()
		ann, bob := holder(t, db, "ann"), holder(t, connect(), "bob")
		acquire := func(h *Holder, name string) error { return h.Acquire(ctx, name, time.Hour) }
		verify := func(h *Holder, name string) error {
			return db.Write(ctx, func(tx Tx) error { return tx.Verify(ctx, h.Claim(name)) })
		}
		must(t, errors.Join(acquire(ann, "a"), acquire(ann, "a"), acquire(ann, "b"), acquire(bob, "c")))
		must(t, errors.Join(ann.Renew(ctx, 0), ann.Renew(ctx, time.Minute))) // one that lapsed and was not taken is still hers
		if taken, _ := errors.AsType[LeaseError](acquire(bob, "a")); taken.Who != "ann" || time.Since(taken.Since).Abs() > time.Minute {
			t.Errorf("the lease is %+v", taken)
		}
		must(t, verify(ann, "a"))

		must(t, errors.Join(ann.Renew(ctx, 0), acquire(bob, "a"), ann.Renew(ctx, time.Hour)))
		for _, err := range []error{verify(ann, "a"), verify(ann, "b"), db.Memos("s", ann.Claim("a")).Save(ctx, map[string]string{"k": "v"})} {
			if !errors.Is(err, ErrLeaseLost) {
				t.Errorf("after one lease lapsed, got %v", err)
			}
		}
		must(t, errors.Join(ann.Close(ctx), verify(bob, "a"), bob.Close(ctx)))
		next := holder(t, db, "next")
		must(t, errors.Join(acquire(next, "a"), next.Close(ctx)))
	})
}

// eventually waits for a server to notice that a connection has closed.
func eventually(t *testing.T, try func() error) {
	t.Helper()
	err := try()
	for deadline := time.Now().Add(20 * time.Second); err != nil && time.Now().Before(deadline); err = try() {
		time.Sleep(20 * time.Millisecond)
	}
	must(t, err)
}

func TestADeadHoldersLeaseIsFreeAtOnce(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		dead, next := holder(t, connect(), "dead"), holder(t, connect(), "next")
		must(t, dead.Acquire(t.Context(), "a", time.Hour))
		must(t, dead.lock.end(false)) // as the kernel does
		eventually(t, func() error { return next.Acquire(t.Context(), "a", time.Hour) })
		must(t, next.Close(t.Context()))
	})
}

func TestRivalsMakeOneStateAndWriteInTurn(t *testing.T) {
	for name, fresh := range backends {
		t.Run(name, func(t *testing.T) {
			ctx, address := t.Context(), fresh(t)
			var rivals errgroup.Group
			for range 4 {
				rivals.Go(func() error {
					db, err := open(ctx, address)
					if err != nil {
						return err
					}
					for range 10 {
						err = errors.Join(err, db.Write(ctx, func(tx Tx) error {
							open, err := tx.OpenIntents(ctx, "s")
							return errors.Join(err, tx.OpenIntent(ctx, int64(len(open)), "s"))
						}))
					}
					return errors.Join(err, db.Close())
				})
			}
			must(t, rivals.Wait())
		})
	}
}

func TestMigrationsRunOnceAndWhole(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx, db := t.Context(), connect()
		must(t, db.Memos("s").Save(ctx, map[string]string{"k": "v"}))
		later := fstest.MapFS{"migrations/998.sql": {Data: []byte("ALTER TABLE memos ADD extra BLOB")}, "migrations/999.sql": {Data: []byte("nonsense")}}
		released, err := fs.Glob(migrations, "migrations/*")
		must(t, err)
		for _, name := range released {
			later[name] = &fstest.MapFile{Data: []byte("must not run again")}
		}
		wantError(t, db.migrate(ctx, later), "999.sql")
		connect() // it is still of the old format
		delete(later, "migrations/999.sql")
		must(t, errors.Join(db.migrate(ctx, later), db.migrate(ctx, later)))
		must(t, db.Read(ctx, func(tx Tx) error {
			values, err := sqldb.Column[string](ctx, tx.q, "SELECT value FROM memos WHERE extra IS NULL")
			same(t, []string{"v"}, values)
			return err
		}))
		wantError(t, db.migrate(ctx, migrations), "upgrade keeptil")
	})
}

func TestAReaderSeesOneViewAndMayAskAsItGoes(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx, db, other := t.Context(), connect(), connect()
		add := func(from, to int64) error {
			return other.Write(ctx, func(tx Tx) (err error) {
				for seq := from; seq < to && err == nil; seq++ {
					err = tx.exec(ctx, `INSERT INTO audit_records VALUES ($1, $2)`, seq, fmt.Sprint(seq))
				}
				return err
			})
		}
		must(t, add(0, 1001))
		seen := 0
		must(t, db.Read(ctx, func(tx Tx) error {
			return tx.EachRecord(ctx, func(body []byte) error {
				same(t, fmt.Sprint(seen), string(body))
				seen++
				if seen > 1 {
					return nil
				}
				_, err := tx.Record(ctx, 7)
				return errors.Join(err, add(1001, 1002))
			})
		}))
		same(t, 1001, seen)
	})
}

func TestTheKeyAndThePlansAreThereForEveryProcess(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx, db := t.Context(), connect()
		const older, newer = "20300101-000000-aaaaaaaa", "20300102-000000-aaaaaaaa"
		plan := strings.Repeat("0123456\xff", planPartBytes/4+1)
		for _, id := range []string{older, newer} {
			_, err := db.SavePlan(ctx, id, strings.NewReader(plan))
			must(t, err)
		}
		must(t, db.Write(ctx, func(tx Tx) error {
			if _, err := tx.Key(ctx); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("with no key, got %v", err)
			}
			return errors.Join(tx.SaveKey(ctx, []byte("key")), tx.DropPlan(ctx, older))
		}))
		var read bytes.Buffer
		must(t, connect().ReadPlan(ctx, newer, &read))
		same(t, true, read.String() == plan)
		wantError(t, db.ReadPlan(ctx, older, io.Discard), "keeps no plan")
		wantError(t, db.ReadPlan(ctx, "../plans/"+newer, io.Discard), "keeps no plan")
		must(t, connect().Read(ctx, func(tx Tx) error {
			key, err := tx.Key(ctx)
			same(t, "key", string(key))
			return err
		}))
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
			Hold:  retention.Hold{ID: "1", Name: "it's; --", Owner: "legal", Reason: "why", Match: retention.WholeStore(), From: noon, Pins: []string{"7"}},
			Store: "old", Kind: "k", Identity: "s", PlacedAt: noon,
		}
		change := func(do func(Tx) error) {
			must(t, connect().Write(ctx, do))
			must(t, connect().Read(ctx, func(tx Tx) error {
				rows, err := tx.HoldRows(ctx)
				same(t, []Hold{h}, ReadableHolds(rows))
				return err
			}))
		}
		change(func(tx Tx) error { return tx.AddHold(ctx, h) })
		h.Store = "new"
		h.ReleasedAt, h.ReleasedBy, h.ReleaseReason = noon.Add(time.Hour), "ann", "settled"
		change(func(tx Tx) error { return tx.SaveHold(ctx, h) })
		h.Lifted = true
		change(func(tx Tx) error { return tx.MarkLifted(ctx, h.ID) })
	})
}

func TestMemos(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx, db := t.Context(), connect()
		must(t, db.Memos("s").Save(ctx, map[string]string{"é%/1": "old", "é%/2": "gone", "éx/3": "\x00\xff", "É%/4": "d"}))
		must(t, db.Memos("s").Save(ctx, map[string]string{"é%/1": "new", "é%/2": ""}))
		must(t, db.Memos("other").Save(ctx, map[string]string{"é%/5": "e", longName(): "f"}))
		for prefix, want := range map[string]map[string]string{"é%/": {"é%/1": "new"}, "": {"é%/1": "new", "éx/3": "\x00\xff", "É%/4": "d"}} {
			got, err := connect().Memos("s").Load(ctx, prefix)
			must(t, err)
			same(t, want, got)
		}
	})
}

// longName does not compress.
func longName() (name string) {
	for range 400 {
		name += rand.Text()
	}
	return name
}
