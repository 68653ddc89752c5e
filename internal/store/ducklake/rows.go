package ducklake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/storekit"
)

// rowStage deletes old rows, with one snapshot for each batch. An item is the due rows of one file,
// whose id is its Data, or of one inlined table. A batch's Scope is the table, and its Data a rowQuery.
type rowStage struct{ *Lake }

// filesInDelete keeps a commit short, since it may have to write a delete file for each.
const filesInDelete = 100

func (s rowStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: StageRows, Names: func(batch retention.Batch, _ retention.Item) retention.Names {
		var query rowQuery
		_ = json.Unmarshal(batch.Data, &query) // without it, the name alone counts
		return retention.Names{tableName(query.Table, batch.Scope)}
	}}
	for _, r := range s.job.Rows {
		info.Rules = append(info.Rules, retention.Rule{Name: r.Name, Action: retention.Unlink, Summary: r.String(), Limits: r.Limits, Archive: r.archive})
	}
	return info
}

// rowView is one view of the catalog, for one query.
type rowView struct {
	*rowSelector
	// hold names one on the table.
	hold     string
	outlines map[int64]outline
	states   []catalog.FileState
	inlined  []inlinedRows
	sparing  sparing
}

// read returns nil for a table that is no longer there. With nil for ids, it reads all live files.
func (s rowStage) read(ctx context.Context, run retention.Run, query rowQuery, ids []int64) (*rowView, error) {
	return catalog.Get(ctx, s.catalog, func(tx catalog.Tx, ctx context.Context) (v *rowView, err error) {
		tables, err := tx.Tables(ctx)
		live := tables.Live()
		at := slices.IndexFunc(live, func(t catalog.Table) bool { return t.ID == query.Table })
		if err != nil || at < 0 {
			return nil, err
		}
		v = &rowView{hold: resolveHolds(run.Holds, tables).onTables(tables, nil)[query.Table]}
		v.rowSelector, err = s.newRowSelector(ctx, tx, live[at], query)
		if err != nil {
			return nil, err
		}
		v.outlines, err = v.readOutlines(ctx, tx, ids)
		if err == nil && ids == nil {
			ids, err = tx.FileIDs(ctx, query.Table, catalog.Current-1)
		}
		if err != nil {
			return nil, err
		}
		v.states, err = tx.FileStates(ctx, live[at], ids)
		if err != nil {
			return nil, err
		}
		v.sparing, err = s.readSparing(ctx, tx, run, query.Table)
		if err != nil {
			return nil, err
		}
		v.inlined, err = v.selectInlined(ctx, tx)
		return v, err
	})
}

// dueRows are the rows behind a batch's items.
type dueRows struct {
	files   map[retention.ID]fileRows
	inlined map[retention.ID]inlinedRows
}

// itemTime keeps an infinite time out of plans and records, whose JSON has no room for it.
func itemTime(at time.Time) time.Time { return retention.Latest(at, longAgo) }

// find reads the files that the statistics do not settle, and visits an item for each place that has rows. With due, it keeps those rows.
func (s rowStage) find(ctx context.Context, v *rowView, due *dueRows, visit func(retention.Item) error) error {
	for _, f := range v.states {
		item := retention.Item{ID: retention.ID(s.addressOf(f.Path)), Data: storekit.Encode(f.ID)}
		rows, err := v.selectInFile(ctx, f, v.outlines[f.ID])
		kept := spared{rows: roaring64.New()}
		if err == nil {
			kept, err = v.sparing.inFile(ctx, v, item.ID, &rows)
		}
		switch {
		case errors.Is(err, parquetfile.ErrUnsupported) || errors.Is(err, parquetfile.ErrNoKey):
			item.Count, item.Bytes = f.LiveRows(), &f.Size
			item = item.Block(err.Error())
		case err != nil:
			return fmt.Errorf("%s: %w", item.ID, err)
		case rows.count > 0:
			item.Count, item.Time, item.Bytes = rows.count, itemTime(rows.newest), new(int64(float64(f.Size)*float64(rows.count)/float64(f.Rows)))
		}
		if due != nil {
			due.files[item.ID] = rows
		}
		if err := kept.visit(item, visit); err != nil {
			return err
		}
	}
	for _, rows := range v.inlined {
		item := retention.Item{ID: retention.ID("ducklake_" + rows.table.Name), Time: itemTime(rows.newest), Bytes: new(int64(0))}
		kept, err := v.sparing.inInlined(item.ID, &rows)
		if err != nil {
			return err
		}
		item.Count = int64(len(rows.rows))
		if due != nil {
			due.inlined[item.ID] = rows
		}
		if err := kept.visit(item, visit); err != nil {
			return err
		}
	}
	return nil
}

