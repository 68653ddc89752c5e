package dagster

import (
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Why a row that is old enough is kept.
const (
	badTime      = "unreadable timestamp"
	badLevel     = "unreadable log level"
	noType       = "framework event without a type"
	noRunRecords = "the lack of run records, which protect.unfinished_runs and protect.retries need"
	unfinished   = "unfinished run (protect.unfinished_runs)"
	forRetry     = "output that a retry needs (protect.retries)"
	fannedOut    = "dynamic output that a re-execution needs (protect.retries)"
	lastAttempt  = "newest unanswered planned materialization (protect.partition_status)"
)

// usage is what Dagster still does with some rows, as the rest of the instance shows it.
type usage struct {
	// unknown is set when the run records that a protection needs are not there.
	unknown bool
	// statuses lacks a run that has no record, such as a deleted one.
	statuses  map[string]runStatus
	ancestors map[string]bool
	// unanswered are the PLANNED events that are the last word on their asset and partition.
	unanswered map[int64]bool
	// dynamic are the STEP_OUTPUT events that have a mapping key.
	dynamic map[int64]bool
}

func (u usage) isUnfinished(run string) bool {
	status, recorded := u.statuses[run]
	return recorded && !status.finished()
}

// feedsRetry reports whether another run reads this one's outputs, or a retry from failure would.
func (u usage) feedsRetry(run string) bool { return u.statuses[run].retriable() || u.ancestors[run] }

// needFor says why Dagster may read a row again, if it may, and whether the policy protects that.
func (u usage) needFor(r row, protect protections) (need string, protected bool) {
	switch {
	case r.kind == stepOutput && u.feedsRetry(r.run):
		return forRetry, protect.Retries
	case r.kind == stepOutput && u.dynamic[r.id]:
		if _, recorded := u.statuses[r.run]; recorded { // a deleted run cannot be executed again
			return fannedOut, protect.Retries
		}
	case r.kind == planned && u.unanswered[r.id]:
		return lastAttempt, protect.PartitionStatus
	}
	return "", false
}

// finding is all that is known of a row.
func (d *decider) finding(file string, r row, u usage) retention.Finding {
	f := retention.Finding{
		Names: d.held.namesOf(r), Rules: d.rules.mayCover(r), Standing: retention.Live, Bytes: new(r.bytes),
		Times: retention.Times{Created: r.at, LastActivity: r.at}, Current: true,
	}
	covering := d.rules.covering(r)
	f.Keepers = d.keepers(file, r, covering, u)
	if covering != nil && !r.at.IsZero() {
		storekit.KeepForWindow(&f, d.run, covering.name, covering.window, r.at)
	}
	if len(d.run.Restored) > 0 {
		d.markRestored(&f, recordID(file, r))
	}
	f.Remnant = len(f.Rules) == 0
	return f
}

// markRestored is for a row that may be a copy of one that was deleted. Bringing that back
// does not stop its clock, nor free it from the obligations on the rule that deleted it.
func (d *decider) markRestored(f *retention.Finding, record retention.ID) {
	deleted, restored := d.run.FirstDeleted[record]
	if !restored {
		return
	}
	f.Current = false
	f.Times.Deleted = deleted
	former := d.rules.named(d.run.ArchivedBy[record])
	if former != nil && len(f.Rules) == 0 {
		f.Rules = []string{former.name}
		f.Keepers = append(f.Keepers, retention.Keeper{Kind: retention.ByRule, Name: "the lack of a rule that selects the restored event"})
	}
}

// keepers lists what keeps a row besides its rule's window and the holds. Both the plan and Inspect go by it.
// covering is nil for a row that no rule covers.
func (d *decider) keepers(file string, r row, covering *rule, u usage) []retention.Keeper {
	var keepers []retention.Keeper
	keepIf := func(applies bool, keeper retention.Keeper) {
		if applies {
			keepers = append(keepers, keeper)
		}
	}
	keepIf(r.at.IsZero(), retention.Doubt(badTime))
	keepIf(r.lacksLevel(), retention.Doubt(badLevel))
	keepIf(r.lacksType(), retention.Doubt(noType))
	if covering != nil {
		need, protected := u.needFor(r, d.Protect)
		keepIf(u.unknown, retention.Doubt(noRunRecords))
		keepIf(d.Protect.UnfinishedRuns && u.isUnfinished(r.run), retention.Keeper{Kind: retention.ByProtection, Name: unfinished})
		keepIf(protected, retention.Keeper{Kind: retention.ByProtection, Name: need})
	}
	// A rule that archives never takes the last copy.
	if covering != nil && covering.archive == "" {
		keepers = append(keepers, d.minimumsOn(r)...)
	}
	if len(d.run.Restored) > 0 {
		keepers = append(keepers, d.run.Restored.Keepers(recordID(file, r), d.run.Now)...)
	}
	return keepers
}

// minimumsOn lists the obligations that keep a row.
func (d *decider) minimumsOn(r row) []retention.Keeper {
	if len(d.run.Minimums) == 0 {
		return nil
	}
	minimums := d.run.Minimums.Where(func(m retention.Minimum) bool {
		// The obligation's store may be another on this instance, whose rule of that name lists other types.
		covered, known := m.Config.(*Config)
		if m.Rule == "" || !known {
			return true
		}
		return slices.Contains(covered.rules.mayCover(r), m.Rule)
	})
	// A deleted row is gone at once, so a minimum that counts from deletion never lets it go.
	return minimums.Keepers(retention.Times{Created: r.at, LastActivity: r.at}, d.run.Now)
}
