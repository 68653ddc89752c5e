package jetstream

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

const (
	reasonUndated = "it was restored with no end; delete the stream when you are done with it"
	reasonForeign = "no restore wrote it"
)

func (s *stream) isRestored() bool { return s.Metadata[restoredKey] != "" }

// restoredNames finds the restored streams, whatever they are called, by the subjects on which they listen.
func (s *store) restoredNames(ctx context.Context) ([]string, error) {
	names, err := s.streamNamesOn(ctx, inletPrefix+">")
	return slices.DeleteFunc(names, func(name string) bool {
		found, _ := s.readStream(ctx, name) // one that cannot be read stays in the list, and its stage reports that
		return found != nil && !found.isRestored()
	}), err
}

// restoredStream is a stream that `archive restore` made.
type restoredStream struct {
	*stream
	deadlines deadlines
}

func (s *stream) asRestored() restoredStream { return restoredStream{s, s.deadlines()} }

// origin is where and when a restored message was first published.
type origin struct {
	stream string
	time   time.Time
}

func originOf(m message) (origin, bool) {
	stream, _, hasID := strings.Cut(m.header.Get(idHeader), "/")
	published, err := time.Parse(time.RFC3339Nano, m.header.Get(timeHeader))
	return origin{stream, published}, hasID && err == nil
}

// obstacle says why no message of the stream may go, if someone has made it their own.
func (r restoredStream) obstacle() string {
	switch {
	case r.Sealed || r.DenyDelete:
		return "the stream is sealed, or denies deletes"
	case !slices.Equal(r.Subjects, []string{inlet(r.Name) + ">"}) || len(r.Sources) > 0:
		return "the stream has been given other subjects or sources since the restore"
	case len(r.deadlines.Spans) == 0:
		return reasonUndated
	}
	return ""
}

// keptUntil returns the reason with which to block what is not past its deadline.
func keptUntil(deadline, now time.Time) (reason string, kept bool) {
	const anyRecord = ""
	return retention.RestoredUntil{anyRecord: deadline}.Keeping(anyRecord, now)
}

// holdOn returns a hold that matches a message by its old name or its new one.
func (r restoredStream) holdOn(holds retention.Holds, m message) (retention.Hold, bool) {
	from, _ := originOf(m)
	hold, held := holds.Covering(retention.Name{Text: from.stream + "/" + m.subject, Time: from.time})
	if held {
		return hold, true
	}
	hold, held = holds.Covering(retention.Name{Text: r.name(m), Time: from.time})
	if held {
		return hold, true
	}
	return holds.Covering(retention.Name{Text: r.name(m), Time: m.time})
}

// decide gives a message's item.
func (r restoredStream) decide(run retention.Run, m message) retention.Item {
	from, restored := originOf(m)
	item := retention.Item{ID: rangeID(r.Name, m.seq, m.seq), Version: r.version(), Time: from.time, Bytes: new(r.size(m)), Data: encode(span{m.seq})}
	deadline := r.deadlines.of(m.seq)
	reason, kept := keptUntil(deadline, run.Now)
	hold, held := r.holdOn(run.Holds, m)
	switch {
	case r.obstacle() != "":
		return item.Block(r.obstacle())
	case !restored:
		return item.Block(reasonForeign)
	case deadline.IsZero():
		return item.Block(reasonUndated)
	case kept:
		return item.Block(reason)
	case held:
		return item.Hold(hold.Name)
	}
	return item
}

func (r restoredStream) explain(run retention.Run, m message, e *retention.Explanation) {
	item, deadline := r.decide(run, m), r.deadlines.of(m.seq)
	e.Rules = []string{restoredRule}
	if !item.Time.IsZero() {
		e.Time = item.Time
	}
	hold, held := r.holdOn(run.Holds, m)
	if held {
		e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "hold", Name: hold.Name})
	}
	reason, kept := keptUntil(deadline, run.Now)
	switch {
	case item.Status != retention.Blocked:
		e.Standing = retention.Expired
	case kept && item.Reason == reason:
		e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "restore", Name: r.Name, Until: deadline})
	default:
		e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "stream", Name: r.Name + " (" + item.Reason + ")"})
		return
	}
	if !held {
		e.Earliest = deadline
	}
}

// observeRestored reports each restored message under the rule of the stream that it came from, and with its first time.
func (s *store) observeRestored(ctx context.Context, run retention.Run, r restoredStream, inquiry retention.Inquiry, see func(retention.Sighting)) error {
	return s.eachSize(ctx, r.stream, r.before(), r.State.LastSeq, func(m message) error {
		from, restored := originOf(m)
		var first *rule
		if restored {
			first = s.ruleFor(from.stream)
		} else {
			from.time = m.time
		}
		if !slices.Contains(first.orZero().lines(), inquiry.Rule) {
			return nil
		}
		seen := retention.Sighting{Item: r.name(m), Time: from.time}
		hold, held := r.holdOn(run.Holds, m)
		if held {
			seen.Hold = hold.Name
		}
		// As the message stands at the end of the obligation's window, or now if that is past.
		atEnd := retention.Run{Now: run.Now.Add(max(from.time.Sub(inquiry.Cutoff), 0))}
		item := r.decide(atEnd, m)
		if item.Status == retention.Blocked {
			seen.Pin = "stream " + r.Name + ": " + item.Reason
		}
		see(seen)
		return nil
	})
}
