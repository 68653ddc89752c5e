package redis

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// evictionsPlace is when a run last saw that a primary had evicted keys. The server's own count ends with a restart.
const evictionsPlace = "evictions"

// report warns if the primary can drop keys before their time, and remembers if it has.
func (m *memory) report(ctx context.Context, run retention.Run, address string) error {
	exposed := "any key, held ones too,"
	if strings.HasPrefix(m.policy, "volatile-") {
		exposed = "any key that has a TTL, and so each key that keeptil gives one,"
	}
	soFar := ""
	if m.evicted >= 0 {
		soFar = "; it has evicted " + count(int(m.evicted))
	}
	switch {
	case !m.known():
		run.Warnf("eviction_unknown", "keeptil cannot tell whether eviction can drop keys before their window ends: "+
			"%s refuses INFO, or leaves maxmemory out of it%s", address, soFar)
	case !m.harmless():
		run.Warnf("eviction", "%s has maxmemory %s (%d%% used) and maxmemory-policy %s, so it can evict %s before its window ends%s",
			address, humanize.IBytes(uint64(m.limit)), m.percent(), m.policy, exposed, soFar)
	case m.evicted > 0:
		run.Warnf("eviction", "%s reports settings under which it evicts nothing%s", address, soFar)
	}
	if m.evicted <= 0 {
		return nil
	}
	return storekit.SaveJSON(ctx, run.Places, evictionsPlace, run.Now)
}

// evictions has a way out for each primary that can evict, or has done so. No archive is sure to have such a key.
func (s *store) evictions(ctx context.Context, run retention.Run, q retention.Question) (chains []retention.Chain, err error) {
	nodes, err := s.primaries(ctx)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		m, err := s.readMemory(ctx, node)
		if err != nil {
			return nil, err
		}
		evicted := count(int(m.evicted))
		switch {
		case m.evicted < 0, m.evicted == 0 && !m.known():
			chains = append(chains, retention.ChainOf(q.Unknown("the user may not run INFO, or its reply does not tell whether the server evicts keys", "")))
		case m.known() && !m.harmless():
			why := fmt.Sprintf("maxmemory-policy %s on %s, which has used %d%% of maxmemory and evicted %s", m.policy, addressOf(node), m.percent(), evicted)
			chains = append(chains, retention.Chain{Terms: []retention.Term{q.AtOnce(why)}, NotYet: m.evicted == 0})
		case m.evicted > 0: // a managed server may evict by settings that it does not show
			chains = append(chains, retention.ChainOf(q.AtOnce(addressOf(node)+" has evicted "+evicted)))
		}
	}
	seen, found, err := storekit.LoadOneJSON[time.Time](ctx, run.Places, evictionsPlace)
	stillBinds := func(m retention.Minimum) bool { return m.Length.After(seen).After(run.Now) }
	if found && slices.ContainsFunc(run.Minimums, stillBinds) {
		why := fmt.Sprintf("at %s the server had evicted keys, which may have been too young, unless %s is retired", retention.FormatTime(seen), evictionsPlace)
		chains = append(chains, retention.ChainOf(q.Unknown(why, "")))
	}
	return chains, err
}
