package dagster

import (
	"context"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// backlogMemo is the payload deleted since space was last given back.
const backlogMemo = "reclaim/owed"

func (a *applier) reclaim(ctx context.Context) error {
	var freed int64
	for _, bytes := range a.freed {
		freed += bytes
	}
	return a.reclaimer.Reclaim(ctx, freed, func(ctx context.Context, backlog sqlrows.Backlog) (bool, error) {
		if a.Home != "" {
			return true, a.vacuumFiles(ctx, backlog)
		}
		return a.reclaimer.ReclaimTable(ctx, a.centralLog().Table, backlog)
	})
}

// vacuumFiles takes the files that this run deleted from, or all of them when the backlog is unknown.
func (a *applier) vacuumFiles(ctx context.Context, backlog sqlrows.Backlog) (err error) {
	files := slices.Sorted(maps.Keys(a.freed))
	if backlog.Unknown {
		files, err = a.files()
	}
	if err != nil {
		return err
	}
	var before, after sqlrows.Space
	for _, file := range files {
		err := a.withLog(ctx, file, func(log eventLog) error {
			was, err := log.Space(ctx)
			nothingToWin := was.Dead == 0 && a.freed[file] == 0
			// Every run writes to the index, and would have to wait.
			notWorthIt := file == indexFile && !sqlrows.WorthCopying(was.Dead, was.Bytes)
			if err != nil || nothingToWin || notWorthIt {
				return err
			}
			is, err := log.VacuumFile(ctx)
			before.Add(was)
			after.Add(is)
			return err
		})
		if err := a.unlessLeftOut(a.run, err); err != nil {
			return err
		}
	}
	if before.Bytes > 0 {
		a.reclaimer.Report("VACUUM on the files with dead space", before, after)
	}
	return nil
}
