package bucket

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/managed"
)

// A marker is a file that is named after its hold's id, and has the hold's name in it. No rule sees the markers' folder.

const longestHoldName = 4096

func (s *store) markerKey(id string) string { return s.folder.Key + managed.HoldsFolder + id }

func (s *store) markers(ctx context.Context) (all []retention.Marker, err error) {
	err = storekit.Each(s.keys(ctx, s.markerKey("")), func(key string) error {
		id := strings.TrimPrefix(key, s.markerKey(""))
		if strings.HasPrefix(id, ".") { // a write that was cut short
			return nil
		}
		name, err := storekit.Cached(s.holdNames, id, func() (string, error) { return s.readMarker(ctx, id) })
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		all = append(all, retention.Marker{ID: id, Name: name})
		return err
	})
	return all, err
}

func (s *store) readMarker(ctx context.Context, id string) (string, error) {
	content, err := s.bucket.Read(ctx, s.markerKey(id))
	if err != nil {
		return "", err
	}
	defer content.Close()
	name, err := io.ReadAll(io.LimitReader(content, longestHoldName))
	return string(name), err
}

func (s *store) enforce(ctx context.Context, _ retention.Run, holds retention.Holds, _ retention.HoldCopies) error {
	if _, err := s.markers(ctx); err != nil {
		return err
	}
	for _, hold := range holds.All() {
		if _, isMarked := s.holdNames[hold.ID]; isMarked {
			continue
		}
		err := s.bucket.Create(ctx, s.markerKey(hold.ID), strings.NewReader(hold.Name))
		if err == nil && s.folder.IsLocal() {
			// Another user's backup or plan must not fail on a folder that it cannot read.
			err = errors.Join(os.Chmod(s.markerKey(""), 0o755), os.Chmod(s.markerKey(hold.ID), 0o644))
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func (s *store) lift(ctx context.Context, _ retention.Run, released retention.Holds) error {
	var keys []string
	for _, hold := range released.All() {
		keys = append(keys, s.markerKey(hold.ID))
		delete(s.holdNames, hold.ID)
	}
	err := s.storage.Discard(ctx, storekit.Map(keys, s.folder.At)...)
	if err == nil && s.folder.IsLocal() {
		_, err = blob.RemoveEmpty(s.markerKey(""))
	}
	return err
}
