package sql

import (
	"context"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// storedNames goes by what a record is stored with: its row's name in one spelling, and that of the row that it went with.
// The rows between the two, and those above, are named only inside the record.
func (s *store) storedNames(_ context.Context, _ retention.Run, name string, _ retention.RecordWalk) (retention.StoredNames, error) {
	t := storekit.First(s.catalog.Tables, func(t *sqlrows.Relation) bool { return strings.HasPrefix(name, t.Prefix()) })
	if t == nil || t.IgnoresCase() {
		return nil, nil
	}
	key := strings.TrimPrefix(name, t.Prefix())
	if len(t.Key) > 1 && (strings.Contains(key, "%") || strings.Count(key, "/") != len(t.Key)-1) {
		return nil, nil
	}
	below, isTree := s.tablesBelow(t)
	return func(scope string) ([]string, bool) {
		rules := storekit.Filter(s.rules, func(r *rule) bool { return r.table.String() == scope })
		hasDescendants := func(r *rule) bool {
			return slices.ContainsFunc(r.tables, func(other *sqlrows.Relation) bool { return slices.Contains(below, other) })
		}
		isUnrelated := len(rules) > 0 && !slices.ContainsFunc(rules, hasDescendants)
		return []string{name}, len(below) == 0 || isUnrelated || isTree && scope == t.String()
	}, nil
}

// tablesBelow returns the tables whose rows can go with a table's. In a tree, each such row goes with only one of them.
func (s *store) tablesBelow(top *sqlrows.Relation) (below []*sqlrows.Relation, isTree bool) {
	reached := []*sqlrows.Relation{top}
	isTree = true
	for i := 0; i < len(reached); i++ {
		for _, fk := range s.links {
			if fk.Parent != reached[i] {
				continue
			}
			isTree = isTree && !slices.Contains(reached, fk.Child)
			reached = storekit.Union(reached, fk.Child)
			below = storekit.Union(below, fk.Child)
		}
	}
	return below, isTree
}
