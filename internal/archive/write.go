package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/keeptil/keeptil/internal/retention"
)

// WriteError is the archive's own failure to take a segment, and not the store's to fill it.
type WriteError struct{ error }

func (e WriteError) Unwrap() error { return e.error }

// Write makes one segment of what fill adds, and returns its manifest once both have been read back and checked.
// If fill adds neither a record nor a gap there is no segment, and the manifest is nil.
func (a *Archive) Write(ctx context.Context, origin Origin, now time.Time, fill func(retention.Segment) error) (*Manifest, error) {
	name, archivedAt := a.newSegment(origin, now)
	return a.write(ctx, Manifest{Segment: name, ArchivedAt: archivedAt, Origin: origin}, func(to *writer) error { return fill(to) })
}

func (a *Archive) write(ctx context.Context, start Manifest, fill func(*writer) error) (*Manifest, error) {
	w := &writer{archive: a, manifest: start}
	m := &w.manifest
	m.Format = Format
	m.Encrypted = len(a.EncryptTo) > 0
	w.start = func() error { return w.upload(ctx) }

	fillErr := fill(w)
	if fillErr == nil && m.Records == 0 && len(m.Gaps) > 0 {
		w.begin() // so that every manifest has its file
	}
	if err := w.finish(fillErr); err != nil {
		return nil, WriteError{a.failed(err)}
	} else if fillErr != nil || w.pipe == nil {
		return nil, fillErr
	}
	if err := a.seal(ctx, *m); err != nil {
		// Nothing relies on it, and it would make the archive fail every later verify.
		_ = a.Erase(context.WithoutCancel(ctx), []string{m.Segment})
		return nil, WriteError{err}
	}
	m.Names = w.names.filter()
	return m, nil
}

func (a *Archive) seal(ctx context.Context, m Manifest) error {
	if err := a.Check(ctx, m); err != nil {
		return err
	}
	text, err := m.encode()
	if err != nil {
		return err
	}
	key := a.key(m.Segment + manifestEnding)
	if err := a.Bucket.Create(ctx, key, bytes.NewReader(text)); err != nil {
		return a.failed(err)
	}
	return a.failed(a.expect(ctx, key, text))
}

// writer implements retention.Segment. Records stream through JSON, zstd and age into the bucket.
type writer struct {
	archive  *Archive
	manifest Manifest
	start    func() error

	lines    io.Writer
	line     []byte
	names    nameHashes
	layers   []io.Closer // innermost first
	pipe     *io.PipeWriter
	stored   digest
	uploaded chan error
	// err is the first failure. It fails the whole segment, even if the store ignores the error that Add returned.
	err error
}

// begin starts the upload at the first record, so that a quiet run leaves no files.
func (w *writer) begin() {
	if w.pipe == nil && w.err == nil {
		w.err = w.start()
	}
}

func (w *writer) upload(ctx context.Context) error {
	content, pipe := io.Pipe()
	w.pipe = pipe
	w.stored = digest{Hash: sha256.New()}
	w.uploaded = make(chan error, 1)
	key := w.archive.key(w.manifest.File())
	go func() {
		err := w.archive.Bucket.Create(ctx, key, content)
		content.CloseWithError(err)
		w.uploaded <- err
	}()
	out := io.MultiWriter(&w.stored, pipe)
	if w.manifest.Encrypted {
		encrypted, err := age.Encrypt(out, w.archive.recipients()...)
		if err != nil {
			return err
		}
		out = encrypted
		w.layers = append(w.layers, encrypted)
	}
	compressed, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithZeroFrames(true))
	if err != nil {
		return err
	}
	w.layers = append(w.layers, compressed)
	w.lines = compressed
	return nil
}

func (a *Archive) recipients() (recipients []age.Recipient) {
	for _, r := range a.EncryptTo {
		recipients = append(recipients, r.Recipient)
	}
	return recipients
}

func (w *writer) Add(record retention.Record) error { return w.add(storedRecord{Record: record}) }

func (w *writer) add(record storedRecord) error {
	w.begin()
	if w.err != nil {
		return w.err
	}
	record.Time = record.Time.UTC()
	if record.ID == "" || record.Name == "" || len(record.Data) == 0 {
		w.err = errors.New("a record has no id, name or data, which is a fault in keeptil")
		return w.err
	}
	w.line, w.err = record.appendTo(w.line[:0])
	if w.err != nil {
		return w.err
	}
	_, w.err = w.lines.Write(w.line)
	w.manifest.count(record)
	w.names.add(record.Record)
	return w.err
}

func (w *writer) Gap(gap retention.Gap) { w.manifest.Gaps = append(w.manifest.Gaps, gap) }

func (w *writer) Filter(text string) { w.manifest.Filter = text }

// finish ends the upload, or abandons it if fill failed. It returns the archive's own error.
func (w *writer) finish(fillErr error) error {
	if w.pipe == nil {
		return w.err
	}
	abandon := errors.Join(fillErr, w.err)
	if abandon != nil {
		w.pipe.CloseWithError(fmt.Errorf("abandoned: %w", abandon))
	}
	err := w.err
	for _, layer := range slices.Backward(w.layers) {
		closeErr := layer.Close()
		if err == nil && fillErr == nil {
			err = closeErr
		}
	}
	w.pipe.CloseWithError(err)
	uploadErr := <-w.uploaded
	if err == nil && fillErr == nil {
		err = uploadErr
	}
	w.manifest.Bytes, w.manifest.SHA256 = w.stored.size, w.stored.hex()
	return err
}

// digest counts and hashes what is written to it.
type digest struct {
	hash.Hash
	size int64
}

func (d *digest) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.Hash.Write(p)
}

func (d *digest) hex() string { return hex.EncodeToString(d.Sum(nil)) }
