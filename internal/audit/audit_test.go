package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/text/encoding/unicode"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/state"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantUnverified(t *testing.T, err error, cause string) {
	t.Helper()
	if failed, _ := errors.AsType[VerifyError](err); !strings.Contains(failed.Cause, cause) {
		t.Errorf("got %v, not a failure to verify with %q", err, cause)
	}
}

type book struct {
	*Log
	t    testing.TB
	db   *state.DB
	path string
}

func newBook(t testing.TB, key config.Secret, records int) book {
	t.Helper()
	b := book{t: t, path: filepath.Join(t.TempDir(), "state.db")}
	var err error
	b.db, err = state.Open(t.Context(), b.path)
	must(t, err)
	t.Cleanup(func() { _ = b.db.Close() })
	b.Log, err = Open(t.Context(), b.db, key)
	must(t, err)
	for range records {
		must(t, b.add())
	}
	return b
}

func (b book) add() error {
	return b.db.Write(b.t.Context(), func(tx state.Tx) error {
		_, err := b.Append(b.t.Context(), tx, Record{Type: Intent, Time: noon, Actor: "ann", Reason: "<é>"}, &retention.Batch{Items: []retention.Item{{ID: "alice@example.com"}}})
		return err
	})
}

func (b book) keyFile() string { return filepath.Join(b.db.Dir(), state.KeyFile) }

func (b book) edit(script string) {
	b.t.Helper()
	db, err := sqldb.OpenSQLite(b.t.Context(), b.path, true)
	must(b.t, err)
	_, err = db.ExecContext(b.t.Context(), script)
	must(b.t, errors.Join(err, db.Close()))
}

func (b book) verify(earlier ...[]byte) (result Verified, err error) {
	err = b.db.Read(b.t.Context(), func(tx state.Tx) error {
		result, err = Verify(b.t.Context(), tx, b.PublicKey(), earlier)
		return err
	})
	return result, err
}

func (b book) exportText() string {
	b.t.Helper()
	var text strings.Builder
	must(b.t, b.db.Read(b.t.Context(), func(tx state.Tx) error { return WriteExport(b.t.Context(), tx, b.PublicKey(), true, &text) }))
	return text.String()
}

func (b book) export() Export {
	b.t.Helper()
	export, err := ReadExport(strings.NewReader(b.exportText()))
	must(b.t, err)
	return export
}

func TestEverySizeExtendsTheEarlierOnes(t *testing.T) {
	b := newBook(t, "", 0)
	var earlier [][]byte
	for size := range int64(10) {
		if got, err := b.verify(earlier...); err != nil || !got.OK || got.Records != size || got.ItemLists != size {
			t.Fatalf("with %d records: %+v (%v)", size, got, err)
		}
		must(t, b.add())
		earlier = append(earlier, []byte(b.export().Checkpoint))
	}
}

func TestChangesToTheStateFail(t *testing.T) {
	for name, c := range map[string]struct{ script, cause string }{
		"edited":          {"UPDATE audit_records SET body = replace(body, 'ann', 'bob') WHERE seq = 2", "record 2 was edited"},
		"garbled":         {"UPDATE audit_records SET body = 'x' WHERE seq = 2", "record 2 cannot be read"},
		"dropped":         {"DELETE FROM audit_records WHERE seq = 2", "dropped or moved"},
		"last dropped":    {"DELETE FROM audit_records WHERE seq = 4", "truncated"},
		"reordered":       {"UPDATE audit_records SET seq = 9 WHERE seq = 1", "dropped or moved"},
		"no checkpoint":   {"DELETE FROM audit_checkpoint", "only 0 are signed"},
		"checkpoint":      {"UPDATE audit_checkpoint SET note = replace(note, char(10) || '5' || char(10), char(10) || '4' || char(10))", "checkpoint is damaged"},
		"item list":       {"UPDATE item_lists SET data = x'00' WHERE seq = 3", "item list of record 3"},
		"subtree's hash":  {fmt.Sprint("UPDATE audit_hashes SET hash = zeroblob(32) WHERE position = ", tlog.StoredHashIndex(2, 0)), "stored hashes"},
		"hashes are gone": {"DELETE FROM audit_hashes", "is missing"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBook(t, "", 5)
			b.edit(c.script)
			_, err := b.verify()
			wantUnverified(t, err, c.cause)
			_ = b.add() // whether or not it is refused, a new signature must not cover the change up
			if _, err := b.verify(); err == nil {
				t.Error("it verifies after one more record")
			}
		})
	}
}

