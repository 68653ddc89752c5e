package jetstream

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// topicRefusing is that of the warnings that a stream will refuse its publishers.
const topicRefusing = "refusing"

// Diagnose implements retention.Features. Refused writes break the application, so those warnings come first.
func (s *store) Diagnose(ctx context.Context, run retention.Run) error {
	var later []retention.Note
	sorting := run
	sorting.Note = func(note retention.Note) {
		if note.Topic == topicRefusing {
			run.Note(note)
		} else {
			later = append(later, note)
		}
	}
	err := s.noteStreams(ctx, sorting)
	s.warnOfRights(ctx, run)
	for _, note := range later {
		run.Note(note)
	}
	return err
}

// noteStreams describes each stream in a note, and saves the history of those that a rule covers.
func (s *store) noteStreams(ctx context.Context, run retention.Run) error {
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
			run.Warnf("matched_nothing", "Rule %s will do nothing, since it covers no stream. Compare its match with `nats stream ls`.", r.Name)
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
		run.Warnf("unlimited", "Stream %s (%s) will grow for ever, since it has no limits and no rule covers it. Add a rule for it.", name, found.contents())
	default:
		run.Infof("uncovered", "no rule covers stream %s (%s), which has %s", name, found.contents(), found.limits())
	}
}

func (s *store) noteCovered(ctx context.Context, run retention.Run, c covered) error {
	name, r := c.Name, c.rule
	if c.isFull() {
		run.Warnf(topicRefusing, "Your application's writes to stream %s will be refused, since it is full (%s) and has discard: new. Set discard: old on the stream, or raise the limit.", name, c.limits().capacity())
	}
	for _, later := range s.Streams[slices.Index(s.Streams, r)+1:] {
		if later.covers(name) {
			run.Infof("overlap", "stream %s matches rules %s and %s; the first one applies", name, r.Name, later.Name)
		}
	}
	switch {
	case c.Sealed:
		run.Warnf("sealed", "Stream %s (%s) will keep everything, since it is sealed. Delete the stream when it is no longer needed.", name, c.contents())
		return nil
	case c.isQueue() && r.archived():
		run.Warnf("queue", "The archive of stream %s will miss messages, since %s drops each one once it is consumed. Publish them to a stream with limits retention too, and archive that.", name, c.queueKind())
		return nil
	case c.isQueue():
		run.Infof("queue", "stream %s is %s, which keeps a message only until that is consumed, so it gives no window", name, c.queueKind())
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
	return s.noteWindow(ctx, run, c)
}

func (s *store) noteWindow(ctx context.Context, run retention.Run, c covered) error {
	p, err := s.allowedLimits(ctx, run, c)
	if err != nil {
		return err
	}
	measured, err := s.judge(ctx, c.stream, p.rate)
	if err != nil {
		return err
	}
	if p.withheld.capacity() == (limits{}) {
		c.window(measured).report(run)
	} else { // a limit that is not set drops nothing
		c.window(measured).describe(run)
	}
	w := p.afterRun().window(measured)
	if !c.isFull() {
		w.warnOfFilling(run)
	}
	broken, found := c.minimumBrokenBy(run, seconds(w.Window))
	if found && w.Binds != "" && !w.rejects && (w.full || w.Binds == "max_age" || w.isSteady) {
		run.Warnf("minimum", "Stream %s will drop messages too early for %s, because of its own %s. Raise that limit, or archive the stream.", c.Name, broken.Reason(), w.Binds)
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
