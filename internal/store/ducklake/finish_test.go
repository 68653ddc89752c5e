package ducklake_test

import (
	"errors"
	"os"
	"testing"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestFilesThatABrokenRunDeletedAreCountedOnce(t *testing.T) {
	for name, dies := range map[string]bool{"the run dies": true, "the run fails": false} {
		t.Run(name, func(t *testing.T) {
			w := aged(t)
			before := len(w.stored())
			isBroken := true
			b := storetest.NewBench(t, storetest.Intercept(ducklake.Kind, func(step storetest.Step) error {
				switch {
				case !isBroken || step.Stage != ducklake.StageFiles:
				case step.Call == storetest.Act: // one file goes, and its row stays in the queue
					must(t, os.Remove(string(step.Batch.Items[0].ID)))
					return errors.New("broken")
				case step.Call == storetest.Look && dies: // the intent stays open
					return errors.New("broken")
				}
				return nil
			})).Load(w.policy("snapshots: {older_than: 30d}\nfiles: {older_than: 0s}"))
			mentions(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, "broken")
			isBroken = false
			b.MustApply()
			var logged int64
			for _, record := range b.Records() {
				if record.Type == audit.Outcome && record.Stage == ducklake.StageFiles {
					logged += record.Done.Items
				}
			}
			equal(t, "the files", w.needed([]int64{3, 4}), w.stored())
			equal(t, "the files logged as done", int64(before-len(w.stored())), logged)
		})
	}
}
