package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/policy"
)

// CopyCommand is the "command" fact of a run that only archives.
const CopyCommand = "copy"

// leaseEarly is for a run that must yield to another. It takes the leases on the planned stores' identities
// before the run's first record, so that giving way leaves nothing in the audit log.
func (a *applying) leaseEarly(ctx context.Context) error {
	for _, store := range a.plan.Stores {
		if a.Yield && store.Report.Status == OK {
			if err := a.leases.Acquire(ctx, store.Report.Identity); err != nil {
				return err
			}
		}
	}
	return nil
}

var errNothingNew = errors.New("nothing to copy")

// CopyNew applies only the rules whose action is Archive, and yields to another run. It may be called every few
// seconds, so where there is nothing to copy, or the store cannot be read, the audit log gets no record.
func (e *Engine) CopyNew(ctx context.Context, store policy.Store) (*Report, error) {
	var planned *Report
	report, err := e.Apply(ctx, ApplyRequest{
		Command: CopyCommand, Stores: []policy.Store{store}, Yield: true, onlyCopies: true,
		Confirm: func(plan *Plan) error {
			planned = plan.Report()
			if planned.Any(Failed) || !slices.ContainsFunc(planned.Rules, func(r *RuleReport) bool { return r.Due.Items > 0 }) {
				return errNothingNew
			}
			return nil
		},
	})
	if errors.Is(err, errNothingNew) {
		planned.Stores[0].conclude()
		return planned, nil
	}
	return report, err
}