// cutoffs gives the time before which the rule selects rows, and the one before which they may go, with the minimum that makes it earlier.
func (r RowRule) cutoffs(run retention.Run) (selected, allowed time.Time, reason string) {
	selected = r.OlderThan.Before(run.Now)
	allowed = selected
	for _, m := range r.minimums(run) {
		if m.Length.Before(run.Now).Before(allowed) {
			allowed, reason = m.Length.Before(run.Now), m.Reason()
		}
	}
	return selected, allowed, reason
}

func (s rowStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scanRules(ctx, run, s.job.Rows, emit)
}

func (s rowStage) scanRules(ctx context.Context, run retention.Run, rules []RowRule, emit retention.Emit) error {
	for _, rule := range rules {
		err := s.scan(rule.Name, filesInDelete, emit, func(out *storekit.Batcher) error { return s.scanRule(ctx, run, rule, out) })
		if errors.As(err, &unfitRuleError{}) {
			run.Failf("rows", "rule %s deletes nothing: %v", rule.Name, err)
		} else if err != nil {
			return fmt.Errorf("rule %s: %w", rule.Name, err)
		}
	}
	return nil
}

func (s rowStage) scanRule(ctx context.Context, run retention.Run, rule RowRule, out *storekit.Batcher) error {
	var table catalog.Table
	query, err := catalog.Get(ctx, s.catalog, func(tx catalog.Tx, ctx context.Context) (query rowQuery, err error) {
		table, query, err = rule.query(ctx, tx)
		return query, err
	})
	if err != nil {
		return err
	}
	selected, allowed, reason := rule.cutoffs(run)
	query.Before = allowed
	out.Batch.Scope, out.Batch.Data = table.FullName(), storekit.Encode(query)
	v, err := s.read(ctx, run, query, nil)
	if err != nil || v == nil {
		return err
	}
	out.Batch.Covered, err = s.countLive(ctx, v)
	if err != nil {
		return err
	}
	var due retention.Tally
	err = s.find(ctx, v, nil, func(item retention.Item) error {
		due.Count(item)
		if v.hold != "" {
			item = item.Hold(v.hold)
		}
		return out.Add(item)
	})
	if err != nil || reason == "" {
		return err
	}
	query.Before = selected
	return s.addKept(ctx, query, due, reason, out)
}

// query is the rule's on the newest snapshot. It lacks a time.
func (r RowRule) query(ctx context.Context, tx catalog.Tx) (table catalog.Table, query rowQuery, err error) {
	tables, err := tx.Tables(ctx)
	if err != nil {
		return table, query, err
	}
	table, err = r.findTable(tables)
	if err != nil {
		return table, query, unfitRuleError{err}
	}
	query = rowQuery{Table: table.ID, Time: r.Time, Where: r.Where}
	query.Snapshot, err = tx.Newest(ctx)
	return table, query, err
}

// addKept adds one item for all the rows that the rule selects and a minimum keeps.
func (s rowStage) addKept(ctx context.Context, query rowQuery, due retention.Tally, reason string, out *storekit.Batcher) error {
	v, err := s.read(ctx, retention.Run{}, query, nil)
	if err != nil || v == nil {
		return err
	}
	var selected retention.Tally
	err = s.find(ctx, v, nil, func(item retention.Item) error {
		selected.Count(item)
		return nil
	})
	if err != nil || selected.Items <= due.Items {
		return err
	}
	item := retention.Item{ID: retention.ID(tablePrefix + out.Batch.Scope), Count: selected.Items - due.Items, Bytes: new(max(selected.Bytes-due.Bytes, 0))}
	return out.Add(item.Block(reason))
}

