package archive

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Format is the version of the layout, the manifests and the lines. New fields do not change it.
const Format = 1

// Origin says where a segment's records came from.
type Origin struct {
	Store    string `json:"store"`
	Kind     string `json:"kind"`
	Identity string `json:"identity"`
	// Rule does not include the store's name.
	Rule  string `json:"rule"`
	Scope string `json:"scope,omitempty"`
	Run   string `json:"run"`
	// OldestItem is the earliest time that the rule counted an age from. For a conversation that is its last activity.
	OldestItem time.Time `json:"oldest_item,omitzero"`
	// Holds are, in a segment of hold copies, the ids of holds that together covered all its records when it was written.
	Holds []string `json:"holds,omitempty"`
	// Replaces is set in a segment that has some of the records of an earlier one, and has taken its place.
	Replaces *Replaced `json:"replaces,omitempty"`
}

// Replaced is a segment that was rewritten.
type Replaced struct {
	Segment string `json:"segment"`
	// SHA256 is empty for a segment that was never finished.
	SHA256  string `json:"sha256,omitempty"`
	Records int64  `json:"records"`
}

// Manifest describes one segment. It is written last, so a segment without one is unfinished.
type Manifest struct {
	Format int `json:"keeptil_archive"`
	// Segment is the path in the archive, without an ending.
	Segment    string    `json:"segment"`
	ArchivedAt time.Time `json:"archived_at"`
	Origin
	Encrypted bool `json:"encrypted"`
	// Bytes and SHA256 are those of the file as it is stored.
	Bytes   int64  `json:"bytes"`
	SHA256  string `json:"sha256"`
	Records int64  `json:"records"`
	// From and To span the records that have a time. Untimed counts the others.
	From     time.Time       `json:"from,omitzero"`
	To       time.Time       `json:"to,omitzero"`
	Untimed  int64           `json:"untimed,omitempty"`
	FirstSeq uint64          `json:"first_seq,omitempty"`
	LastSeq  uint64          `json:"last_seq,omitempty"`
	Filter   string          `json:"filter,omitempty"`
	Gaps     []retention.Gap `json:"gaps,omitempty"`
	// Merged is set in a segment that was made of many.
	Merged *Merged `json:"merged,omitempty"`
	// Names is set only by the write that made the segment. It is for the state's index, and is not stored in the archive.
	Names NameFilter `json:"-"`
}

// Merged describes the parts of which a merged segment still has records. All were archived on one UTC day.
type Merged struct {
	Parts           int64     `json:"parts"`
	FirstArchivedAt time.Time `json:"first_archived_at"`
	LastArchivedAt  time.Time `json:"last_archived_at"`
}

func (m *Merged) equal(other *Merged) bool {
	if m == nil || other == nil {
		return m == other
	}
	return m.Parts == other.Parts && m.FirstArchivedAt.Equal(other.FirstArchivedAt) && m.LastArchivedAt.Equal(other.LastArchivedAt)
}

// encode gives the content of the manifest's file.
func (m Manifest) encode() ([]byte, error) {
	text, err := json.Marshal(m)
	return append(text, '\n'), err
}

// StoredBytes is the size of both the segment's files.
func (m Manifest) StoredBytes() (int64, error) {
	text, err := m.encode()
	return m.Bytes + int64(len(text)), err
}

// File is the path of the segment's records in the archive.
func (m Manifest) File() string {
	if m.Encrypted {
		return m.Segment + encryptedEnding
	}
	return m.Segment + plainEnding
}

func (m *Manifest) count(record storedRecord) {
	m.Records++
	if !record.PartArchivedAt.IsZero() {
		m.countPart(record)
	}
	if record.Time.IsZero() {
		m.Untimed++
	} else {
		if m.From.IsZero() || record.Time.Before(m.From) {
			m.From = record.Time
		}
		if m.To.IsZero() || record.Time.After(m.To) {
			m.To = record.Time
		}
	}
	if record.Seq != 0 && (m.FirstSeq == 0 || record.Seq < m.FirstSeq) {
		m.FirstSeq = record.Seq
	}
	m.LastSeq = max(m.LastSeq, record.Seq)
}

// countPart takes the parts in the order of their archiving.
func (m *Manifest) countPart(record storedRecord) {
	oldest := cmp.Or(record.PartOldestItem, record.Time, record.PartArchivedAt)
	if m.Merged == nil || oldest.Before(m.OldestItem) {
		m.OldestItem = oldest
	}
	if m.Merged == nil {
		m.Merged = &Merged{FirstArchivedAt: record.PartArchivedAt}
	}
	if !record.PartArchivedAt.Equal(m.Merged.LastArchivedAt) {
		m.Merged.Parts++
		m.Merged.LastArchivedAt = record.PartArchivedAt
	}
}

// MayHave reports whether a record's time could lie between from and to, either of which may be zero.
func (m Manifest) MayHave(from, to time.Time) bool {
	return m.Untimed > 0 || m.Records > 0 && overlaps(m.From, m.To, from, to)
}

// overlaps takes a zero time for an open end.
func overlaps(from, to, otherFrom, otherTo time.Time) bool {
	return (to.IsZero() || !to.Before(otherFrom)) && (otherTo.IsZero() || !from.After(otherTo))
}

// ErrNewerFormat is for a segment that this keeptil must neither read nor delete.
var ErrNewerFormat = errors.New("a newer keeptil wrote it")

// Manifest reads a segment's manifest. One that is missing or unreadable gives a DamageError.
func (a *Archive) Manifest(ctx context.Context, segment string) (Manifest, error) {
	text, err := a.readSmall(ctx, a.key(segment+manifestEnding))
	if errors.Is(err, fs.ErrNotExist) {
		return Manifest{}, a.damaged(segment, "its manifest is missing")
	}
	if err != nil {
		return Manifest{}, a.failed(err)
	}
	var m Manifest
	err = json.Unmarshal(text, &m)
	switch {
	case m.Format > Format:
		return Manifest{}, a.failed(fmt.Errorf("segment %s has format %d: %w", segment, m.Format, ErrNewerFormat))
	case err != nil || m.Format < 1:
		return Manifest{}, a.damaged(segment, "its manifest cannot be read")
	case m.Segment != segment:
		return Manifest{}, a.damaged(segment, "its manifest is that of another segment")
	}
	return m, nil
}
