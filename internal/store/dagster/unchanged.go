package dagster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// PostgreSQL can tell that nobody has written a row since the scan read it. The scan's decision on such a row still stands, as far
// as it rests on the row itself. So the row is not read again: one transaction proves that, deletes it, and counts it.

// batchData is Batch.Data. Only PostgreSQL's batches have any.
type batchData struct {
	// Horizon was taken before the rows were read. It stays on a batch only if the check has left its rows to the delete.
	Horizon int64 `json:"horizon,omitempty"`
	// Counted is set once the server has counted all the rows as deleted, and committed. Such a batch needs no look.
	Counted bool `json:"counted,omitempty"`
}

func dataOf(batch retention.Batch) (data batchData, err error) {
	if len(batch.Data) > 0 && json.Unmarshal(batch.Data, &data) != nil {
		return data, fmt.Errorf("the plan's batch for %s is damaged", batch.Rule)
	}
	return data, nil
}

// goesUnread is false for a rule that must read its rows again anyway: to archive them, or to compare their data versions.
func (r *rule) goesUnread() bool { return r.archive == "" && !slices.Contains(r.types, observed) }

// mayLeaveToDelete reports whether all that can have come to keep a batch's rows is what removeUnchanged looks at.
func (a *applier) mayLeaveToDelete(batch retention.Batch) bool {
	mayBeHeld := func(item retention.Item) bool {
		return len(a.run.Holds.Matching(a.held.namesOf(row{run: runOf(item)})...)) > 0
	}
	return batch.Fresh && len(batch.Data) > 0 && len(a.run.Restored) == 0 && !slices.ContainsFunc(batch.Items, mayBeHeld)
}

// actUnread deletes a batch that the check has not read. A piece in which anything has changed is read and decided again.
func (a *applier) actUnread(ctx context.Context, batch retention.Batch, rule *rule, horizon int64) (retention.Batch, error) {
	var unsure atomic.Bool
	unsure.Store(len(a.removed) > 0)
	// step takes the items that no earlier one has removed. A second try would find those gone, and not count them.
	step := func(work logWork) error {
		_, err := a.eachLog(ctx, without(batch, a.removed), func(log eventLog, plan plannedItems) ([]retention.Item, error) {
			items, err := work(log, plan)
			a.removed = append(a.removed, items...)
			return nil, err
		}, nil)
		return err
	}
	err := step(inPieces(func(log eventLog, piece plannedItems) ([]retention.Item, error) {
		sure, err := a.removeUnchanged(ctx, log, rule, piece, horizon)
		if !sure {
			unsure.Store(true)
		}
		switch {
		case err == nil:
			a.addFreed(log, piece.items())
			return piece.items(), nil
		case errors.Is(err, sqlrows.ErrChanged) || errors.As(err, &protectedRunsError{}):
			return nil, nil
		}
		return nil, err
	}))
	if err == nil {
		err = step(func(log eventLog, plan plannedItems) ([]retention.Item, error) {
			items, err := inPieces(a.rechecking(ctx, rule.name))(log, plan)
			if err == nil {
				plan, err = decodeItems(batch.With(items).Only(retention.Due))
			}
			if err != nil {
				return nil, err
			}
			return a.removing(ctx, rule)(log, plan)
		})
	}
	if err != nil {
		return batch, err
	}
	acted := batch.With(a.removed)
	acted.Data = storekit.Encode(batchData{Counted: !unsure.Load()})
	a.removed = nil
	return acted, nil
}

// without leaves out the whole of each item that has the ID of one of the others.
func without(batch retention.Batch, others []retention.Item) retention.Batch {
	out := map[retention.ID]bool{}
	for _, item := range others {
		out[item.ID] = true
	}
	return batch.Keep(func(item retention.Item) bool { return !out[item.ID] })
}

// removeUnchanged deletes all of the items' rows, or none. It asks again about all that their decisions took from elsewhere.
func (a *applier) removeUnchanged(ctx context.Context, log eventLog, rule *rule, plan plannedItems, horizon int64) (sure bool, err error) {
	var plans []row
	for _, p := range plan {
		for _, id := range p.Planned {
			plans = append(plans, row{id: id, run: p.run})
		}
	}
	if a.Protect.PartitionStatus && len(plans) > 0 {
		unanswered, err := a.unanswered(ctx, log, plans)
		if err != nil {
			return false, err
		}
		if len(unanswered) > 0 {
			return false, sqlrows.ErrChanged
		}
	}
	conclude, err := a.concluding(ctx, log, plan)
	if err != nil {
		return false, err
	}
	ids := plan.ids()
	return log.DeleteUnchanged(ctx, ids, log.stillDue(rule, plan), horizon, func(tx sqldb.Querier) error { return conclude(tx, ids) })
}
