package ducklake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/sqldb/duckcli"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// compactionTries is how often one run starts a step afresh because a writer changed the table.
const compactionTries = 3

var whileTouched = retry.Policy{While: func(err error) bool { return errors.Is(err, catalog.ErrTouched) }, Tries: compactionTries}

// step is one call of the extension, which makes one snapshot.
type step struct {
	query   string
	merge   bool
	hasWork func(catalog.Backlog) bool
}

func (c Compaction) steps(table catalog.Table) (steps []step) {
	schema, name := sqldb.Literal(table.Schema), sqldb.Literal(table.Name)
	const files = "SELECT schema_name, table_name, files_processed, files_created, NULL FROM "
	if c.Flush {
		steps = append(steps, step{
			query: "SELECT schema_name, table_name, NULL, NULL, rows_flushed FROM " +
				fmt.Sprintf("ducklake_flush_inlined_data('lake', schema_name => %s, table_name => %s)", schema, name),
			hasWork: func(b catalog.Backlog) bool { return b.InlinedRows+b.InlinedDeletes > 0 },
		})
	}
	if c.Rewrite != nil {
		var threshold string
		if c.Rewrite.Threshold != nil {
			threshold = fmt.Sprint(", delete_threshold => ", *c.Rewrite.Threshold)
		}
		steps = append(steps, step{
			query:   files + fmt.Sprintf("ducklake_rewrite_data_files('lake', %s, schema => %s%s)", name, schema, threshold),
			hasWork: func(b catalog.Backlog) bool { return b.DeleteFiles+b.InlinedDeletes > 0 },
		})
	}
	if c.Merge != nil {
		var sizes string
		for i, n := range []int64{c.Merge.MaxCompactedFiles, c.Merge.MinFileSize, c.Merge.MaxFileSize} {
			if n > 0 {
				sizes += fmt.Sprintf(", %s => %d", []string{"max_compacted_files", "min_file_size", "max_file_size"}[i], n)
			}
		}
		steps = append(steps, step{
			query:   files + fmt.Sprintf("ducklake_merge_adjacent_files('lake', %s, schema => %s%s)", name, schema, sizes),
			merge:   true,
			hasWork: func(b catalog.Backlog) bool { return b.Mergeable > 0 },
		})
	}
	return steps
}

// delegate has DuckDB compact one table, and reports whether it found work.
func (s compactStage) delegate(ctx context.Context, run retention.Run, table catalog.Table) (worked bool, err error) {
	if err := s.prepare(ctx, run); err != nil {
		return false, err
	}
	steps := s.job.Compact.steps(table)
	if s.catalog.Address.Dialect == sqldb.DuckDB {
		return s.compactInPlace(ctx, run, table, steps)
	}
	for _, step := range steps {
		swapped, err := retry.Value(ctx, whileTouched, func() (bool, error) { return s.compactInCopy(ctx, run, table, step) })
		if err != nil {
			return worked, err
		}
		worked = worked || swapped
	}
	return worked, nil
}

// prepare finds the program, and verifies the data path: DuckDB would write into a wrong one as readily as into the right one.
func (s compactStage) prepare(ctx context.Context, run retention.Run) error {
	if s.duckDBVersion != "" {
		return nil
	}
	version, err := FindDuckDB(ctx, s.config.DuckDB)
	if err != nil {
		return err
	}
	if err := s.verifyDataPath(ctx, run); err != nil {
		return err
	}
	s.duckDBVersion = version
	return nil
}

// DefaultDuckDBTimeout keeps a program that hangs from holding up the lake's other stages for good.
const DefaultDuckDBTimeout = time.Hour

// runDuckDB gives a script its time limit, and the credentials by which keeptil itself reaches the table's files.
func (s compactStage) runDuckDB(ctx context.Context, run retention.Run, table catalog.Table, script duckcli.Script) ([][]string, error) {
	folder, _ := s.storage.locate(table.Dir) // one that keeptil cannot reach is not in S3
	if folder.Scheme != "s3" {
		folder = s.storage.root
	}
	if folder.Scheme == "s3" {
		access, err := blob.ResolveS3(ctx, folder, s.config.Storage)
		if err != nil {
			return nil, err
		}
		script.UseS3(access)
	}
	script.Limit = cmp.Or(s.config.DuckDBTimeout.After(run.Now).Sub(run.Now), DefaultDuckDBTimeout)
	rows, err := script.Run(ctx)
	if errors.Is(err, duckcli.ErrTimeLimit) {
		return nil, fmt.Errorf("%w; the policy's duckdb_timeout or --duckdb-timeout gives it longer", err)
	}
	return rows, err
}

