package jetstream

import (
	"context"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

const pinNever = "Nats-TTL: never"

// Observe implements retention.Witness.
func (s *store) Observe(ctx context.Context, run retention.Run, inquiry retention.Inquiry, see func(retention.Sighting)) (retention.Method, error) {
	method := retention.Method{
		How:         "read each stream's messages from the oldest, up to the first that is past neither the window nor max_age",
		NotObserved: []string{"bytes that stay in the server's block files", "replicas that are behind", "backups", "copies in other streams, accounts or domains"},
	}
	if inquiry.From == retention.FromDeleted {
		method.How = "read no message, since a stream lists none that was deleted"
		return method, nil
	}
	streams, err := s.streams(ctx, func(name string, r *rule) bool {
		return slices.Contains(r.orZero().lines(), inquiry.Rule) || slices.Contains(s.restoredStreams, name)
	})
	for i := 0; err == nil && i < len(streams); i++ {
		c := covered{streams[i].stream, streams[i].rule.orZero()}
		if c.isRestored() {
			err = s.observeRestored(ctx, run, c.asRestored(), inquiry, see)
			continue
		}
		if !slices.Contains(c.rule.lines(), inquiry.Rule) {
			continue
		}
		if c.AllowTTL {
			method.NotObserved = append(method.NotObserved, pinNever+" on the messages of stream "+c.Name+" that are within max_age")
		}
		err = s.observe(ctx, run, c, inquiry, see)
	}
	return method, err
}

func (s *store) observe(ctx context.Context, run retention.Run, c covered, inquiry retention.Inquiry, see func(retention.Sighting)) error {
	var all retention.Sighting
	switch kept := c.obstacle(run, retention.Item{}); kept.Status {
	case retention.Held: // the limits stay as they are for every message
		all.Hold = strings.TrimPrefix(kept.Reason, "hold ")
	case retention.Blocked:
		all.Pin = "stream " + c.Name + ": " + kept.Reason
	case retention.Due:
	}
	horizon := inquiry.Cutoff
	if aged := run.Now.Add(-c.MaxAge); c.AllowTTL && c.MaxAge > 0 && aged.After(horizon) {
		horizon = aged
	}
	return s.eachSize(ctx, c.stream, c.before(), c.State.LastSeq, func(m message) error {
		seen := all
		seen.Item, seen.Time = c.name(m), m.time
		if c.outlivesMaxAge(m) {
			seen.Pin = pinNever
		}
		hold, held := run.Holds.Covering(retention.Name{Text: seen.Item, Time: m.time})
		if held {
			seen.Hold = hold.Name
		}
		if see(seen); !held && !m.time.Before(horizon) {
			return retention.ErrEnough
		}
		return nil
	})
}
