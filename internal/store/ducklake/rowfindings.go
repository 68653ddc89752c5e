package ducklake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
)

// rowFindings reports the oldest row of a rule in each place that stores any, whether it is live, deleted or in a queued file.
type rowFindings struct {
	*parts
	*rowSelector
	rule RowRule
	// hold names one on the table.
	hold string
}

// reportRows answers a deadline on a rule's rows. It reports false for any other query, and where the table's deleted rows are the answer.
func (p *parts) reportRows(ctx context.Context, tx catalog.Tx) (isAnswered bool, err error) {
	for _, rule := range p.job.Rows {
		if table, err := rule.findTable(p.tables); err == nil && p.asked[table.ID] {
			p.details = append(p.details, fmt.Sprintf("rule %s deletes its rows once their %s is older than %s", rule.Name, rule.Time.Column, rule.OlderThan))
		}
	}
	if p.query.Deadline == nil {
		return false, nil
	}
	if table, isTable := tableRule(p.query.Deadline.Rule); isTable {
		p.reportOnlyTableOf(table)
		return false, nil
	}
	rule, isOnRows := p.job.rowRule(p.query.Deadline.Rule)
	if !isOnRows {
		return false, nil
	}
	if _, err := rule.findTable(p.tables); err != nil {
		return false, fmt.Errorf("rule %s: %w", rule.Name, err)
	}
	if p.query.Deadline.From == retention.FromDeleted {
		p.reportOnlyTableOf(rule)
		return false, nil
	}
	p.asked = p.owners.named(tablePrefix + rule.Table)
	for _, table := range lastNames(p.tables) {
		if !p.asked[table.ID] {
			continue
		}
		if err := p.reportRowsIn(ctx, tx, rule, table); err != nil {
			return false, fmt.Errorf("rule %s: %w", rule.Name, err)
		}
	}
	return true, nil
}

// reportOnlyTableOf narrows the inspection to the parts of a rule's table, and puts them under that rule.
// A table that was dropped or replaced under the same name has the rule's rows too.
func (p *parts) reportOnlyTableOf(rule RowRule) {
	p.asked = p.owners.named(tablePrefix + rule.Table)
	found := p.found
	p.found = func(f retention.Finding) {
		if f.Under(StageSnapshots) {
			f.Rules = append(slices.Clip(f.Rules), rule.Name)
			found(f)
		}
	}
}

func (p *parts) reportRowsIn(ctx context.Context, tx catalog.Tx, rule RowRule, table catalog.Table) (err error) {
	query := rowQuery{Table: table.ID, Time: rule.Time, Where: rule.Where, Before: parquetfile.Infinity, Snapshot: min(p.newest().ID, table.End-1)}
	r := rowFindings{parts: p, rule: rule, hold: p.held.onTables(p.tables, nil)[table.ID]}
	r.rowSelector, err = p.newRowSelector(ctx, tx, table, query)
	if errors.As(err, &unfitRuleError{}) && table.End != catalog.Current {
		doubt := retention.Doubt("a dropped table of the same name, whose columns the rule does not suit")
		p.found(r.age(retention.Finding{Names: slices.Clip(p.owners.names[table.ID]), Keepers: []retention.Keeper{doubt}}, time.Time{}))
		return nil
	}
	for _, report := range []func(context.Context, catalog.Tx) error{r.reportFiles, r.reportInlinedRows, r.reportQueuedFiles} {
		if err == nil {
			err = report(ctx, tx)
		}
	}
	return err
}

// age gives a finding the time of its oldest row. It is zero where that cannot be told.
func (r rowFindings) age(f retention.Finding, oldest time.Time) retention.Finding {
	f.Rules, f.Part, f.Standing = []string{r.rule.Name}, true, retention.Expired
	if oldest.IsZero() {
		return f
	}
	f.Times = retention.Times{Created: oldest, LastActivity: oldest}
	if !oldest.Before(r.rule.OlderThan.Before(r.run.Now)) {
		f.Standing = retention.Live
		f.Keepers = append(f.Keepers, retention.Keeper{Kind: retention.ByRule, Name: r.rule.key + ".older_than", Until: r.rule.OlderThan.After(oldest)})
	}
	f.Keepers = append(f.Keepers, r.rule.minimums(r.run).Keepers(f.Times, r.run.Now)...)
	return f
}

// oldestIn reads a file. It reports false if that has none of the rule's rows.
func (r rowFindings) oldestIn(ctx context.Context, f catalog.FileState) (oldest time.Time, found bool, err error) {
	source := r.rowSelector.files.Source(f)
	defer source.Close()
	err = r.eachInFile(ctx, source, func(_ int64, at time.Time) {
		if !found || at.Before(oldest) {
			oldest, found = itemTime(at), true
		}
	})
	return oldest, found, err
}