// compactInPlace lets DuckDB commit by itself. That is safe only in a DuckDB file, whose lock keeps all other writers out.
func (s compactStage) compactInPlace(ctx context.Context, run retention.Run, table catalog.Table, steps []step) (worked bool, err error) {
	job := s.attach(nil, s.catalog.Address.File, "METADATA_SCHEMA "+sqldb.Literal(s.catalog.Schema))
	for _, step := range steps {
		job.Queries = append(job.Queries, step.query)
	}
	err = s.catalog.Lend(ctx, func() error {
		rows, err := s.runDuckDB(ctx, run, table, job)
		s.report(rows)
		worked = len(rows) > 0
		return err
	})
	return worked, err
}

// compactInCopy has DuckDB take one step in a private copy of the catalog, and commits the result itself.
// The extension's own commit neither sees a small DELETE or UPDATE nor is seen by one, and so would undo it.
func (s compactStage) compactInCopy(ctx context.Context, run retention.Run, table catalog.Table, step step) (swapped bool, err error) {
	backlog, err := catalog.Get(ctx, s.catalog, func(tx catalog.Tx, ctx context.Context) (catalog.Backlog, error) {
		return tx.Backlog(ctx, table.ID, catalog.Current-1, s.mergeBelow(table))
	})
	if err != nil || !step.hasWork(backlog) {
		return false, err
	}
	dir, err := os.MkdirTemp("", s.scratchPrefix())
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)
	extract, err := s.catalog.Extract(ctx, table.ID, dir)
	if err != nil {
		return false, err
	}
	job := s.attach(extract.Load(), extract.File(), "METADATA_CATALOG "+sqldb.Literal(catalog.CopyName))
	job.Queries = append([]string{step.query}, extract.Compare()...)
	rows, err := s.runDuckDB(ctx, run, table, job)
	if err != nil {
		return false, err
	}
	edits, err := extract.Edits()
	if err != nil || edits == nil {
		return false, err
	}
	written, err := s.findWritten(ctx, edits.Written(table.Dir))
	if err != nil {
		return false, err
	}
	err = s.catalog.CarryOver(ctx, edits, step.merge, run.Clock())
	// After any other error the commit may have been made, and so the files must stay.
	if errors.Is(err, catalog.ErrTouched) {
		if err := s.storage.Discard(ctx, written...); err != nil {
			return false, fmt.Errorf("remove the files of a compaction that a writer overtook: %w", err)
		}
	}
	if err != nil {
		return false, err
	}
	s.report(rows)
	return true, nil
}

// findWritten makes sure that DuckDB's new files are where the catalog will say, before the old ones are given up.
func (s compactStage) findWritten(ctx context.Context, files []catalog.File) (places []blob.Place, err error) {
	for _, f := range files {
		place, err := s.storage.locate(f.Path)
		if err != nil {
			return nil, err
		}
		places = append(places, place)
	}
	found, err := s.storage.Stat(ctx, places)
	if err != nil {
		return nil, err
	}
	for i, place := range places {
		if found[place].Size != files[i].Size {
			return nil, fmt.Errorf("DuckDB wrote %s, but storage does not have it whole, so the lake is left as it was", place)
		}
	}
	return places, nil
}

// report passes on DuckDB's rows, which have five columns.
func (s compactStage) report(rows [][]string) {
	if s.job.Compact.OnResult == nil {
		return
	}
	for _, row := range rows {
		count := func(column int) *int64 {
			n, err := strconv.ParseInt(row[column], 10, 64)
			if err != nil { // it is NULL
				return nil
			}
			return &n
		}
		s.job.Compact.OnResult(Compacted{Schema: row[0], Table: row[1], FilesProcessed: count(2), FilesCreated: count(3), RowsFlushed: count(4)})
	}
}

// scratchPrefix starts the names of the temporary folders that have this lake's private copies.
func (l *Lake) scratchPrefix() string {
	return "keeptil-compact-" + string(lakeID(l.config.Location())) + "-"
}

// removeScratch removes the private copies of runs that were killed, since they have inlined rows and encryption keys.
func (l *Lake) removeScratch(_ context.Context, run retention.Run) error {
	left, _ := filepath.Glob(filepath.Join(os.TempDir(), l.scratchPrefix()+"*")) // a temporary folder named like a bad pattern has none that we can find
	for _, dir := range left {
		if err := os.RemoveAll(dir); err != nil {
			run.Warnf("scratch_left", "An earlier run's copy of the catalog will stay on disk, since it cannot be removed (%v). Delete the folder %s.", err, dir)
		}
	}
	return nil
}
