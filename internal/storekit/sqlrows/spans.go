package sqlrows

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// SpanRows is the most rows that one statement passes over. PostgreSQL deletes that many in a few tens of milliseconds.
const SpanRows = 20_000

// Span is the keys after one and up to another, in the database's own order. An end that is nil is open.
type Span struct {
	After Key `json:"after,omitempty"`
	Last  Key `json:"last,omitempty"`
}

// String is for a plan's reader: (AFTER, LAST].
func (s Span) String() string {
	return "(" + s.After.Spellings()[0] + ", " + s.Last.Spellings()[0] + "]"
}

// SurelyHas reports whether some rows of the span must include a key. They do if they are as many as the integers in it.
func (s Span) SurelyHas(spelling string, rows int64) bool {
	key, err := strconv.ParseInt(spelling, 10, 64)
	if err != nil || len(s.After) != 1 || len(s.Last) != 1 || s.After[0].class != integer {
		return false
	}
	after, last := s.After[0].Int(), s.Last[0].Int()
	return last-after == rows && after < key && key <= last
}

// sorted gives the key's columns for ORDER BY and for comparisons. They have the table's name, or ORDER BY would take
// the text that is selected under the column's. MySQL sorts an ENUM by position, and compares it as text.
func (t *Relation) sorted() []string {
	return storekit.Map(t.Key, func(f *Field) string {
		column := t.SQL() + "." + t.Column(f)
		if t.Dialect == sqldb.MySQL && (f.Type == "enum" || f.Type == "set") {
			return "CAST(" + column + " AS CHAR)"
		}
		return column
	})
}

// InKeyOrder is a tail for Select.
func (t *Relation) InKeyOrder() string {
	if t.Key == nil {
		return ""
	}
	return "ORDER BY " + strings.Join(t.sorted(), ", ")
}

// Within is the condition that a row's key is in the span.
func (t *Relation) Within(span Span) Condition {
	return func(args *sqldb.Args) string {
		return t.compare(args, ">", span.After) + " AND " + t.compare(args, "<=", span.Last)
	}
}

func (t *Relation) compare(args *sqldb.Args, operator string, key Key) string {
	columns := t.sorted()
	switch {
	case key == nil:
		return Always
	case len(key) != len(columns): // the table's key has changed since a plan was made
		return "1 = 0"
	case t.Dialect != sqldb.MySQL:
		operands := make([]string, len(key))
		for i, value := range key {
			operands[i] = t.Key[i].operand(args, value)
		}
		return "(" + strings.Join(columns, ", ") + ") " + operator + " (" + strings.Join(operands, ", ") + ")"
	}
	// MySQL uses no index to compare rows.
	var text string
	last := len(key) - 1
	for i := range last {
		text += fmt.Sprintf("(%s %s %s OR %[1]s = %[4]s AND ", columns[i], operator[:1], t.Key[i].operand(args, key[i]), t.Key[i].operand(args, key[i]))
	}
	return text + columns[last] + " " + operator + " " + t.Key[last].operand(args, key[last]) + strings.Repeat(")", last)
}

// Spans cuts a table into spans of SpanRows, in key order. A table with no key is one span.
func (d *DB) Spans(ctx context.Context, t *Relation) iter.Seq2[Span, error] {
	return retention.Walking(func(emit func(Span) error) error {
		var span Span
		for t.Key != nil {
			// The inner query reads only the index, and only the one key that is wanted becomes text.
			err := d.View(ctx, func(tx Tx) error {
				args := sqldb.Args{Dialect: d.Dialect}
				query := fmt.Sprintf("SELECT %s FROM (SELECT %s FROM %s WHERE %s %s LIMIT 1 OFFSET %d) AS boundary", tx.list("", t.Key),
					strings.Join(storekit.Map(t.Key, t.Column), ", "), t.SQL(), t.Within(span)(&args), t.InKeyOrder(), SpanRows-1)
				return tx.each(ctx, t.Key, query, args.Values, func(key []Value) error {
					span.Last = key
					return nil
				})
			})
			if err != nil {
				return fmt.Errorf("read %s: %w", t, err)
			}
			if span.Last == nil {
				break
			}
			if slices.Equal(span.Last, span.After) {
				return fmt.Errorf("the keys of %s do not compare as they sort", t)
			}
			if err := emit(span); err != nil {
				return err
			}
			span = Span{After: span.Last}
		}
		return emit(span)
	})
}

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
// It asks for a range of ages, since the age of a frozen row can have wrapped around to any number.
func UnchangedSince(horizon int64) string {
	return fmt.Sprintf("age(xmin) NOT BETWEEN 0 AND (SELECT age('%d'::xid))", horizon)
}

// DeleteAtMost deletes a Plain table's rows that meet a condition, in one transaction. If they are more than planned, it deletes none.
func (d *DB) DeleteAtMost(ctx context.Context, t *Relation, where Condition, planned int64) (deleted int64, err error) {
	err = d.inTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}, false, func(tx Tx) error {
		args := sqldb.Args{Dialect: d.Dialect}
		statement := "DELETE FROM " + t.SQL() + " WHERE " + where(&args)
		deleted, err = tx.affect(ctx, statement, args.Values...)
		if err == nil && deleted > planned {
			deleted = 0
			return retention.ErrEnough
		}
		return err
	})
	if _, err := storekit.EndedEarly(err); err != nil {
		return 0, fmt.Errorf("delete from %s: %w", t, err)
	}
	return deleted, nil
}

// ChunkRows is how many rows ReadChunks hands over at once. Their families must fit in memory.
const ChunkRows = 500

// ReadChunks reads the key and some fields of the rows that meet a condition, which should be Within a span.
// No transaction is open during visit, unless the table has no key: it is then one span, too large to keep.
func (d *DB) ReadChunks(ctx context.Context, t *Relation, fields []*Field, where Condition, visit func([]*Node) error) error {
	var rows []*Node
	flush := func() error {
		for chunk := range slices.Chunk(rows, ChunkRows) {
			if err := visit(chunk); err != nil {
				return err
			}
		}
		rows = nil
		return nil
	}
	selected := slices.Concat(t.Key, fields)
	if len(selected) == 0 {
		selected = []*Field{Test(Always)}
	}
	err := d.View(ctx, func(tx Tx) error {
		return tx.Select(ctx, t, selected, where, t.InKeyOrder(), func(values []Value) error {
			rows = append(rows, NewNode(t, values))
			if t.Key == nil && len(rows) == ChunkRows {
				return flush()
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	return flush()
}

// Walk is ReadChunks for a whole table. Given some spellings of keys, it may read only those rows.
func (d *DB) Walk(ctx context.Context, t *Relation, fields []*Field, spellings []string, visit func([]*Node) error) error {
	var keys []Key
	for _, spelling := range slices.Compact(slices.Sorted(slices.Values(spellings))) {
		key, parsed := t.ParseKey(spelling)
		if !parsed {
			keys = nil
			break
		}
		keys = append(keys, key)
	}
	if keys == nil {
		return storekit.Each(d.Spans(ctx, t), func(span Span) error { return d.ReadChunks(ctx, t, fields, t.Within(span), visit) })
	}
	for list := range slices.Chunk(keys, MaxValues) {
		if err := d.ReadChunks(ctx, t, fields, among("", t.Key, list), visit); err != nil {
			return err
		}
	}
	return nil
}
