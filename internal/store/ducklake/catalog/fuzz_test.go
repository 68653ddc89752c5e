package catalog

import (
	"slices"
	"testing"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// A name in quotes can hold anything, and must neither hide a change nor invent one.
func FuzzChanges(f *testing.F) {
	for _, seed := range []string{"main", `a","b`, `",dropped_table:9,"`, "\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		ParseChanges(name)
		changes := ParseChanges("created_schema:" + sqldb.DuckDB.Quote(name) + ",dropped_table:7")
		if len(changes) != 2 || !slices.Equal(changes["schemas_created"], []string{name}) || !changes.Touches(7) || changes.Touches(9) {
			t.Errorf("a schema named %q gives %q", name, changes)
		}
	})
}
