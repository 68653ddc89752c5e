package state

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"

	"github.com/keeptil/keeptil/internal/retention"
)

// PlanPrefix and an id name a plan that the state keeps.
const PlanPrefix = "state:"

// planID matches the ids that keeptil gives, and so no file that a user put among the plans.
var planID = regexp.MustCompile(`^\d{8}-\d{6}-\w{8}$`)

// SavePlan keeps a plan that awaits approval, and returns what --plan takes for it.
func (d *DB) SavePlan(ctx context.Context, id string, plan io.Reader) (where string, err error) {
	if !d.Shared() { // a file needs no transaction, and one would hold up the other writers
		return d.backend.savePlan(ctx, Tx{}, id, plan)
	}
	err = d.inTx(ctx, nil, func(t Tx) error {
		where, err = d.backend.savePlan(ctx, t, id, plan)
		return err
	})
	return where, err
}

// ReadPlan copies out a plan that SavePlan kept.
func (d *DB) ReadPlan(ctx context.Context, id string, to io.Writer) error {
	err := fs.ErrNotExist
	if planID.MatchString(id) {
		err = d.Read(ctx, func(t Tx) error { return d.backend.readPlan(ctx, t, id, to) })
	}
	if errors.Is(err, fs.ErrNotExist) {
		return retention.UsageError{Err: fmt.Errorf("the state keeps no plan %q, or no longer: %w", id, fs.ErrNotExist)}
	}
	return err
}

// DropPlan drops a plan that SavePlan kept, if it is still there.
func (d *DB) DropPlan(ctx context.Context, id string) error {
	if !planID.MatchString(id) {
		return nil
	}
	err := d.Write(ctx, func(t Tx) error { return d.backend.dropPlan(ctx, t, id) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Plans returns the ids of the plans that SavePlan kept.
func (t Tx) Plans(ctx context.Context) ([]string, error) { return t.backend.plans(ctx, t) }

// DropPlan drops one of Plans.
func (t Tx) DropPlan(ctx context.Context, id string) error { return t.backend.dropPlan(ctx, t, id) }
