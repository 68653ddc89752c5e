package dagster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// fileError is the failure of a SQLite file that the rest of the instance can do without, such as one run's.
type fileError struct {
	// file is the name, and path is where it is.
	file, path string
	cause      error
}

func (e fileError) Error() string { return fmt.Sprintf("%s: %v", e.path, e.cause) }
func (e fileError) Unwrap() error { return e.cause }

func (e fileError) keeper() retention.Keeper {
	return retention.Doubt(fmt.Sprintf("the file %q, which is damaged, locked or read-only", e.file))
}

// foreignError comes up during the work on a file, and is not that file's fault: the archive or the run records have failed.
type foreignError struct{ error }

func (e foreignError) Unwrap() error { return e.error }

func foreign(err error) error {
	if err == nil {
		return nil
	}
	return foreignError{err}
}

// inShared marks the error of a database that all runs share, and names it if it is a file.
func (s *store) inShared(path string, err error) error {
	if err != nil && s.Home != "" {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return foreign(err)
}

func isForeign(ctx context.Context, err error) bool {
	return errors.As(err, &foreignError{}) || errors.Is(err, retention.ErrEnough) || ctx.Err() != nil
}

// maxNamedFiles keeps a report readable when a whole folder has the wrong owner.
const maxNamedFiles = 20

// leaveOut names a file that failed. The work goes on, and the store ends as failed.
func (s *store) leaveOut(run retention.Run, failed fileError) {
	if len(s.leftOut) < maxNamedFiles && !slices.Contains(s.leftOut, failed.file) {
		s.leftOut = append(s.leftOut, failed.file)
	}
	if !slices.Contains(s.leftOut, failed.file) {
		run.Failf("damaged_file", "more than %d files were left out, and the others are named once these are mended", maxNamedFiles)
		return
	}
	cause := strings.TrimPrefix(failed.cause.Error(), "open "+failed.path+": ")
	run.Failf("damaged_file", "the file %q was left out (%s), so repair or unlock it and run again", failed.path, cause)
}

// unlessLeftOut reports a fileError, and returns any other error.
func (s *store) unlessLeftOut(run retention.Run, err error) error {
	failed, isOfFile := errors.AsType[fileError](err)
	if !isOfFile {
		return err
	}
	s.leaveOut(run, failed)
	return nil
}

// checkLength finds a file that ends inside a page. SQLite would read the rest of the page as zeros, without an error.
func checkLength(ctx context.Context, db *sqlrows.DB, path string) error {
	sizes, err := sqlrows.Column[int64](ctx, db, "PRAGMA page_size")
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err == nil && info.Size()%sizes[0] != 0 {
		return errors.New("it is cut short")
	}
	return err
}

// checkIsNew is for a run's file that has no events table, and fails unless it never had events.
//
// Dagster sets the file up before the run starts. It can also leave a file of no bytes behind when it looks for a deleted run.
func (s *store) checkIsNew(ctx context.Context, run string, isEmpty bool) error {
	if found, err := s.runs.Has(ctx, runsTable); err != nil || !found && isEmpty {
		return s.inShared(s.runsPath(), err)
	}
	var statuses map[string]runStatus
	err := s.readRuns(ctx, func(records runRecords) (err error) {
		statuses, err = records.statusesOf(ctx, []string{run})
		return err
	})
	status, recorded := statuses[run]
	switch {
	case err != nil:
		return err
	case status.waiting() || isEmpty && !recorded:
		return nil
	case isEmpty:
		return errors.New("it is empty, although the run has started")
	}
	return errNoEventsTable
}

var errNoEventsTable = errors.New("it has no table event_logs")

// onFailure says what becomes of a batch's items in a file that has failed. done are those that the work gave back with its error.
type onFailure func(failed fileError, plan plannedItems, done []retention.Item) []retention.Item

// block is the onFailure of a check.
func (a *applier) block(failed fileError, plan plannedItems, _ []retention.Item) (items []retention.Item) {
	a.leaveOut(a.run, failed)
	a.spared.Store(true)
	for _, p := range plan {
		items = append(items, p.item.Block(failed.keeper().Name))
	}
	return items
}

// checkEach is eachLog for a check. It does not try a file again in which a delete has failed.
func (a *applier) checkEach(ctx context.Context, batch retention.Batch, work logWork) (retention.Batch, error) {
	// Here no intent is open yet, so Ctrl-C and `hold add` need not wait for the replicas too.
	if err := a.replicas.Wait(ctx); err != nil {
		return batch, err
	}
	return a.eachLog(ctx, batch, func(log eventLog, plan plannedItems) ([]retention.Item, error) {
		if err := a.failed[log.file]; err != nil {
			return nil, err
		}
		return work(log, plan)
	}, a.block)
}

// actOnEach is eachLog for a delete. A lock is worth another try, so its error is returned once the other files are done.
func (a *applier) actOnEach(ctx context.Context, batch retention.Batch, work logWork) (retention.Batch, error) {
	var locked error
	acted, err := a.eachLog(ctx, batch, func(log eventLog, plan plannedItems) ([]retention.Item, error) {
		delete(a.failed, log.file)
		return work(log, plan)
	}, func(failed fileError, _ plannedItems, done []retention.Item) []retention.Item {
		a.failed[failed.file] = failed.cause
		a.spared.Store(true)
		if retention.IsTransient(failed) && len(done) == 0 {
			locked = errors.Join(locked, failed)
		} else {
			a.leaveOut(a.run, failed)
		}
		return done
	})
	return acted, cmp.Or(err, locked)
}
