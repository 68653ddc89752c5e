package sqlrows

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Saved is a row from an archive.
type Saved struct {
	Table  *Relation
	Values map[string]Value
	// Cleared is set where the row stayed in its table, and lost only these columns.
	Cleared []*Field
}

func (s *Saved) valuesOf(columns []string) Key {
	return storekit.Map(columns, func(name string) Value { return s.Values[name] })
}

// Key is the row's key.
func (s *Saved) Key() Key { return s.valuesOf(FieldNames(s.Table.Key)) }

// Sorted says what can be done with some saved rows. One that is in neither list is in its table already.
type Sorted struct {
	// Ready can be put back together. Waiting refer to a row that is neither in the database nor ready.
	Ready, Waiting []*Saved
}

// Sort finds out which rows can go back. Their tables must have keys.
func (tx Tx) Sort(ctx context.Context, rows []*Saved) (sorted Sorted, err error) {
	there, err := tx.existingRows(ctx, rows)
	if err != nil {
		return sorted, err
	}
	for _, row := range rows {
		var refilled map[string]bool
		if row.Cleared != nil {
			refilled, err = tx.Existing(ctx, row.Table, row.Table.Key, []Key{row.Key()}, row.Table.AnySet(row.Cleared))
		}
		switch {
		case err != nil:
			return sorted, err
		case row.Cleared != nil && !there[row]:
			sorted.Waiting = append(sorted.Waiting, row)
		case row.Cleared != nil && len(refilled) == 0, !there[row]:
			sorted.Ready = append(sorted.Ready, row)
		}
	}
	missing, err := tx.missingParents(ctx, sorted.Ready)
	// Taking out a row can leave another without its parent, so this goes on until none is taken out. A cycle stays whole.
	for before := -1; err == nil && before != len(sorted.Ready); {
		before = len(sorted.Ready)
		offered := offeredParents(sorted.Ready)
		sorted.Ready = slices.DeleteFunc(sorted.Ready, func(row *Saved) bool {
			waits := slices.ContainsFunc(missing[row], func(parent reference) bool { return !offered[parent] })
			if waits {
				sorted.Waiting = append(sorted.Waiting, row)
			}
			return waits
		})
	}
	return sorted, err
}

func byTable(rows []*Saved) map[*Relation][]*Saved {
	return storekit.GroupBy(rows, func(row *Saved) *Relation { return row.Table })
}

func (tx Tx) existingRows(ctx context.Context, rows []*Saved) (map[*Saved]bool, error) {
	there := map[*Saved]bool{}
	for t, rows := range byTable(rows) {
		found, err := tx.Existing(ctx, t, t.Key, storekit.Map(rows, (*Saved).Key), Always)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			there[row] = found[row.Key().ID()]
		}
	}
	return there, nil
}

// reference is the values by which a foreign key finds a parent.
type reference struct {
	by     *ForeignKey
	values string
}

func offeredParents(rows []*Saved) map[reference]bool {
	offered := map[reference]bool{}
	for _, row := range rows {
		for _, fk := range row.Table.Referrers {
			offered[reference{fk, row.valuesOf(fk.ParentColumns).ID()}] = true
		}
	}
	return offered
}

// missingParents has the references of each row that lead to nothing in the database.
func (tx Tx) missingParents(ctx context.Context, rows []*Saved) (map[*Saved][]reference, error) {
	missing := map[*Saved][]reference{}
	for t, rows := range byTable(rows) {
		for _, fk := range t.References {
			referring := storekit.Filter(rows, func(row *Saved) bool {
				writes := row.Cleared == nil || slices.ContainsFunc(row.Cleared, func(f *Field) bool { return slices.Contains(fk.ChildColumns, f.Name) })
				return writes && !slices.ContainsFunc(row.valuesOf(fk.ChildColumns), Value.IsNull)
			})
			columns, err := fk.parentFields()
			if err != nil {
				return nil, err
			}
			found, err := tx.Existing(ctx, fk.Parent, columns, storekit.Map(referring, func(row *Saved) Key { return row.valuesOf(fk.ChildColumns) }), Always)
			if err != nil {
				return nil, err
			}
			for _, row := range referring {
				parent := row.valuesOf(fk.ChildColumns).ID()
				if !found[parent] {
					missing[row] = append(missing[row], reference{fk, parent})
				}
			}
		}
	}
	return missing, nil
}

