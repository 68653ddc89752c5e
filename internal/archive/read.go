package archive

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/keeptil/keeptil/internal/retention"
)

// Check reads a segment's file and compares it with the manifest. It needs no key.
func (a *Archive) Check(ctx context.Context, m Manifest) error {
	return a.withFile(ctx, m, func(io.Reader) error { return nil })
}

// Read visits a segment's records. They can be trusted only once it has returned nil.
func (a *Archive) Read(ctx context.Context, m Manifest, visit func(retention.Record) error) error {
	return a.readStored(ctx, m, func(record storedRecord) error { return visit(record.Record) })
}

func (a *Archive) readStored(ctx context.Context, m Manifest, visit func(storedRecord) error) error {
	var seen Manifest
	err := a.withFile(ctx, m, func(file io.Reader) error {
		return a.decode(m.Segment, m.Encrypted, file, func(record storedRecord) error {
			seen.count(record)
			return visit(record)
		})
	})
	// The range matters as much as the count: readers and holds skip segments by it.
	sameTimes := seen.Untimed == m.Untimed && seen.From.Equal(m.From) && seen.To.Equal(m.To) && seen.Merged.equal(m.Merged)
	if err == nil && (seen.Records != m.Records || !sameTimes) {
		return a.damaged(m.Segment, "its manifest does not give the count and the times of its %d records", seen.Records)
	}
	return err
}

// withFile lets use read as much of the file as it likes, and then checks all of it.
func (a *Archive) withFile(ctx context.Context, m Manifest, use func(io.Reader) error) error {
	file, err := a.Bucket.Read(ctx, a.key(m.File()))
	if errors.Is(err, fs.ErrNotExist) {
		return a.damaged(m.Segment, "its file is missing")
	}
	if err != nil {
		return a.failed(err)
	}
	defer file.Close()
	source := &watched{Reader: file}
	stored := digest{Hash: sha256.New()}
	content := io.TeeReader(source, &stored)
	useErr := use(content)
	if _, unreadable := errors.AsType[DamageError](useErr); useErr != nil && !unreadable {
		return useErr
	}
	_, _ = io.Copy(io.Discard, content) // source has the error
	switch {
	case source.err != nil:
		return a.failed(fmt.Errorf("read %s: %w", m.File(), source.err))
	case stored.size != m.Bytes:
		return a.damaged(m.Segment, "its file has %d bytes, not %d", stored.size, m.Bytes)
	case stored.hex() != m.SHA256:
		return a.damaged(m.Segment, "its file does not match its SHA-256")
	}
	return useErr
}

// watched remembers a failed read, so that a dropped connection is not taken for a damaged file.
type watched struct {
	io.Reader
	err error
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF {
		w.err = err
	}
	return n, err
}

func (a *Archive) decode(segment string, encrypted bool, file io.Reader, visit func(storedRecord) error) error {
	if encrypted {
		identities, err := a.identities()
		if err != nil {
			return a.failed(fmt.Errorf("segment %s: %w", segment, err))
		}
		file, err = age.Decrypt(file, identities...)
		if _, otherKey := errors.AsType[*age.NoIdentityMatchError](err); otherKey {
			return a.failed(fmt.Errorf("segment %s: %w in %s", segment, ErrNoKey, a.IdentityFile))
		} else if err != nil {
			return a.damaged(segment, "its file cannot be decrypted")
		}
	}
	// With one goroutine nothing reads ahead, so the caller can carry on where this stops.
	text, err := zstd.NewReader(file, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer text.Close()
	lines := json.NewDecoder(text)
	for line := 1; ; line++ {
		var record storedRecord
		if err := lines.Decode(&record); err == io.EOF { // only a bare EOF is the end
			return nil
		} else if err != nil { // its message may quote a payload
			return a.damaged(segment, "line %d cannot be read", line)
		}
		if err := visit(record); err != nil {
			return err
		}
	}
}

// Each visits a segment's records, as Read does. One that is unfinished has no manifest to be checked against.
func (l Listed) Each(ctx context.Context, visit func(retention.Record) error) error {
	return l.eachStored(ctx, func(record storedRecord) error { return visit(record.Record) })
}

func (l Listed) eachStored(ctx context.Context, visit func(storedRecord) error) error {
	if l.Manifest != nil {
		return l.Archive.readStored(ctx, *l.Manifest, l.stamping(visit))
	}
	if l.Damage != nil {
		return *l.Damage
	}
	return l.eachUnchecked(ctx, visit)
}

// stamping tells each record when and by which rule it was archived.
func (l Listed) stamping(visit func(storedRecord) error) func(storedRecord) error {
	rule := RuleOf(l.Segment)
	return func(record storedRecord) error {
		record.ArchivedAt = cmp.Or(record.PartArchivedAt, l.ArchivedAt)
		record.ArchivedBy = rule
		return visit(record)
	}
}

// eachUnchecked reads a file without its manifest.
func (l Listed) eachUnchecked(ctx context.Context, visit func(storedRecord) error) error {
	a := l.Archive
	file, err := a.Bucket.Read(ctx, a.key(l.File))
	if errors.Is(err, fs.ErrNotExist) {
		return a.damaged(l.Segment, "its file is missing")
	}
	if err != nil {
		return a.failed(err)
	}
	defer file.Close()
	return a.decode(l.Segment, l.Encrypted(), file, l.stamping(visit))
}

// Unreadable reports whether an error says that a segment is damaged or soft-deleted, or that its key is not here. The archive itself works.
func Unreadable(err error) bool {
	_, damaged := errors.AsType[DamageError](err)
	_, softDeleted := errors.AsType[SoftDeletedError](err)
	return damaged || softDeleted || errors.Is(err, ErrNoKey)
}
