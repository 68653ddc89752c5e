package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// markersKey is the only key that keeptil adds: a hash from hold ids to markers, there only while a hold is.
const markersKey = "keeptil:holds"

type marker struct {
	Name string `json:"name"`
	// Store is the identity under which the hold was placed.
	Store string `json:"store"`
}

// identityIn returns the identity that some markers carry. It is empty if there are none.
func identityIn(markers map[string]marker) string {
	if len(markers) == 0 {
		return ""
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
	markers := make(map[string]marker, len(fields))
	for id, text := range fields {
		var m marker
		if json.Unmarshal([]byte(text), &m) != nil || m.Store == "" {
			return nil, fmt.Errorf("the key %s is where keeptil marks legal holds, and its field %q %w", markersKey, id, errNoMarker)
		}
		markers[id] = m
	}
	return markers, nil
}

// Markers comes before every batch. A marker never changes, so they are read again only when their ids have.
func (s *store) Markers(ctx context.Context) ([]retention.Marker, error) {
	if len(s.listed) > 0 {
		ids, err := s.client.HKeys(ctx, markersKey).Result()
		isNew := func(id string) bool { return !s.listedIDs[id] }
		if err == nil && len(ids) == len(s.listed) && !slices.ContainsFunc(ids, isNew) {
			return slices.Clone(s.listed), nil
		}
	}
	found, err := s.readMarkers(ctx)
	s.listed = nil
	s.listedIDs = map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(found)) {
		s.listed = append(s.listed, retention.Marker{ID: id, Name: found[id].Name})
		s.listedIDs[id] = true
	}
	return slices.Clone(s.listed), err
}

// mark writes the markers that are missing. A server that is out of memory refuses them, and the holds bind this state all the same.
func (s *store) mark(ctx context.Context, run retention.Run, holds retention.Holds) error {
	markers, err := s.readMarkers(ctx)
	if err != nil {
		return err
	}
	unmarked := storekit.Filter(holds.All(), func(hold retention.Hold) bool { return markers[hold.ID] == marker{} })
	for page := range slices.Chunk(unmarked, pageSize) {
		fields := map[string]string{}
		for _, hold := range page {
			fields[hold.ID] = string(storekit.Encode(marker{Name: hold.Name, Store: s.identity}))
		}
		err := s.client.HSet(ctx, markersKey, fields).Err()
		if goredis.HasErrorPrefix(err, "OOM") {
			run.Warnf("no_marker", "A hold will not stop a keeptil with another state or address, since the server is out of memory and refuses its marker in %s. Free some memory, and run `apply` again.", markersKey)
			return nil
		}
		if err != nil {
			return fmt.Errorf("write the holds' markers to %s: %w", markersKey, err)
		}
	}
	return nil
}

// unmark removes the markers of released holds. The last one stays for as long as a hold in force has none,
// since it carries the identity that this hold is on. A later apply removes it.
func (s *store) unmark(ctx context.Context, run retention.Run, released retention.Holds) error {
	markers, err := s.readMarkers(ctx)
	if err != nil {
		return err
	}
	var ids []string
	for _, hold := range released.All() {
		if markers[hold.ID] != (marker{}) {
			ids = append(ids, hold.ID)
		}
	}
	if len(ids) > 0 && len(ids) == len(markers) && run.Holds.Len() > 0 {
		ids = ids[1:]
	}
	for page := range slices.Chunk(ids, pageSize) {
		if err := s.client.HDel(ctx, markersKey, page...).Err(); err != nil {
			return fmt.Errorf("remove the holds' markers from %s: %w", markersKey, err)
		}
	}
	return nil
}

// hasOtherMarkers reports whether the store has the marker of a hold that is neither in force nor among the released.
func (s *store) hasOtherMarkers(ctx context.Context, run retention.Run, released retention.Holds) (bool, error) {
	markers, err := s.readMarkers(ctx)
	for _, hold := range slices.Concat(run.Holds.All(), released.All()) {
		delete(markers, hold.ID)
	}
	return len(markers) > 0, err
}
