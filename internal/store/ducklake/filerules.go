package ducklake

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// fileRules says what keeps a file that no snapshot has. Scan, Check and Inspect all go by it.
type fileRules struct {
	*inventory
	run retention.Run
	// A run with no holds, minimums or old versions needs neither of these, and leaves them empty.
	history history
	owners  owners
	held    *heldInLooseFiles
}

func (inv *inventory) readFileRules(ctx context.Context, run retention.Run) (*fileRules, error) {
	r := &fileRules{inventory: inv, run: run}
	if err := inv.findUsers(ctx, run.Now); err != nil {
		return nil, err
	}
	if run.Holds.Len()+len(run.Minimums) == 0 && inv.freesBytes(ctx) {
		return r, nil
	}
	snapshots, err := inv.catalog.SnapshotsInTurn(ctx)
	if err != nil {
		return nil, err
	}
	r.history, err = inv.readHistoryOf(ctx, run, snapshots)
	if err != nil {
		return nil, err
	}
	r.updateOwners()
	r.held, err = inv.readHeldFiles(ctx, run, inv.strays)
	return r, err
}

// update reads what has been committed since, in this lake and in the others. A new or renamed table may be held.
func (r *fileRules) update(ctx context.Context) error {
	err := errors.Join(r.readOthers(ctx, r.run), r.refresh(ctx, r.run.Now))
	r.updateOwners()
	return err
}

func (r *fileRules) updateOwners() {
	if r.run.Holds.Len() > 0 {
		r.owners = r.newOwners(r.run.Holds, r.history.withForgotten(r.tables), r.history.expiredSpans())
	}
}

// unreferenced starts the finding of a file.
func (r *fileRules) unreferenced(place blob.Place, table int64, life life) retention.Finding {
	f := retention.Finding{Standing: retention.Unreferenced, Part: true}
	if r.owners.names != nil {
		r.owners.attribute(&f, place, table, life)
	}
	return f
}

// released has what keeps a file from being deleted once it is in the queue, apart from the grace and its other users in this lake.
func (r *fileRules) released(ref reference, life life) retention.Finding {
	f := r.unreferenced(ref.place, ref.table, life)
	key := ref.place.Key
	switch {
	case ref.unreachable != nil:
		f.Keepers = append(f.Keepers, retention.Doubt(ref.unreachable.Error()))
	case key == r.config.Catalog.File:
		f.Keepers = append(f.Keepers, retention.Doubt("it is the catalog's own file"))
	case strings.HasSuffix(key, "/"), ref.outside && !slices.Contains([]string{".parquet", ".puffin"}, strings.ToLower(path.Ext(key))):
		f.Keepers = append(f.Keepers, retention.Doubt(fmt.Sprintf("%q is not a Parquet file", path.Base(key))))
	case ref.outside && !sweep.InAny(r.owned, ref.place):
		folder, _ := path.Split(ref.place.String())
		why := fmt.Sprintf("folder %q is outside the data path, so it may be someone else's; if it is the lake's, name it in owned_paths or --owned-path", folder)
		f.Keepers = append(f.Keepers, retention.Doubt(why))
	}
	f.Keepers = append(f.Keepers, r.others.keepersOfQueued(ref.place)...)
	return f
}

// queued is the finding of a file that is in the queue, or that a plan will put there. It leaves out the grace.
func (r *fileRules) queued(ref reference) retention.Finding {
	if ref.inQueue {
		ref.table = r.history.files[ref.id].Table
	}
	f := r.released(ref, r.lifeOf(ref))
	if r.files[ref.digest].needed() {
		f.Current = true
		f.Keepers = slices.Insert(f.Keepers, 0, retention.Doubt(r.userOf(ref.place)+" still uses the file"))
	}
	f.Keepers = append(f.Keepers, r.minimumsOn(ref)...)
	if ref.inQueue {
		f.Keepers = append(f.Keepers, r.held.keepersOf(ref.place)...)
	}
	return f
}

// lifeOf dates a file that a plan will queue just as the memos will once it is queued.
func (r *fileRules) lifeOf(ref reference) life {
	h := r.history
	switch {
	case r.owners.names == nil:
		return life{}
	case ref.inQueue:
		return h.lifeOfQueued(h.datesOfQueued(ref.id, ref.place.Key, ref.queued))
	}
	dates := h.datesOfStored(catalog.Stored{ID: ref.id, TableID: ref.table, Span: ref.span, FirstDelete: catalog.Current}, h.newest().ID)
	if dates.Left == 0 { // a delete file that goes with its data file
		return life{atMost: h.lifeOf(ref.span).atMost}
	}
	return h.lifeOfQueued(dates)
}

// lifeOfOrphan is sure only of the file's own time. It can be a table's file that fell out of the queue, and then was current for longer.
func lifeOfOrphan(written time.Time) life {
	if written.IsZero() {
		always := period{from: longAgo, until: retention.StillCurrent}
		return life{surely: always, atMost: always}
	}
	return life{surely: instant(written), atMost: period{from: written, until: retention.StillCurrent}}
}

// minimumsOn keeps the queued files of snapshots that expired before a minimum allowed it: by DuckDB's
// own functions, or before the obligation was written. Such a file is the last copy of its rows.
func (r *fileRules) minimumsOn(ref reference) []retention.Keeper {
	// A file that the plan's own expiry will queue has been decided on with its snapshots.
	if len(r.run.Minimums) == 0 || !ref.inQueue || isDeleteFile(ref.place.Key) {
		return nil
	}
	dates := r.history.datesOfQueued(ref.id, ref.place.Key, ref.queued)
	if dates.Replaced || dates.Purged {
		return nil
	}
	// A file's rows are no younger than the file.
	written := fromUnix(dates.Written)
	stored := r.queuedFiles[ref.digest].written
	if !stored.IsZero() && stored.Before(written) {
		written = stored
	}
	return historyMinimums(r.run).Keepers(retention.Times{Created: written, LastActivity: written, Deleted: fromUnix(dates.Left)}, r.run.Now)
}

// orphan is the finding of a file that isOrphan has chosen. Every clock counts from the file's own time.
func (r *fileRules) orphan(folders *folders, file blob.Object) retention.Finding {
	place, written := r.storage.root.At(file.Key), sweep.Written(file)
	f := r.unreferenced(place, 0, lifeOfOrphan(written))
	f.Times = retention.Times{Created: written, LastActivity: written, Deleted: written}
	f.Bytes = &file.Size
	if r.job.Orphans != nil {
		f.Rules = []string{StageOrphans}
		f.Keepers = append(f.Keepers, r.job.Orphans.Keepers(r.run, keyOrphans, written)...)
	}
	if written.IsZero() {
		f.Keepers = append(f.Keepers, sweep.Undated)
	}
	f.Keepers = slices.Concat(f.Keepers, r.others.keepersOfOrphan(place), folders.keepers(file.Key), r.held.keepersOf(place))

	// A writer puts its files down before it commits, and until then they look like orphans. Only a DuckDB file's lock shows that there is no writer.
	hasNoWriter := r.job.Direct && r.catalog.Address.Dialect == sqldb.DuckDB && !r.others.share(place)
	if !hasNoWriter && r.job.isUnderMinAge(r.run, written) {
		f.Current = true
		until := retention.Latest(r.job.MinAge.After(written), r.run.Now.Add(time.Nanosecond))
		f.Keepers = append(f.Keepers, retention.Doubt(r.job.minAgeReason()).Till(until))
	}
	return f
}
