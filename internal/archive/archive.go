// Package archive writes, verifies, reads and deletes segments: immutable files of zstd JSON Lines,
// each with a manifest beside it. docs/archives.md describes the format.
package archive

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"filippo.io/age"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// Archive is an open archive.
type Archive struct {
	policy.Archive
	// Bucket is the one that Place is in.
	Bucket blob.Bucket

	identities func() ([]age.Identity, error)
	storage    *sweep.Storage
	// isOldView is set where Bucket reads old versions.
	isOldView bool
	// RefusesDeletes is set once a probe could not delete its file.
	RefusesDeletes bool

	mu   sync.Mutex
	last time.Time // of the newest segment that was named here
}

// Open changes nothing in the archive, and contacts nothing yet.
func Open(ctx context.Context, config policy.Archive) (*Archive, error) {
	if len(config.Unset) > 0 {
		return nil, config.Unset
	}
	bucket, err := blob.Open(ctx, config.Place, config.Options)
	if err != nil {
		return nil, fmt.Errorf("archive %s: %w", config.Name, err)
	}
	return &Archive{Archive: config, Bucket: bucket, identities: sync.OnceValues(func() ([]age.Identity, error) {
		return readIdentities(config.IdentityFile)
	})}, nil
}

// Close frees the archive's connections.
func (a *Archive) Close() error { return a.Bucket.Close() }

func (a *Archive) key(file string) string { return a.Place.Key + file }

func (a *Archive) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("archive %s: %w", a.Name, err)
}

// ErrNoKey means that a segment is encrypted, and no key at hand opens it.
var ErrNoKey = errors.New("it is encrypted, and there is no key for it")

func readIdentities(path string) ([]age.Identity, error) {
	if path == "" {
		return nil, retention.Usagef("%w: give --identity, or identity_file in the policy", ErrNoKey)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, retention.Usagef("read the age identity: %w", err)
	}
	identities, err := age.ParseIdentities(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	if err != nil { // its message may quote a key
		return nil, retention.Usagef("%s is not a file of age private keys, as age-keygen writes it", path)
	}
	return identities, nil
}

// Probe checks that the archive takes a file and gives it back.
func (a *Archive) Probe(ctx context.Context) error {
	content := rand.Text()
	key := a.key(".probe-" + content)
	if err := a.Bucket.Create(ctx, key, strings.NewReader(content)); err != nil {
		return a.failed(err)
	}
	// A bucket that forbids deletes is still a good archive.
	defer func() { a.RefusesDeletes = a.Storage().Discard(context.WithoutCancel(ctx), a.Place.At(key)) != nil }()
	return a.failed(a.expect(ctx, key, []byte(content)))
}

// expect reads a small file back.
func (a *Archive) expect(ctx context.Context, key string, want []byte) error {
	got, err := a.readSmall(ctx, key)
	if err == nil && !bytes.Equal(got, want) {
		err = fmt.Errorf("%s does not read back as it was written", a.Place.At(key))
	}
	return err
}

const maxManifestBytes = 16 << 20

func (a *Archive) readSmall(ctx context.Context, key string) ([]byte, error) {
	file, err := a.Bucket.Read(ctx, key)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxManifestBytes))
}

// DamageError means that a segment is missing, or is not what was written.
type DamageError struct {
	Archive string `json:"archive"`
	Segment string `json:"segment"`
	Problem string `json:"problem"`
}

func (e DamageError) Error() string {
	return fmt.Sprintf("segment %s of archive %s is damaged: %s", e.Segment, e.Archive, e.Problem)
}

func (a *Archive) damaged(segment, format string, args ...any) error {
	return DamageError{Archive: a.Name, Segment: segment, Problem: fmt.Sprintf(format, args...)}
}
