package sqlrows

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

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

// spansAfter cuts the next few spans without asking the server, if the keys are integers that lie close together in a full span.
// A range of so many integers cannot have more rows than that. SQLite is left out, since its column can hold anything.
func (t *Relation) spansAfter(full Span) (spans []Span) {
	const few = 9
	if t.Dialect == sqldb.SQLite || len(t.Key) != 1 || t.Key[0].class != integer || full.After == nil {
		return nil
	}
	after, last := full.After[0].Int(), full.Last[0].Int()
	if last > math.MaxInt64-(few+2)*SpanRows || last > after+2*SpanRows {
		return nil
	}
	keyAt := func(i int64) Key { return Key{{integer, strconv.FormatInt(last+i*SpanRows, 10)}} }
	for i := range int64(few) {
		spans = append(spans, Span{After: keyAt(i), Last: keyAt(i + 1)})
	}
	return spans
}

// Spans cuts a table into spans of at most SpanRows, in key order. A table with no key is one span.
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
			for _, next := range append([]Span{span}, t.spansAfter(span)...) {
				if err := emit(next); err != nil {
					return err
				}
				span = Span{After: next.Last}
			}
		}
		return emit(span)
	})
}

// ChunkRows is how many rows ReadChunks hands over at once. Their families must fit in memory.
const ChunkRows = 500

// ReadChunks reads the key and some fields of the rows that meet a condition, which should be Within a span.
// No transaction is open during visit, unless the table has no key: it is then one span, too large to keep.
func (d *DB) ReadChunks(ctx context.Context, t *Relation, fields []*Field, where Condition, visit func([]*Node) error) error {
	var rows []*Node
	bytes := 0
	flush := func() error {
		bytes = 0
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
			bytes += rows[len(rows)-1].Bytes()
			if t.Key == nil && (len(rows) == ChunkRows || bytes >= pieceBytes) {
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
