package dagster

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// Lifetimes implements retention.Config. A row never changes, so its last activity is its creation.
func (c *Config) Lifetimes(q retention.Question) (all []retention.Lifetime) {
	for _, r := range c.allRules() {
		all = append(all, c.lifetime(q, r))
	}
	rest := q.Endless("no rule covers errors, materializations and the other events that Dagster needs, or what the policy keeps with never", "")
	if c.runRule != nil {
		rest = q.Endless("no rule covers materializations and other such events that have no run record", "")
	}
	if q.From == retention.FromDeleted {
		rest = atOnce(q)
	}
	return append(all, retention.Lifetime{Longest: []retention.Chain{retention.ChainOf(rest)}})
}

func atOnce(q retention.Question) retention.Term {
	return q.Wait("a deleted row is gone at once", "", retention.Duration{})
}

func (c *Config) lifetime(q retention.Question, r *rule) retention.Lifetime {
	life := retention.Lifetime{Rule: r.name, TakenBy: []string{r.name}, Assumptions: []string{"nobody deletes a run in Dagster, which takes its events with it"}}
	if r == c.tickRule {
		life.Assumptions = []string{"the retention in dagster.yaml does not delete ticks sooner"}
	}
	longest, shortest := []retention.Term{atOnce(q)}, []retention.Term{atOnce(q)}
	if q.From != retention.FromDeleted {
		window := q.Wait("the window of "+r.name+" ("+r.source+")", r.key, r.window)
		longest = []retention.Term{window, q.NextRun("deletes it")}
		shortest = []retention.Term{window}
		life.Assumptions = append(life.Assumptions, c.assumptionsOf(r)...)
		if r.variable != "" {
			life.Assumptions = append(life.Assumptions, r.variable+" is the same here as where apply runs")
		}
		if c.Protect.Retries && slices.Contains(r.types, stepOutput) {
			life.Longest = append(life.Longest, retention.ChainOf(q.Endless("dynamic outputs and the outputs of a failed run are kept for a re-execution", "protect.retries")))
		}
		if c.Protect.PartitionStatus && slices.Contains(r.types, planned) {
			life.Longest = append(life.Longest, retention.ChainOf(q.Endless("a planned materialization is kept until another follows it", "protect.partition_status")))
		}
	}
	if r.archive != "" {
		longest = append(longest, q.InArchive(r.archive), q.NextRun("expires the segment"))
		shortest = append(shortest, q.InArchive(r.archive))
	}
	life.Longest = append(life.Longest, retention.ChainOf(longest...))
	if r == c.runRule && q.From != retention.FromDeleted {
		for _, other := range c.rules {
			window := q.Wait("the window of "+other.name+", for whose events a run waits", other.key, other.window)
			life.AddLongest(append([]retention.Term{window}, longest[1:]...)...)
		}
	}
	life.Shortest = []retention.Chain{retention.ChainOf(shortest...)}
	return life
}

// assumptionsOf lists what must hold for a rule to take its rows at the end of its window. An inspection shows where it does not.
func (c *Config) assumptionsOf(r *rule) (all []string) {
	if r == c.tickRule {
		return []string{"every tick finishes, and a newer one follows it within the window"}
	}
	if c.Protect.UnfinishedRuns || r == c.runRule {
		all = append(all, "every run finishes within the window")
	}
	if r.name == observationsRule {
		all = append(all, "each asset and partition is observed again within the window, with a new data version or none")
	}
	if r == c.runRule {
		all = append(all, "a newer run replaces each one that Dagster needs for a job, partition, asset, check, schedule or sensor within the window",
			"a run, with its retries and its backfill, ends soon after it is created")
	}
	if r == c.runRule && c.Protect.RunKeys {
		all = append(all, "no sensor gives its runs a run key")
	}
	return all
}

// observedLifetimes looks whether there really is a row that no rule covers.
func (s *store) observedLifetimes(ctx context.Context, _ retention.Run, q retention.Question) ([]retention.Lifetime, error) {
	all := s.Lifetimes(q)
	if q.From == retention.FromDeleted {
		return all, nil
	}
	err := s.eachPage(ctx, selection{all: true}, func(log eventLog, rows []row) error {
		if err := log.readEntries(ctx, rows, row.lacksLevel); err != nil {
			return err
		}
		uncovered := runsOf(filter(rows, func(r row) bool { return s.rules.covering(r) == nil }))
		var recorded []runRow
		var err error
		if s.runRule != nil {
			recorded, err = s.runsNamed(ctx, uncovered)
		}
		if err == nil && len(recorded) < len(uncovered) {
			return retention.ErrEnough
		}
		return err
	}, func(fileError) error { return nil }) // the inspection names the file, and makes the verdict unknown
	if errors.Is(err, retention.ErrEnough) {
		return all, nil
	}
	// The lifetime stays in the list, so that prove still looks for what a former rule has left in an archive.
	all[len(all)-1].Longest = []retention.Chain{retention.ChainOf(q.Wait("a rule covers every row", "", retention.Duration{}))}
	return all, err
}
