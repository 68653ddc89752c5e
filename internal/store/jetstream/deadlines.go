package jetstream

import (
	"encoding/json"
	"math"
	"slices"
	"time"
)

// deadlinesKey is in a restored stream's metadata, so that any state can tell when its messages go.
const deadlinesKey = "keeptil.restored.until"

// deadlines say how long the messages of a restored stream stay. Several restores can share one stream.
type deadlines struct {
	// From is the first sequence that has one. What is before it was restored with no end.
	From  uint64     `json:"from"`
	Spans []deadline `json:"spans"`
}

type deadline struct {
	First uint64    `json:"first"`
	Last  uint64    `json:"last"`
	Until time.Time `json:"until"`
}

const (
	// openEnd is the Last of the latest restore. It is recorded before its first message, so no crash leaves one without a deadline.
	openEnd = math.MaxUint64
	// maxSpans keeps the metadata small. Beyond it, a span grows over messages that then stay longer than they must.
	maxSpans = 200
)

// deadlines that cannot be read are none, and then nothing goes.
func (s *stream) deadlines() deadlines {
	var d deadlines
	if json.Unmarshal([]byte(s.Metadata[deadlinesKey]), &d) != nil {
		return deadlines{}
	}
	return d
}

// of returns zero for a message that has no deadline.
func (d deadlines) of(seq uint64) (until time.Time) {
	for _, span := range d.Spans {
		if max(d.From, span.First) <= seq && seq <= span.Last && span.Until.After(until) {
			until = span.Until
		}
	}
	return until
}

// begin gives a deadline to all that a stream gets from now on.
func (d *deadlines) begin(s *stream, until time.Time) {
	next := s.State.LastSeq + 1
	if len(d.Spans) == 0 {
		d.From = next
	}
	for i := range d.Spans {
		d.Spans[i].Last = min(d.Spans[i].Last, s.State.LastSeq)
	}
	d.Spans = slices.DeleteFunc(d.Spans, func(span deadline) bool { return span.Last < max(span.First, s.State.FirstSeq) })
	d.Spans = append(d.Spans, deadline{First: next, Last: openEnd, Until: until})
}

// extend makes a message that is restored a second time stay as long as that restore asks, and reports whether that is a change.
func (d *deadlines) extend(seq uint64, until time.Time) bool {
	current := d.of(seq)
	if current.IsZero() || !until.After(current) {
		return false
	}
	last := &d.Spans[len(d.Spans)-1]
	if last.Until.Equal(until) && (last.Last+1 == seq || len(d.Spans) >= maxSpans) {
		last.First, last.Last = min(last.First, seq), max(last.Last, seq)
	} else {
		d.Spans = append(d.Spans, deadline{First: seq, Last: seq, Until: until})
	}
	return true
}
