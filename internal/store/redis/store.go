package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

type store struct {
	*Config
	*server
	write bool
	// uncopied has the rules whose keys the archive stage could not read. They must not be given an expiry.
	uncopied map[*rule]bool
	// ledger is nil until loadRestored has read it.
	ledger *restored.Ledger
}

// markersKey is the only key that keeptil adds: a hash from hold ids to markers, there only while a hold is.
const markersKey = "keeptil:holds"

type marker struct {
	Name string `json:"name"`
	// Store is the identity under which the hold was placed.
	Store string `json:"store"`
}

func (s *store) Stages() []retention.Stage {
	return []retention.Stage{archiveStage{store: s}, &keysStage{store: s}}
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
	return retention.Description{Identity: s.identity(markers), Now: now.UTC()}, nil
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

func (s *store) identity(markers map[string]marker) string {
	if len(markers) == 0 {
		return s.place()
	}
	return markers[slices.Min(slices.Collect(maps.Keys(markers)))].Store
}

var errNoMarker = errors.New("is not such a marker")

func (s *store) readMarkers(ctx context.Context) (map[string]marker, error) {
	fields, err := s.client.HGetAll(ctx, markersKey).Result()
	if goredis.IsPermissionError(err) {
		return nil, fmt.Errorf("the user may not read the key %s, where legal holds are marked; allow ~%[1]s and +hgetall: %w", markersKey, err)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", markersKey, err)
	}
	markers := map[string]marker{}
	for id, text := range fields {
		var m marker
		if json.Unmarshal([]byte(text), &m) != nil || m.Store == "" {
			return nil, fmt.Errorf("the key %s is where keeptil marks legal holds, and its field %q %w", markersKey, id, errNoMarker)
		}
		markers[id] = m
	}
	return markers, nil
}

func (s *store) Markers(ctx context.Context) ([]retention.Marker, error) {
	found, err := s.readMarkers(ctx)
	var markers []retention.Marker
	for _, id := range slices.Sorted(maps.Keys(found)) {
		markers = append(markers, retention.Marker{ID: id, Name: found[id].Name})
	}
	return markers, err
}

func (s *store) mark(ctx context.Context, hold retention.Hold) error {
	markers, err := s.readMarkers(ctx)
	_, there := markers[hold.ID]
	if there || err != nil { // a full server would refuse even a write that changes nothing
		return err
	}
	text := storekit.Encode(marker{Name: hold.Name, Store: s.identity(markers)})
	err = s.client.HSet(ctx, markersKey, hold.ID, string(text)).Err()
	if err != nil {
		return fmt.Errorf("write the hold's marker to %s: %w", markersKey, err)
	}
	return nil
}

// Features implements retention.Store.
func (s *store) Features() retention.Features {
	return retention.Features{
		CheckHold: checkHold,
		Enforce: func(ctx context.Context, run retention.Run, holds retention.Holds, _ retention.HoldCopies) error {
			return storekit.EachHold(holds, func(hold retention.Hold) error { return s.Enforce(ctx, run, hold) })
		},
		Lift: func(ctx context.Context, run retention.Run, released retention.Holds) error {
			return storekit.EachHold(released, func(hold retention.Hold) error { return s.Lift(ctx, run, hold) })
		},
		Markers:   s.Markers,
		Lifetimes: s.Lifetimes,
		Restore:   s.Restore,
		Spread:    &retention.Spread{Split: s.Split, ScanPart: s.ScanPart, Sharing: s.Sharing, OpenShare: s.OpenShare, Finish: s.Finish},
	}
}
