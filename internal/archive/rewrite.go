package archive

import (
	"context"
	"crypto/sha256"
	"errors"

	"github.com/keeptil/keeptil/internal/retention"
)

// Edit says what becomes of a record when its segment is rewritten. It may be called more than once for each.
type Edit func(retention.Record) (edited retention.Record, stays bool)

func unchanged(record retention.Record) (retention.Record, bool) { return record, true }

// SuccessorName is a new name with the segment's time of archiving.
func (l Listed) SuccessorName(origin Origin) string { return segmentName(origin, l.ArchivedAt) }

// RewriteObstacle says why a segment that can be read cannot be rewritten. It is empty if it can.
func (l Listed) RewriteObstacle() string {
	switch {
	case l.Damage != nil:
		return "some of its records must stay, and it cannot be rewritten since " + l.Damage.Problem
	case l.Encrypted() && len(l.Archive.EncryptTo) == 0:
		return "some of its records must stay, and without encrypt_to they would be written again in the clear"
	}
	return ""
}

// Rewrite writes a segment to take this one's place, with the records that edit leaves. It deletes nothing.
//
// name is a SuccessorName. The new segment has the old one's time of archiving, so that neither its keep nor its place among the versions
// of a record changes. It has been read back and compared with the edited records. If none stays, there is no manifest.
func (l Listed) Rewrite(ctx context.Context, name string, origin Origin, filter string, edit Edit) (*Manifest, error) {
	obstacle := l.RewriteObstacle()
	if obstacle != "" {
		return nil, l.Archive.failed(errors.New("segment " + l.Segment + ": " + obstacle))
	}
	origin.Replaces = &Replaced{Segment: l.Segment}
	if l.Manifest != nil {
		origin.Replaces.SHA256 = l.Manifest.SHA256
	}
	start := Manifest{Segment: name, ArchivedAt: l.ArchivedAt, Origin: origin, Filter: filter}
	if l.Manifest != nil {
		start.Gaps = l.Manifest.Gaps
	}
	m, err := l.Archive.write(ctx, start, func(to *writer) error {
		return l.eachStored(ctx, func(record storedRecord) error {
			origin.Replaces.Records++
			edited, stays := edit(record.Record)
			if !stays {
				return nil
			}
			record.Record = edited
			return to.add(record)
		})
	})
	if err != nil || m == nil {
		return nil, err
	}
	same, err := l.RewrittenAs(ctx, *m, edit)
	// Where the archive has new recipients, the key at hand opens only the old segment. The new one's SHA-256 has been checked.
	if same || errors.Is(err, ErrNoKey) {
		return m, nil
	}
	if err == nil {
		err = l.Archive.damaged(m.Segment, "it does not have the records that were written to it")
	}
	return nil, errors.Join(err, l.Archive.Erase(context.WithoutCancel(ctx), []string{m.Segment}))
}

// RewrittenAs reports whether another segment has exactly the records that edit leaves of this one.
func (l Listed) RewrittenAs(ctx context.Context, other Manifest, edit Edit) (bool, error) {
	want, err := l.sumOfLines(ctx, edit)
	if err != nil {
		return false, err
	}
	got, err := Listed{Archive: l.Archive, Manifest: &other}.sumOfLines(ctx, unchanged)
	return err == nil && got == want, err
}

func (l Listed) sumOfLines(ctx context.Context, edit Edit) (string, error) {
	sum := digest{Hash: sha256.New()}
	var line []byte
	err := l.eachStored(ctx, func(record storedRecord) (err error) {
		edited, stays := edit(record.Record)
		if !stays {
			return nil
		}
		edited.Time = edited.Time.UTC()
		record.Record = edited
		line, err = record.appendTo(line[:0])
		if err == nil {
			_, err = sum.Write(line)
		}
		return err
	})
	return sum.hex(), err
}
