package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
)

const (
	// A hold's marker is an empty stream, so that it needs nothing but JetStream's API, in any domain.
	markerPrefix = "KEEPTIL_HOLD_"
	markerKey    = "keeptil.hold"
	// holdMemo goes on with the hold's id, and then as a cursor's key does.
	holdMemo = "hold/"
)

// mayHold reports whether a hold's pattern is meant for a stream: whether its part before the / fits the name.
func mayHold(hold retention.Hold, stream string) bool {
	part, _, cut := strings.Cut(hold.Match.String(), "/")
	if glob, err := retention.ParseGlob(part); cut && err == nil {
		return glob.Match(stream)
	}
	return hold.Match.MayMatchUnder(stream + "/")
}

func holds(hold retention.Hold, s *stream, m message) bool {
	return hold.Spans(m.time) && hold.Match.Match(s.name(m))
}

const cannotHold = "a stream cannot keep single messages, so a hold copies them to an archive, and "

// Resolve refuses a hold that it could not honour.
func (s *store) Resolve(ctx context.Context, run retention.Run, hold retention.Hold) (match retention.Match, err error) {
	if !slices.ContainsFunc(s.Streams, (*rule).archived) {
		return match, retention.Usagef(cannotHold+"no rule of store %s has one; add archive: {to: NAME} to the rule", run.Store)
	}
	if hold.Match.IsLiteral() && !strings.Contains(hold.Match.Prefix(), "/") {
		return match, retention.Usagef("--match is compared with STREAM/SUBJECT; for a whole stream write %q", hold.Match.String()+"/*")
	}
	named, _, isNamed := strings.Cut(hold.Match.Prefix(), "/")
	if isNamed && !s.ruleFor(named).archived() && !slices.Contains(s.restoredStreams, named) {
		return match, retention.Usagef(cannotHold+"no rule archives stream %s", named)
	}
	streams, err := s.streams(ctx, func(name string, _ *rule) bool { return hold.Match.MayMatchUnder(name + "/") })
	if err != nil {
		return match, err
	}
	var outside []string
	reachable := false
	for _, c := range streams {
		switch {
		case c.rule.archived(), c.isRestored(): // keeptil itself deletes restored messages, so it can spare them
			reachable = reachable || mayHold(hold, c.Name)
			err = errors.Join(err, s.count(ctx, c.stream, hold, &match.Tally))
		case !mayHold(hold, c.Name):
		case c.rule != nil:
			return match, retention.Usagef(cannotHold+"rule %s, which covers stream %s, has none; give it one, or narrow --match", c.rule.Name, c.Name)
		default:
			outside = append(outside, c.Name)
		}
	}
	if len(outside) > 0 && !reachable {
		return match, retention.Usagef(cannotHold+"no rule archives %s", some(outside))
	} else if len(outside) > 0 {
		run.Warnf("not_held", "hold %s does not reach %s, which no rule covers", hold.Name, some(outside))
	}
	return match, err
}

func (c *client) count(ctx context.Context, s *stream, hold retention.Hold, tally *retention.Tally) error {
	return c.eachSize(ctx, s, s.before(), s.State.LastSeq, func(m message) error {
		if holds(hold, s, m) {
			tally.Add(retention.Tally{Items: 1, Bytes: s.size(m)})
		}
		return nil
	})
}

// Enforce copies what the hold matches. The engine keeps a segment for as long as a hold matches any record in it.
func (s *store) Enforce(ctx context.Context, run retention.Run, hold retention.Hold) error {
	wanted := func(name string, r *rule) bool { return r != nil && hold.Match.MayMatchUnder(name+"/") }
	err := s.visit(ctx, run, wanted, func(c covered) error {
		if c.rule.archived() {
			return s.copyHeld(ctx, run, c, hold)
		}
		if mayHold(hold, c.Name) {
			run.Failf("not_held", "hold %s matches stream %s, whose rule has no archive, so the stream's limits go on deleting held messages", hold.Name, c.Name)
		}
		return nil
	})
	return errors.Join(err, s.mark(ctx, hold))
}

// holdCursor is how far a hold's own copies of a stream have come.
type holdCursor struct {
	Copied uint64 `json:"copied"`
	// Present is the stream's last sequence when the hold first met it.
	Present uint64 `json:"present"`
}

// copyHeld copies all that was present, since its earlier copies may have expired.
// It copies later messages only where the rule's subjects could leave them out.
func (s *store) copyHeld(ctx context.Context, run retention.Run, c covered, hold retention.Hold) error {
	if !hold.Match.MayMatchUnder(c.Name + "/") {
		return nil
	}
	key := holdMemo + hold.ID + "/" + c.memoKey()
	var at holdCursor
	known, err := load(ctx, run, key, &at)
	if err != nil {
		return err
	}
	if !known || at.Copied > c.State.LastSeq {
		at = holdCursor{Present: c.State.LastSeq}
	}
	job := copying{
		covered: c, upTo: at.Present, filter: "extra copies for hold " + hold.Name + ", of only the messages that it matches",
		wanted:  func(m message) bool { return holds(hold, c.stream, m) },
		reached: func(p position) error { return save(ctx, run, key, holdCursor{Copied: p.Copied, Present: at.Present}) },
	}
	if len(c.rule.Archive.Subjects) > 0 {
		job.upTo = c.State.LastSeq
	}
	if known && at.Copied >= job.upTo {
		return nil
	}
	// Gaps are for the rule's own cursor to record.
	_, err = s.copy(ctx, run, job, position{cursor: cursor{Copied: max(at.Copied, c.before()), Seen: job.upTo}})
	return err
}

func (c *client) mark(ctx context.Context, hold retention.Hold) error {
	name := markerPrefix + hold.ID
	if names, err := c.streamNames(ctx); err != nil || slices.Contains(names, name) {
		return err
	}
	_, err := call[struct{}](ctx, c, "STREAM.CREATE."+name, js.StreamConfig{
		Name: name, Description: "Marks a legal hold of keeptil. Release the hold to remove it.",
		MaxMsgs: 1, MaxBytes: 1024, Metadata: map[string]string{markerKey: hold.Name},
	})
	if err != nil {
		return fmt.Errorf("leave the hold's marker: %w", err)
	}
	return nil
}

func (s *store) Lift(ctx context.Context, run retention.Run, hold retention.Hold) error {
	if err := s.deleteStream(ctx, markerPrefix+hold.ID); err != nil {
		return err
	}
	memos, err := run.Memos.Load(ctx, holdMemo+hold.ID+"/")
	for key := range memos {
		memos[key] = ""
	}
	return errors.Join(err, run.Memos.Save(ctx, memos))
}

func (s *store) Markers(ctx context.Context) (markers []retention.Marker, err error) {
	names, err := s.streamNames(ctx)
	for _, name := range names {
		if id, ours := strings.CutPrefix(name, markerPrefix); ours {
			marker := retention.Marker{ID: id, Name: id}
			// The list shows that the hold exists. Its name is only for messages, and its server may be down.
			if found, err := s.streamOnce(ctx, name); err == nil && found != nil {
				marker.Name = found.Metadata[markerKey]
			}
			markers = append(markers, marker)
		}
	}
	return markers, err
}
