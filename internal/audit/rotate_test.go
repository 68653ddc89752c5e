package audit

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/state"
)

// reopened is the same state in another process.
func (b book) reopened() book {
	b.t.Helper()
	var err error
	b.db, err = state.Open(b.t.Context(), b.path)
	must(b.t, err)
	b.t.Cleanup(func() { _ = b.db.Close() })
	b.Log, err = Open(b.t.Context(), b.db, b.given)
	must(b.t, err)
	return b
}

func (b book) rotate(given config.Secret) {
	b.t.Helper()
	_, err := b.Rotate(b.t.Context(), b.db, given, Record{Time: noon})
	must(b.t, err)
}

func newKey(t *testing.T) config.Secret {
	text, err := generateKey()
	must(t, err)
	return config.Secret(text)
}

func TestARunningProcessFollowsARotationOrSaysWhyNot(t *testing.T) {
	serving := newBook(t, "", 2)
	serving.reopened().rotate("")
	serving.reopened().rotate("")
	must(t, serving.add())
	if got, err := serving.verify(); err != nil || len(got.RetiredKeys) != 2 || got.PublicKey != serving.PublicKey() {
		t.Errorf("%+v (%v)", got, err)
	}
	serving.reopened().rotate(newKey(t))
	if _, retired := errors.AsType[RetiredKeyError](serving.add()); !retired {
		t.Error("a retired key is not told so")
	}
}

func TestARotationThatDiesLeavesTheKeyThatTheLogNeeds(t *testing.T) {
	errDied := errors.New("died")
	for _, ending := range []error{errDied, nil} {
		for _, records := range []int{0, 2} {
			b := newBook(t, "", records)
			old := b.PublicKey()
			err := b.db.Write(t.Context(), func(tx state.Tx) error {
				_, err := b.handOver(t.Context(), tx, "", Record{Type: Rotation})
				must(t, err)
				return ending
			})
			if !errors.Is(err, ending) {
				t.Fatal(err)
			}
			next := b.reopened()
			must(t, next.add())
			_, err = next.verify()
			must(t, err)
			rotated := next.PublicKey() != old
			if rotated != (ending == nil) {
				t.Errorf("after %v, rotated is %v", ending, rotated)
			}
			if _, err := os.Stat(b.path + ".next-key"); err == nil {
				t.Error("a second key is left")
			}
		}
	}
}

// signWith adds a record under a key, whether or not that is in force.
func (b book) signWith(k *key, record func(*key, Handover) Record) {
	b.t.Helper()
	ctx := b.t.Context()
	must(b.t, b.db.Write(ctx, func(tx state.Tx) error {
		tree, err := signedTree(ctx, tx, "")
		must(b.t, err)
		_, err = addRecord(ctx, tx, tree, storedHashes(ctx, tx), k, record(k, Handover{Size: tree.N, Root: tree.Hash}), nil)
		return err
	}))
}

func TestWhatARetiredKeySignsDoesNotVerify(t *testing.T) {
	b := newBook(t, "", 2)
	old := b.key.Load()
	b.rotate("")
	b = b.reopened()
	b.signWith(old, func(*key, Handover) Record { return Record{Type: Run} })
	for _, publicKey := range []string{old.public, b.PublicKey()} {
		_, err := b.export().Verify(publicKey, nil)
		wantUnverified(t, err, "another key")
	}
	wantUnverified(t, b.add(), "another key")
}

func TestAHandoverNeedsBothKeys(t *testing.T) {
	for _, claimsToBeOld := range []bool{true, false} {
		b, trusted := newBook(t, "", 2), newBook(t, "", 0).PublicKey()
		b.signWith(b.key.Load(), func(k *key, h Handover) Record {
			h.OldKey, h.NewKey = trusted, k.public
			if claimsToBeOld {
				h.OldKey, h.NewKey = h.NewKey, h.OldKey
			}
			h.OldSignature = k.signFor(handoverPurpose, h.message())
			h.NewSignature = h.OldSignature
			return Record{Type: Rotation, Handover: &h}
		})
		_, err := b.export().Verify(trusted, nil)
		wantUnverified(t, err, "rotation in record 2")
	}
}

func TestANewKeyCannotRewriteWhatTheOldOneSigned(t *testing.T) {
	b := newBook(t, "", 2)
	b.rotate("")
	export, err := ReadExport(strings.NewReader(strings.Replace(b.exportText(), "ann", "bob", 1)))
	must(t, err)
	_, err = export.Verify(b.PublicKey(), nil)
	wantUnverified(t, err, "that its key handed over")
}