// parentFields goes by the child's types for a parent that the catalog knows only by its name.
func (fk *ForeignKey) parentFields() ([]*Field, error) {
	if fk.Parent.Fields != nil {
		return fk.Parent.FieldsNamed(fk.ParentColumns)
	}
	fields, err := fk.Child.FieldsNamed(fk.ChildColumns)
	for i, f := range fields {
		fields[i] = new(*f)
		fields[i].Name = fk.ParentColumns[i]
	}
	return fields, err
}

// PutBack writes rows that are Ready. A generated column is worked out anew, and one that the table has gained gets its default.
func (tx Tx) PutBack(ctx context.Context, rows []*Saved) error {
	if tx.Dialect == sqldb.MySQL {
		// Whatever the table once took must go in again: a zero date, and an id of 0. Nothing may be cut to fit.
		if err := sqldb.ExecAll(ctx, tx, "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'"); err != nil {
			return err
		}
	}
	whole := storekit.Filter(rows, func(row *Saved) bool { return row.Cleared == nil })
	if err := tx.withoutForeignKeyChecks(ctx, func() error { return tx.insert(ctx, whole) }); err != nil {
		return err
	}
	for _, row := range rows {
		if row.Cleared == nil {
			continue
		}
		args := sqldb.Args{Dialect: tx.Dialect}
		statement := row.Table.update(&args, row.Cleared, row.valuesOf(FieldNames(row.Cleared)))
		statement += " WHERE " + among("", row.Table.Key, []Key{row.Key()})(&args)
		if _, err := tx.ExecContext(ctx, statement, args.Values...); err != nil {
			return fmt.Errorf("change %s: %w", row.Table, err)
		}
	}
	// A trigger can swallow an insert.
	there, err := tx.existingRows(ctx, whole)
	for row, written := range there {
		if !written {
			return fmt.Errorf("%s accepted a row and does not have it; a trigger or a rule may have changed it", row.Table)
		}
	}
	return err
}

func (tx Tx) insert(ctx context.Context, rows []*Saved) error {
	shapes := storekit.GroupBy(rows, func(row *Saved) string {
		return row.Table.SQL() + fmt.Sprintf("%q", slices.Sorted(maps.Keys(row.Values)))
	})
	shared := sqldb.Args{Dialect: tx.Dialect}
	var statements []string
	for _, shape := range slices.Sorted(maps.Keys(shapes)) {
		rows := shapes[shape]
		t := rows[0].Table
		fields, err := t.FieldsNamed(slices.Sorted(maps.Keys(rows[0].Values)))
		if err != nil {
			return fmt.Errorf("an archived row does not fit: %w", err)
		}
		names := storekit.Filter(slices.Sorted(maps.Keys(rows[0].Values)), func(name string) bool {
			f, _ := t.Field(name) // it was found above
			return !f.Generated
		})
		fields = storekit.Filter(fields, func(f *Field) bool { return !f.Generated })
		values := storekit.Map(rows, func(row *Saved) Key { return row.valuesOf(names) })
		into := "INTO " + t.SQL() + " (" + strings.Join(storekit.Map(fields, t.Column), ", ") + ")"
		if tx.Dialect == sqldb.Postgres {
			statements = append(statements, "INSERT "+into+" OVERRIDING SYSTEM VALUE "+unnest(&shared, fields, values))
		} else if err := tx.insertEach(ctx, into, values); err != nil {
			return fmt.Errorf("insert into %s: %w", t, err)
		}
	}
	if len(statements) == 0 {
		return nil
	}
	_, err := tx.ExecContext(ctx, together(statements), shared.Values...)
	return err
}

func (tx Tx) insertEach(ctx context.Context, into string, rows []Key) error {
	verb := "INSERT "
	if tx.Dialect == sqldb.SQLite { // a table's own ON CONFLICT REPLACE would delete the row that is in the way
		verb = "INSERT OR ABORT "
	}
	for _, row := range rows {
		args := sqldb.Args{Dialect: tx.Dialect}
		marks := storekit.Map(row, func(v Value) string { return v.bind(&args) })
		if _, err := tx.ExecContext(ctx, verb+into+" VALUES ("+strings.Join(marks, ", ")+")", args.Values...); err != nil {
			return err
		}
	}
	return nil
}
