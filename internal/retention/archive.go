package retention

import (
	"context"
	"encoding/json"
	"time"
)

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
	// ArchivedAt and ArchivedBy say when and by which rule its segment was written, in a record that was read from an archive. They are not stored.
	ArchivedAt time.Time `json:"-"`
	ArchivedBy string    `json:"-"`
}

// Names are what holds are compared with.
func (r Record) Names() Names {
	names := Named(string(r.Name), r.Time)
	if r.Parent != "" {
		names = append(names, Name{Text: string(r.Parent), Time: r.Time})
	}
	return names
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

// Copy writes one segment outside any batch, to the archive of the named rule.
// When it returns nil the segment is verified and recorded. fill is called again after a Transient error.
type Copy func(ctx context.Context, rule, scope string, fill func(Segment) error) error

// Intact reads again the segments of a scope that have records with a Seq from first to last, and reports whether
// they are all as they were written. It is for a kind that removes data long after it was copied.
type Intact func(ctx context.Context, rule, scope string, first, last uint64) (bool, error)

// HasCopy reads a segment again, and reports whether the archive still has its records as they were written. It is false
// where that cannot be told. It is for a kind that remembers what it has copied, and is not for two goroutines at once.
type HasCopy func(ctx context.Context, archive, segment string) bool

// SegmentFact is in the Facts of a batch that was exported, and names its segment.
const SegmentFact = "segment"

// RecordWalk visits archived records, with their Data.
type RecordWalk func(ctx context.Context, visit func(Record)) error

// RecordNamer gives an archived record's names, without I/O.
type RecordNamer func(Record) Names

// StoredNames tells how an item's records are stored in the segments of a Scope: each has one of the names as its Name or
// its Parent. Unless that is known, any record there may be the item's.
type StoredNames func(scope string) (names []string, isKnown bool)

// HoldCopies takes copies of held items, which stay in an archive for as long as a hold covers them. It is not for two goroutines at once.
//
// The records are those that Applier.Export would give. rule is the one of RuleNames that covers the item,
// or empty, and hold is one that covers it. After an error, give up and return that error.
type HoldCopies interface {
	// Add copies a record, unless the last copy of its ID has the same Data. A kind offers it every held item on every run.
	Add(rule string, hold Hold, record Record) error
	// Append is Add for items that never change. It remembers nothing of them, so the kind keeps a watermark.
	Append(rule string, hold Hold, record Record) error
	// Flush returns once all records so far are verified and recorded. The engine calls it after Enforce, and a kind before it saves a watermark.
	Flush() error
	// Lost is set if some earlier copies have gone missing or are damaged. A kind that has watermarks must then start again.
	Lost() bool
}

// Size is about the number of bytes that the record takes in memory.
func (r Record) Size() int { return len(r.ID) + len(r.Name) + len(r.Data) }

// NoRuleCopies stands in for the rule in the segments that have hold copies of what no rule covers. No rule's name has an @.
const NoRuleCopies = "@holds"
