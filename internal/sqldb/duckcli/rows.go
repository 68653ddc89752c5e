package duckcli

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Rows carries a table from any database into the program. They travel in a text file,
// so that this needs no cgo, and DuckDB needs neither a driver nor a password for the database.
type Rows struct {
	Columns []Column
	file    string
	// longest is the length of the longest line, and 0 where there is none.
	longest int
}

// Column is one that is carried.
type Column struct {
	Name string
	// Source is the expression that reads it in its database.
	Source string
	// Type is its type in DuckDB.
	Type string
	// Binary is set for a value that is bytes, and not the text of a value.
	Binary bool
}

// Source reads a column as bytes, or as text that DuckDB takes for the same value. storedType is in capitals.
func Source(dialect sqldb.Dialect, column, storedType string) string {
	name := dialect.Quote(column)
	switch {
	case dialect == sqldb.SQLite:
		return "+" + name // the driver would parse the text of a bare column that is declared as a time
	case dialect != sqldb.Postgres || storedType == "BYTEA":
		return name
	case storedType == "INTERVAL":
		part := func(unit string) string { return fmt.Sprintf("extract(%s FROM %s)::bigint", unit, name) }
		return fmt.Sprintf("(%s * 12 + %s) || ' months ' || %s || ' days ' || (%s * 3600000000 + %s * 60000000 + %s) || ' microseconds'",
			part("year"), part("month"), part("day"), part("hour"), part("minute"), part("microseconds"))
	}
	return name + "::text"
}

// Dump writes the rows that meet a condition to a new file, a line each. A value is x and its bytes in hex, which no text can break, or nothing for NULL.
func (r *Rows) Dump(ctx context.Context, q sqldb.Querier, table, where, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	r.file = path
	sources := make([]string, len(r.Columns))
	values := make([]sql.NullString, len(r.Columns))
	into := make([]any, len(r.Columns))
	for i, column := range r.Columns {
		sources[i] = column.Source
		into[i] = &values[i]
	}
	out := bufio.NewWriter(file)
	var line []byte
	err = sqldb.Each(ctx, q, func(rows *sql.Rows) error {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		line = line[:0]
		for _, value := range values {
			if value.Valid {
				line = hex.AppendEncode(append(line, 'x'), []byte(value.String))
			}
			line = append(line, ',')
		}
		line[len(line)-1] = '\n'
		r.longest = max(r.longest, len(line))
		_, err := out.Write(line)
		return err
	}, fmt.Sprintf("SELECT %s FROM %s WHERE %s", strings.Join(sources, ", "), table, where))
	return errors.Join(err, out.Flush(), file.Close())
}

// Load gives the statements with which DuckDB makes a temporary table of what Dump wrote.
func (r Rows) Load(table string) []string {
	var definitions, fields, values []string
	for i, column := range r.Columns {
		value := fmt.Sprintf("unhex(substr(c%d, 2))", i)
		if !column.Binary {
			value = fmt.Sprintf("CAST(decode(%s) AS %s)", value, column.Type)
		}
		definitions = append(definitions, sqldb.DuckDB.Quote(column.Name)+" "+column.Type)
		fields = append(fields, fmt.Sprintf("'c%d': 'VARCHAR'", i))
		values = append(values, value)
	}
	statements := []string{fmt.Sprintf("CREATE TEMPORARY TABLE %s (%s)", table, strings.Join(definitions, ", "))}
	if r.longest == 0 {
		return statements
	}
	return append(statements, fmt.Sprintf(
		"INSERT INTO %s SELECT %s FROM read_csv(%s, auto_detect = false, header = false, delim = ',', max_line_size = %d, columns = {%s})",
		table, strings.Join(values, ", "), sqldb.Literal(r.file), r.longest+1<<16, strings.Join(fields, ", ")))
}
