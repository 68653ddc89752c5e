package sql

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// target is a batch's Data: all that Look needs, which may be called under another policy.
type target struct {
	Schema string   `json:"schema"`
	Table  string   `json:"table"`
	Clear  []string `json:"clear,omitempty"`
	// Due is the condition by which the rows of a span go.
	Due string `json:"due,omitempty"`
}

// entry is an item with its Data.
type entry struct {
	retention.Item
	itemData
}

// entriesOf parts the items that are rows from those that stand for many.
func entriesOf(batch retention.Batch) (rows, bulk []entry, err error) {
	for _, item := range batch.Items {
		e := entry{Item: item}
		if err := json.Unmarshal(item.Data, &e.itemData); err != nil {
			return nil, nil, fmt.Errorf("read the plan's item %s: %w", item.ID, err)
		}
		if e.Span == nil && e.Partition == nil {
			rows = append(rows, e)
		} else {
			bulk = append(bulk, e)
		}
	}
	return rows, bulk, nil
}

func keysOf(rows []entry) []sqlrows.Key {
	return storekit.Map(rows, func(e entry) sqlrows.Key { return e.Key })
}

type applier struct {
	*store
	run      retention.Run
	replicas *sqlrows.Replicas
}

func (s stage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	if s.misfit != nil {
		return retention.Applier{}, s.misfit
	}
	replicas, err := sqlrows.OpenReplicas(ctx, run, s.db, s.Pacing)
	a := applier{s.store, run, replicas}
	return retention.Applier{Check: a.check, Export: a.export, Act: a.act, Close: func(context.Context) error { return replicas.Close() }}, err
}

// open finds a batch's rule and reads its items.
func (a applier) open(batch retention.Batch) (r *rule, rows, bulk []entry, err error) {
	r = a.rule(batch.Rule)
	if r == nil {
		r = a.rule(strings.TrimSuffix(batch.Rule, partitionsSuffix))
	}
	if r == nil || r.table.String() != batch.Scope {
		return nil, nil, nil, fmt.Errorf("the policy has no rule %s on %s", batch.Rule, batch.Scope)
	}
	rows, bulk, err = entriesOf(batch)
	return r, rows, bulk, err
}

// recheck decides planned rows again. It visits those that the rule still selects, with the same time and family.
// byContent is for items whose Version is that of their archived content.
func (v view) recheck(ctx context.Context, r *rule, planned []entry, byContent bool, visit func(retention.Item, verdict) error) error {
	rows, err := v.Read(ctx, r.table, keysOf(planned))
	if err != nil {
		return err
	}
	verdicts, err := v.judge(ctx, r, storekit.Filter(rows, r.has))
	for i := 0; err == nil && i < len(planned); i++ {
		d, found := verdicts[v.Node(r.table, planned[i].Key)]
		if !found || d.version(byContent) != planned[i].Version {
			continue
		}
		now, selected := v.decide(d)
		if selected && now.Time.Equal(planned[i].Time) {
			item := planned[i].Item
			item.Status, item.Reason = now.Status, now.Reason
			err = visit(item, d)
		}
	}
	return err
}

// check leaves a span's rows to the statement that deletes them.
func (a applier) check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, rows, bulk, err := a.open(batch)
	if err == nil {
		err = a.replicas.Wait(ctx)
	}
	if err != nil {
		return batch, err
	}
	checked := batch.With(nil)
	aim := target{Schema: r.table.Schema, Table: r.table.Name, Clear: sqlrows.FieldNames(r.clear)}
	for _, e := range bulk {
		if batch.Rule == r.Name && !a.inBulk(a.run, r) {
			e.Item = e.Block("a hold, a restore or the table has changed since these rows were planned together; the next run decides them one by one")
		} else if e.Span != nil {
			aim.Due = r.due(a.run)
		}
		checked.Items = append(checked.Items, e.Item)
	}
	checked.Data = storekit.Encode(aim)
	if len(rows) == 0 {
		return checked, nil
	}
	err = a.db.View(ctx, func(tx sqlrows.Tx) error {
		return a.view(tx, a.run, a.fields).recheck(ctx, r, rows, false, func(item retention.Item, _ verdict) error {
			checked.Items = append(checked.Items, item)
			return nil
		})
	})
	return checked, err
}

func (r *rule) due(run retention.Run) string {
	return r.selects + " AND " + r.time.Before(r.cutoff(run))
}

func (a applier) act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, rows, bulk, err := a.open(batch)
	if err != nil {
		return batch, err
	}
	acted, err := a.actOnRows(ctx, r, rows)
	if err != nil {
		return batch, err
	}
	took, err := inParallel(bulk, func() error { return a.replicas.Wait(ctx) }, func(e *entry) (bool, error) { return a.actInBulk(ctx, r, e) })
	acted = append(acted, took...)
	if len(acted) > 0 {
		err = storekit.Final(err)
	}
	return batch.With(acted), err
}

