package retention

import (
	"context"
	"encoding/json"
	"time"
)

// ArchiveTo is a rule's `archive` key. A kind with more keys there embeds it.
type ArchiveTo struct {
	To string `json:"to" policy:"required"`
}

// ArchiveUse is a place where the policy names an archive.
type ArchiveUse struct {
	Name string
	// At has no message. It is where to report that there is no such archive.
	At Problem
}

// UseArchive notes that the `archive` key at path names an archive, and returns the name for Rule.Archive.
// It returns nothing for a key that was left out.
func (s *Section) UseArchive(path string, key *ArchiveTo) string {
	if key == nil || key.To == "" {
		return ""
	}
	path = joinPath(path, "to")
	s.Archives = append(s.Archives, ArchiveUse{Name: key.To, At: s.problem(s.nearest(path).start(), path, "")})
	return key.To
}

// Record is one archived thing, and one line of a segment.
type Record struct {
	// Item is the batch's item that the record belongs to. It is not stored.
	Item ID `json:"-"`
	// ID is the same whenever this thing is exported, and no other thing in the store has it.
	ID ID `json:"id"`
	// Name is what holds and --match are compared with, such as STREAM/SUBJECT.
	Name ID `json:"name"`
	// Parent is the Name of what the thing belongs to, such as its conversation. A pattern may match either.
	Parent ID `json:"parent,omitempty"`
	// Time is the thing's own time; zero where it has none.
	Time time.Time `json:"time,omitzero"`
	// Seq is its place in the batch's Scope, where the store numbers things.
	Seq uint64 `json:"seq,omitempty"`
	// Data is a JSON object with all that it takes to restore the thing exactly. Readers drop
	// a record whose ID and Data they have seen, so it holds nothing that varies between exports.
	Data json.RawMessage `json:"data"`
}

// Bytes is a payload in a record's Data. It stays readable where it is UTF-8, and is "base64:..." otherwise.
type Bytes []byte

// MarshalText implements encoding.TextMarshaler.
func (b Bytes) MarshalText() ([]byte, error) { return ID(b).MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Bytes) UnmarshalText(text []byte) error {
	var id ID
	err := id.UnmarshalText(text)
	*b = Bytes(id)
	return err
}

// Gap is data that should have been archived and was lost first. It is kept in the audit log, so it names no item.
type Gap struct {
	Reason string `json:"reason"`
	// Count is 0 where it cannot be known.
	Count    int64  `json:"count,omitempty"`
	FirstSeq uint64 `json:"first_seq,omitempty"`
	LastSeq  uint64 `json:"last_seq,omitempty"`
	// From and To bound the times of what was lost, where they are known.
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
}

// Segment takes what goes into one file of an archive. It streams, so its size costs no memory.
type Segment interface {
	// Add is done with the record when it returns. After an error, give up and return that error.
	Add(Record) error
	// Gap is recorded in the archive and the audit log. The run goes on, and ends as failed.
	Gap(Gap)
	// Filter tells readers that the segment leaves things out, such as "subjects a.*". It is not encrypted.
	Filter(text string)
}

// Exporter is the Applier of a stage in which some rule has an Archive.
//
// For such a rule the engine calls Check, then Export, writes the segment, reads it back, and only
// then records the intent and calls Act. If the archive fails, nothing more is done to the store.
// A rule whose action is Archive needs no Exporter if its Act writes through Run.Copy.
type Exporter interface {
	// Export adds the batch's items to the segment, and changes nothing. It returns those that it added
	// whole, with Version and Data set so that Act can spare whatever differs from what was added.
	// Act gets exactly that batch. An item to be deleted needs at least as many records as its Count.
	// After a Transient error, or when the holds change, Export is called again with a new segment.
	Export(ctx context.Context, batch Batch, to Segment) (Batch, error)
}

// Copy writes one segment outside any batch, to the archive of the named rule: a hold's copies, for one.
// When it returns nil the segment is verified and recorded. fill is called again after a Transient error.
type Copy func(ctx context.Context, rule, scope string, fill func(Segment) error) error

// Intact reads again the segments of a scope that have records with a Seq from first to last, and reports whether
// they are all as they were written. It is for a kind that removes data long after it was copied.
type Intact func(ctx context.Context, rule, scope string, first, last uint64) (bool, error)
