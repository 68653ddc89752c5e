package audit

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

const keyName = "keeptil-audit"

// key signs checkpoints. It implements note.Signer.
type key struct {
	note.Verifier
	private ed25519.PrivateKey
	public  string
	// last is what it signed last. While that is still the log's checkpoint, the next record need not verify or read it again.
	last atomic.Pointer[signedHead]
}

type signedHead struct {
	checkpoint []byte
	tree       tlog.Tree
	// hashes are those that the root is made of, by their positions.
	hashes map[int64]tlog.Hash
}

func (k *key) Sign(message []byte) ([]byte, error) { return ed25519.Sign(k.private, message), nil }

func parseKey(text []byte) (*key, error) {
	errFormat := errors.New("the signing key is not an Ed25519 private key in PEM form; make one with: openssl genpkey -algorithm ed25519")
	block, _ := pem.Decode(bytes.TrimLeft(text, "\ufeff \t"))
	if block == nil {
		return nil, errFormat
	}
	parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
	private, ok := parsed.(ed25519.PrivateKey)
	if !ok {
		return nil, errFormat
	}
	public, err := note.NewEd25519VerifierKey(keyName, ed25519.PublicKey(private[ed25519.SeedSize:]))
	if err != nil {
		return nil, err
	}
	verifier, err := note.NewVerifier(public)
	return &key{Verifier: verifier, private: private, public: public}, err
}

// givenKey reads a key that a setting gives: PEM text, or the path of a file with it.
func givenKey(setting string, given config.Secret) (*key, error) {
	text := []byte(given.Reveal())
	if !strings.Contains(given.Reveal(), "-----BEGIN") {
		var err error
		text, err = os.ReadFile(given.Reveal())
		if err != nil {
			// Unwrapped to drop the path, which may be a key in some other form.
			return nil, retention.Usagef("%s is neither PEM text nor a file that can be read: %w", setting, errors.Unwrap(err))
		}
	}
	k, err := parseKey(text)
	if err != nil {
		return nil, retention.Usagef("%s: %w", setting, err)
	}
	return k, nil
}

// readKey reads the given key, else the state's own. It changes nothing.
func readKey(ctx context.Context, tx state.Tx, given config.Secret) (*key, error) {
	if given != "" {
		return givenKey("audit.signing_key", given)
	}
	staged, err := committedKey(ctx, tx)
	if staged != nil || err != nil {
		return staged, err
	}
	return ownKey(ctx, tx)
}

func ownKey(ctx context.Context, tx state.Tx) (*key, error) {
	text, err := tx.Key(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the audit log's signing key: %w", err)
	}
	return parseKey(text)
}

// committedKey returns the staged key if its rotation has committed, and else nil.
func committedKey(ctx context.Context, tx state.Tx) (*key, error) {
	text, err := tx.StagedKey()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	staged, err := parseKey(text)
	if err != nil {
		return nil, err
	}
	signs, err := signsLog(ctx, tx, staged)
	if !signs {
		return nil, err
	}
	return staged, nil
}

// signsLog reports whether the log has a checkpoint, and k has signed it.
func signsLog(ctx context.Context, tx state.Tx, k *key) (bool, error) {
	checkpoint, err := tx.Checkpoint(ctx)
	_, unsigned := openCheckpoint(checkpoint, k)
	return err == nil && unsigned == nil, err
}

// prepareOwnKey makes the state's key on first use, and finishes a rotation. tx must be one that writes.
func prepareOwnKey(ctx context.Context, tx state.Tx) error {
	if _, err := tx.StagedKey(); err == nil {
		return settleKey(ctx, tx)
	}
	// A log that has begun gets a new key only from its old one: else a rewritten log could be signed afresh.
	begun, err := tx.Begun(ctx)
	if err != nil || begun {
		return err
	}
	if _, err := tx.Key(ctx); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	text, err := generateKey()
	if err != nil {
		return err
	}
	return tx.SaveKey(ctx, text)
}

// settleKey keeps whichever of the old and the staged key signs the log. If neither does, both stay.
func settleKey(ctx context.Context, tx state.Tx) error {
	staged, err := committedKey(ctx, tx)
	if err != nil {
		return err
	}
	if staged != nil {
		return tx.SettleKey(true)
	}
	old, err := ownKey(ctx, tx)
	if err != nil {
		return err
	}
	if _, err := signedTree(ctx, tx, old.public); err != nil {
		return err
	}
	return tx.SettleKey(false)
}

func generateKey() ([]byte, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// keyID is the start of a public key, which is enough for people to tell it from another.
func keyID(publicKey string) string {
	name, rest, _ := strings.Cut(publicKey, "+")
	hash, _, _ := strings.Cut(rest, "+")
	return name + "+" + hash
}
