package ducklake

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

// The policy keys that terms carry.
const (
	keyOlderThan  = "snapshots.older_than"
	keyMinAge     = "snapshots.min_age"
	keyTimeTravel = "snapshots.time_travel"
	keyGrace      = "files.older_than"
	keyOrphans    = "orphans.older_than"
	keyErase      = "compact.erase_deleted"
)

// forecast works out lifetimes from a job.
type forecast struct {
	retention.Question
	job Job
	// resolved is set once the lake's options have filled the job in, after which a cutoff that is unset selects nothing.
	resolved bool
	// last are waits that follow every delete.
	last []retention.Term
}

// Lifetimes implements retention.Config.
func (c *Config) Lifetimes(q retention.Question) []retention.Lifetime {
	return forecast{Question: q, job: c.Job}.lifetimes(c.RuleNames(), false)
}

// lifetimes adds what only the open lake tells: its options, its buckets' versioning, and whether it has orphans that nothing sweeps.
func (l *Lake) lifetimes(ctx context.Context, run retention.Run, q retention.Question) ([]retention.Lifetime, error) {
	f := forecast{Question: q, job: l.job, resolved: true}
	for _, place := range append([]blob.Place{l.storage.root}, l.owned...) {
		f.last = storekit.Union(f.last, l.storage.Versioning(ctx, place).Terms(q)...)
	}
	unswept := false
	if l.job.Orphans == nil {
		listed, err := l.list(ctx, run)
		if err != nil {
			return nil, err
		}
		unswept = slices.ContainsFunc(listed.orphans, func(file blob.Object) bool { return !l.job.isUnderMinAge(run, file.Modified) })
	}
	return f.lifetimes(l.config.RuleNames(), unswept), nil
}

func (f forecast) lifetimes(rules []string, unswept bool) (all []retention.Lifetime) {
	for _, rule := range rules {
		life := retention.Lifetime{Rule: rule, Shortest: f.shortest(), TakenBy: []string{StageSnapshots}}
		life.Assume("nothing else, such as DuckDB's CHECKPOINT, expires snapshots")
		if rule == StageSnapshots || rule == StageCompact {
			life.ListedBy = []string{StageFiles} // a file's address has the values of its partition
		}
		switch {
		case rule == StageOrphans:
			life.Longest = f.ofOrphans()
			life.Assume("an orphan counts from its file's own time, and is not data that the lake must keep")
		case f.From != retention.FromDeleted:
			life.AddLongest(f.Endless("a row stays for as long as its table has it; to count from its deletion, write from: deleted", ""))
		case rule == StageFiles:
			life.Longest = f.afterLeaving()
			life.Assume("only whole files that have left their table are covered, and not deleted rows inside live files")
		case f.job.Compact == nil || !f.job.Compact.erases():
			life.AddLongest(f.Endless("nothing rewrites a file that has both deleted and live rows", keyErase))
		default:
			life.Longest = f.afterLeaving(f.NextRun("rewrites its file"))
			life.Assume("the duckdb program works, and no table has auto_compact off")
		}
		if f.job.Orphans == nil && !f.resolved {
			life.Assume("no failed write has left a file behind, since nothing sweeps orphans")
		}
		all = append(all, life)
	}
	if unswept {
		all = append(all, retention.Lifetime{Longest: retention.ChainsOf(f.Endless("nothing deletes the files that the catalog does not name, which failed writes leave", keyOrphans))})
	}
	return all
}

// cutoff is the wait that a key sets, or else an option of the lake.
func (f forecast) cutoff(c keep.Cutoff, what, key, option string) retention.Term {
	switch {
	case c.Age != nil && c.Source != "":
		return f.Wait(fmt.Sprintf("%s (%s)", what, c.Source), key, *c.Age)
	case c.Age != nil:
		return f.Wait(what, key, *c.Age)
	case f.resolved:
		return f.Endless(fmt.Sprintf("neither the policy nor the lake's %s ends %s", option, what), key)
	}
	return f.Unknown(fmt.Sprintf("%s is left to the lake's %s", what, option), key)
}

func (f forecast) timeTravel() retention.Term {
	return f.Wait("the window of time travel", keyTimeTravel, *cmp.Or(f.job.Expire.Keep.TimeTravel, &retention.Duration{}))
}

// snapshotWaits all apply to a snapshot, so the longest counts.
func (f forecast) snapshotWaits() []retention.Term {
	return []retention.Term{
		f.cutoff(f.job.Expire.OlderThan, "the snapshots' retention", keyOlderThan, "expire_older_than"),
		f.Wait("the snapshots' minimum age", keyMinAge, f.job.MinAge),
		f.timeTravel(),
	}
}

// afterLeaving are the ways of a file that leaves its table once the first waits are over.
func (f forecast) afterLeaving(first ...retention.Term) (chains []retention.Chain) {
	for _, rule := range f.job.Expire.Keep.Counted() {
		if rule.Count > 1 { // the one that a count of 1 spares is the newest, which has no such file
			return retention.ChainsOf(f.Endless(fmt.Sprintf("%s %d spares old snapshots for as long as the lake is idle", rule.Key, rule.Count), "snapshots."+rule.Key))
		}
	}
	rest := []retention.Term{f.NextRun("expires the snapshots")}
	// With no grace, the run that expires also deletes.
	grace := f.cutoff(*f.job.Cleanup, "the grace in the deletion queue", keyGrace, "delete_older_than")
	if grace.Open != "" || !grace.Length.IsZero() {
		rest = append(rest, grace, f.NextRun("deletes the file"))
	}
	for _, wait := range f.snapshotWaits() {
		chains = append(chains, retention.ChainOf(slices.Concat(first, []retention.Term{wait}, rest, f.last)...))
	}
	return chains
}

func (f forecast) ofOrphans() (chains []retention.Chain) {
	for _, wait := range []retention.Term{
		f.cutoff(*f.job.Orphans, "the orphans' age", keyOrphans, "delete_older_than"), f.Wait("the minimum age", keyMinAge, f.job.MinAge),
	} {
		chains = append(chains, retention.ChainOf(append([]retention.Term{wait, f.NextRun("deletes it")}, f.last...)...))
	}
	return chains
}

// shortest is how long time travel surely reaches a row.
func (f forecast) shortest() []retention.Chain {
	waits := f.snapshotWaits()
	// The last snapshot before a delete can be of any age, so only time_travel counts from there.
	sure := f.timeTravel()
	if f.From != retention.FromDeleted {
		sure = slices.MaxFunc(waits, retention.ByLength)
	} else if f.job.Expire.Keep.TimeTravel == nil {
		sure.What = "without time_travel, the last snapshot before a delete may be old enough to expire at once"
	}
	olderThan := waits[0]
	if olderThan.Open != "" {
		return []retention.Chain{retention.ChainOf(sure, olderThan)}
	}
	return []retention.Chain{retention.ChainOf(sure)}
}
