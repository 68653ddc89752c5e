package server

import (
	"cmp"
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/policy"
)

// Table is what one table of a store holds now.
type Table struct {
	Name  string `json:"name"`
	Files int64  `json:"files"`
	Bytes int64  `json:"bytes"`
}

// maxTables is how many tables of a store are kept, from the largest down.
const maxTables = 200

// tableSizes are the largest tables of one store.
type tableSizes struct {
	Stamp
	Store  string  `json:"store"`
	Error  string  `json:"error,omitempty"`
	Tables []Table `json:"tables"`
	// Unlisted counts the smaller tables that are left out.
	Unlisted int        `json:"unlisted,omitempty"`
	Stale    *staleness `json:"stale,omitempty" doc:"Set when the figures may no longer be true"`
}

func (s *Server) measureTables(ctx context.Context, v *view, store policy.Store) error {
	tables, err := s.Tables(ctx, store)
	slices.SortStableFunc(tables, func(a, b Table) int { return cmp.Compare(b.Bytes, a.Bytes) })
	listed := min(len(tables), maxTables)
	result := tableSizes{Stamp: s.stampOn(v, store.Name), Store: store.Name, Tables: append([]Table{}, tables[:listed]...), Unlisted: len(tables) - listed}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		result.Error = s.scrub(err)
	case len(tables) == 0:
		return s.save(ctx, tableLists.remove(store.Name))
	}
	return s.save(ctx, tableLists.set(store.Name, result))
}
