package mongodb

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// copiesRule is the name of the stage and of its one rule.
const copiesRule = "restored.copies"

// copyStage deletes what a restore put in other databases, once its time is over. A batch's Scope is DATABASE.COLLECTION.
//
// No obligation keeps a copy: it came from an archive, whose segment stays for as long as one asks.
type copyStage struct{ *store }

// Info has no rule while there are no copies, so that other plans do not show one.
func (s copyStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: copiesRule}
	if s.hasCopies {
		info.Rules = []retention.Rule{{Name: copiesRule, Action: retention.Delete, Summary: "documents that were restored into other databases, after their --keep"}}
	}
	return info
}

// placeOf relies on a database's name having no dot.
func placeOf(batch retention.Batch) place {
	database, collection, _ := strings.Cut(batch.Scope, ".")
	return place{databaseName(database), collectionName(collection)}
}

// copyJudge decides on copies, for the plan and for the check alike.
type copyJudge struct {
	*store
	run   retention.Run
	holds holds
	// stores tells of each database that was asked about whether it has become a store.
	stores map[databaseName]bool
}

func (s copyStage) newJudge(ctx context.Context, run retention.Run) (*copyJudge, error) {
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return nil, err
	}
	holds, err := s.resolveHolds(ctx, catalog, run.Holds)
	return &copyJudge{store: s.store, run: run, holds: holds, stores: map[databaseName]bool{}}, err
}

// verdict takes a copy whose document is there.
func (j *copyJudge) verdict(ctx context.Context, c restoredCopy) (retention.Item, error) {
	item := newItem(c.Collection, c.id())
	item.Version, item.Time, item.Bytes = c.Version, c.Time.UTC(), new(int64(len(c.document)))
	isStore, asked := j.stores[c.Database]
	if !asked {
		var err error
		isStore, err = j.db.sibling(c.Database).isStore(ctx)
		if err != nil {
			return item, err
		}
		j.stores[c.Database] = isStore
	}
	hold, reason := c.hold(j.holds), c.keeping(j.run.Now)
	switch {
	case hold != "":
		return item.Hold(hold), nil
	case isStore:
		return item.Block(fmt.Sprintf("database %s has become a store, with rules and holds of its own", c.Database)), nil
	case reason != "":
		return item.Block(reason), nil
	}
	return item, nil
}

func (s copyStage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return retention.Walking(func(emit retention.Emit) error {
		j, err := s.newJudge(ctx, run)
		if err != nil {
			return err
		}
		batcher := storekit.Batcher{Batch: retention.Batch{Rule: copiesRule}, Size: documentsAtOnce, Emit: emit}
		batcher.Batch.Covered, err = s.db.count(ctx, copiesCollection, and())
		if err != nil {
			return err
		}
		err = s.db.eachCopy(ctx, pastTheirTime(run.Now), func(c restoredCopy) error {
			if c.document == nil {
				return nil
			}
			item, err := j.verdict(ctx, c)
			if err != nil {
				return err
			}
			if batcher.Batch.Scope != c.place().String() || batcher.Find(item.ID) != nil {
				if err := batcher.Flush(); err != nil {
					return err
				}
				batcher.Batch.Scope = c.place().String()
			}
			return batcher.Add(item)
		})
		if err != nil {
			return err
		}
		return batcher.Flush()
	})
}

func (s copyStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	j, err := s.newJudge(ctx, run)
	a := copyApplier{j}
	return retention.Applier{Check: a.Check, Act: a.Act, Close: a.Close}, err
}

func (s copyStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	p := placeOf(batch)
	return s.db.sibling(p.database).left(ctx, p.collection, batch)
}

type copyApplier struct{ *copyJudge }

// recheck returns the verdicts on the batch's copies that are still there, and the versions of those that are due.
func (a copyApplier) recheck(ctx context.Context, batch retention.Batch) (retention.Batch, []member, error) {
	p := placeOf(batch)
	ids, err := idsIn(p.collection, batch.Items)
	if err != nil {
		return batch, nil, err
	}
	var items []retention.Item
	var due []member
	err = a.db.eachCopy(ctx, among(idField, p.entryKeys(ids)), func(c restoredCopy) error {
		if c.document == nil {
			return nil
		}
		item, err := a.verdict(ctx, c)
		items = append(items, item)
		if item.Status == retention.Due {
			due = append(due, member{id: c.id(), digest: digestOf(c.document)})
		}
		return err
	})
	return batch.With(items), due, retryable(err)
}

func (a copyApplier) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	checked, _, err := a.recheck(ctx, batch)
	return checked, err
}

func (a copyApplier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	checked, due, err := a.recheck(ctx, batch)
	if err != nil {
		return batch, err
	}
	p, acted := placeOf(batch), checked.Only(retention.Due)
	deleter, err := a.db.sibling(p.database).newDeleter(ctx)
	if err != nil {
		return batch, retryable(err)
	}
	deleted, err := deleter.deleteUnchanged(ctx, p.collection, due)
	if err != nil || deleted == int64(len(due)) {
		return acted, final(err)
	}
	checked, _, err = a.recheck(ctx, acted)
	spared := checked.Only(retention.Blocked)
	return acted.Without(spared), final(err)
}

func (a copyApplier) Close(ctx context.Context) error { return a.db.forgetGoneCopies(ctx, a.run.Now) }

// observeCopies reports the copies of a rule's documents.
func (j *judge) observeCopies(ctx context.Context, see func(retention.Sighting)) error {
	return j.db.eachCopy(ctx, and(), func(c restoredCopy) error {
		if c.document != nil && slices.Contains(j.rule.deletesFrom(), c.Collection) {
			name := nameOf(c.Collection, c.id()) + ", restored into " + string(c.Database)
			see(retention.Sighting{Item: name, Time: c.Time.UTC(), Hold: c.hold(j.holds), Pin: c.keeping(j.now)})
		}
		return nil
	})
}
