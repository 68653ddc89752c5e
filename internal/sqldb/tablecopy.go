package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"
)

// duckDBTypes has the servers' types that DuckDB calls something else.
var duckDBTypes = map[string]string{
	"BYTEA": "BLOB", "LONGBLOB": "BLOB", "MEDIUMBLOB": "BLOB", "VARBINARY": "BLOB", "TEXT": "VARCHAR", "LONGTEXT": "VARCHAR",
	"MEDIUMTEXT": "VARCHAR", "JSON": "VARCHAR", "JSONB": "VARCHAR", "DATETIME": "TIMESTAMP",
}

// DuckDBType is DuckDB's name for the type of a column in PostgreSQL or MySQL.
func DuckDBType(column *sql.ColumnType) string {
	name, unsigned := strings.CutPrefix(column.DatabaseTypeName(), "UNSIGNED ")
	name = cmp.Or(duckDBTypes[name], name)
	switch {
	case name == "NUMERIC" || name == "DECIMAL":
		precision, scale, _ := column.DecimalSize()
		return fmt.Sprintf("DECIMAL(%d, %d)", precision, scale)
	case unsigned && name != "BLOB":
		return "U" + strings.Replace(name, "MEDIUMINT", "INT", 1)
	}
	return name
}

// TableCopy makes a table in DuckDB with the rows of one on a server.
type TableCopy struct {
	// From and To must be quoted already.
	From, To string
	// TypeOf gives each column's type in the copy. DuckDBType is the usual answer.
	TypeOf func(*sql.ColumnType) string
	// FirstIsKey makes the first column the primary key.
	FirstIsKey bool
}

// Run makes the copy.
func (c TableCopy) Run(ctx context.Context, from, to Querier) error {
	columns, err := ColumnTypes(ctx, from, c.From)
	if err != nil {
		return err
	}
	var names, types, definitions []string
	for i, column := range columns {
		names = append(names, column.Name())
		types = append(types, c.TypeOf(column))
		definitions = append(definitions, DuckDB.Quote(names[i])+" "+types[i])
	}
	if c.FirstIsKey {
		definitions[0] += " PRIMARY KEY"
	}
	if err := ExecAll(ctx, to, "CREATE TABLE "+c.To+" ("+strings.Join(definitions, ", ")+")"); err != nil {
		return err
	}
	var pending [][]any
	err = Each(ctx, from, func(rows *sql.Rows) error {
		row, err := scanAs(rows, types)
		pending = append(pending, row)
		if err == nil && len(pending) == argsAtOnce {
			err = DuckDB.Insert(ctx, to, c.To, names, pending)
			pending = nil
		}
		return err
	}, "SELECT * FROM "+c.From)
	if err != nil {
		return err
	}
	return DuckDB.Insert(ctx, to, c.To, names, pending)
}

// scanAs reads a row for columns of DuckDB's types. A driver gives text as bytes, which DuckDB would take for a blob.
func scanAs(rows *sql.Rows, types []string) ([]any, error) {
	row, into := make([]any, len(types)), make([]any, len(types))
	for i := range row {
		into[i] = &row[i]
	}
	err := rows.Scan(into...)
	for i, value := range row {
		if text, raw := value.([]byte); raw && types[i] != "BLOB" {
			row[i] = string(text)
		}
	}
	return row, err
}
