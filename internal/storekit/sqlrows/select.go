package sqlrows

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Condition writes a part of a WHERE, and binds its values.
type Condition func(*sqldb.Args) string

// Always is true of every row.
const Always = "1 = 1"

// Literal is a condition that binds nothing.
func Literal(condition string) Condition { return func(*sqldb.Args) string { return condition } }

// And narrows the condition by one that binds nothing.
func (c Condition) And(other string) Condition {
	return func(args *sqldb.Args) string { return c(args) + " AND " + other }
}

// read gives the expression that yields a Value. alias is empty, or ends in a dot.
func (f *Field) read(dialect sqldb.Dialect, alias string) string {
	column := f.expression
	if column == "" {
		column = alias + dialect.Quote(f.Name)
	}
	switch {
	case dialect == sqldb.SQLite:
		return "+" + column // for a bare column, the driver would turn some texts into times
	case dialect == sqldb.Postgres && f.class == textual:
		return column + "::text"
	case dialect == sqldb.Postgres:
		return column
	case f.Type == "bit":
		return "CAST(" + column + " AS UNSIGNED)"
	case f.class == integer:
		return column + " + 0" // which drops ZEROFILL's zeros
	case f.Type == "float" || f.Type == "double":
		return "CAST(" + column + " + 0e0 AS CHAR)" // a FLOAT's own text has only six digits
	case f.IsTime() || f.Type == "time" || f.Type == "year":
		return "CAST(" + column + " AS CHAR)"
	}
	return column
}

// serverText is the value as PostgreSQL reads it.
func (v Value) serverText() string {
	if v.class == binary {
		return `\x` + hex.EncodeToString([]byte(v.text))
	}
	return v.text
}

// bind gives the value's place in a statement.
func (v Value) bind(args *sqldb.Args) string {
	switch {
	case v.class == null:
		return "NULL"
	case v.class == integer:
		return v.text
	case args.Dialect == sqldb.Postgres:
		return args.Add(v.serverText())
	case v.class == binary && args.Dialect == sqldb.MySQL:
		return "UNHEX(" + args.Add(hex.EncodeToString([]byte(v.text))) + ")"
	case v.class == binary:
		return args.Add([]byte(v.text))
	case v.class == float:
		number, _ := strconv.ParseFloat(v.text, 64) // it was one when it was read
		return args.Add(number)
	}
	return args.Add(v.text)
}

// operand is bind for a comparison with the column. MySQL would compare a decimal with a text as two floats.
func (f *Field) operand(args *sqldb.Args, v Value) string {
	if f.cast == "" || v.class == integer {
		return v.bind(args)
	}
	return "CAST(" + v.bind(args) + " AS " + f.cast + ")"
}

var escapeElement = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// unnest is a PostgreSQL query that yields some rows. It binds one array for each column, however many rows there are.
func unnest(args *sqldb.Args, fields []*Field, rows []Key) string {
	var arrays, names, casts []string
	for i, f := range fields {
		elements := storekit.Map(rows, func(row Key) string {
			if row[i].IsNull() {
				return "NULL"
			}
			return `"` + escapeElement.Replace(row[i].serverText()) + `"`
		})
		arrays = append(arrays, args.Add("{"+strings.Join(elements, ",")+"}")+"::text[]")
		names = append(names, fmt.Sprint("v", i))
		casts = append(casts, fmt.Sprintf("CAST(v%d AS %s)", i, f.cast))
	}
	return fmt.Sprintf("SELECT %s FROM unnest(%s) AS given(%s)", strings.Join(casts, ", "), strings.Join(arrays, ", "), strings.Join(names, ", "))
}

