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
	"github.com/keeptil/keeptil/internal/storekit/sweep"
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
	return forecast{Question: q, job: c.Job, last: sweep.PolicyTerms(q, c.Storage)}.lifetimes(c.RuleNames(), false)
}

// lifetimes adds what only the open lake tells: its options, its buckets' versioning, and whether it has orphans that nothing sweeps.
func (l *Lake) lifetimes(ctx context.Context, run retention.Run, q retention.Question) ([]retention.Lifetime, error) {
	if err := l.checkCoveredTables(ctx); err != nil {
		return nil, err
	}
	f := forecast{Question: q, job: l.job, resolved: true}
	var assumptions []string
	for _, place := range append([]blob.Place{l.storage.root}, l.owned...) {
		versioning := l.storage.Versioning(ctx, place)
		f.last = sweep.Longer(f.last, versioning.Terms(q))
		assumptions = storekit.Union(assumptions, versioning.Assumptions()...)
	}
	unswept := false
	if l.job.Orphans == nil {
		listed, err := l.list(ctx, run)
		if err != nil {
			return nil, err
		}
		unswept = slices.ContainsFunc(listed.orphans, func(file blob.Object) bool { return !l.job.isUnderMinAge(run, file.Modified) })
	}
	all := f.lifetimes(l.config.RuleNames(), unswept)
	for i := range all {
		all[i].Assumptions = slices.Concat(all[i].Assumptions, assumptions)
	}
	return all, nil
}

func (f forecast) lifetimes(rules []string, unswept bool) (all []retention.Lifetime) {
	for _, rule := range rules {
		if rows, isRows := f.job.rowRule(rule); isRows {
			all = append(all, f.ofRows(rows))
			continue
		}
		if table, isTable := tableRule(rule); isTable {
			all = append(all, f.ofTable(table))
			continue
		}
		life := retention.Lifetime{Rule: rule, Shortest: f.shortest(), TakenBy: []string{StageSnapshots}}
		life.Assume("nothing else, such as DuckDB's CHECKPOINT, expires snapshots")
		if rule == StageSnapshots || rule == StageCompact {
			life.ListedBy = []string{StageFiles, sweep.StageVersions} // a file's address has the values of its partition
		}
		switch {
		case rule == StageOrphans:
			life.Longest = f.ofOrphans()
			life.Assume("an orphan counts from its file's own time, and is not data that the lake must keep")
		case f.From != retention.FromDeleted:
			life.AddLongest(f.Endless("a row stays for as long as its table has it; to count from its deletion, write from: deleted", ""))
		case rule == StageFiles:
			life.Longest = f.afterExpiry(f.inQueue(false)...)
			life.Assume("only whole files that have left their table are covered, and not deleted rows inside live files")
		default:
			f.addErasure(&life)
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

// inQueue is the way of a file from the deletion queue on. A run can plan to delete the files of its own expiry, but not those of its own rewrite.
func (f forecast) inQueue(isRewritten bool) (terms []retention.Term) {
	grace := f.cutoff(*f.job.Cleanup, "the grace in the deletion queue", keyGrace, "delete_older_than")
	if isRewritten || grace.Open != "" || !grace.Length.IsZero() {
		terms = []retention.Term{grace, f.NextRun("deletes the file")}
	}
	return append(terms, f.last...)
}

func (f forecast) erasureWait() retention.Term {
	return f.Wait("the time for which deleted rows stay in history", keyErase, *f.job.Erase.Age)
}

// addErasure adds the ways of a row that is deleted once the first waits are over.
func (f forecast) addErasure(life *retention.Lifetime, first ...retention.Term) {
	for _, chain := range f.untilErased() {
		life.AddLongest(slices.Concat(first, chain.Terms)...)
	}
	if f.job.Erase != nil {
		life.Assume("every file can be rewritten, and no table has auto_compact off")
	}
}

// ofRows counts a row from the time in its rule's column.
func (f forecast) ofRows(rule RowRule) retention.Lifetime {
	life := retention.Lifetime{Rule: rule.Name, Shortest: f.shortest(), TakenBy: []string{StageSnapshots}, ListedBy: []string{StageCompact, StageFiles, sweep.StageVersions}}
	var first []retention.Term
	if f.From != retention.FromDeleted {
		first = []retention.Term{f.untilTaken(rule).Terms[0], f.NextRun("deletes them")}
		life.Shortest, life.TakenBy = nil, nil
		life.Assume("a row counts from its column %q, and one with no time there is not covered", rule.Time.Column)
		life.Assume("nothing but keeptil deletes rows that must be kept, and none is written when it is already due")
		// Another rule on the table may select the same rows.
		for _, other := range f.job.Rows {
			if other.isOnTableOf(rule) {
				life.Shortest = append(life.Shortest, f.untilTaken(other))
				life.TakenBy = append(life.TakenBy, other.Name)
			}
		}
	}
	f.addErasure(&life, first...)
	if rule.archive != "" {
		life.AddLongest(slices.Concat(first, f.UntilSegmentIsGone(rule.archive))...)
	}
	return life
}

func (f forecast) untilTaken(rule RowRule) retention.Chain {
	chain := retention.ChainOf(f.Wait("the rows' age", rule.key+".older_than", rule.OlderThan))
	if rule.archive != "" {
		chain.Terms = append(chain.Terms, f.InArchive(rule.archive))
	}
	return chain
}

// untilErased are the ways of a deleted row.
func (f forecast) untilErased() []retention.Chain {
	if f.job.Erase == nil {
		return retention.ChainsOf(f.Endless("nothing rewrites a file that has both deleted and live rows", keyErase))
	}
	rest := append([]retention.Term{f.NextRun("rewrites its file")}, f.inQueue(true)...)
	if f.job.Erase.Age == nil {
		return f.afterExpiry(rest...)
	}
	return []retention.Chain{retention.ChainOf(append([]retention.Term{f.erasureWait()}, rest...)...)}
}

// afterExpiry are the ways of data that must first wait for its snapshots to expire.
func (f forecast) afterExpiry(rest ...retention.Term) (chains []retention.Chain) {
	for _, rule := range f.job.Expire.Keep.Counted() {
		if rule.Count > 1 { // the one that a count of 1 spares is the newest, which has no such file
			return retention.ChainsOf(f.Endless(fmt.Sprintf("%s %d spares old snapshots for as long as the lake is idle", rule.Key, rule.Count), "snapshots."+rule.Key))
		}
	}
	for _, wait := range f.snapshotWaits() {
		chains = append(chains, retention.ChainOf(append([]retention.Term{wait, f.NextRun("expires the snapshots")}, rest...)...))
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
	chains := retention.ChainsOf(sure)
	olderThan := waits[0]
	if olderThan.Open != "" {
		chains[0] = retention.ChainOf(sure, olderThan)
	}
	// A row can be deleted as soon as it is written.
	if f.job.Erase != nil && f.job.Erase.Age != nil {
		chains = append(chains, retention.ChainOf(f.erasureWait()))
	}
	return chains
}
