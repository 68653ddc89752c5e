// Package purge takes rows and values out of a DuckLake's files, in place in history. Every snapshot then
// reads as it did before, less those rows, with the same row ids and the same change feed.
//
// What to take is for the caller to say. The steps are:
//  1. Write the data file again without the rows. It gains a column of row ids, since the positions no longer give them.
//  2. Write its delete files again, since they name rows by position.
//  3. Read each new file back.
//  4. In one transaction, put the new files in the old ones' place and queue the old ones.
//
// Until the last step, the lake is as it was and the new files are orphans.
package purge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"golang.org/x/sync/semaphore"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
)

// Table works on one table's files.
type Table struct {
	catalog.Layout
	lives map[int64]catalog.Column
	// memory is shared out by the size of the largest page that a file can have.
	memory *semaphore.Weighted

	// mutex guards storage.
	mutex   sync.Mutex
	storage Storage
}

// pagesInMemory is how many bytes of decoded pages the files in progress may have. One that needs more is worked on alone.
const pagesInMemory = 64 << 20

// NewTable reads nothing yet.
func NewTable(layout catalog.Layout, storage Storage) *Table {
	return &Table{Layout: layout, lives: layout.Columns.Lives(), storage: storage, memory: semaphore.NewWeighted(pagesInMemory)}
}

// Job says what leaves one data file.
type Job struct {
	File catalog.FileState
	// Rows gives the positions of the rows that go. If that is all of them, the file need not be read.
	Rows func(context.Context, *Source) (*roaring64.Bitmap, error)
	// Clear has the ids of the columns that become null, with those of their members.
	Clear map[int32]bool
	// Nulls has, by a top-level column's id, the positions of the rows in which it becomes null.
	Nulls map[int32]*roaring64.Bitmap
	// IfAny leaves the file as it is if Rows finds none.
	IfAny bool
}

// Result is what became of a job. It has neither field if there was nothing to take.
type Result struct {
	Replacement *catalog.Replacement
	Err         error
}

// workers leaves a large machine's other cores to the lake's users. With two for each core, one works while the other waits for storage.
func workers() int { return min(2*runtime.GOMAXPROCS(0), 8) }

// Prepare writes the new files of some jobs, several at a time. Hand what it made to Commit or to Discard.
func (t *Table) Prepare(ctx context.Context, jobs []Job) []Result {
	results := make([]Result, len(jobs))
	lanes := workers() / max(len(jobs), 1)                     // with few files, the workers share each
	_ = overlap.Each(len(jobs), workers(), func(i int) error { // each result has its own error
		results[i].Replacement, results[i].Err = t.replace(ctx, jobs[i], lanes)
		return nil
	})
	return results
}

// Commit makes a purge take effect. If a writer has changed one of its files, it removes the new ones and fails with catalog.ErrTouched.
func (t *Table) Commit(ctx context.Context, c *catalog.Catalog, p catalog.Purge) error {
	err := c.Purge(ctx, p)
	// After any other error the commit may have been made, and so the files must stay.
	if errors.Is(err, catalog.ErrTouched) {
		return errors.Join(err, t.Discard(ctx, p.Files...))
	}
	return err
}

// Discard removes the new files of replacements that will not be committed.
func (t *Table) Discard(ctx context.Context, replacements ...catalog.Replacement) error {
	var files []catalog.NewFile
	for _, r := range replacements {
		if r.New != nil {
			files = append(files, *r.New)
		}
		for _, deletes := range r.DeleteFiles {
			files = append(files, deletes.NewFile)
		}
	}
	return t.discard(ctx, files...)
}

func (t *Table) replace(ctx context.Context, job Job, lanes int) (*catalog.Replacement, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s := t.Source(job.File)
	defer s.Close()
	removed, err := job.Rows(ctx, s)
	if err != nil || removed.IsEmpty() && job.IfAny {
		return nil, err
	}
	r := &catalog.Replacement{Old: job.File, Cleared: job.Clear, LosesRows: !removed.IsEmpty()}
	if removed.GetCardinality() == uint64(s.Rows) && (s.Rows == 0 || removed.Maximum() < uint64(s.Rows)) {
		return r, nil
	}
	r.LeavesPartition = s.PartitionID.Valid && slices.ContainsFunc(t.Partitions[s.PartitionID.Int64], func(id int64) bool { return job.Clear[int32(id)] })
	if err := s.noteNulls(r, job.Nulls, removed); err != nil {
		return nil, err
	}
	r.PartialInfo, err = partialInfoWithout(s.PartialInfo, removed)
	if err == nil {
		err = s.rewrite(ctx, r, removed, lanes)
	}
	if err == nil {
		err = s.rewriteDeletes(ctx, r, removed)
	}
	if err != nil {
		return nil, errors.Join(err, t.Discard(ctx, *r))
	}
	return r, nil
}

