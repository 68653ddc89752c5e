package catalog

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Changes is what a snapshot did, under the names that DuckDB's snapshots() gives: names for what
// it created, and ids for the rest.
type Changes map[string][]string

var changeNames = map[string]string{
	"created_schema": "schemas_created", "dropped_schema": "schemas_dropped",
	"created_table": "tables_created", "dropped_table": "tables_dropped", "altered_table": "tables_altered",
	"created_view": "views_created", "dropped_view": "views_dropped", "altered_view": "views_altered",
	"created_scalar_macro": "scalar_macros_created", "dropped_scalar_macro": "scalar_macros_dropped",
	"created_table_macro": "table_macros_created", "dropped_table_macro": "table_macros_dropped",
	"inserted_into_table": "tables_inserted_into", "deleted_from_table": "tables_deleted_from",
	"inline_flush": "flushed_inlined",
}

// tableChanges are those whose values are table ids.
var tableChanges = []string{
	"tables_dropped", "tables_altered", "tables_inserted_into", "tables_deleted_from",
	"inlined_insert", "inlined_delete", "flushed_inlined", "merge_adjacent", "rewrite_delete",
}

var (
	change     = regexp.MustCompile(`(\w+):((?:"[^"]*"|[^,"])*)`)
	quotedName = regexp.MustCompile(`(?:"[^"]*")+`)
	plainName  = regexp.MustCompile(`^"[A-Za-z_]\w*"$`)
)

// ParseChanges reads a changes_made line. A kind that it does not know keeps its own name.
func ParseChanges(line string) Changes {
	changes := Changes{}
	for _, match := range change.FindAllStringSubmatch(line, -1) {
		kind := strings.ToLower(match[1])
		if kind == "compacted_table" { // only old formats have it, and DuckDB leaves it out
			continue
		}
		value := quotedName.ReplaceAllStringFunc(match[2], func(name string) string {
			if kind == "created_schema" || plainName.MatchString(name) {
				return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
			}
			return name
		})
		name := cmp.Or(changeNames[kind], kind)
		changes[name] = append(changes[name], value)
	}
	for name, values := range changes {
		// Shorter first puts ids in their numeric order.
		slices.SortFunc(values, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
		changes[name] = slices.Compact(values)
	}
	return changes
}

// Touches reports whether the changes name a table by its id.
func (c Changes) Touches(table int64) bool {
	id := strconv.FormatInt(table, 10)
	return slices.ContainsFunc(tableChanges, func(name string) bool { return slices.Contains(c[name], id) })
}
