package sqlrows

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// together makes one statement of several, for PostgreSQL, which checks foreign keys when a statement ends.
// So the rows may refer to each other in any way, also in a cycle.
func together(statements []string) string {
	if len(statements) == 1 {
		return statements[0]
	}
	parts := make([]string, len(statements))
	for i, statement := range statements {
		parts[i] = fmt.Sprintf("part%d AS (%s)", i, statement)
	}
	return "WITH " + strings.Join(parts, ", ") + " SELECT 1"
}

// DeleteRows deletes rows of any tables, to which no other row refers.
// If they may refer to each other, it fails unless all are gone, so that a trigger which spares one cannot split a family.
func (tx Tx) DeleteRows(ctx context.Context, rows []*Node) error {
	rows = Distinct(rows)
	tables := tablesOf(rows)
	related := slices.ContainsFunc(tables, func(t *Relation) bool {
		return slices.ContainsFunc(t.Referrers, func(fk *ForeignKey) bool { return slices.Contains(tables, fk.Child) })
	})
	if !related {
		return tx.deleteFrom(ctx, tables, rows)
	}
	slices.Reverse(tables) // children first, as a trigger would expect
	err := tx.withoutForeignKeyChecks(ctx, func() error { return tx.deleteFrom(ctx, tables, rows) })
	for i := 0; err == nil && i < len(tables); i++ {
		var left map[string]bool
		left, err = tx.Existing(ctx, tables[i], tables[i].Key, keysOf(rows, tables[i]), Always)
		if len(left) > 0 {
			return fmt.Errorf("a trigger or a rule kept rows of %s from being deleted, so the rows that go with them stay too", tables[i])
		}
	}
	return err
}

func (tx Tx) deleteFrom(ctx context.Context, tables []*Relation, rows []*Node) error {
	if tx.Dialect == sqldb.Postgres && len(tables) > 1 {
		args := sqldb.Args{Dialect: tx.Dialect}
		statement := together(storekit.Map(tables, func(t *Relation) string {
			return "DELETE FROM " + t.SQL() + " WHERE " + among("", t.Key, keysOf(rows, t))(&args)
		}))
		_, err := tx.ExecContext(ctx, statement, args.Values...)
		return err
	}
	for _, t := range tables {
		if err := tx.byKeys(ctx, t, "DELETE FROM "+t.SQL(), keysOf(rows, t)); err != nil {
			return err
		}
	}
	return nil
}

// ClearRows sets some columns of a table's rows to null.
func (tx Tx) ClearRows(ctx context.Context, t *Relation, fields []*Field, rows []*Node) error {
	return tx.byKeys(ctx, t, t.update(nil, fields, make([]Value, len(fields))), keysOf(rows, t))
}

// update is the start of a statement. It keeps MySQL from stamping the row as changed now, which would make it young again.
func (t *Relation) update(args *sqldb.Args, fields []*Field, values []Value) string {
	var terms []string
	for i, f := range fields {
		terms = append(terms, t.Column(f)+" = "+values[i].bind(args))
	}
	for _, f := range t.Fields {
		if f.stampsUpdates && !slices.Contains(fields, f) {
			terms = append(terms, t.Column(f)+" = "+t.Column(f))
		}
	}
	return "UPDATE " + t.SQL() + " SET " + strings.Join(terms, ", ")
}

// byKeys runs a DELETE or an UPDATE on the rows that have the keys.
func (tx Tx) byKeys(ctx context.Context, t *Relation, start string, keys []Key) error {
	for list := range inLists(tx.Dialect, keys) {
		args := sqldb.Args{Dialect: tx.Dialect}
		statement := start + " WHERE " + among("", t.Key, list)(&args)
		changed, err := tx.affect(ctx, statement, args.Values...)
		if err != nil {
			return fmt.Errorf("change %s: %w", t, err)
		}
		if changed > int64(len(list)) { // an index can be unique under another collation than its column's
			return fmt.Errorf("%d keys of %s matched %d rows, so nothing was changed", len(list), t, changed)
		}
	}
	return nil
}

// Remaining returns the IDs of the keys whose rows are still there. Given some columns, it is those in which one of them is not null.
func (tx Tx) Remaining(ctx context.Context, t *Relation, keys []Key, cleared []string) (map[string]bool, error) {
	fields, err := t.FieldsNamed(cleared)
	if err != nil {
		return nil, err
	}
	condition := Always
	if len(fields) > 0 {
		condition = t.AnySet(fields)
	}
	return tx.Existing(ctx, t, t.Key, keys, condition)
}
