package dagster

import (
	"slices"
	"sync/atomic"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// pieces cuts a plan into about equal ones of at most RangeSize rows, as many for each connection. An item is never cut.
func (plan plannedItems) pieces() (pieces []plannedItems) {
	rows := 0
	for _, p := range plan {
		rows += len(p.IDs)
	}
	const usualItem, worthCutting = sqlrows.RangeSize / 20, sqlrows.RangeSize / 10
	rounds := rows/((sqlrows.RangeSize-usualItem)*sqlrows.SpansAtOnce) + 1
	enough := max(rows/(rounds*sqlrows.SpansAtOnce)+1, worthCutting)
	filled := 0
	for i, p := range plan {
		if i == 0 || filled >= enough || filled+len(p.IDs) > sqlrows.RangeSize {
			pieces = append(pieces, nil)
			filled = 0
		}
		pieces[len(pieces)-1] = append(pieces[len(pieces)-1], p)
		filled += len(p.IDs)
	}
	return pieces
}

// inPieces gives large work on a server two connections, since the server gives each only one core.
// It starts no piece once one has failed, and gives back the items of the others with the error.
func inPieces(work logWork) logWork {
	return func(log eventLog, plan plannedItems) ([]retention.Item, error) {
		if log.file != "" {
			return work(log, plan)
		}
		pieces := plan.pieces()
		items := make([][]retention.Item, len(pieces))
		var failed atomic.Bool
		err := overlap.Each(len(pieces), sqlrows.SpansAtOnce, func(i int) (err error) {
			if !failed.Load() {
				items[i], err = work(log, pieces[i])
			}
			if err != nil {
				failed.Store(true)
			}
			return err
		})
		return slices.Concat(items...), err
	}
}
