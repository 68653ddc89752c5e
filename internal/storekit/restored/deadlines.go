package restored

import (
	"encoding/json"
	"math"
	"slices"
	"time"
)

// Deadlines say how long the copies in a log stay, by their sequence numbers. Several restores can share one log.
// They are small enough to be stored with it, so that any state can tell when its copies go.
type Deadlines struct {
	// From is the first sequence that has one. What is before it was restored with no end.
	From  uint64 `json:"from"`
	Spans []Span `json:"spans"`
}

// Span is the deadline of a range of sequences.
type Span struct {
	First uint64    `json:"first"`
	Last  uint64    `json:"last"`
	Until time.Time `json:"until"`
}

const (
	// openEnd is the Last of the latest restore. It is recorded before its first copy, so no crash leaves one without a deadline.
	openEnd = math.MaxUint64
	// maxSpans keeps the deadlines small. Beyond it, a span grows over copies that then stay longer than they must.
	maxSpans = 200
)

// ParseDeadlines reads their JSON. Deadlines that cannot be read are none, and then nothing goes.
func ParseDeadlines(text string) Deadlines {
	var d Deadlines
	if json.Unmarshal([]byte(text), &d) != nil {
		return Deadlines{}
	}
	return d
}

// Of returns zero for a copy that has no deadline.
func (d Deadlines) Of(seq uint64) (until time.Time) {
	for _, span := range d.Spans {
		if max(d.From, span.First) <= seq && seq <= span.Last && span.Until.After(until) {
			until = span.Until
		}
	}
	return until
}

// Soonest is the first deadline to come. There must be one.
func (d Deadlines) Soonest() time.Time {
	return slices.MinFunc(d.Spans, func(a, b Span) int { return a.Until.Compare(b.Until) }).Until
}

// Begin gives a deadline to all that a log gets from now on. first and last are the sequences that it has now.
func (d *Deadlines) Begin(first, last uint64, until time.Time) {
	if len(d.Spans) == 0 {
		d.From = last + 1
	}
	for i := range d.Spans {
		d.Spans[i].Last = min(d.Spans[i].Last, last)
	}
	d.Spans = slices.DeleteFunc(d.Spans, func(span Span) bool { return span.Last < max(span.First, first) })
	d.Spans = append(d.Spans, Span{First: last + 1, Last: openEnd, Until: until})
}

// Extend makes a copy that is restored a second time stay as long as that restore asks, and reports whether that is a change.
func (d *Deadlines) Extend(seq uint64, until time.Time) bool {
	current := d.Of(seq)
	if current.IsZero() || !until.After(current) {
		return false
	}
	last := &d.Spans[len(d.Spans)-1]
	if last.Until.Equal(until) && (last.Last+1 == seq || len(d.Spans) >= maxSpans) {
		last.First = min(last.First, seq)
		last.Last = max(last.Last, seq)
	} else {
		d.Spans = append(d.Spans, Span{First: seq, Last: seq, Until: until})
	}
	return true
}