func (s *Source) rewrite(ctx context.Context, r *catalog.Replacement, removed *roaring64.Bitmap, lanes int) (err error) {
	if err := s.Open(ctx); err != nil {
		return err
	}
	edit := parquetfile.Edit{Remove: removed, IDs: s.ids, Clear: r.Cleared, Nulls: s.nulls}
	edit.Add, err = s.columnsFromPath(r.Cleared)
	if err != nil {
		return err
	}
	if r.LosesRows && s.field(rowIDField) == nil {
		if !s.RowIDStart.Valid || slices.ContainsFunc(s.file.Fields, func(f *parquetfile.Field) bool { return strings.EqualFold(f.Name(), rowIDName) }) {
			return parquetfile.Unsupportedf("its rows cannot be given their ids")
		}
		edit.Add = append(edit.Add, parquetfile.Numbers(rowIDName, rowIDField, func(position int64) int64 { return s.RowIDStart.Int64 + position }))
	}
	perLane := min(max(s.file.LargestChunk(), 1), pagesInMemory)
	// Each of several lanes holds a new chunk beside the old one, and one more chunk is being written out.
	edit.Lanes = max(min(lanes, int(pagesInMemory/(2*perLane))-1), 1)
	weight := perLane * int64(edit.Lanes)
	if err := s.table.memory.Acquire(ctx, weight); err != nil {
		return err
	}
	defer s.table.memory.Release(weight)
	file, written, err := s.table.write(ctx, s.Readable, s.newFolder(r), "", s.file.File, edit)
	if err == nil {
		r.New, r.Statistics = &file, written.Statistics
	}
	return err
}

// newFolder keeps a file in its partition's folder. One that was added from elsewhere, or whose folder names a cleared value, goes in the table's own.
func (s *Source) newFolder(r *catalog.Replacement) string {
	dir := s.table.Table.Dir
	rest, isInside := strings.CutPrefix(s.Path.Text, dir.Text)
	if !isInside || s.Path.Relative != dir.Relative || strings.Contains(rest, "..") || r.LeavesPartition || s.MappingID.Valid {
		return ""
	}
	folder, _ := path.Split(rest)
	return folder
}

func (s *Source) rewriteDeletes(ctx context.Context, r *catalog.Replacement, removed *roaring64.Bitmap) error {
	if err := s.readDeleteFiles(ctx); err != nil {
		return err
	}
	r.InlinedDeletes = slices.Collect(s.inlinedDeletes().without(removed).inOrder())
	data := catalog.Readable{Path: s.table.pathOf(*r.New), Key: r.New.Key}
	for _, old := range s.deleteFiles {
		left := old.deletes.without(removed)
		if len(left) == 0 {
			continue
		}
		begin := max(old.Begin, slices.Min(slices.Collect(maps.Keys(left))))
		file, err := s.table.writeDeleteFile(ctx, data, left, old.hasSnapshots)
		if err != nil {
			return err
		}
		r.DeleteFiles = append(r.DeleteFiles, catalog.NewDeleteFile{NewFile: file, Replaces: old.ID, Begin: min(begin, old.End)})
	}
	return nil
}

// partialInfoWithout corrects a text such as 2:20|3:40, which says how many of the first rows each snapshot has.
func partialInfoWithout(info string, removed *roaring64.Bitmap) (string, error) {
	if info == "" || strings.HasPrefix(info, "partial_max:") {
		return info, nil
	}
	parts := strings.Split(info, "|")
	for i, part := range parts {
		snapshot, count, _ := strings.Cut(part, ":")
		rows, err := strconv.ParseUint(count, 10, 63)
		if err != nil {
			return "", parquetfile.Unsupportedf("its partial_file_info cannot be read")
		}
		if rows > 0 {
			rows -= removed.Rank(rows - 1)
		}
		parts[i] = fmt.Sprint(snapshot, ":", rows)
	}
	return strings.Join(parts, "|"), nil
}
