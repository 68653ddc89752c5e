package dagster

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// Lifetimes implements retention.Config. A row never changes, so its last activity is its creation.
func (c *Config) Lifetimes(q retention.Question) (all []retention.Lifetime) {
	for _, r := range c.rules {
		all = append(all, c.lifetime(q, r))
	}
	rest := q.Endless("no rule covers errors, materializations and the other events that Dagster needs, or what the policy keeps with never", "")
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
	longest, shortest := []retention.Term{atOnce(q)}, []retention.Term{atOnce(q)}
	if q.From != retention.FromDeleted {
		window := q.Wait("the window of "+r.name+" ("+r.source+")", r.key, r.window)
		longest = []retention.Term{window, q.NextRun("deletes it")}
		shortest = []retention.Term{window}
		if c.Protect.UnfinishedRuns {
			life.Assumptions = append(life.Assumptions, "every run finishes within the window")
		}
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
	life.Shortest = []retention.Chain{retention.ChainOf(shortest...)}
	return life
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
		if slices.ContainsFunc(rows, func(r row) bool { return s.rules.covering(r) == nil }) {
			return retention.ErrEnough
		}
		return nil
	})
	if errors.Is(err, retention.ErrEnough) {
		return all, nil
	}
	// The lifetime stays in the list, so that prove still looks for what a former rule has left in an archive.
	all[len(s.rules)].Longest = []retention.Chain{retention.ChainOf(q.Wait("a rule covers every row", "", retention.Duration{}))}
	return all, err
}
