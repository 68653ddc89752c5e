package ducklake_test

import (
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// row has its values by column, each in one spelling for all databases.
type row map[string]string

// dump has a catalog's rows, by table name without ducklake_.
type dump map[string][]row

const null = "<nil>"

func spell(text string) string {
	if at, err := retention.ParseTime(text); err == nil {
		return at.Format(time.RFC3339Nano)
	}
	if number, err := strconv.ParseFloat(strings.NewReplacer("true", "1", "false", "0").Replace(text), 64); err == nil {
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return text
}

func readDump(t testing.TB, text []byte) dump {
	type recorded struct {
		Columns []string
		Rows    [][]any
	}
	d := dump{}
	for name, table := range decode[map[string]recorded](t, text) {
		name = strings.TrimPrefix(name, "ducklake_")
		d[name] = nil
		for _, values := range table.Rows {
			r := row{}
			for i, value := range values {
				r[table.Columns[i]] = spell(fmt.Sprint(value))
			}
			d[name] = append(d[name], r)
		}
	}
	return d
}

func (d database) dump() dump {
	all, ctx := dump{}, d.t.Context()
	list := "SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'ducklake%'"
	query := map[sqldb.Dialect]string{
		sqldb.Postgres: "SELECT * FROM public.", sqldb.SQLite: "SELECT * FROM ", sqldb.MySQL: "SELECT * FROM ", sqldb.DuckDB: "SELECT COLUMNS(*)::VARCHAR FROM " + sqldb.DuckDBName + ".",
	}[d.dialect]
	if d.dialect == sqldb.MySQL {
		list += " AND table_schema = database()"
	}
	if d.dialect == sqldb.SQLite {
		list = "SELECT name FROM sqlite_master WHERE type = 'table'"
	}
	d.use(func(db *sqldb.DB) {
		tables, err := sqldb.Column[string](ctx, db, list)
		must(d.t, err)
		for _, table := range tables {
			name := strings.TrimPrefix(table, "ducklake_")
			all[name] = nil
			must(d.t, sqldb.Each(ctx, db, func(rows *sql.Rows) error {
				all[name] = append(all[name], scanRow(d.t, rows))
				return nil
			}, query+table))
		}
	})
	return all
}

func scanRow(t testing.TB, rows *sql.Rows) row {
	columns, err := rows.Columns()
	must(t, err)
	values, into := make([]sql.NullString, len(columns)), make([]any, len(columns))
	for i := range into {
		into[i] = &values[i]
	}
	must(t, rows.Scan(into...))
	r := row{}
	for i, value := range values {
		r[columns[i]] = null
		if value.Valid {
			r[columns[i]] = spell(value.String)
		}
	}
	return r
}

// lines gives each table as sorted text, with only some columns.
func (d dump) lines(shown func(table, column string) bool) map[string][]string {
	lines := map[string][]string{}
	for table, rows := range d {
		lines[table] = nil
		for _, r := range rows {
			part := row{}
			for column, value := range r {
				if shown(table, column) {
					part[column] = value
				}
			}
			lines[table] = append(lines[table], fmt.Sprint(part))
		}
		slices.Sort(lines[table])
	}
	return lines
}

func (d dump) has(table, column, value string) bool {
	return slices.ContainsFunc(d[table], func(r row) bool { return r[column] == value })
}

func (d dump) isDead(r row) bool {
	number := func(text string) int {
		n, _ := strconv.Atoi(text) // only NULL is no number, and it is seen to first
		return n
	}
	return r["end_snapshot"] != null && !slices.ContainsFunc(d["snapshot"], func(s row) bool {
		return number(r["begin_snapshot"]) <= number(s["snapshot_id"]) && number(s["snapshot_id"]) < number(r["end_snapshot"])
	})
}

// withoutTombstones leaves out the changes that we keep of a recent snapshot that has expired, and the extension does not.
func (d dump) withoutTombstones() dump {
	d["snapshot_changes"] = slices.DeleteFunc(d["snapshot_changes"], func(r row) bool { return r["commit_message"] == "expired by keeptil" })
	return d
}

// The ways in which we clean more than the extension does.
const (
	deadInlinedRows = "dead inlined rows"
	leakedBy03      = "what the 0.3 extension leaks"
)

// cleanFurther takes out of a recorded catalog what we remove and the extension does not, and names what it took.
func (d dump) cleanFurther() (reasons []string) {
	remove := func(reason, table string, goes func(row) bool) {
		if slices.ContainsFunc(d[table], goes) {
			d[table], reasons = slices.DeleteFunc(d[table], goes), append(reasons, reason)
		}
	}
	for table := range d {
		switch {
		case table == "inlined_data_tables":
		case strings.HasPrefix(table, "inlined_data_") && !d.has("table", "table_id", strings.Split(table, "_")[2]):
			delete(d, table)
			reasons = append(reasons, leakedBy03)
		case strings.HasPrefix(table, "inlined_data_"):
			remove(deadInlinedRows, table, d.isDead)
		case strings.HasPrefix(table, "inlined_delete_"):
			remove(deadInlinedRows, table, func(r row) bool { return !d.has("data_file", "data_file_id", r["file_id"]) })
		}
	}
	for _, link := range [][3]string{
		{"file_partition_value", "data_file", "data_file_id"}, {"inlined_data_tables", "table", "table_id"},
		{"column_mapping", "table", "table_id"}, {"name_mapping", "column_mapping", "mapping_id"},
	} {
		remove(leakedBy03, link[0], func(r row) bool { return !d.has(link[1], link[2], r[link[2]]) })
	}
	return reasons
}
