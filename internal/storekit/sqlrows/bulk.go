package sqlrows

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Summary is what the server says of the selected rows in a span, without sending them.
type Summary struct {
	Span      Span
	Rows, Due int64
	// Newest is the time of the youngest row that is due.
	Newest time.Time
	// Readable is set if every row that has a time has one that can be right.
	Readable bool
	// Horizon is PostgreSQL's first transaction that the summary did not see.
	Horizon int64
}

// SpansAtOnce is how many spans the server works on at a time.
const SpansAtOnce = 2

// Summaries has one for each of a table's Spans, of the rows that meet a condition. Only the Span is set where the column is not Comparable.
func (d *DB) Summaries(ctx context.Context, c TimeColumn, condition string, cutoff time.Time) (all []*Summary, err error) {
	counting, ctx := errgroup.WithContext(ctx)
	counting.SetLimit(SpansAtOnce)
	err = storekit.Each(d.Spans(ctx, c.table), func(span Span) error {
		sum := &Summary{Span: span}
		all = append(all, sum)
		if c.Comparable() {
			counting.Go(func() error {
				return d.View(ctx, func(tx Tx) (err error) {
					if err := tx.readByPages(ctx); err != nil {
						return err
					}
					*sum, err = tx.summarize(ctx, c, c.table.Within(span).And(condition), cutoff)
					sum.Span = span
					return err
				})
			})
		}
		return nil
	})
	return all, cmp.Or(counting.Wait(), err)
}

// readByPages has PostgreSQL gather a span's rows from the index first, and then visit each page once. That is cheaper than a visit for each row.
func (tx Tx) readByPages(ctx context.Context) error {
	if tx.Dialect != sqldb.Postgres {
		return nil
	}
	return sqldb.ExecAll(ctx, tx, "SET LOCAL enable_indexscan = off")
}

func (tx Tx) summarize(ctx context.Context, c TimeColumn, where Condition, cutoff time.Time) (s Summary, err error) {
	column := c.table.Column(c.Field)
	ifDue := "CASE WHEN " + column + " < " + c.literal(retention.Latest(cutoff, firstTime)) + " THEN " + column + " END"
	ofTimes := func(expression string) *Field {
		return &Field{Type: c.Field.Type, class: c.Field.class, expression: expression}
	}
	fields := []*Field{
		{class: integer, expression: "count(*)"}, {class: integer, expression: "count(" + ifDue + ")"},
		ofTimes("max(" + ifDue + ")"), ofTimes("min(" + column + ")"), ofTimes("max(" + column + ")"), {class: integer, expression: "0"},
	}
	if tx.Dialect == sqldb.Postgres {
		fields[5].expression = "txid_snapshot_xmax(txid_current_snapshot()) % 4294967296"
	}
	err = tx.Select(ctx, c.table, fields, where, "", func(v []Value) error {
		s = Summary{Rows: v[0].Int(), Due: v[1].Int(), Newest: c.Read(v[2]), Horizon: v[5].Int()}
		s.Readable = v[3].IsNull() || !c.Read(v[3]).IsZero() && !c.Read(v[4]).IsZero()
		return nil
	})
	return s, err
}

// Count counts the rows that meet a condition.
func (tx Tx) Count(ctx context.Context, t *Relation, where Condition) (int64, error) {
	values, err := tx.First(ctx, t, []*Field{{class: integer, expression: "count(*)"}}, where)
	if err != nil {
		return 0, err
	}
	return values[0].Int(), nil
}

// UnchangedSince is the condition that no transaction from a Summary's Horizon on has written the row.
// The age of a frozen row can have wrapped around, and so be negative. So is that of a row that is written while the statement runs, but by little.
func UnchangedSince(horizon int64) string {
	return "(" + writtenBefore(horizon) + " OR age(xmin) < -1000000)"
}

// DeleteAtMost deletes a Plain table's rows that meet a condition, in one transaction. If they are more than planned, it deletes none.
// The count is sure, since nothing in such a table can swallow a delete or put a row back.
func (d *DB) DeleteAtMost(ctx context.Context, t *Relation, where Condition, planned int64) (deleted int64, err error) {
	err = d.inTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}, false, func(tx Tx) error {
		if err := tx.readByPages(ctx); err != nil {
			return err
		}
		args := sqldb.Args{Dialect: d.Dialect}
		statement := "DELETE FROM " + t.SQL() + " WHERE " + where(&args)
		deleted, err = tx.affect(ctx, statement, args.Values...)
		if err == nil && deleted > planned {
			deleted = 0
			return retention.ErrEnough
		}
		if err != nil {
			return err
		}
		return tx.checkStillPlain(ctx, t)
	})
	if _, err := storekit.EndedEarly(err); err != nil {
		return 0, fmt.Errorf("delete from %s: %w", t, err)
	}
	return deleted, nil
}

// A foreign key that leads to a table is a trigger of that table too. Bit 8 of tgtype is DELETE.
const reactsToDeletes = `SELECT EXISTS (SELECT FROM pg_class part WHERE part.oid = ANY (%s)
	AND (part.relhasrules OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = part.oid AND tgtype & 8 <> 0)))`

// checkStillPlain comes after a delete, whose lock keeps the answer true until the commit.
func (tx Tx) checkStillPlain(ctx context.Context, t *Relation) error {
	parts := "ARRAY[$1::text::regclass::oid]"
	if t.isPartitioned {
		parts = "ARRAY(SELECT relid::oid FROM pg_partition_tree($1::text::regclass))"
	}
	var reacts bool
	if err := tx.QueryRowContext(ctx, fmt.Sprintf(reactsToDeletes, parts), t.SQL()).Scan(&reacts); err != nil || !reacts {
		return err
	}
	return errors.New("a foreign key, trigger or rule was added during the run; the next run goes by it")
}
