package state

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

const movedPlan = "20300101-000000-aaaaaaaa"

// contents is all that a state gives back of what fill put in.
type contents struct {
	Holds    []Hold
	Segments map[string]Segment
	Memos    map[string]string
	Open     []int64
	List     ItemList
	Texts    []string
}

func fill(t *testing.T, db *DB) {
	ctx := t.Context()
	hold := Hold{Hold: retention.Hold{ID: "1", Name: "é'", Match: retention.WholeStore()}, Store: "a", Kind: "k", Identity: "s", PlacedAt: noon}
	released := hold
	released.ID, released.ReleasedAt = "2", noon
	_, err := db.SavePlan(ctx, movedPlan, strings.NewReader("plan"))
	must(t, errors.Join(err, db.Memos("s").Save(ctx, map[string]string{"\xff": "\x00"}), db.Write(ctx, func(tx Tx) error {
		for seq := range int64(insertValues) {
			must(t, tx.OpenIntent(ctx, seq, "s"))
		}
		return errors.Join(tx.AddHold(ctx, hold), tx.AddHold(ctx, released), tx.MarkLifted(ctx, "2"),
			tx.AddRecord(ctx, 0, []byte(`{"é"}`), 0, [][]byte{{0, 1}}, []byte("signed")), tx.AddItemList(ctx, 0, noon, ItemList{[]byte("salt"), []byte{0}}),
			tx.AddSegment(ctx, Segment{Archive: "cold", Name: "one", LastSeq: 1 << 60, ArchivedAt: noon}), tx.SaveKey(ctx, []byte("key")))
	})))
}

func read(t *testing.T, db *DB) (c contents) {
	ctx := t.Context()
	var plan strings.Builder
	var err error
	c.Memos, err = db.Memos("s").Load(ctx, "")
	must(t, errors.Join(err, db.ReadPlan(ctx, movedPlan, &plan)))
	c.Texts = []string{plan.String()}
	text := func(b []byte, err error) {
		must(t, err)
		c.Texts = append(c.Texts, string(b))
	}
	must(t, db.Read(ctx, func(tx Tx) error {
		var errs [4]error
		var rows []HoldRow
		rows, errs[0] = tx.HoldRows(ctx)
		c.Holds = ReadableHolds(rows)
		c.Segments, errs[1] = tx.Segments(ctx, "cold")
		c.Open, errs[2] = tx.OpenIntents(ctx, "s")
		c.List, _, errs[3] = tx.ItemList(ctx, 0)
		text(tx.Record(ctx, 0))
		text(tx.Hash(ctx, 0))
		text(tx.Checkpoint(ctx))
		text(tx.Key(ctx))
		return errors.Join(errs[:]...)
	}))
	return c
}

func TestMove(t *testing.T) {
	ctx, path, address := t.Context(), backends["sqlite"](t), backends["postgres"](t)
	old, db := openAt(t, path), openAt(t, address)
	fill(t, old)
	const item = "run_ann@example.com"
	must(t, old.Write(ctx, func(tx Tx) error {
		return tx.AddItemList(ctx, insertValues, noon, ItemList{[]byte("salt"), []byte(item)})
	}))
	want := read(t, old)
	move := func(to *DB, verify func(Tx) error) error {
		_, err := to.MoveFrom(ctx, path, true, verify)
		return err
	}
	agree := func(Tx) error { return nil }

	running := holder(t, old, "ann")
	must(t, running.Acquire(ctx, "a", time.Hour))
	wantError(t, move(db, agree), "in use by ann")
	must(t, running.Close(ctx))
	wantError(t, move(db, func(Tx) error { return errors.New("does not verify") }), "does not verify")
	_, err := db.db.ExecContext(ctx, `CREATE RULE lose AS ON INSERT TO keeptil.memos DO INSTEAD NOTHING`)
	must(t, err)
	wantError(t, move(openAt(t, address), agree), "table memos: the copy differs")
	_, err = db.db.ExecContext(ctx, `DROP RULE lose ON keeptil.memos`)
	must(t, err)
	same(t, want, read(t, old))

	// A statement that failed unseen lets the file be retired, and then keeps the copy from committing.
	wantError(t, move(db, func(tx Tx) error {
		_ = tx.exec(ctx, "nonsense")
		return nil
	}), "rollback")
	wantError(t, old.Write(ctx, agree), "was moved to postgres://")
	wantError(t, move(openAt(t, address+"&search_path=other"), agree), "already been moved")
	must(t, move(db, agree))
	same(t, want, read(t, db))
	must(t, filepath.WalkDir(filepath.Dir(path), func(name string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(name) // a folder has none
		if bytes.Contains(content, []byte(item)) || filepath.Ext(name) == ".plan" {
			t.Errorf("%s still names items", name)
		}
		return err
	}))

	wantError(t, move(db, agree), "already been moved")
	wantError(t, old.Read(ctx, agree), "was moved to postgres://")
	_, err = Open(ctx, path)
	wantError(t, err, "was moved to postgres://")
	path = backends["sqlite"](t)
	wantError(t, move(db, agree), "no state at")
	openAt(t, path)
	wantError(t, move(db, agree), "already has an audit log")
}

func TestAMoveWaitsForARotationThatWasCutShort(t *testing.T) {
	ctx, path := t.Context(), backends["sqlite"](t)
	from, err := Open(ctx, path)
	must(t, err)
	must(t, from.Write(ctx, func(tx Tx) error { return errors.Join(tx.SaveKey(ctx, []byte("old")), tx.StageKey(ctx, []byte("new"))) }))
	must(t, from.Close())
	to, err := open(ctx, backends["postgres"](t))
	must(t, err)
	defer to.Close()
	_, err = to.MoveFrom(ctx, path, true, func(Tx) error { return nil })
	wantError(t, err, "cut short")
}