func (r rowFindings) reportFiles(ctx context.Context, tx catalog.Tx) error {
	outlines, err := r.readOutlines(ctx, tx, nil)
	if err != nil {
		return err
	}
	ids, err := tx.FileIDs(ctx, r.Table, -1)
	if err != nil {
		return err
	}
	states, err := tx.FileStates(ctx, r.rowSelector.files.Table, ids)
	if err != nil {
		return err
	}
	for _, state := range states {
		ref, o := r.parts.files.reference(state.ID, state.Path), outlines[state.ID]
		ref.table = r.Table
		if o.isEmpty || !r.isThere(ref) {
			continue
		}
		complete := catalog.Span{Begin: max(state.Begin, state.PartialMax), End: min(state.FirstDelete(), state.End)}
		f := r.parts.files.released(ref, r.lifeOfStored(complete, state.Span))
		f.Names = slices.Concat(f.Names[1:], f.Names[:1]) // the table's name goes first
		r.applyOwnHolds(&f, r.hold, complete, state.Span)
		f.Keepers = append(f.Keepers, r.storage.Versioning(ctx, ref.place).Keepers()...)
		oldest, found := itemTime(o.oldest), true
		var unread error
		switch {
		case o.hasTimes && (r.Where == nil || o.isFull):
		case !o.mayHaveRowsBefore(r.query.Deadline.Cutoff): // none of its rows is overdue, whichever meet the condition
			f.MayBeYounger = []retention.Start{retention.FromCreated, retention.FromLastActivity}
		default:
			oldest, found, unread = r.oldestIn(ctx, state)
		}
		if unread == nil && found {
			r.found(r.age(f, oldest))
		} else if err := r.reportUnread(f, ref, unread); err != nil {
			return err
		}
	}
	return nil
}

// reportUnread reports a file that keeptil cannot read as one of unknown age. It returns any other error.
func (r rowFindings) reportUnread(f retention.Finding, ref reference, err error) error {
	if errors.Is(err, parquetfile.ErrUnsupported) || err != nil && ref.unreachable != nil {
		f.Keepers = append(f.Keepers, retention.Doubt(fmt.Sprintf("the file %q, which cannot be read", ref.place)))
		r.found(r.age(f, time.Time{}))
		return nil //nolint:nilerr // the finding has the doubt
	}
	if err != nil {
		return fmt.Errorf("%q: %w", ref.place, err)
	}
	return nil
}

func (r rowFindings) reportInlinedRows(ctx context.Context, tx catalog.Tx) error {
	for _, table := range r.rowSelector.files.Inlined {
		oldest := map[catalog.Span]time.Time{}
		err := r.eachInlined(ctx, tx, table, nil, func(row catalog.InlinedRow, at time.Time) error {
			if earlier, seen := oldest[row.Span]; !seen || at.Before(earlier) {
				oldest[row.Span] = itemTime(at)
			}
			return nil
		})
		if err != nil {
			return err
		}
		for span, at := range oldest {
			f := retention.Finding{Names: r.lifeOfStored(span, span).dateNames(r.owners.names[r.Table], r.run.Holds)}
			r.applyOwnHolds(&f, r.hold, span, span)
			r.found(r.age(f, at))
		}
	}
	return nil
}

// reportQueuedFiles reads those of the table, since the catalog has forgotten their statistics.
func (r rowFindings) reportQueuedFiles(ctx context.Context, tx catalog.Tx) error {
	return tx.EachQueued(ctx, func(q catalog.Queued) error {
		ref := r.parts.files.queuedReference(q)
		if isDeleteFile(ref.place.Key) || !r.isThere(ref) {
			return nil
		}
		tables, isSure := r.owners.around(ref.place)
		known := r.history.files[q.FileID].Table
		if known != 0 {
			tables, isSure = []int64{known}, true
		}
		// The live table of the name answers for those of its forgotten namesakes.
		isLive := r.rowSelector.files.Table.End == catalog.Current
		isForgotten := func(id int64) bool { return r.asked[id] && r.ends[id] == 0 }
		mayBeOurs := !isSure || slices.Contains(tables, r.Table) || isLive && slices.ContainsFunc(tables, isForgotten)
		if !mayBeOurs {
			return nil
		}
		f := r.parts.files.queued(ref)
		f.Keepers = slices.Concat(f.Keepers, r.grace(r.run, q.Since), r.storage.Versioning(ctx, ref.place).Keepers())
		if !isSure || !slices.Equal(tables, []int64{r.Table}) { // another table's field ids would mean other columns
			return r.reportUnread(f, ref, parquetfile.ErrUnsupported)
		}
		oldest, found, err := r.oldestIn(ctx, catalog.FileState{Readable: catalog.Readable{Path: q.Path, Format: "parquet", Rows: purge.UnknownRows}})
		switch {
		case errors.Is(err, parquetfile.ErrNoKey): // its key left the catalog with it, so nobody can read its rows
			return nil
		case err == nil && found:
			r.found(r.age(f, oldest))
		}
		return r.reportUnread(f, ref, err)
	})
}
