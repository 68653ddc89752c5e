package jetstream

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// holdsOn returns the holds whose patterns may match a message of a stream.
func holdsOn(holds retention.Holds, stream string) retention.Holds {
	prefix := stream + "/"
	return holds.Where(func(hold retention.Hold) bool { return hold.Match.MayMatchUnder(prefix) })
}

// checkHold refuses a hold that the store could not honour.
func checkHold(_ context.Context, run retention.Run, hold retention.Hold) error {
	if err := checkPattern(hold.Match); err != nil {
		return err
	}
	if run.HoldArchive == "" {
		return retention.Usagef("a stream cannot keep single messages, so a hold copies them to an archive, and the policy has none; add one under `archives`")
	}
	run.Warnf("limits_apply", "Each run will copy held messages to archive %s, and will miss any that come and go between two runs. Run `apply` more often than the streams' limits drop messages.", run.HoldArchive)
	return nil
}

// checkPattern refuses a pattern that can match no STREAM/SUBJECT, or that ends in NATS's own wildcard.
func checkPattern(pattern retention.Pattern) error {
	if strings.ContainsAny(pattern.Prefix(), " \t\r\n") {
		return retention.Usagef("--match is compared with STREAM/SUBJECT, which has no white space")
	}
	text := pattern.String()
	spelled := text
	if text == ">" || strings.HasSuffix(text, ".>") || strings.HasSuffix(text, "/>") {
		spelled = strings.TrimSuffix(text, ">") + "*"
	}
	stream, subject, hasSlash := strings.Cut(pattern.Prefix(), "/")
	switch {
	case text == ">":
	case hasSlash && stream == "":
		spelled = "*" + spelled
	case strings.ContainsAny(stream, ".>"): // no stream has such a name, so this is a subject
		spelled = "*/" + spelled
	case pattern.IsLiteral() && subject == "":
		spelled = retention.EscapeGlob(stream) + "/*"
	}
	if spelled == text {
		return nil
	}
	return retention.Usagef("--match is a glob that is compared with STREAM/SUBJECT, in which * stands for any text; for %q write %q", text, spelled)
}

// Enforce copies for all the store's holds, also where it is called for new ones, since a stream has one watermark for them all.
func (s *store) Enforce(ctx context.Context, run retention.Run, holds retention.Holds, copies retention.HoldCopies) error {
	holds = run.Holds.With(holds)
	unmarked := s.mark(ctx, holds)
	switch {
	case copies != nil:
		return errors.Join(unmarked, s.copyHeld(ctx, run, holds, copies))
	case run.HoldArchive == "":
		return errors.Join(unmarked, s.reportUncopied(ctx, run, holds))
	}
	return unmarked
}

// reportUncopied is for a policy that has lost its archives under a hold. keeptil itself deletes restored messages, so it can spare those.
func (s *store) reportUncopied(ctx context.Context, run retention.Run, holds retention.Holds) error {
	names, err := s.streamNames(ctx)
	names = slices.DeleteFunc(names, func(name string) bool {
		return isMarker(name) || slices.Contains(s.restoredStreams, name) || holdsOn(holds, name).Len() == 0
	})
	if len(names) > 0 {
		run.Failf("not_held", "the policy has no archive for the copies of held messages, so the limits of %s go on deleting any that they have", storekit.FirstFew(names))
	}
	return err
}

// oldHoldMemo starts the watermarks that earlier versions kept for each hold.
const oldHoldMemo = "hold/"

// Lift leaves the copies to the engine.
func (s *store) Lift(ctx context.Context, run retention.Run, released retention.Holds) error {
	if err := s.unmark(ctx, released); err != nil {
		return err
	}
	err := storekit.ForgetUnder(ctx, run.Memos, oldHoldMemo)
	if err != nil || run.Holds.Len() > 0 {
		return err
	}
	return storekit.ForgetUnder(ctx, run.Memos, heldMemo)
}
