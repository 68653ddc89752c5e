package mongodb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
	"github.com/keeptil/keeptil/internal/storekit"
)

type applier struct {
	*store
	run     retention.Run
	readers map[string]*reader
	deleter deleter
	// putBack are the conversations that were half deleted and are whole again.
	putBack []retention.Item
	last    lastCheck
	// lostServer is set while the last Check or Act has had no answer.
	lostServer bool
}

// lastCheck is what the last Check found due, and when it began.
type lastCheck struct {
	at    time.Time
	due   retention.Batch
	units []*unit
}

// fresh is how old a check may be for Act to go by it. Recording an intent takes a few milliseconds.
const fresh = 500 * time.Millisecond

func (s stage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	if err := s.keepIdentity(ctx); err != nil {
		return retention.Applier{}, err
	}
	if err := s.vouchForFields(ctx, run); err != nil {
		return retention.Applier{}, err
	}
	deleter, err := s.db.newDeleter(ctx)
	a := &applier{store: s.store, run: run, readers: map[string]*reader{}, deleter: deleter}
	return retention.Applier{Check: a.Check, Export: a.Export, Act: a.Act, Close: a.Close}, err
}

// Close fails the run for what was put back. Nothing is lost, but for a moment readers could miss the messages.
func (a *applier) Close(ctx context.Context) error {
	if len(a.putBack) > 0 {
		a.run.Failf("put_back", "%s changed while being deleted, or did not go; all was put back whole, such as %s",
			storekit.Counted(len(a.putBack), "conversation"), a.putBack[0].ID)
	}
	if a.lostServer { // it would only wait for the server again
		return nil
	}
	return errors.Join(a.rememberDrained(ctx, a.run), a.stopVouching(ctx, a.run))
}

func (a *applier) readerOf(ctx context.Context, batch retention.Batch) (*reader, error) {
	r := storekit.First(a.Rules, func(r *rule) bool { return r.Name == batch.Rule && string(r.Collection) == batch.Scope })
	if r == nil {
		return nil, fmt.Errorf("the policy has no rule %s on %s", batch.Rule, batch.Scope)
	}
	return storekit.Cached(a.readers, r.Name, func() (*reader, error) {
		if err := a.tryLinks(ctx); err != nil {
			return nil, retryable(err)
		}
		rd, err := a.newReader(ctx, a.run, r)
		return rd, retryable(err)
	})
}

func (a *applier) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	rd, err := a.readerOf(ctx, batch)
	if err != nil {
		return batch, err
	}
	at := a.run.Clock()
	units, checked, err := rd.recheck(ctx, batch)
	a.last = lastCheck{}
	a.lostServer = stall.Unanswered(err)
	if err == nil {
		a.last = lastCheck{at, checked.Only(retention.Due), units}
	}
	return checked, err
}

// conditionSuffices reports whether a delete that repeats the rule's filter and cutoff spares all that must stay. That is
// not so where an edit that leaves a document due bears on a hold, an obligation, a parent or what an archive has of it.
func (rd *reader) conditionSuffices() bool {
	return rd.rule.isPlain() && rd.run.Holds.Len() == 0 && len(rd.coverages) == 0
}

// recall reads a batch once more, unless it was checked a moment ago and no other document bears on it.
func (a *applier) recall(ctx context.Context, rd *reader, batch retention.Batch) ([]*unit, retention.Batch, error) {
	last := a.last
	a.last = lastCheck{}
	alone := len(rd.rule.links()) == 0 && len(rd.coverages) == 0
	if alone && a.run.Clock().Sub(last.at).Abs() < fresh && batch.SameItems(last.due) {
		return last.units, batch, nil
	}
	return rd.recheck(ctx, batch)
}

func (a *applier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	rd, err := a.readerOf(ctx, batch)
	if err != nil {
		return batch, err
	}
	act := a.deleteDocuments
	if len(rd.rule.Children) > 0 {
		act = a.cascade
	}
	acted, err := act(ctx, rd, batch)
	a.lostServer = stall.Unanswered(err)
	return acted, err
}

func (a *applier) deleteDocuments(ctx context.Context, rd *reader, batch retention.Batch) (retention.Batch, error) {
	units, checked, err := a.recall(ctx, rd, batch)
	if err != nil {
		return batch, err
	}
	acted := checked.Only(retention.Due)
	counts, err := overlap.Chunks(ownMembers(units), documentsAtOnce, connections, func(chunk []member) (int64, error) { return a.deleteChunk(ctx, rd, chunk) })
	var deleted int64
	for _, count := range counts {
		deleted += count
	}
	if err != nil || deleted == int64(len(units)) {
		return acted, err
	}
	// The delete spared some. Those that are still due were not spared but kept, which is a failure for Look to find.
	left, err := stage{a.store}.Look(ctx, acted)
	if err == nil {
		_, checked, err = rd.reread(ctx, left, nil)
	}
	if err != nil {
		return acted, storekit.Final(fmt.Errorf("look at what the delete left: %w", err))
	}
	return acted.Without(left.Without(checked)), nil
}

// deleteChunk has the server test each document again as it deletes it.
func (a *applier) deleteChunk(ctx context.Context, rd *reader, chunk []member) (int64, error) {
	r := rd.rule
	if !rd.conditionSuffices() {
		return a.deleter.deleteUnchanged(ctx, r.Collection, chunk)
	}
	times := storekit.Map(chunk, func(m member) value { return m.time })
	return a.deleter.deleteWhere(ctx, r.Collection, memberIDs(chunk), and(r.selects(), r.Time.stillOld(rd.cutoff, times)))
}
