package jetstream

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Diagnose describes each stream in a note, and saves the history of those that a rule covers.
func (s *store) Diagnose(ctx context.Context, run retention.Run) error {
	names, err := s.streamNames(ctx)
	if err != nil {
		return err
	}
	var buckets, servers []string
	used := map[*rule]bool{}
	histories := map[string]string{}
	for _, name := range names {
		r := s.ruleFor(name)
		switch {
		case isMarker(name), slices.Contains(s.restoredStreams, name):
		case r == nil && isBucket(name):
			buckets = append(buckets, name)
		case r == nil && isServerOwned(name):
			servers = append(servers, name)
		case r == nil:
			s.noteUncovered(ctx, run, name)
		default:
			used[r] = true
			err := s.visitOne(ctx, run, name, hasRule, func(c covered) error {
				h, _, err := s.currentHistory(ctx, run, c)
				if err != nil {
					return err
				}
				histories[c.historyKey()] = string(storekit.Encode(h))
				return s.noteCovered(ctx, run, c)
			})
			if err != nil {
				return err
			}
		}
	}
	if len(buckets) > 0 {
		run.Infof("buckets", "left alone, as key-value and object stores are unless a rule spells out their name: %s", storekit.FirstFew(buckets))
	}
	if len(servers) > 0 {
		run.Infof("server_streams", "left alone, as the server's own streams are unless a rule spells out their name: %s", storekit.FirstFew(servers))
	}
	for _, r := range s.Streams {
		if !used[r] {
			run.Warnf("matched_nothing", "rule %s covers no stream", r.Name)
		}
	}
	return run.Memos.Save(ctx, histories)
}

// noteUncovered never fails: a stream that is down and is not ours must not stop the others.
func (s *store) noteUncovered(ctx context.Context, run retention.Run, name string) {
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

func (s *store) noteCovered(ctx context.Context, run retention.Run, c covered) error {
	name, r := c.Name, c.rule
	if c.isFull() {
		run.Warnf("refusing", "stream %s is at its limit (%s) and has discard: new, so it refuses messages", name, c.limits().capacity())
	}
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
	p, err := s.allowedLimits(ctx, run, c)
	if err != nil {
		return err
	}
	run.Note(c.window(p.rate).note())
	w := p.afterRun().window(p.rate)
	broken, found := c.minimumBrokenBy(run, seconds(w.Window))
	if found && w.Binds != "" && !w.rejects && (w.full || w.Binds == "max_age" || c.hasRate()) {
		run.Warnf("minimum", "stream %s keeps a message for %s under its own %s, which is too short for %s", name, formatSeconds(w.Window), w.Binds, broken.Reason())
	}
	return nil
}

// isFull is true for a stream that has no room for another message of the usual size, and makes none.
func (s *stream) isFull() bool {
	messages, size := int64(s.State.Msgs), int64(s.State.Bytes)
	return s.refusesWhenFull() && messages > 0 && (s.MaxMessages > 0 && messages >= s.MaxMessages || s.MaxBytes > 0 && size+size/messages > s.MaxBytes)
}

func (s *stream) contents() string {
	return fmt.Sprintf("%s messages, %s", humanize.Comma(int64(s.State.Msgs)), humanize.IBytes(s.State.Bytes))
}
