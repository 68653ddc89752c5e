package audit

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

func (b book) write(work func(state.Tx)) {
	b.t.Helper()
	must(b.t, b.db.Write(b.t.Context(), func(tx state.Tx) error {
		work(tx)
		return nil
	}))
}

// place records a hold and its resolution. Some of its text is not UTF-8.
func (b book) place(tx state.Tx, id string) {
	b.t.Helper()
	ctx := b.t.Context()
	match, err := retention.ParsePattern("someone:" + id + ":*")
	must(b.t, err)
	h := state.Hold{Hold: retention.Hold{ID: id, Name: "case " + id, Reason: "\xff", Match: match}, Store: "a", Kind: "k", Unresolved: &state.Target{Address: "k at a"}, PlacedAt: noon}
	for _, kind := range []Type{Hold, Resolution} {
		if kind == Resolution {
			h.Unresolved, h.Identity, h.Pins = nil, "k:\xff", []string{"someone\xff", "7"}
		}
		record, err := RecordOf(ctx, tx, kind, h)
		must(b.t, err)
		_, err = b.Append(ctx, tx, record, nil)
		must(b.t, err)
	}
	must(b.t, tx.AddHold(ctx, h))
}

func (b book) fill(tx state.Tx, records int) {
	for range records {
		_, err := b.Append(b.t.Context(), tx, Record{Type: Run, Actor: "ann"}, nil)
		must(b.t, err)
	}
}

func (b book) holds() (holds *Holds) {
	b.t.Helper()
	must(b.t, b.db.Read(b.t.Context(), func(tx state.Tx) (err error) {
		holds, err = ReadHolds(b.t.Context(), tx, b.PublicKey())
		return err
	}))
	return holds
}

func (b book) wantDoubt(part string) {
	b.t.Helper()
	for _, process := range []book{b, b.reopened()} {
		doubt := process.holds().Doubt
		if !strings.Contains(doubt, part) || part == "" && doubt != "" {
			b.t.Errorf("the doubt is %q, and should have %q", doubt, part)
		}
	}
}

func TestTheIndexSparesTheReplayAndHidesNoHold(t *testing.T) {
	b := newBook(t, "", 0)
	b.write(func(tx state.Tx) {
		b.place(tx, "early")
		b.fill(tx, indexEvery)
		b.place(tx, "late")
	})
	b.wantDoubt("")
	if strings.Contains(b.exportText(), "someone") {
		t.Error("the log has a pattern or a pin")
	}
	b.edit("CREATE TABLE kept_records AS SELECT * FROM audit_records; CREATE TABLE kept_holds AS SELECT * FROM holds; CREATE TABLE kept_memos AS SELECT * FROM memos")
	const undo = `DELETE FROM audit_records; INSERT INTO audit_records SELECT * FROM kept_records;
		DELETE FROM holds; INSERT INTO holds SELECT * FROM kept_holds; DELETE FROM memos; INSERT INTO memos SELECT * FROM kept_memos`
	const noIndex = "DELETE FROM memos WHERE name = CAST('index' AS BLOB);"
	emptied := `UPDATE memos SET value = CAST(json_set(CAST(value AS TEXT), '$.index.records', json('[]'), '$.index.digest', '` +
		index{}.Digest.String() + `') AS BLOB) WHERE name = CAST('index' AS BLOB);`
	for script, doubt := range map[string]string{
		noIndex: "",
		noIndex + "DELETE FROM holds WHERE id = 'early'":                                 `"case early"`,
		emptied + "DELETE FROM holds WHERE id = 'early'":                                 `"case early"`,
		"DELETE FROM audit_records WHERE seq = 0":                                        `record 0 was dropped, and legal hold "case early"`,
		"UPDATE audit_records SET body = replace(body, 'k:', 'j:') WHERE seq = 1":        "record 1 was edited",
		"DELETE FROM audit_records WHERE seq > 257; DELETE FROM holds WHERE id = 'late'": "record 258 was dropped",
		"UPDATE holds SET body = json_remove(body, '$.pins[1]') WHERE id = 'late'":       "in its pins",
		// Only `audit verify` reads the records between those of the holds.
		"DELETE FROM audit_records WHERE seq BETWEEN 2 AND 255": "",
	} {
		b.edit(script)
		b.wantDoubt(doubt)
		b.edit(undo)
		b.wantDoubt("")
	}

	b.edit(noIndex)
	must(t, b.Reindex(t.Context(), b.db))
	b.rotate("")
	b.edit("DELETE FROM audit_records WHERE seq BETWEEN 2 AND 255")
	b.reopened().wantDoubt("")
}

func TestAHoldThatWasRolledBackIsForgotten(t *testing.T) {
	b, errUndone := newBook(t, "", 1), errors.New("undone")
	err := b.db.Write(t.Context(), func(tx state.Tx) error {
		b.place(tx, "undone")
		_, err := ReadHolds(t.Context(), tx, b.PublicKey())
		must(t, err)
		return errUndone
	})
	if !errors.Is(err, errUndone) {
		t.Fatal(err)
	}
	b.write(func(tx state.Tx) { b.place(tx, "kept") })
	holds := b.holds()
	if len(holds.All) != 1 || holds.All[0].ID != "kept" || holds.Doubt != "" {
		t.Errorf("%+v", holds)
	}
}

func BenchmarkReadHolds(bench *testing.B) {
	ctx, b := bench.Context(), newBook(bench, "", 0)
	b.write(func(tx state.Tx) {
		for i := range 5000 {
			b.place(tx, fmt.Sprint(i))
		}
		b.fill(tx, 20000)
	})
	bench.Run("first", func(bench *testing.B) {
		for bench.Loop() {
			b.reopened().holds()
		}
	})
	bench.Run("again", func(bench *testing.B) {
		for bench.Loop() {
			b.holds()
		}
	})
	bench.Run("each batch", func(bench *testing.B) {
		for bench.Loop() {
			must(bench, b.db.Read(ctx, func(tx state.Tx) error {
				_, err := RefreshHolds(ctx, tx, b.PublicKey())
				return err
			}))
		}
	})
}
