package jetstream

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/retention"
)

// Survey reports each stream for what it is, and those that no rule covers.
func (s *store) Survey(ctx context.Context, run retention.Run) error {
	names, err := s.streamNames(ctx)
	if err != nil {
		return err
	}
	var buckets []string
	used := map[*rule]bool{}
	for _, name := range names {
		r := s.ruleFor(name)
		switch used[r] = true; {
		case strings.HasPrefix(name, markerPrefix):
		case r == nil && isBucket(name):
			buckets = append(buckets, name)
		case r == nil:
			s.surveyUncovered(ctx, run, name)
		default:
			if err := s.surveyCovered(ctx, run, name, r); err != nil {
				return err
			}
		}
	}
	if len(buckets) > 0 {
		run.Infof("buckets", "left alone, as key-value and object stores are unless a rule spells out their name: %s", some(buckets))
	}
	for _, r := range s.Streams {
		if !used[r] {
			run.Warnf("matched_nothing", "rule %s covers no stream", r.Name)
		}
	}
	return nil
}

// surveyUncovered never fails: a stream that is down and is not ours must not stop the others.
func (s *store) surveyUncovered(ctx context.Context, run retention.Run, name string) {
	found, err := s.streamOnce(ctx, name)
	switch {
	case err != nil:
		run.Infof("uncovered", "no rule covers stream %s, which could not be read: %v", name, err)
	case found == nil:
	case found.limits() == limits{} && !found.isQueue():
		run.Warnf("unlimited", "no rule covers stream %s (%s), and it has no limits, so it keeps everything", name, found.contents())
	default:
		run.Infof("uncovered", "no rule covers stream %s (%s), which has %s", name, found.contents(), found.limits())
	}
}

func (s *store) surveyCovered(ctx context.Context, run retention.Run, name string, r *rule) error {
	found, err := s.stream(ctx, name)
	if err != nil || found == nil {
		return err
	}
	c := covered{found, r}
	for _, later := range s.Streams[slices.Index(s.Streams, r)+1:] {
		if later.covers(name) {
			run.Infof("overlap", "stream %s matches rules %s and %s; the first one applies", name, r.Name, later.Name)
		}
	}
	switch {
	case c.Sealed:
		run.Warnf("sealed", "stream %s is sealed: no limit can be changed, and its messages (%s) stay until it is deleted", name, c.contents())
		return nil
	case c.isQueue():
		run.Warnf("queue", "stream %s is %s: it keeps a message only until that is consumed, so it gives no window, and no archive of it is complete", name, c.queueKind())
		return nil
	case c.Mirror != nil:
		run.Infof("mirror", "stream %s is a mirror of %s: it keeps its copies, with their first times, by its own limits alone", name, c.Mirror.Name)
	}
	for _, from := range c.Sources {
		run.Infof("source", "stream %s takes messages from %s: it keeps its copies by its own limits alone, and their age starts again there", name, from.Name)
	}
	if c.MaxPerSubject > 0 {
		run.Infof("per_subject", "stream %s keeps only the last %d messages of each subject, whatever their age", name, c.MaxPerSubject)
	}
	rate, err := sampleRate(ctx, run, found)
	if err == nil {
		run.Note(c.window(rate).note())
	}
	return err
}

func (s *stream) contents() string {
	return fmt.Sprintf("%s messages, %s", humanize.Comma(int64(s.State.Msgs)), humanize.IBytes(s.State.Bytes))
}

// some names the first few streams of a list.
func some(names []string) string {
	const few = 5
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}