// itemsBetweenPauses spans are far less work than a replica may be behind by.
const itemsBetweenPauses = 4

// inParallel works on a few items at a time, in their order, until one fails. It returns those that work picks. pause comes after every few.
func inParallel(bulk []entry, pause func() error, work func(*entry) (picked bool, err error)) (items []retention.Item, err error) {
	working, failed := errgroup.WithContext(context.Background())
	working.SetLimit(sqlrows.SpansAtOnce)
	picked := make([]bool, len(bulk))
	for i := range bulk {
		if i > 0 && i%itemsBetweenPauses == 0 {
			err = pause()
		}
		if err != nil || failed.Err() != nil {
			break
		}
		working.Go(func() (err error) {
			picked[i], err = work(&bulk[i])
			return err
		})
	}
	err = cmp.Or(working.Wait(), err)
	for i, e := range bulk {
		if picked[i] {
			items = append(items, e.Item)
		}
	}
	return items, err
}

// actOnRows decides the rows once more, in the transaction that changes them.
func (a applier) actOnRows(ctx context.Context, r *rule, planned []entry) (acted []retention.Item, err error) {
	if len(planned) == 0 {
		return nil, nil
	}
	fields := a.fields
	if r.archive != "" {
		fields = a.wholeRow
	}
	err = a.db.Change(ctx, func(tx sqlrows.Tx) error {
		var rows []*sqlrows.Node
		var keys sqlrows.Graph
		err := sqlrows.InPieces(planned, func(piece []entry, maxBytes int) error {
			v := a.view(tx, a.run, fields)
			v.MaxBytes = maxBytes
			return v.recheck(ctx, r, piece, r.archive != "", func(item retention.Item, d verdict) error {
				if item.Status == retention.Due {
					acted = append(acted, item)
					rows = append(rows, storekit.Map(d.Rows, keys.Bare)...)
				}
				return nil
			})
		})
		if err == nil {
			err = a.catalog.CheckUnchanged(ctx, tx)
		}
		switch {
		case err != nil:
			return err
		case r.clear != nil:
			return tx.ClearRows(ctx, r.table, r.clear, rows)
		}
		return tx.DeleteRows(ctx, rows)
	})
	return acted, err
}

// actInBulk gives the item the count of the rows that went.
func (a applier) actInBulk(ctx context.Context, r *rule, e *entry) (took bool, err error) {
	planned := r.due(a.run) + " AND " + sqlrows.UnchangedSince(e.Horizon)
	if e.Span != nil {
		e.Count, err = a.db.DeleteAtMost(ctx, r.table, r.table.Within(*e.Span).And(planned), e.Count)
		e.Counted = true
		e.Data = storekit.Encode(e.itemData)
		return e.Count > 0, err
	}
	if err := a.db.View(ctx, func(tx sqlrows.Tx) error { return a.catalog.CheckUnchanged(ctx, tx) }); err != nil {
		return false, err
	}
	took, e.Count, err = a.db.DropPartition(ctx, r.time, *e.Partition, r.cutoff(a.run), planned, e.Count)
	return took, err
}

func (s stage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	var aim target
	rows, bulk, err := entriesOf(batch)
	if err == nil {
		err = json.Unmarshal(batch.Data, &aim)
	}
	if err != nil {
		return batch, err
	}
	t := s.catalog.Table(aim.Schema, aim.Table)
	if t == nil || len(rows) > 0 && len(rows[0].Key) != len(t.Key) {
		return batch, nil // the rows may be in a table of another name, so none counts as done
	}
	bulk = storekit.Filter(bulk, func(e entry) bool { return !e.Counted })
	left := batch.With(nil)
	if len(rows)+len(bulk) == 0 {
		return left, nil
	}
	err = s.db.View(ctx, func(tx sqlrows.Tx) error {
		remaining, err := tx.Remaining(ctx, t, keysOf(rows), aim.Clear)
		for _, e := range rows {
			if remaining[e.Key.ID()] {
				left.Items = append(left.Items, e.Item)
			}
		}
		return err
	})
	if err != nil {
		return batch, err
	}
	unfinished, err := inParallel(bulk, ctx.Err, func(e *entry) (bool, error) {
		err := s.db.View(ctx, func(tx sqlrows.Tx) (err error) {
			e.Count, err = e.left(ctx, tx, t, aim.Due)
			return err
		})
		return e.Count > 0, err
	})
	return left.With(append(left.Items, unfinished...)), err
}

// left counts the things of a span or partition that are still there.
func (e entry) left(ctx context.Context, tx sqlrows.Tx, t *sqlrows.Relation, due string) (int64, error) {
	if e.Partition != nil {
		if exists, err := tx.Exists(ctx, *e.Partition); !exists {
			return 0, err
		}
		return e.Things(), nil
	}
	// A row that was written after the plan counts too, since it may be one of the planned ones.
	count, err := tx.Count(ctx, t, t.Within(*e.Span).And(due))
	return min(count, e.Count), err
}
