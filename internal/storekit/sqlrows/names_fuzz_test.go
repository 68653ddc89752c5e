package sqlrows

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// FuzzTableName expects the name that init writes for a table to lead back to it.
func FuzzTableName(f *testing.F) {
	f.Add("public", "logins")
	f.Add("a.b", "Log \"ins\"`")
	f.Fuzz(func(t *testing.T, schema, table string) {
		if schema == "" || table == "" || !utf8.ValidString(schema) || !utf8.ValidString(table) {
			return
		}
		var relation Relation
		relation.Schema, relation.Name = schema, table
		var name TableName
		err := name.UnmarshalText([]byte(relation.PolicyName()))
		if err != nil || !name.Is(sqldb.Postgres, "other", schema, table) || !name.Is(sqldb.MySQL, "other", schema, table) {
			t.Errorf("%q in %q is written as %s, which is read as %+v (%v)", table, schema, relation.PolicyName(), name, err)
		}
	})
}

// FuzzValueJSON expects an archived value to come back exactly, whether it was read from JSON or is any text or bytes.
func FuzzValueJSON(f *testing.F) {
	for _, seed := range []string{"null", "-7", `"text"`, `{"hex": "00ff"}`, `{"float": "1e+21"}`, "1.5", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		values := []Value{{textual, text}, {binary, text}}
		var read Value
		if json.Unmarshal([]byte(text), &read) == nil {
			values = append(values, read)
		}
		for _, value := range values {
			written, err := json.Marshal(value)
			var again Value
			if err != nil || json.Unmarshal(written, &again) != nil || again != value {
				t.Errorf("%#v is written as %s, and read as %#v (%v)", value, written, again, err)
			}
		}
	})
}
