package jetstream

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// erasureBatch is how many messages one batch erases. Each takes a request.
const erasureBatch = 5000

// erasureStage erases the messages of the people whose erasure is requested. A batch is of one stream, and an item is one message.
type erasureStage struct{ *store }

func (e erasureStage) Info() retention.StageInfo {
	return personal.StageInfo(len(e.Personal) > 0, "the messages of people whose erasure is requested, with their copies in other streams")
}

func (s *stream) erasureItem(run retention.Run, m message, hit retention.Hit) retention.Item {
	item := retention.Item{ID: rangeID(s.Name, m.seq, m.seq), Version: s.version(), Time: m.time, Bytes: hit.Bytes, Data: storekit.Encode(span{m.seq})}
	item, _ = personal.Decide(run, hit, item) // no rule's window keeps a hit
	return item
}

func (e erasureStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return e.scanStreams(ctx, run, func(covered) bool { return true }, emit)
}

func (e erasureStage) scanStreams(ctx context.Context, run retention.Run, isChosen func(covered) bool, emit retention.Emit) error {
	f, err := e.newFinder(ctx, run, run.Erasing)
	if err == nil {
		err = f.checkStreamsExist(ctx)
	}
	if err != nil {
		// The streams' own limits go on deleting, so the archiving that follows must not be stopped.
		run.Failf("stream_failed", "nobody is erased: %v", err)
		return ctx.Err()
	}
	for _, c := range storekit.Filter(f.reached(), isChosen) {
		batcher := storekit.Batcher{Batch: retention.Batch{Rule: retention.ErasureRule, Scope: c.Name}, Size: erasureBatch, Emit: emit}
		err := f.eachHit(ctx, e.allOf(c.stream), func(m message, hit retention.Hit) error {
			return batcher.Add(c.erasureItem(run, m, hit))
		})
		if err := e.failStream(ctx, run, f.people.Redact(c.Name), batcher.Finish(err)); err != nil {
			return err
		}
	}
	return nil
}

// sequencesOf gives those of a batch's single messages.
func sequencesOf(batch retention.Batch) (seqs sequences, err error) {
	for _, item := range batch.Items {
		seq, err := lastSeq(item)
		if err != nil {
			return nil, err
		}
		seqs = append(seqs, seq)
	}
	slices.Sort(seqs)
	return seqs, nil
}

// over is a pass from the first of some sequences to the last.
func (c *client) over(s *stream, seqs sequences) reading {
	return reading{client: c, stream: s, after: max(seqs[0], 1) - 1, upTo: seqs[len(seqs)-1], headersOnly: true}
}

func (e erasureStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	seqs, err := sequencesOf(batch)
	if err != nil {
		return batch, err
	}
	c, err := e.planned(ctx, batch)
	if c == nil {
		return batch.With(nil), err
	}
	left := map[retention.ID]bool{}
	pass := e.over(c.stream, seqs)
	pass.visit = func(m message) error {
		if seqs.has(m.seq) {
			left[rangeID(c.Name, m.seq, m.seq)] = true
		}
		return nil
	}
	err = pass.read(ctx)
	return batch.Keep(func(item retention.Item) bool { return left[item.ID] }), err
}

func (e erasureStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	a := &eraser{store: e.store, run: run}
	return retention.Applier{Check: a.Check, Act: a.Act}, e.forgetOldErasures(ctx, run)
}

type eraser struct {
	*store
	run retention.Run
	// finder is nil until the first Check.
	finder *finder
	// subjects are those of the messages in the last Check, by their sequences.
	subjects map[uint64]string
}

func (a *eraser) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	seqs, err := sequencesOf(batch)
	if err != nil {
		return batch, err
	}
	c, err := a.planned(ctx, batch)
	if c == nil {
		return batch.With(nil), err
	}
	if a.finder == nil {
		f, err := a.newFinder(ctx, a.run, a.run.Erasing)
		if err != nil {
			return batch, err
		}
		a.finder = f
	}
	pass := a.over(c.stream, seqs)
	if isBucket(c.Name) { // a version's fate rests on those before and after it
		pass = a.allOf(c.stream)
	}
	a.subjects = map[uint64]string{}
	unplanned := map[string]bool{}
	var items []retention.Item
	err = a.finder.eachHit(ctx, pass, func(m message, hit retention.Hit) error {
		if !seqs.has(m.seq) {
			unplanned[m.subject] = true
			return nil
		}
		if unplanned[m.subject] && c.erasesByPurge() {
			hit.Keepers = append(hit.Keepers, a.finder.obstacle(c.stream, reasonEarlierStays))
		}
		a.subjects[m.seq] = m.subject
		items = append(items, c.erasureItem(a.run, m, hit))
		return nil
	})
	return batch.With(items), err
}

// Act notes the sequences first, so that no kill leaves a hole that looks like a loss.
func (a *eraser) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	seqs, err := sequencesOf(batch)
	if err != nil {
		return batch, err
	}
	c, err := a.planned(ctx, batch)
	if c == nil {
		return batch.With(nil), err
	}
	memo := c.newErasedKey()
	if err := save(ctx, a.run, memo, erasedList{At: c.Now, Sequences: seqs}); err != nil {
		return batch.With(nil), err
	}
	for i, seq := range seqs {
		if err := a.erase(ctx, c.stream, seq); err != nil {
			return batch, errors.Join(err, save(ctx, a.run, memo, erasedList{At: c.Now, Sequences: seqs[:i+1]}))
		}
	}
	return batch, nil
}

// erase overwrites a message, unless the stream allows only a purge.
func (a *eraser) erase(ctx context.Context, s *stream, seq uint64) (err error) {
	if s.erasesByPurge() {
		subject := a.subjects[seq]
		if subject == "" { // a purge with no filter would take everybody's messages
			return errors.New("a message to be purged was not checked, which is a fault in keeptil")
		}
		_, err = call[struct{}](ctx, a.client, "STREAM.PURGE."+s.Name, purgeRequest{Filter: subject, Before: seq + 1})
		return err
	}
	_, err = call[struct{}](ctx, a.client, "STREAM.MSG.DELETE."+s.Name, deleteRequest{seq})
	if !hasCode(err, codeSequenceNotFound, codeDeleteFailed) {
		return err
	}
	// The stream's limits may have taken it meanwhile.
	next, unread := a.next(ctx, s.Name, seq-1)
	if unread != nil || next != nil && next.seq == seq {
		return err
	}
	return nil
}
