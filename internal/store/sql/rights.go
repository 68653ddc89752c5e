package sql

import (
	"context"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// checkRights warns of each table that a rule or an erasure could not change.
func (s *store) checkRights(ctx context.Context, run retention.Run) error {
	needs := map[*sqlrows.Relation][]sqldb.Right{}
	need := func(t *sqlrows.Relation, clears []*sqlrows.Field) {
		right := sqldb.Delete
		if clears != nil {
			right = sqldb.Update
		}
		needs[t] = storekit.Union(needs[t], right)
	}
	for _, r := range s.rules {
		for _, t := range r.tables {
			need(t, r.clear)
		}
	}
	for t, entries := range s.entries {
		for _, e := range entries {
			need(t, e.clear)
		}
	}
	for _, t := range s.catalog.Tables {
		lack, err := s.db.Lacks(ctx, t.Schema, t.Name, needs[t]...)
		if err != nil {
			return err
		}
		lack.Warn(run, t.String())
	}
	return nil
}
