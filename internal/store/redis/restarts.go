package redis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// restart says that some keys of a fixed window are older than their expiries show.
//
// A key's age is only inferred from its expiry. Once a run has given such a key a new one, nothing on the server tells it from
// a new key, so the restart is remembered until that expiry has passed. It is in Run.Places, so that it can also be retired.
type restart struct {
	Seen  time.Time `json:"seen"`
	Until time.Time `json:"until"`
}

// restartedPrefix goes on with the rule's name.
const restartedPrefix = "restarted/"

func (r *rule) rememberRestart(ctx context.Context, run retention.Run) error {
	if r.Sliding != fixed {
		return nil
	}
	now := run.Clock().UTC()
	return storekit.SaveJSON(ctx, run.Places, restartedPrefix+r.Name, restart{Seen: now, Until: r.end(now)})
}

// updateRestarts follows an apply, which may come long after its plan saw a restart, and has only now started the new windows.
func (s *store) updateRestarts(ctx context.Context, run retention.Run) error {
	restarts, err := storekit.LoadJSON[restart](ctx, run.Places, restartedPrefix)
	for _, r := range s.Keys {
		if !restarts[r.Name].Seen.Before(run.Now) {
			err = errors.Join(err, r.rememberRestart(ctx, run))
		}
	}
	return err
}

// restartChains has a way of unknown length for each restart that bears on a rule's data.
// One whose rule has left the policy bears on all, since any of them may have its keys now.
func (c *Config) restartChains(restarts map[string]restart, rule string, q retention.Question, now time.Time) (chains []retention.Chain) {
	r := c.ruleNamed(rule)
	if r == nil || q.From != retention.FromCreated {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(restarts)) {
		until := restarts[name].Until
		if r.Archive != nil { // a key's copy is no younger than the key
			until = q.InArchive(r.Archive.To).Length.After(until)
		}
		if until.Before(now) || name != rule && c.ruleNamed(name) != nil {
			continue
		}
		why := fmt.Sprintf("keeptil saw windows restart at %s, as after a plain SET, an EXPIRE, a hold or a block, "+
			"so keys can be older than their expiries show until %s, or until %s is retired",
			retention.FormatTime(restarts[name].Seen), retention.FormatTime(until), restartedPrefix+name)
		chains = append(chains, retention.ChainOf(q.Unknown(why, "")))
	}
	return chains
}
