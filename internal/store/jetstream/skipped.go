package jetstream

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A message that is to be erased is not archived. Its request can be cancelled or held before it goes, and then it needs its copy after all.

// skippedMemo goes on like a cursor's key, and lists the messages that the cursor has passed for that reason.
const skippedMemo = "skipped/"

// erasureTest returns a function that tells whether a message is to be erased.
func (s *store) erasureTest(ctx context.Context, run retention.Run, of *stream) func(message) bool {
	if run.Erasing.Len() == 0 || len(s.Personal) == 0 {
		return func(message) bool { return false }
	}
	if s.lastFinder == nil {
		found, err := s.newFinder(ctx, run, run.Erasing)
		if err != nil {
			// Another stream's fault must not stop the archiving. A mirror's copy that slips through is erased from the archive later.
			found = &finder{store: s}
		}
		s.lastFinder = found
	}
	f := *s.lastFinder
	f.run = run
	f.people = run.Erasing
	return func(m message) bool {
		if isBucket(of.Name) {
			m.until = retention.StillCurrent
		}
		hit := f.hit(of, m)
		return len(hit.By) > 0 && !f.isKept(hit)
	}
}

func (c covered) loadSkipped(ctx context.Context, run retention.Run) (sequences, error) {
	skipped, _, err := storekit.LoadOneJSON[sequences](ctx, run.Memos, skippedMemo+c.memoKey())
	return skipped, err
}

func (c covered) addSkipped(ctx context.Context, run retention.Run, more sequences) error {
	if len(more) == 0 {
		return nil
	}
	skipped, err := c.loadSkipped(ctx, run)
	if err != nil {
		return err
	}
	skipped = append(skipped, more...)
	slices.Sort(skipped)
	return save(ctx, run, skippedMemo+c.memoKey(), slices.Compact(skipped))
}

// copySkipped archives the skipped messages that are still there, and no longer to be erased.
func (s *store) copySkipped(ctx context.Context, run retention.Run, c covered) error {
	skipped, err := c.loadSkipped(ctx, run)
	if err != nil || len(skipped) == 0 {
		return err
	}
	isToBeErased := s.erasureTest(ctx, run, c.stream)
	var still sequences
	err = run.Copy(ctx, c.rule.archiveName(), c.Name, func(to retention.Segment) error {
		still = nil
		pass := s.over(c.stream, skipped)
		pass.headersOnly = false
		pass.visit = func(m message) error {
			switch {
			case !skipped.has(m.seq):
			case isToBeErased(m):
				still = append(still, m.seq)
			default:
				return to.Add(c.record(m))
			}
			return nil
		}
		to.Filter(c.mainCopy(0).filter)
		return pass.read(ctx)
	})
	if err != nil {
		return err
	}
	if len(still) == 0 {
		return storekit.Forget(context.WithoutCancel(ctx), run.Memos, skippedMemo+c.memoKey())
	}
	return save(ctx, run, skippedMemo+c.memoKey(), still)
}
