package dagster

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Why a row that is old enough is kept.
const (
	badTime      = "unreadable timestamp"
	badLevel     = "unreadable log level"
	noType       = "framework event without a type"
	noRunRecords = "the lack of run records, which protect.unfinished_runs and protect.retries need"
)

// need is why Dagster may read a row again. The run or the asset that needs it goes in place of the %s.
type need string

const (
	unfinished  need = "unfinished %s (protect.unfinished_runs)"
	forRetry    need = "output that is needed to retry or finish %s (protect.retries)"
	fannedOut   need = "dynamic output that is needed to re-execute %s (protect.retries)"
	lastAttempt need = "newest unanswered planned materialization of %s (protect.partition_status)"
)

func (n need) of(what string) string  { return fmt.Sprintf(string(n), what) }
func (n need) ofRun(id string) string { return n.of("run " + strconv.Quote(id)) }

// causeOf is the part of a reason before the run or the asset that it names.
func causeOf(reason string) string {
	for _, start := range []string{` run "`, ` asset "`} {
		reason, _, _ = strings.Cut(reason, start)
	}
	return reason
}

// usage is what Dagster still does with some rows, as the rest of the instance shows it.
type usage struct {
	// unknown is set when the run records that a protection needs are not there.
	unknown bool
	// statuses lacks a run that has no record, such as a deleted one.
	statuses map[string]runStatus
	// ancestors has, for each run whose outputs another may read, one such run.
	ancestors map[string]string
	// unanswered are the PLANNED events that are the last word on their asset and partition.
	unanswered map[int64]assetPartition
	// dynamic are the STEP_OUTPUT events that have a mapping key.
	dynamic map[int64]bool
	// current says why each observation stays that an asset's state rests on.
	current map[int64]string
}

func (u usage) isUnfinished(run string) bool {
	status, recorded := u.statuses[run]
	return recorded && !status.finished()
}

// feedsRetry reports whether another run reads this one's outputs, or a retry from failure would.
func (u usage) feedsRetry(run string) bool {
	return u.statuses[run].retriable() || u.ancestors[run] != ""
}

// needFor says why Dagster may read a row again, if it may, and whether the policy protects that.
func (u usage) needFor(r row, protect protections) (reason string, protected bool) {
	partition, isUnanswered := u.unanswered[r.id]
	switch {
	case r.kind == stepOutput && u.feedsRetry(r.run):
		return forRetry.ofRun(cmp.Or(u.ancestors[r.run], r.run)), protect.Retries
	case r.kind == stepOutput && u.dynamic[r.id]:
		if _, recorded := u.statuses[r.run]; recorded { // a deleted run cannot be executed again
			return fannedOut.ofRun(r.run), protect.Retries
		}
	case r.kind == planned && isUnanswered:
		return lastAttempt.of(partition.String()), protect.PartitionStatus
	case r.kind == observed && u.current[r.id] != "":
		return u.current[r.id], true
	}
	return "", false
}

// finding is all that is known of a row. ofRun is nil unless the rule for runs covers its run.
func (d *decider) finding(file string, r row, u usage, ofRun *runVerdict) retention.Finding {
	f := retention.Finding{
		Names: d.held.namesOf(r), Rules: d.rules.mayCover(r), Standing: retention.Live, Bytes: new(r.bytes),
		Times: retention.Times{Created: r.at, LastActivity: r.at}, Current: true,
	}
	covering := d.rules.covering(r)
	f.Keepers = d.keepers(file, r, covering, u)
	if covering != nil && !r.at.IsZero() {
		storekit.KeepForWindow(&f, d.run, covering.name, covering.window, r.at)
	}
	if ofRun != nil {
		ofRun.addTo(&f, d.run)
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
	former := d.allRules().named(d.run.ArchivedBy[record])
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
		reason, protected := u.needFor(r, d.Protect)
		keepIf(u.unknown, retention.Doubt(noRunRecords))
		if d.Protect.UnfinishedRuns && u.isUnfinished(r.run) {
			keepers = append(keepers, retention.Keeper{Kind: retention.ByProtection, Name: unfinished.ofRun(r.run)})
		}
		keepIf(protected, retention.Keeper{Kind: retention.ByProtection, Name: reason})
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
	// A deleted row is gone at once, so a minimum that counts from deletion never lets it go.
	return d.minimumsCovering(r).Keepers(retention.Times{Created: r.at, LastActivity: r.at}, d.run.Now)
}

// minimumsCovering asks each obligation's own store, which may be another on this instance, with other types under a rule of the same name.
func (d *decider) minimumsCovering(r row) retention.Minimums {
	return storekit.MinimumsOn(d.run, func(obliged *Config, rule string) bool {
		covering := obliged.rules.mayCover(r)
		return slices.Contains(covering, rule) || rule == runsRule && len(covering) == 0 && r.run != ""
	})
}
