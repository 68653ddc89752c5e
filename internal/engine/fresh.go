package engine

import (
	"context"
	"encoding/json"
	"math"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// noteLogSize comes before the scan of a plan that the same run will apply.
func (s *StoreRun) noteLogSize(ctx context.Context, plan *StorePlan) error {
	return s.State.Read(ctx, func(tx state.Tx) error {
		size, err := tx.AuditSize(ctx)
		plan.logSize = &size
		return err
	})
}

// isFresh reports whether the plan is this run's own, and the log shows no batch of the store since its scan began.
// An earlier stage, another store on the same system or a dead run's last batch may have taken the same items.
func (s *StoreRun) isFresh(ctx context.Context, plan *StorePlan) (bool, error) {
	if plan.logSize == nil || !s.Run.Now.Equal(plan.Report.Now) {
		return false, nil
	}
	acted, err := storekit.EndedEarly(s.State.Read(ctx, func(tx state.Tx) error {
		return tx.EachRecordIn(ctx, *plan.logSize, math.MaxInt64, func(body []byte) error {
			var record audit.Record
			if err := json.Unmarshal(body, &record); err != nil {
				return err
			}
			if record.Identity == s.Identity && (record.Type == audit.Intent || record.Type == audit.Outcome) {
				return retention.ErrEnough
			}
			return nil
		})
	}))
	return !acted, err
}
