package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

type store struct {
	*Config
	*server
	write bool
	// oneNode is set where the store stands for one primary of a cluster.
	oneNode bool
	// uncopied has the rules whose keys the archive stage could not read. They must not be given an expiry.
	uncopied map[*rule]bool
	// ledger is nil until loadRestored has read it.
	ledger *restored.Ledger
	// loadedDeadlines is nil until loadDeadlines has read them, and again when they or the holds may have changed.
	loadedDeadlines *liftedDeadlines
	// opened is earlier than the reading of the run's holds.
	opened time.Time
	// peers are the policy's stores at the same place. They share its holds.
	peers []*Config
	// identity is what Describe found.
	identity string
	// listed is what Markers last returned.
	listed    []retention.Marker
	listedIDs map[string]bool
}

func (s *store) Stages() []retention.Stage {
	return []retention.Stage{erasureStage{&keysStage{store: s}}, archiveStage{store: s}, &keysStage{store: s}}
}

// Describe names the store by its place. A server has no id that lasts through a restart or a failover, and a hold
// must bind the keys that refill a flushed one. While there are holds, their markers carry that name to other routes.
func (s *store) Describe(ctx context.Context) (retention.Description, error) {
	markers, err := s.readMarkers(ctx)
	// While the node that has the markers is down, Markers fails and nothing is deleted. Keys on the others must still be extended.
	nodeDown := s.mode == "cluster" && !refused(err) && !errors.Is(err, errNoMarker)
	if err != nil && !nodeDown {
		return retention.Description{}, err
	}
	now, err := s.now(ctx)
	if err != nil && !goredis.IsPermissionError(err) { // a fixed window needs no clock, since a TTL is relative
		return retention.Description{}, fmt.Errorf("TIME: %w", err)
	}
	if err == nil {
		s.clockOffset = now.Sub(s.clock())
	}
	s.identity = cmp.Or(identityIn(markers), s.place())
	return retention.Description{Identity: s.identity, Now: now.UTC()}, nil
}

// serverTime needs no round trip, and is the same on hosts whose own clocks differ.
func (s *server) serverTime() time.Time { return s.clock().Add(s.clockOffset) }

// now is the time on the first primary that answers.
func (s *store) now(ctx context.Context) (now time.Time, err error) {
	nodes, err := s.primaries(ctx)
	for _, node := range nodes {
		now, err = node.Time(ctx).Result()
		if err == nil || refused(err) {
			break
		}
	}
	return now, err
}

// isCovered reports whether a rule of this store, or of another on the same database, decides a key's expiry.
func (s *store) isCovered(key string) bool {
	return s.ruleFor(key) != nil || slices.ContainsFunc(s.peers, func(peer *Config) bool { return peer.ruleFor(key) != nil })
}

// Features implements retention.Store.
func (s *store) Features() retention.Features {
	return retention.Features{
		CheckHold:  checkHold,
		Enforce:    s.Enforce,
		CopiesHeld: true,
		Bypass:     "the application, an eviction, or a TTL that no rule covers",
		Lift:       s.Lift,
		Markers:    s.Markers,
		Lifetimes:  s.Lifetimes,
		Diagnose:   s.Diagnose,
		Find:       s.Find,
		FindText:   s.FindText,
		Restore:    s.Restore,
		Spread:     &retention.Spread{Split: s.Split, ScanPart: s.ScanPart, Sharing: s.Sharing, OpenShare: s.OpenShare, Finish: s.Finish},
	}
}
