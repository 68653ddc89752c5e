package session

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// The files that a run hands to its workers name items, so the scratch space is one of keeptil's own copies.
// A file's name starts with its job's id, and that starts with the instant of the plan that its items are from.

// ScratchFolder is ours alone, inside engine.plans.
func ScratchFolder(settings policy.Engine) blob.Place {
	return settings.PlansAt.At(settings.PlansAt.Key + "keeptil-jobs/")
}

// spreadRuns is the identity of the memos that have, for each store, the last run that gave out a job.
const spreadRuns = "runs on workers"

type spreadRun struct {
	Job string `json:"job"`
	// Claim is in force until the run ends.
	Claim state.Claim `json:"claim"`
}

// BeginJob returns a new job's id. It comes before the job's first file.
func (s *Session) BeginJob(ctx context.Context, leases *Leases) (string, error) {
	run := spreadRun{Job: s.Run.Now.UTC().Format(idTimeLayout) + strings.ToLower(rand.Text()[:8]), Claim: leases.Claim(LocationLease(s.Config))}
	return run.Job, storekit.SaveJSON(ctx, s.State.Memos(spreadRuns), run.Claim.Name, run)
}

// HasEnded reports whether a claim is given up or has lapsed, or its holder is dead.
func (e *Env) HasEnded(ctx context.Context, claim state.Claim) (bool, error) {
	claim.Alive = true
	err := e.State.Read(ctx, func(tx state.Tx) error { return tx.Verify(ctx, claim) })
	if errors.Is(err, state.ErrLeaseLost) {
		return true, nil
	}
	return false, err
}

// oldestPlanOnWorkers is zero if no run that gives out jobs is under way.
func (e *Env) oldestPlanOnWorkers(ctx context.Context) (oldest time.Time, err error) {
	memos, err := e.State.Memos(spreadRuns).Load(ctx, "")
	for _, text := range memos {
		var run spreadRun
		if json.Unmarshal([]byte(text), &run) != nil { // the store's next job writes it again
			continue
		}
		hasEnded, err := e.HasEnded(ctx, run.Claim)
		if err != nil {
			return oldest, err
		}
		planned := TimeOfID(run.Job)
		if !hasEnded && (oldest.IsZero() || planned.Before(oldest)) {
			oldest = planned
		}
	}
	return oldest, err
}

// EraseScratch deletes, with all their versions, the files of the plans that were made up to a time.
// The obstacle says why some may stay or may yet be written. It is empty if there is none.
func (e *Env) EraseScratch(ctx context.Context, upTo time.Time) (obstacle string, err error) {
	if e.Policy.Engine.PlansAt == (blob.Place{}) {
		return "", nil
	}
	storage := &sweep.Storage{Options: e.Policy.Engine.Options}
	defer storage.Close()
	folder := ScratchFolder(e.Policy.Engine)
	// The runs are read after the listing, so that none of those with a listed file is missed.
	files, err := listScratch(ctx, storage, folder)
	if err != nil {
		return "", err
	}
	underWay, err := e.oldestPlanOnWorkers(ctx)
	if err != nil {
		return "", err
	}
	if !underWay.IsZero() && !underWay.After(upTo) {
		return "a run with an older plan is still under way", nil
	}
	older := func(files []blob.Object) (places []blob.Place) {
		for _, file := range files {
			planned := TimeOfID(path.Base(file.Key))
			// A file that is half written has no job in its name yet.
			isBeingWritten := planned.IsZero() && !underWay.IsZero() && !file.Modified.Before(underWay)
			if !planned.After(upTo) && !isBeingWritten {
				places = append(places, folder.At(file.Key))
			}
		}
		return places
	}
	if err := storage.Erase(ctx, older(files)); err != nil {
		return "", err
	}
	files, err = listScratch(ctx, storage, folder)
	left := older(files)
	if err != nil || len(left) == 0 {
		return "", err
	}
	return fmt.Sprintf("%s could not be deleted with all its versions, which a lock or a soft delete prevents", left[0]), nil
}

// listScratch has the files of which any bytes are left.
func listScratch(ctx context.Context, storage *sweep.Storage, folder blob.Place) (files []blob.Object, err error) {
	current := map[string]bool{}
	_, err = storage.List(ctx, folder, sweep.SizesAndTimes, func(file blob.Object) error {
		files = append(files, file)
		current[file.Key] = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	err = storage.ListOld(ctx, folder, func(history blob.History) error {
		if !current[history.Key] {
			files = append(files, blob.Object{Key: history.Key})
		}
		return nil
	})
	return files, err
}
