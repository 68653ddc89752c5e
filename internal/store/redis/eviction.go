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
	exposed := "any key, even a held one,"
	if strings.HasPrefix(m.policy, "volatile-") {
		exposed = "any key that has a TTL"
	}
	switch {
	case !m.known():
		run.Warnf("eviction_unknown", "Server %s may evict keys early without keeptil noticing, since INFO is refused or lacks maxmemory. Grant +info, or check the eviction policy with your host.", address)
	case !m.harmless():
		run.Warnf("eviction", "Server %s will evict %s when it is full (%s, %d%% of %s used). Give it more memory, or set maxmemory-policy to noeviction.",
			address, exposed, m.policy, m.percent(), humanize.IBytes(uint64(m.limit)))
	case m.evicted > 0:
		run.Warnf("eviction", "Server %s has evicted %s and may evict more, though its settings say that it evicts nothing. Check the eviction policy with your host.", address, count(int(m.evicted)))
	}
	if m.evicted > 0 {
		run.Infof("evicted", "%s has evicted %s since it started", address, count(int(m.evicted)))
	}
	if m.isUnasked {
		run.Warnf(topicRights, "`apply` will give no key on %s its first TTL, since this user may run neither INFO nor EVAL to see whether that evicts it. Grant +info.", address)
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
