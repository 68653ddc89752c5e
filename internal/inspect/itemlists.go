package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

var errUnpurged = errors.New("erased item lists may still be in the state's free pages; " +
	"a run purges them if it owns the state's tables and no older transaction is open")

// inspectItemLists reports keeptil's own lists and plans that are older than a cutoff, and that can name a rule's data.
func (in inspection) inspectItemLists(ctx context.Context, names func(line string) bool, cutoff time.Time, found func(retention.Finding)) error {
	return in.State.Read(ctx, func(tx state.Tx) error {
		open, err := tx.AllOpenIntents(ctx)
		if err != nil {
			return err
		}
		err = audit.EachListed(ctx, tx, cutoff, func(r audit.Record) error {
			if !session.IsListOf(r, in.Config.Name, in.Identity) || !names(r.Line()) {
				return nil
			}
			list := ownCopy(fmt.Sprint("the item list of audit record ", r.Seq), r.Time)
			if slices.Contains(open, r.Seq) {
				list.Keepers = []retention.Keeper{retention.Doubt("a batch that no run has settled")}
			}
			found(list)
			return nil
		})
		if err != nil {
			return err
		}

		plans, err := tx.Plans(ctx)
		if err != nil {
			return err
		}
		for _, id := range plans {
			made := session.TimeOfID(id)
			if made.Before(cutoff) {
				found(ownCopy("plan "+id+", kept for approval", made))
			}
		}

		deadline, err := tx.PurgeDeadline(ctx)
		if err == nil && !deadline.IsZero() && deadline.Before(in.Run.Now) {
			return errUnpurged
		}
		return err
	})
}

// ownCopy is something that keeptil wrote. All its clocks start then.
func ownCopy(name string, written time.Time) retention.Finding {
	return retention.Finding{
		Names:    retention.Named(name, time.Time{}),
		Standing: retention.Expired,
		Times:    retention.Times{Created: written, LastActivity: written, Deleted: written},
	}
}