func TestRollingBackFailsOnlyAgainstAnExportedCheckpoint(t *testing.T) {
	b := newBook(t, "", 3)
	old := b.export().Checkpoint
	must(t, b.add())
	kept := []byte(b.export().Checkpoint)
	b.edit(fmt.Sprintf(`DELETE FROM audit_records WHERE seq = 3; DELETE FROM item_lists WHERE seq = 3;
		DELETE FROM audit_hashes WHERE position >= %d; UPDATE audit_checkpoint SET note = '%s'`, tlog.StoredHashCount(3), old))
	_, err := b.verify()
	must(t, err)
	_, err = b.verify(kept)
	wantUnverified(t, err, "truncated")
	must(t, errors.Join(b.add(), b.add()))
	_, err = b.verify(kept)
	wantUnverified(t, err, "first 4 records are not those")
}

func TestExport(t *testing.T) {
	b := newBook(t, "", 3)
	var indented bytes.Buffer
	must(t, json.Indent(&indented, []byte(b.exportText()), "", "  "))
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(b.exportText(), "\n", "\r\n"))
	must(t, err)
	for _, text := range []string{b.exportText(), indented.String(), utf16} {
		export, err := ReadExport(strings.NewReader(text))
		must(t, err)
		if got, err := export.Verify(b.PublicKey(), nil); got.Records != 3 || err != nil {
			t.Errorf("%+v (%v)", got, err)
		}
	}
	for cause, change := range map[string]func(*Export){
		"are not those":    func(e *Export) { e.Records[1] = bytes.Replace(e.Records[1], []byte("ann"), []byte("bob"), 1) },
		"dropped or moved": func(e *Export) { slices.Reverse(e.Records) },
		"truncated":        func(e *Export) { e.Records = e.Records[:2] },
		"no records":       func(e *Export) { e.Records = nil },
		"no signed":        func(e *Export) { *e = Export{} },
		"another key":      func(e *Export) { *e = newBook(t, "", 3).export() },
	} {
		export := b.export()
		change(&export)
		_, err := export.Verify(b.PublicKey(), nil)
		wantUnverified(t, err, cause)
	}
}

func TestOwnKeyIsPrivateAndMadeOnce(t *testing.T) {
	b := newBook(t, "", 1)
	if info, err := os.Stat(b.keyFile()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key file is %v (%v)", info, err)
	}
	if again, err := Open(t.Context(), b.db, ""); err != nil || again.PublicKey() != b.PublicKey() {
		t.Errorf("the second use has another key (%v)", err)
	}
	must(t, os.Remove(b.keyFile()))
	if _, err := Open(t.Context(), b.db, ""); err == nil {
		t.Error("a log that has begun got a new key")
	}
}

func TestGivenKey(t *testing.T) {
	first := newBook(t, "", 0)
	text, err := os.ReadFile(first.keyFile())
	must(t, err)
	for _, given := range []string{first.keyFile(), string(text), "\ufeff" + strings.ReplaceAll(string(text), "\n", "\r\n")} {
		b := newBook(t, config.Secret(given), 1)
		if _, err := os.Stat(b.keyFile()); b.PublicKey() != first.PublicKey() || err == nil {
			t.Error("the given key is not the only one")
		}
	}
	for _, given := range []config.Secret{"hunter2", "-----BEGIN hunter2"} {
		_, err := Open(t.Context(), first.db, given)
		if _, usage := errors.AsType[retention.UsageError](err); !usage || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a bad key gives %v", err)
		}
	}
	other := newBook(t, "", 1)
	other.Log = first.Log
	wantUnverified(t, other.add(), "another key")
}

func TestItemListsExpireAndTheLogStands(t *testing.T) {
	ctx, b := t.Context(), newBook(t, "", 2)
	must(t, b.db.Write(ctx, func(tx state.Tx) error {
		first, err := Get(ctx, tx, 0)
		must(t, err)
		if second, err := Get(ctx, tx, 1); err != nil || second.Digest == first.Digest {
			t.Errorf("two equal lists have one digest, so it is not salted (%v)", err)
		}
		if batch, err := Items(ctx, tx, first); err != nil || batch.Items[0].ID != "alice@example.com" {
			t.Errorf("the list is %v (%v)", batch, err)
		}
		must(t, tx.ExpireItemLists(ctx, noon.Add(time.Second)))
		if _, err := Items(ctx, tx, first); !errors.Is(err, ErrItemsExpired) {
			t.Errorf("an expired list gives %v", err)
		}
		return nil
	}))
	if got, err := b.verify(); got.Records != 2 || got.ItemLists != 0 || err != nil {
		t.Errorf("%+v (%v)", got, err)
	}
	must(t, b.db.Close())
	if file, err := os.ReadFile(b.path); err != nil || bytes.Contains(file, []byte("alice@")) {
		t.Errorf("the state's file still has the item's name (%v)", err)
	}
}