func (s rowStage) countLive(ctx context.Context, v *rowView) (rows int64, err error) {
	for _, f := range v.states {
		rows += f.LiveRows()
	}
	err = s.catalog.Read(ctx, func(tx catalog.Tx) error {
		for _, table := range v.files.Inlined {
			err := tx.EachInlinedRow(ctx, table, nil, func(row catalog.InlinedRow) error {
				if row.End == catalog.Current {
					rows++
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	return rows, err
}

// findAgain returns the items of a batch that still have rows, and those rows.
func (s rowStage) findAgain(ctx context.Context, run retention.Run, batch retention.Batch, change func(*rowQuery)) (_ retention.Batch, v *rowView, due dueRows, err error) {
	var query rowQuery
	if err := json.Unmarshal(batch.Data, &query); err != nil {
		return batch, nil, due, err
	}
	change(&query)
	planned, ids := map[retention.ID]retention.Item{}, []int64{}
	for _, item := range batch.Items {
		planned[item.ID] = item
		file := rowItemOf(item).File
		if file != nil {
			ids = append(ids, *file)
		}
	}
	v, err = s.read(ctx, run, query, ids)
	if err != nil || v == nil {
		return batch.With(nil), nil, due, err
	}
	v.sparing.planned = planned
	due = dueRows{files: map[retention.ID]fileRows{}, inlined: map[retention.ID]inlinedRows{}}
	var items []retention.Item
	err = s.find(ctx, v, &due, func(item retention.Item) error {
		if v.hold != "" {
			item = item.Hold(v.hold)
		}
		if item.Count <= planned[item.ID].Count {
			items = append(items, item)
		}
		return nil
	})
	return batch.With(items), v, due, err
}

// Look returns the rows that the newest snapshot still has.
func (s rowStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	left, _, _, err := s.findAgain(ctx, retention.Run{}, batch, func(*rowQuery) {})
	return left, err
}

// rowApplier keeps what Check found for Export and Act, so that exactly the archived rows are deleted.
type rowApplier struct {
	rowStage
	run  retention.Run
	view *rowView
	due  dueRows
}

func (s rowStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	a := &rowApplier{rowStage: s, run: run}
	return retention.Applier{Check: a.check, Export: a.export, Act: a.act}, s.remember(ctx, run)
}

func (a *rowApplier) check(ctx context.Context, batch retention.Batch) (_ retention.Batch, err error) {
	rule, found := a.job.rowRule(batch.Rule)
	if !found {
		return batch.With(nil), nil
	}
	if err := a.verifyDataPath(ctx, a.run); err != nil {
		return batch, err
	}
	_, allowed, _ := rule.cutoffs(a.run)
	batch, a.view, a.due, err = a.findAgain(ctx, a.run, batch, func(query *rowQuery) { query.Before = retention.Earliest(query.Before, allowed) })
	return batch, err
}

func (a *rowApplier) act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	isRetry := false
	acted, err := retry.Value(ctx, whileTouched, func() (retention.Batch, error) {
		if isRetry {
			var err error
			batch, err = a.refresh(ctx, batch)
			if err != nil || len(batch.Items) == 0 {
				return batch, err
			}
		}
		isRetry = true
		d := catalog.Deletion{Table: a.view.files.Table, Inlined: map[string][]catalog.InlinedRow{}, Now: a.run.Clock()}
		var selections []purge.Selection
		for _, item := range batch.Items {
			if rows, isInlined := a.due.inlined[item.ID]; isInlined {
				d.Inlined[rows.table.Name] = rows.rows
			} else {
				selections = append(selections, a.due.files[item.ID].Selection)
			}
		}
		return batch, a.view.files.Delete(ctx, a.catalog, d, selections)
	})
	a.inventory = nil
	switch {
	case errors.Is(err, catalog.ErrTouched):
		warnOfWriters(a.run, "Some due rows of table "+batch.Scope)
		return batch.With(nil), nil
	case err != nil:
		return batch, err
	}
	return acted, nil
}

// refresh finds the rows again after a writer has changed their files. A file or an inlined row never changes its values, so they are among those that were archived.
func (a *rowApplier) refresh(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	before := a.view.Before
	batch, view, due, err := a.findAgain(ctx, retention.Run{}, batch, func(query *rowQuery) { query.Before = before })
	if view != nil {
		a.view, a.due = view, due
	}
	return batch.Only(retention.Due), err
}
