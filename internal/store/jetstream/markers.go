package jetstream

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Markers are in the config of empty streams, so that they need nothing but JetStream's API, in any domain.
//
// The first few holds each get a stream that is named after their id, which shows even while the stream's server is down.
// More are packed into sets. NATS cannot make an update conditional, so such a stream is never changed: another is made,
// and then the old one is deleted. Two processes at once can thus repeat a marker, but not lose one.
const (
	markerPrefix = "KEEPTIL_HOLD_"
	setPrefix    = markerPrefix + "SET_"
	// markerKey has the name of a stream's one hold. In a set, each key goes on with a dot and a hold's id.
	markerKey = "keeptil.hold"
	// maxLooseStreams is how many streams with room to spare there may be before they are packed.
	maxLooseStreams = 16
	// setBytes is half of what a server allows a stream's metadata.
	setBytes = 64 << 10
)

func isMarker(stream string) bool { return strings.HasPrefix(stream, markerPrefix) }

var errMarkersMoved = errors.New("the streams of the holds' markers keep changing while they are read")

// markerStreams returns the markers by their streams.
func (s *store) markerStreams(ctx context.Context) (streams map[string][]retention.Marker, err error) {
	for range 5 {
		streams, err = s.readMarkerStreams(ctx)
		if !errors.Is(err, errMarkersMoved) {
			break
		}
	}
	return streams, err
}

func (s *store) readMarkerStreams(ctx context.Context) (map[string][]retention.Marker, error) {
	names, err := s.streamNames(ctx)
	if err != nil {
		return nil, err
	}
	streams := map[string][]retention.Marker{}
	for _, name := range storekit.Filter(names, isMarker) {
		streams[name], err = storekit.Cached(s.markers, name, func() ([]retention.Marker, error) { return s.markersIn(ctx, name) })
		if err != nil {
			return nil, err
		}
	}
	return streams, nil
}

func (c *client) markersIn(ctx context.Context, name string) ([]retention.Marker, error) {
	if !strings.HasPrefix(name, setPrefix) {
		id := strings.TrimPrefix(name, markerPrefix)
		marker := retention.Marker{ID: id, Name: id}
		// The list shows that the hold exists. Its name is only for messages, and its server may be down.
		found, err := c.streamOnce(ctx, name)
		if err == nil && found != nil {
			marker.Name = found.Metadata[markerKey]
		}
		return []retention.Marker{marker}, nil
	}
	found, err := c.stream(ctx, name)
	if err != nil {
		return nil, err
	}
	if found == nil { // another set, which the list did not have, may have taken its place
		return nil, errMarkersMoved
	}
	return storekit.MarkersIn(found.Metadata, markerKey+"."), nil
}

// Markers implements retention.Features.
func (s *store) Markers(ctx context.Context) ([]retention.Marker, error) {
	streams, err := s.markerStreams(ctx)
	return distinctMarkers(streams), err
}

func distinctMarkers(streams map[string][]retention.Marker) (markers []retention.Marker) {
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(streams)) {
		for _, marker := range streams[name] {
			if !seen[marker.ID] {
				markers = append(markers, marker)
			}
			seen[marker.ID] = true
		}
	}
	return markers
}

// mark leaves the markers that are missing.
func (s *store) mark(ctx context.Context, holds retention.Holds) error {
	streams, err := s.markerStreams(ctx)
	if err != nil {
		return err
	}
	marked := map[string]bool{}
	loose := map[string][]retention.Marker{}
	for name, markers := range streams {
		for _, marker := range markers {
			marked[marker.ID] = true
		}
		isForeign := func(marker retention.Marker) bool { return !holds.Has(marker.ID) }
		if sizeOf(markers...) < setBytes/2 && !slices.ContainsFunc(markers, isForeign) {
			loose[name] = markers
		}
	}
	var missing []retention.Marker
	for _, hold := range holds.All() {
		if !marked[hold.ID] {
			missing = append(missing, retention.Marker{ID: hold.ID, Name: hold.Name})
		}
	}
	if len(loose)+len(missing) > maxLooseStreams {
		return s.repack(ctx, append(distinctMarkers(loose), missing...), slices.Sorted(maps.Keys(loose)))
	}
	for _, marker := range missing {
		if err := s.createMarkerStream(ctx, markerPrefix+marker.ID, map[string]string{markerKey: marker.Name}); err != nil {
			return err
		}
	}
	return nil
}

// unmark removes the markers of released holds.
func (s *store) unmark(ctx context.Context, released retention.Holds) error {
	streams, err := s.markerStreams(ctx)
	if err != nil {
		return err
	}
	isReleased := func(marker retention.Marker) bool { return released.Has(marker.ID) }
	maps.DeleteFunc(streams, func(_ string, markers []retention.Marker) bool { return !slices.ContainsFunc(markers, isReleased) })
	return s.repack(ctx, slices.DeleteFunc(distinctMarkers(streams), isReleased), slices.Sorted(maps.Keys(streams)))
}

// sizeOf is what markers take of a set's metadata.
func sizeOf(markers ...retention.Marker) (bytes int) {
	for _, marker := range markers {
		bytes += len(markerKey+".") + len(marker.ID) + len(marker.Name)
	}
	return bytes
}

// repack puts markers in new sets, and then deletes the streams that these replace.
func (c *client) repack(ctx context.Context, markers []retention.Marker, replaced []string) error {
	for len(markers) > 0 {
		metadata := map[string]string{}
		for size := 0; len(markers) > 0 && size < setBytes; markers = markers[1:] {
			metadata[markerKey+"."+markers[0].ID] = markers[0].Name
			size += sizeOf(markers[0])
		}
		if err := c.createMarkerStream(ctx, setPrefix+rand.Text(), metadata); err != nil {
			return err
		}
	}
	for _, name := range replaced {
		if err := c.deleteStream(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) createMarkerStream(ctx context.Context, name string, metadata map[string]string) error {
	_, err := call[struct{}](ctx, c, "STREAM.CREATE."+name, js.StreamConfig{
		Name: name, Description: "Marks a legal hold of keeptil. Release the hold to remove it.", MaxMsgs: 1, MaxBytes: 1024, Metadata: metadata,
	})
	if err != nil {
		return fmt.Errorf("leave the hold's marker: %w", err)
	}
	return nil
}