// among is the condition that some columns hold one of the keys, of which there is at least one.
func among(alias string, fields []*Field, keys []Key) Condition {
	return func(args *sqldb.Args) string {
		columns := storekit.Map(fields, func(f *Field) string { return alias + args.Dialect.Quote(f.Name) })
		allIntegers := !slices.ContainsFunc(keys, func(key Key) bool { return len(key) > 1 || key[0].class != integer })
		if args.Dialect == sqldb.Postgres && (!allIntegers || fields[0].class != integer) {
			return "(" + strings.Join(columns, ", ") + ") IN (" + unnest(args, fields, keys) + ")"
		}
		tuples := storekit.Map(keys, func(key Key) string {
			operands := make([]string, len(key))
			for i, value := range key {
				operands[i] = fields[i].operand(args, value)
				if len(key) > 1 {
					operands[i] = columns[i] + " = " + operands[i]
				}
			}
			return strings.Join(operands, " AND ")
		})
		if len(fields) == 1 {
			return columns[0] + " IN (" + strings.Join(tuples, ", ") + ")"
		}
		return "(" + strings.Join(tuples, " OR ") + ")"
	}
}

// inLists cuts keys into as many lists as the dialect needs statements.
func inLists(dialect sqldb.Dialect, keys []Key) iter.Seq[[]Key] {
	if dialect == sqldb.Postgres {
		return slices.Chunk(keys, max(len(keys), 1))
	}
	return slices.Chunk(keys, MaxValues)
}

// each visits the rows of a query that selects the fields. visit must not use the transaction.
func (tx Tx) each(ctx context.Context, fields []*Field, query string, args []any, visit func([]Value) error) error {
	into := make([]any, len(fields))
	return sqldb.Each(ctx, tx, func(rows *sql.Rows) error {
		values := make([]Value, len(fields))
		for i := range values {
			into[i] = &values[i]
		}
		if err := rows.Scan(into...); err != nil {
			return err
		}
		for i, f := range fields {
			if tx.Dialect == sqldb.MySQL && !values[i].IsNull() { // its driver gives most values as bytes
				values[i].class = f.class
			}
		}
		return visit(values)
	}, query, args...)
}

func (tx Tx) list(alias string, fields []*Field) string {
	return strings.Join(storekit.Map(fields, func(f *Field) string { return f.read(tx.Dialect, alias) }), ", ")
}

// Select visits the fields of the rows that meet a condition. tail is any ORDER BY or LIMIT. visit must not use the transaction.
func (tx Tx) Select(ctx context.Context, t *Relation, fields []*Field, where Condition, tail string, visit func([]Value) error) error {
	args := sqldb.Args{Dialect: tx.Dialect}
	query := "SELECT " + tx.list("", fields) + " FROM " + t.SQL() + " WHERE " + where(&args) + " " + tail
	if tx.locks {
		query += " FOR UPDATE"
	}
	if err := tx.each(ctx, fields, query, args.Values, visit); err != nil {
		return fmt.Errorf("read %s: %w", t, err)
	}
	return nil
}

// First is nil if Select has no row.
func (tx Tx) First(ctx context.Context, t *Relation, fields []*Field, where Condition) (first []Value, err error) {
	err = tx.Select(ctx, t, fields, where, "LIMIT 1", func(values []Value) error {
		first = values
		return nil
	})
	return first, err
}

// Existing returns the IDs of those keys that a row has which also meets a condition. The columns need not be the table's key.
func (tx Tx) Existing(ctx context.Context, t *Relation, columns []*Field, keys []Key, condition string) (map[string]bool, error) {
	found := map[string]bool{}
	for list := range inLists(tx.Dialect, keys) {
		some := false
		err := tx.Select(ctx, t, columns, among("", columns, list).And(condition), "", func(values []Value) error {
			found[Key(values).ID()] = true
			some = true
			return nil
		})
		// The database may take two texts for the same, by a collation or a type. Only it can tell which those are.
		for i := 0; err == nil && some && i < len(list); i++ {
			if !found[list[i].ID()] && slices.ContainsFunc(list[i], func(v Value) bool { return v.class != integer }) {
				var row []Value
				row, err = tx.First(ctx, t, columns, among("", columns, list[i:i+1]).And(condition))
				found[list[i].ID()] = row != nil
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}
