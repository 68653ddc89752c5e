package where_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/where"
)

// Each column is its name, its type, and its value in the one row. The column none is null.
var columns = [][3]string{
	{"kind", "varchar", "it's 100%"}, {"n", "int64", "9007199254740993"}, {"Odd \"name\"", "decimal(5,2)", "-1.50"}, {"f", "float32", "0.1"}, {"nan", "float64", "nan"},
	{"ok", "boolean", "1"}, {"day", "date", "2020-02-29"}, {"at", "timestamptz", "2020-01-01 10:00:00+00"},
	{"id", "uuid", "0a3af27a-dffb-4f32-ace3-ac78654f617e"}, {"none", "varchar", ""}, {"tags", "list", ""},
}

func evaluate(text string) (bool, error) {
	var condition where.Condition
	if err := condition.UnmarshalText([]byte(text)); err != nil {
		return false, err
	}
	var all catalog.Columns
	for i, column := range columns {
		all = append(all, catalog.Column{ID: int64(i), Parent: catalog.NoParent, Name: column[0], Type: column[1]})
	}
	test, err := condition.Bind(all)
	if err != nil {
		return false, err
	}
	var values []sql.NullString
	for _, column := range test.Columns {
		values = append(values, sql.NullString{String: columns[column.ID][2], Valid: column.Name != "none"})
	}
	return test.Holds(values)
}

func TestConditions(t *testing.T) {
	for text, want := range map[string]bool{
		"KIND = 'it''s 100%'": true, "kind <> 'fraud'": true, "kind != 'it''s 100%'": false, "kind < 'j'": true,
		"kind LIKE 'it_s%'": true, "kind like 'IT%'": false, "kind NOT LIKE '.%'": true,
		"n = 9007199254740992": false, "n >= 9007199254740993": true, `"Odd ""name""" BETWEEN -1.5 AND 0`: true, "f = 0.1": true, "nan > 1e300": true,
		"ok": true, "NOT ok": false, "ok = FALSE": false, "day <= DATE '2020-02-29'": true, "at = '2020-01-01 12:00:00+02'": true,
		"id IN ('0A3AF27A-DFFB-4F32-ACE3-AC78654F617E')": true, "n NOT IN (1, 2)": true,
		"none IS NULL": true, "none IS NOT NULL": false, "none <> 'x'": false, "NOT none = 'x'": false, "none NOT IN ('x')": false,
		"none = 'x' OR ok": true, "NOT (none = 'x' AND NOT ok)": true, "ok OR ok AND n = 1": true, "(ok OR ok) AND n = 1": false,
	} {
		got, err := evaluate(text)
		if err != nil || got != want {
			t.Errorf("%s gives %v (%v)", text, got, err)
		}
	}
}

func TestWhatIsRefused(t *testing.T) {
	for text, says := range map[string]string{
		"kynd = 'x'": `did you mean "kind"`, "kind = 1": "has the type varchar", "n = '1'": "has the type int64", "kind": "has the type varchar",
		"day = '2020-02-29 10:00'": "has the type date", "n LIKE '1%'": "has the type int64", "tags IS NULL": "cannot test", "id = 'x'": "has the type uuid",
		"lower(kind) = 'x'": "expected AND or OR", "kind = NULL": "expected a constant", "kind = none": "expected a constant", "ok; DROP": "cannot read",
		"kind = 'x": "cannot read", "n IN ()": "expected a constant", "(ok": "expected )", "ok AND": "expected a column", "1 = 1": "expected a column",
		"ok -- x": "cannot read", strings.Repeat("(", 500): "nested too deep",
	} {
		if _, err := evaluate(text); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%.30s gives %v", text, err)
		}
	}
}
