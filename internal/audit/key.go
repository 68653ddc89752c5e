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

	"golang.org/x/mod/sumdb/note"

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

// givenKey reads the policy's key: PEM text, or the path of a file with it.
func givenKey(given config.Secret) (*key, error) {
	text := []byte(given.Reveal())
	if !strings.Contains(given.Reveal(), "-----BEGIN") {
		var err error
		text, err = os.ReadFile(given.Reveal())
		if err != nil {
			// Unwrapped to drop the path, which may be a key in some other form.
			return nil, retention.Usagef("audit.signing_key is neither PEM text nor a file that can be read: %w", errors.Unwrap(err))
		}
	}
	k, err := parseKey(text)
	if err != nil {
		return nil, retention.Usagef("audit.signing_key: %w", err)
	}
	return k, nil
}

// ownKey reads the state's own key. With create, it makes one if there is none.
func ownKey(ctx context.Context, tx state.Tx, create bool) (*key, error) {
	text, err := tx.Key(ctx)
	if errors.Is(err, fs.ErrNotExist) && create {
		text, err = createKey(ctx, tx)
	}
	if err != nil {
		return nil, fmt.Errorf("read the audit log's signing key: %w", err)
	}
	return parseKey(text)
}

func createKey(ctx context.Context, tx state.Tx) ([]byte, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	return text, tx.SaveKey(ctx, text)
}
