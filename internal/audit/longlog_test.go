package audit

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/state"
)

func (b book) addMany(records int, actor string) {
	must(b.t, b.db.Write(b.t.Context(), func(tx state.Tx) (err error) {
		for n := 0; n < records && err == nil; n++ {
			_, err = b.Append(b.t.Context(), tx, Record{Type: Segment, Time: noon, Actor: actor}, nil)
		}
		return err
	}))
}

func (b book) read(work func(state.Tx) error) { must(b.t, b.db.Read(b.t.Context(), work)) }

func (b book) exported() []byte {
	var file bytes.Buffer
	b.read(func(tx state.Tx) error { return WriteExport(b.t.Context(), tx, b.PublicKey(), true, &file) })
	return file.Bytes()
}

func TestPackingChangesNoRecordAndNoProof(t *testing.T) {
	ctx := t.Context()
	b := newBook(t, "", 3)
	b.addMany(state.PackRecords, "ann")
	_, err := b.Rotate(ctx, b.db, "", Record{Time: noon})
	must(t, err)
	b.addMany(looseRecords+3*state.PackRecords, "ann")
	b.edit("CREATE TABLE kept AS SELECT * FROM audit_records; UPDATE audit_records SET body = body || ' ' WHERE seq = 800")
	before := b.exported()
	must(t, Pack(ctx, b.db))
	if !bytes.Equal(b.exported(), before) {
		t.Error("the export has changed")
	}
	_, err = b.verify()
	wantUnverified(t, err, "record 800 was edited")
	b.edit("UPDATE audit_records SET body = trim(body) WHERE seq = 800")
	result, err := b.verify()
	if err != nil || result.ItemLists != 3 {
		t.Errorf("it gives %+v (%v)", result, err)
	}
	b.read(func(tx state.Tx) error {
		var packed []bool
		for n := range int64(5) {
			bodies, err := tx.Pack(ctx, n*state.PackRecords)
			must(t, err)
			packed = append(packed, bodies != nil)
		}
		// The second has the rotation, the fourth was damaged, and the fifth is too new.
		if fmt.Sprint(packed) != "[true false true false false]" {
			t.Errorf("packed are %v", packed)
		}
		var listed []int64
		must(t, EachListed(ctx, tx, noon.Add(time.Hour), func(r Record) error {
			listed = append(listed, r.Seq)
			return nil
		}))
		across, err := Range(ctx, tx, 250, 520)
		if err != nil || len(across) != 270 || across[269].Seq != 519 || fmt.Sprint(listed) != "[0 1 2]" {
			t.Errorf("a range has %d records, and listed are %v (%v)", len(across), listed, err)
		}
		_, err = b.Excerpt(ctx, tx, []int64{0, 255, 256, 601})
		return err
	})

	b.edit("INSERT INTO audit_records SELECT * FROM kept WHERE seq = 600")
	_, err = b.verify()
	wantUnverified(t, err, "dropped or moved")
	b.edit("DELETE FROM audit_records WHERE seq = 600; UPDATE audit_packs SET records = substr(records, 2) WHERE first_seq = 512")
	_, err = b.verify()
	wantUnverified(t, err, "dropped or moved")
}

// byActor counts records.
type byActor map[string]int

func (c *byActor) Add(r Record) { (*c)[r.Actor]++ }

func (b book) replay(at time.Time) (Verification, byActor, error) {
	counts := byActor{}
	v, _, err := b.Replay(b.t.Context(), b.db, "counts", &counts, at)
	return v, counts, err
}

func (b book) wantReplay(earlier int64, want string) Verification {
	b.t.Helper()
	v, counts, err := b.replay(noon.Add(time.Hour))
	if err != nil || v.Earlier != earlier || fmt.Sprint(counts) != want {
		b.t.Errorf("it gives %+v and %v (%v), not %s after %d", v, counts, err, want, earlier)
	}
	return v
}

func markedBook(t *testing.T) book {
	b := newBook(t, "", 0)
	b.addMany(10, "ann")
	b.edit("CREATE TABLE early AS SELECT * FROM audit_checkpoint")
	b.addMany(290, "ann")
	_, _, err := b.replay(noon)
	must(t, err)
	return b
}

func TestReplayGoesOnFromItsBookmark(t *testing.T) {
	b := markedBook(t)
	b.wantReplay(300, "map[ann:300]")
	_, err := b.Rotate(t.Context(), b.db, "", Record{Actor: "bob"})
	must(t, err)
	b.addMany(bookmarkEvery, "bob")
	b.wantReplay(300, "map[ann:300 bob:257]")
	// What is edited behind the bookmark changes no answer, and is left for Verify to find.
	b.edit("UPDATE audit_records SET body = replace(body, 'ann', 'eve') WHERE seq = 7")
	v := b.wantReplay(557, "map[ann:300 bob:257]")
	if v.Records != 557 || !v.EarlierFrom.Equal(noon) || !v.EarlierTo.Equal(noon.Add(time.Hour)) {
		t.Errorf("it says %+v", v)
	}
	_, err = b.verify()
	wantUnverified(t, err, "record 7 was edited")

	b.addMany(2, "bob")
	b.edit("UPDATE audit_records SET body = replace(body, 'bob', 'eve') WHERE seq = 557")
	_, _, err = b.replay(noon)
	wantUnverified(t, err, "not those that a checkpoint signed")
}

func TestAnEditedBookmarkCountsForNothing(t *testing.T) {
	b := markedBook(t)
	b.edit(`UPDATE memos SET value = replace(value, '"ann":300', '"ann":999') WHERE CAST(name AS TEXT) = 'counts'`)
	b.wantReplay(0, "map[ann:300]")
}

func TestALogThatChangedBehindItsBookmarkDoesNotVerify(t *testing.T) {
	b := markedBook(t)
	b.edit(`DELETE FROM audit_records WHERE seq >= 10; DELETE FROM audit_hashes WHERE position >= 18; DELETE FROM memos WHERE CAST(name AS TEXT) = 'index';
		UPDATE audit_checkpoint SET note = (SELECT note FROM early)`)
	_, _, err := b.replay(noon)
	wantUnverified(t, err, "truncated")
	_, err = b.verify()
	wantUnverified(t, err, "truncated")
	b.addMany(300, "eve")
	_, _, err = b.replay(noon)
	wantUnverified(t, err, "first 300 records are not those that it once had")
}

func TestRepeatsOfAnotherLogWithTheSameKeyAreRefused(t *testing.T) {
	other := newBook(t, "", 2)
	repeats := &Repeats{Status: "ok", Since: noon, Last: noon}
	repeats.Add(noon.Add(time.Minute))
	must(t, other.db.Write(t.Context(), func(tx state.Tx) error {
		return other.SaveWaiting(t.Context(), tx, Record{Type: Repeat, Store: "a", Repeats: repeats})
	}))
	key, err := os.ReadFile(other.keyFile())
	must(t, err)
	b := newBook(t, config.Secret(key), 3)
	b.edit(fmt.Sprintf("ATTACH '%s' AS other; INSERT INTO memos SELECT * FROM other.memos WHERE identity LIKE '%%sealed'", other.path))
	_, _, err = b.replay(noon)
	wantUnverified(t, err, "first 2 records are not those")
}
