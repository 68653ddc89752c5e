package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	// A hold's marker is an empty stream, so that it needs nothing but JetStream's API, in any domain.
	markerPrefix = "KEEPTIL_HOLD_"
	markerKey    = "keeptil.hold"
	// holdMemo goes on with the hold's id, and then as a cursor's key does.
	holdMemo = "hold/"
)

func isMarker(stream string) bool { return strings.HasPrefix(stream, markerPrefix) }

// mayHold reports whether a hold's pattern is meant for a stream: whether its part before the / fits the name.
func mayHold(hold retention.Hold, stream string) bool {
	part, _, cut := strings.Cut(hold.Match.String(), "/")
	if glob, err := retention.ParseGlob(part); cut && err == nil {
		return glob.Match(stream)
	}
	return hold.Match.MayMatchUnder(stream + "/")
}

const cannotHold = "a stream cannot keep single messages, so a hold copies them to an archive, and "

// CheckHold refuses a hold that the store could not honour.
func (s *store) CheckHold(ctx context.Context, run retention.Run, hold retention.Hold) error {
	if !slices.ContainsFunc(s.Streams, (*rule).archived) {
		return retention.Usagef(cannotHold+"no rule of store %s has one; add archive: {to: NAME} to the rule", run.Store)
	}
	if hold.Match.IsLiteral() && !strings.Contains(hold.Match.Prefix(), "/") {
		return retention.Usagef("--match is compared with STREAM/SUBJECT; for a whole stream write %q", hold.Match.String()+"/*")
	}
	// keeptil itself deletes restored messages, so it can spare them.
	canHold := func(name string) bool { return s.ruleFor(name).archived() || slices.Contains(s.restoredStreams, name) }
	named, _, isNamed := strings.Cut(hold.Match.Prefix(), "/")
	if isNamed && !canHold(named) {
		return retention.Usagef(cannotHold+"no rule archives stream %s", named)
	}
	names, err := s.streamNames(ctx)
	names = slices.DeleteFunc(names, func(name string) bool { return isMarker(name) || !mayHold(hold, name) })
	outside := slices.DeleteFunc(slices.Clone(names), canHold)
	for _, name := range outside {
		r := s.ruleFor(name)
		if r != nil {
			return retention.Usagef(cannotHold+"rule %s, which covers stream %s, has none; give it one, or narrow --match", r.Name, name)
		}
	}
	if len(outside) > 0 && len(outside) == len(names) {
		return retention.Usagef(cannotHold+"no rule archives %s", storekit.FirstFew(outside))
	} else if len(outside) > 0 {
		run.Warnf("not_held", "hold %s does not reach %s, which no rule covers", hold.Name, storekit.FirstFew(outside))
	}
	return err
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
	// Present is the stream's last sequence when the hold first reached it.
	Present uint64 `json:"present"`
}

// copyHeld copies all that was present, since its earlier copies may have expired.
// It copies later messages only where the rule's subjects could leave them out.
func (s *store) copyHeld(ctx context.Context, run retention.Run, c covered, hold retention.Hold) error {
	if !hold.Match.MayMatchUnder(c.Name + "/") {
		return nil
	}
	key := holdMemo + hold.ID + "/" + c.memoKey()
	at, known, err := storekit.LoadOneJSON[holdCursor](ctx, run.Memos, key)
	if err != nil {
		return err
	}
	if !known || at.Copied > c.State.LastSeq {
		at = holdCursor{Present: c.State.LastSeq}
	}
	job := copying{
		covered: c, upTo: at.Present, filter: "extra copies for hold " + hold.Name + ", of only the messages that it matches",
		wanted:  func(m message) bool { return hold.Covers(c.names(m)...) },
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
	return storekit.ForgetUnder(ctx, run.Memos, holdMemo+hold.ID+"/")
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
