package mongodb

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// stage applies the policy's rules. A batch's Scope is its rule's collection.
type stage struct{ *store }

// ordered puts conversations first. A rule on their messages would otherwise change them between plan and apply.
func (s stage) ordered() []*rule {
	return slices.SortedStableFunc(slices.Values(s.Rules), func(a, b *rule) int { return min(len(b.Children), 1) - min(len(a.Children), 1) })
}

func (s stage) Info() retention.StageInfo {
	return retention.StageInfo{Name: "collections", Rules: storekit.Map(s.Rules, (*rule).info), Names: storekit.NamedByID}
}

func (s stage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	unfinished, err := s.db.unfinished(ctx)
	for _, r := range s.ordered() {
		if err == nil {
			err = s.scan(ctx, run, r, unfinished, emit)
		}
	}
	return err
}

func (s stage) scan(ctx context.Context, run retention.Run, r *rule, unfinished []undo, emit retention.Emit) error {
	rd, err := s.newReader(ctx, run, r)
	if err != nil {
		return err
	}
	if rd.doubt != "" {
		run.Warnf("rule_blocked", "Rule %s will delete nothing, since %s. To mend that, %s.", r.Name, rd.doubt, rd.remedy)
	}
	var faults faults
	rd.onFault = faults.add
	batcher := storekit.Batcher{Batch: retention.Batch{Rule: r.Name, Scope: string(r.Collection)}, Size: r.batchSize(), Emit: emit}
	covered, stop := overlap.Background(ctx, func(ctx context.Context) (int64, error) { return s.db.count(ctx, r.Collection, r.selects()) })
	defer stop()
	whole := wholeItems(unfinished)
	reads := retention.Walking(func(visit func([]*unit) error) error { return rd.read(ctx, r.Time.notYoung(rd.cutoff), nil, visit) })
	if err := overlap.Drain(overlap.Ahead(reads), func(u *unit) error { return rd.plan(u, whole, &batcher) }); err != nil {
		return err
	}
	batcher.Batch.Covered, err = covered()
	if err != nil {
		return err
	}
	faults.report(run, r)
	return batcher.Flush()
}

// plan adds a unit to the batch if it is selected. whole has those that a dead run left half deleted.
func (rd *reader) plan(u *unit, whole map[retention.ID]retention.Item, batcher *storekit.Batcher) error {
	item, selected := rd.decide(u)
	// Apply will first put back what a dead run deleted, so this is planned as it was then.
	if was, ok := whole[item.ID]; ok && selected {
		item.Version, item.Time, item.Bytes = was.Version, was.Time, was.Bytes
		selected = was.Time.Before(rd.cutoff)
	}
	if !selected {
		return nil
	}
	// An ObjectId and its hex string have one name, and AddIn puts them in different batches.
	return batcher.AddIn(string(rd.rule.Collection), item)
}

// Look need not look for children: a parent is deleted only when they were seen to be gone.
func (s stage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return s.db.left(ctx, collectionName(batch.Scope), batch)
}

// left returns the batch's items that are still in the collection.
func (d database) left(ctx context.Context, name collectionName, batch retention.Batch) (retention.Batch, error) {
	chunks, err := overlap.Chunks(batch.Items, documentsAtOnce, connections, func(chunk []retention.Item) (left []retention.Item, err error) {
		ids, err := idsIn(name, chunk)
		if err != nil {
			return nil, err
		}
		there, err := d.present(ctx, name, ids)
		for i := 0; i < len(chunk) && len(there) > 0; i++ {
			if there[ids[i].key()] {
				left = append(left, chunk[i])
			}
		}
		return left, retryable(err)
	})
	return batch.With(slices.Concat(chunks...)), err
}

// fault is one reason for which documents cannot be read. It is a note's Data.
type fault struct {
	Rule      string `json:"rule"`
	Reason    string `json:"reason"`
	Documents int64  `json:"documents"`
	Example   string `json:"example"`

	last string
}

// faults counts the documents that a scan had to keep.
type faults []*fault

func (fs *faults) add(reason, name string) {
	i := slices.IndexFunc(*fs, func(f *fault) bool { return f.Reason == reason })
	if i < 0 {
		i = len(*fs)
		*fs = append(*fs, &fault{Reason: reason, Example: name})
	}
	// A child with several parents is reported once for each, in a row.
	f := (*fs)[i]
	if f.last != name {
		f.Documents++
		f.last = name
	}
}

func (fs faults) report(run retention.Run, r *rule) {
	along := ""
	if len(r.Children) > 0 {
		along = " with the whole conversation"
	}
	for _, f := range fs {
		f.Rule = r.Name
		storekit.Notef(run, retention.Warning, "unreadable", f, "Rule %s will keep %s%s, such as %s, since %s. Correct that field, or how the rule reads it.",
			r.Name, storekit.Counted(f.Documents, "document"), along, f.Example, f.Reason)
	}
}
