package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/sqldb/duckcli"
)

// plainTypes has DuckDB's names for DuckLake's types that have no parts.
var plainTypes = map[string]string{
	"int8": "TINYINT", "int16": "SMALLINT", "int32": "INTEGER", "int64": "BIGINT", "int128": "HUGEINT",
	"uint8": "UTINYINT", "uint16": "USMALLINT", "uint32": "UINTEGER", "uint64": "UBIGINT", "uint128": "UHUGEINT",
	"float32": "FLOAT", "float64": "DOUBLE", "boolean": "BOOLEAN", "varchar": "VARCHAR", "json": "JSON", "blob": "BLOB", "uuid": "UUID",
	"date": "DATE", "time": "TIME", "time_ns": "TIME_NS", "timetz": "TIMETZ", "interval": "INTERVAL", "timestamptz": "TIMESTAMPTZ",
	"timestamp": "TIMESTAMP", "timestamp_us": "TIMESTAMP", "timestamp_s": "TIMESTAMP_S", "timestamp_ms": "TIMESTAMP_MS", "timestamp_ns": "TIMESTAMP_NS",
	"geometry": "GEOMETRY",
}

var decimalType = regexp.MustCompile(`^decimal\(\d+, ?\d+\)$`)

// inlinedColumns describes a table of inlined rows. Other databases keep many of DuckDB's types as text, and the copy needs the real ones.
func (t Tx) inlinedColumns(ctx context.Context, table int64, name string, stored []*sql.ColumnType) ([]duckcli.Column, error) {
	snapshot, err := t.firstSnapshotOfInlined(ctx, table, name)
	if err != nil {
		return nil, err
	}
	all, err := t.Columns(ctx, table)
	if err != nil {
		return nil, err
	}
	all = all.At(snapshot)
	var columns []duckcli.Column
	for _, s := range stored {
		if slices.Contains([]string{"row_id", "begin_snapshot", "end_snapshot"}, s.Name()) {
			columns = append(columns, t.catalogColumn(s))
			continue
		}
		column, known := all.Named(s.Name())
		if !known {
			return nil, fmt.Errorf("the lake does not know its column %q", s.Name())
		}
		duckType, err := column.duckType(all)
		if err != nil {
			return nil, err
		}
		storedType := strings.ToUpper(s.DatabaseTypeName())
		storedAsBytes := storedType == "BYTEA" || strings.Contains(storedType, "BLOB") || strings.Contains(storedType, "BINARY")
		columns = append(columns, duckcli.Column{
			Name: s.Name(), Source: duckcli.Source(t.Address.Dialect, s.Name(), storedType), Type: duckType, Binary: storedAsBytes && duckType == "BLOB",
		})
	}
	return columns, nil
}

// firstSnapshotOfInlined is where the version of the schema begins for which an inlined table was made.
func (t Tx) firstSnapshotOfInlined(ctx context.Context, table int64, name string) (snapshot int64, err error) {
	args := t.args()
	version := fmt.Sprintf("SELECT schema_version FROM %s WHERE table_name = %s", t.table("inlined_data_tables"), args.Add(tablePrefix+name))
	// Like DuckDB, take the table's first version for one that is not listed.
	query := fmt.Sprintf(`SELECT coalesce((SELECT min(begin_snapshot) FROM %s WHERE %s = %d AND schema_version IN (%s)),
		(SELECT min(begin_snapshot) FROM %s WHERE table_id = %[3]d))`,
		t.table("schema_versions"), t.columnOr("schema_versions", "table_id", fmt.Sprint(table)), table, version, t.table("table"))
	err = t.q.QueryRowContext(ctx, query, args.Values...).Scan(&snapshot)
	return snapshot, err
}

// duckType spells the column's type for DuckDB. Its parts are among all.
func (c Column) duckType(all Columns) (string, error) {
	var parts, namedParts []string
	for _, part := range all {
		if part.Parent != c.ID {
			continue
		}
		duckType, err := part.duckType(all)
		if err != nil {
			return "", err
		}
		parts = append(parts, duckType)
		namedParts = append(namedParts, sqldb.DuckDB.Quote(part.Name)+" "+duckType)
	}
	lakeType := c.Type
	switch {
	case plainTypes[lakeType] != "":
		return plainTypes[lakeType], nil
	case decimalType.MatchString(lakeType):
		return lakeType, nil
	case lakeType == "list" && len(parts) == 1:
		return parts[0] + "[]", nil
	case lakeType == "map" && len(parts) == 2:
		return "MAP(" + strings.Join(parts, ", ") + ")", nil
	case lakeType == "struct":
		return "STRUCT(" + strings.Join(namedParts, ", ") + ")", nil
	}
	return "", fmt.Errorf("column %q has the type %q, which keeptil cannot copy", c.Name, c.Type)
}
