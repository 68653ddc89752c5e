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

// lakeColumn is a column of one of the lake's tables, or a part of a nested one.
type lakeColumn struct {
	id, parent     int64
	name, lakeType string
}

// noParent is the parent of a column that is no part of another.
const noParent = -1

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
	all, err := t.columnsOfInlined(ctx, table, name)
	if err != nil {
		return nil, err
	}
	var columns []duckcli.Column
	for _, s := range stored {
		if slices.Contains([]string{"row_id", "begin_snapshot", "end_snapshot"}, s.Name()) {
			columns = append(columns, t.catalogColumn(s))
			continue
		}
		at := slices.IndexFunc(all, func(c lakeColumn) bool { return c.parent == noParent && strings.EqualFold(c.name, s.Name()) })
		if at < 0 {
			return nil, fmt.Errorf("the lake does not know its column %q", s.Name())
		}
		duckType, err := all[at].duckType(all)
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

// columnsOfInlined gives the columns that a table had in the version of the schema for which an inlined table was made.
func (t Tx) columnsOfInlined(ctx context.Context, table int64, name string) ([]lakeColumn, error) {
	args := t.args()
	version := fmt.Sprintf("SELECT schema_version FROM %s WHERE table_name = %s", t.table("inlined_data_tables"), args.Add(tablePrefix+name))
	// Like DuckDB, take the table's first version for one that is not listed.
	query := fmt.Sprintf(`SELECT coalesce((SELECT min(begin_snapshot) FROM %s WHERE %s = %d AND schema_version IN (%s)),
		(SELECT min(begin_snapshot) FROM %s WHERE table_id = %[3]d))`,
		t.table("schema_versions"), t.columnOr("schema_versions", "table_id", fmt.Sprint(table)), table, version, t.table("table"))
	var snapshot int64
	if err := t.q.QueryRowContext(ctx, query, args.Values...).Scan(&snapshot); err != nil {
		return nil, err
	}
	return sqldb.All(ctx, t.q, func(c *lakeColumn) []any { return []any{&c.id, &c.parent, &c.name, &c.lakeType} }, fmt.Sprintf(
		`SELECT column_id, coalesce(parent_column, %d), column_name, column_type FROM %s
		WHERE table_id = %d AND begin_snapshot <= %d AND (end_snapshot IS NULL OR end_snapshot > %[4]d) ORDER BY column_order`,
		noParent, t.table("column"), table, snapshot))
}

// duckType spells the column's type for DuckDB. Its parts are among all.
func (c lakeColumn) duckType(all []lakeColumn) (string, error) {
	var parts, namedParts []string
	for _, part := range all {
		if part.parent != c.id {
			continue
		}
		duckType, err := part.duckType(all)
		if err != nil {
			return "", err
		}
		parts = append(parts, duckType)
		namedParts = append(namedParts, sqldb.DuckDB.Quote(part.name)+" "+duckType)
	}
	lakeType := strings.ToLower(c.lakeType)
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
	return "", fmt.Errorf("column %q has the type %q, which keeptil cannot copy", c.name, c.lakeType)
}
