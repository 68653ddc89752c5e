package folder

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func checkHold(_ context.Context, _ retention.Run, hold retention.Hold) error {
	if strings.Contains(hold.Match.Prefix(), "/") {
		return retention.Usagef("a hold in a folder names a file, with no /")
	}
	return nil
}

func (s store) Markers(context.Context) (markers []retention.Marker, err error) {
	files, err := Read(s.Path, "holds")
	for id, name := range files {
		markers = append(markers, retention.Marker{ID: id, Name: name})
	}
	return markers, err
}

func (s store) Enforce(_ context.Context, run retention.Run, holds retention.Holds, copies retention.HoldCopies) error {
	unmarked := eachHold(holds, func(hold retention.Hold) error {
		return os.WriteFile(filepath.Join(s.Path, "holds", hold.ID), []byte(hold.Name), 0o600)
	})
	if copies == nil {
		return unmarked
	}
	return errors.Join(unmarked, s.copyHeld(run, holds, copies))
}

func (s store) copyHeld(run retention.Run, holds retention.Holds, copies retention.HoldCopies) error {
	files, err := Read(s.Path, "data")
	if err != nil {
		return err
	}
	for name, text := range files {
		f := s.finding(run, name, text)
		hold, held := holds.Covering(f.Names...)
		if !held {
			continue
		}
		id := retention.ID(name)
		record := retention.Record{ID: id, Name: id, Time: f.Times.Created, Data: storekit.Encode(archived{retention.Bytes(text)})}
		if err := copies.Add(s.Rule, hold, record); err != nil {
			return err
		}
	}
	return nil
}

func (s store) Lift(_ context.Context, _ retention.Run, released retention.Holds) error {
	return eachHold(released, func(hold retention.Hold) error { return os.RemoveAll(filepath.Join(s.Path, "holds", hold.ID)) })
}

// eachHold goes on after a hold that fails.
func eachHold(holds retention.Holds, act func(retention.Hold) error) (failures error) {
	for _, hold := range holds.All() {
		failures = errors.Join(failures, act(hold))
	}
	return failures
}
