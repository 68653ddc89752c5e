package ducklake

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// inventory knows every file that the catalog names, and which of them are in storage.
type inventory struct {
	*Lake
	// remaining are the snapshots that a planned expiry leaves; nil if it expires none.
	remaining []int64
	files     map[sweep.Digest]usage
	tables    catalog.Tables
	newest    catalog.Seen
	// users has a table for each file that is queued and still in use. It is nil until there is such a file.
	users map[sweep.Digest]int64

	// applying is set by a stage that acts, for which verify need not learn sizes.
	applying bool
	// keepsStrays has verify keep the files that the catalog does not name.
	keepsStrays bool

	// others are set by readOthers.
	others       otherLakes
	othersListed bool

	// The rest is set by verify.
	verified bool
	listed   int64
	// queuedFiles has what storage says of the files in the queue, whose rows there say nothing.
	queuedFiles map[sweep.Digest]storedFile
	// strays are the files under the data path that the catalog did not name.
	strays []blob.Object
}

type storedFile struct {
	size    int64
	written time.Time
}

// usage is what is known of one file. There is one for each file of the lake, so it is packed:
// some flags, and above them when the file last entered the deletion queue, in microseconds.
type usage int64

const (
	// isNeeded is set if some snapshot that stays has the file, isFound if storage has, and isInQueue if a row of the queue has.
	isNeeded = 1 << iota
	isFound
	isInQueue
	flagBits = iota
)

func (u usage) needed() bool  { return u&isNeeded != 0 }
func (u usage) found() bool   { return u&isFound != 0 }
func (u usage) inQueue() bool { return u&isInQueue != 0 }
func (u usage) queued() int64 { return int64(u >> flagBits) }

// isShared is true of a file that one table is done with, and another is not.
func (u usage) isShared() bool { return u.needed() && u.queued() != 0 }

func (u usage) queuedAt() time.Time { return time.UnixMicro(u.queued()) }

// reference is one catalog row that names a file.
type reference struct {
	// table is 0 for a row of the queue.
	id, table int64
	// span is empty for a row of the queue.
	span   catalog.Span
	place  blob.Place
	digest sweep.Digest
	// unreachable is set for storage that keeptil cannot reach, where place is only a name.
	unreachable error
	// outside is set for a file that is not under the data path.
	outside bool
	// live is set if the newest snapshot has the file, and inQueue for a row of the queue.
	live, inQueue bool
	// queued is zero unless it is in the queue, or a planned expiry will put it there.
	queued time.Time
	// size is what the catalog says. A row of the queue says nothing.
	size int64
}

// takeInventory reads the catalog once for all the stages of an open lake. now is when a planned expiry would queue its files.
func (l *Lake) takeInventory(ctx context.Context, now time.Time) (_ *inventory, err error) {
	if l.inventory == nil {
		l.inventory, err = l.newInventory(ctx, now, l.afterExpiry)
	}
	return l.inventory, err
}

// verifiedInventory is takeInventory for a stage that goes on to trust the data path.
func (l *Lake) verifiedInventory(ctx context.Context, now time.Time, applying bool) (*inventory, error) {
	if l.inventoryErr != nil {
		return nil, l.inventoryErr
	}
	inv, err := l.takeInventory(ctx, now)
	if err != nil {
		return nil, err
	}
	inv.applying = applying
	return inv, inv.verify(ctx, now)
}

// maxSnapshotsBesideInventory bounds a plan's memory. With more, the list of snapshots is dropped before the inventory is taken.
const maxSnapshotsBesideInventory = 250_000

// takeInventoryDuring takes a plan's inventory while work runs on some snapshots. The work must touch neither the catalog nor storage.
// If the inventory fails, the stage that needs it says so.
func (l *Lake) takeInventoryDuring(ctx context.Context, now time.Time, snapshots int, work func() error) error {
	if l.job.Cleanup == nil && l.job.Orphans == nil || snapshots > maxSnapshotsBesideInventory {
		return work()
	}
	var taking sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	taking.Go(func() { _, l.inventoryErr = l.verifiedInventory(ctx, now, false) })
	err := work()
	if err != nil {
		cancel()
	}
	taking.Wait()
	return err
}

func (l *Lake) newInventory(ctx context.Context, now time.Time, remaining []int64) (*inventory, error) {
	if l.storage.rootErr != nil {
		return nil, l.storage.rootErr
	}
	inv := &inventory{
		Lake: l, remaining: remaining, keepsStrays: l.job.Orphans != nil,
		files: map[sweep.Digest]usage{}, queuedFiles: map[sweep.Digest]storedFile{}, newest: catalog.Seen{},
	}
	if err := inv.readNew(ctx, now, false); err != nil {
		return nil, err
	}
	return inv, nil
}

// refresh adds the files that writers have committed since the last read.
func (inv *inventory) refresh(ctx context.Context, now time.Time) error {
	return inv.readNew(ctx, now, true)
}

// noteAdded is refresh for the files that are in use, and so spares reading the whole queue. The next refresh reads them again.
func (inv *inventory) noteAdded(ctx context.Context) error {
	return inv.catalog.EachFile(ctx, inv.newest, inv.noteNeeded)
}

// noteNeeded protects a file that is in use.
func (inv *inventory) noteNeeded(f catalog.File) error {
	ref := inv.reference(f.ID, f.Path)
	ref.table = f.TableID
	inv.note(ref)
	inv.noteTarget(ref)
	return nil
}

func (inv *inventory) readNew(ctx context.Context, now time.Time, followLinks bool) error {
	newest := map[catalog.FileKind]int64{}
	err := inv.eachReference(ctx, inv.newest, now, func(kind catalog.FileKind, ref reference) error {
		newest[kind] = max(newest[kind], ref.id+1)
		inv.note(ref)
		if followLinks {
			inv.noteTarget(ref)
		}
		return nil
	})
	if err != nil { // a read that was cut short must be done again from the same place
		return err
	}
	for kind, after := range newest {
		inv.newest[kind] = after - 1
	}
	return nil
}

func (inv *inventory) note(ref reference) {
	u := inv.files[ref.digest]
	if ref.queued.IsZero() {
		u |= isNeeded
	} else {
		later := max(ref.queued.UnixMicro()-u.queued(), 0)
		u += usage(later) << flagBits
	}
	if ref.inQueue {
		u |= isInQueue
	}
	inv.files[ref.digest] = u
	if u.isShared() && ref.queued.IsZero() {
		if inv.users == nil {
			inv.users = map[sweep.Digest]int64{}
		}
		inv.users[ref.digest] = ref.table
	}
}

// findUsers reads the catalog again in the rare lake that has a shared file, since a usage has no room for its table.
func (inv *inventory) findUsers(ctx context.Context, now time.Time) error {
	if !inv.anyIs(usage.isShared) {
		return nil
	}
	return inv.eachReference(ctx, nil, now, func(_ catalog.FileKind, ref reference) error {
		if ref.queued.IsZero() {
			inv.note(ref)
		}
		return nil
	})
}

// userOf names the table that uses a shared file. It is not known of one that a table reaches through a link.
func (inv *inventory) userOf(place blob.Place) string {
	id, isKnown := inv.users[sweep.DigestOf(place)]
	for _, table := range slices.Backward(inv.tables) {
		if isKnown && table.ID == id {
			return fmt.Sprintf("table %q", table.FullName())
		}
	}
	return "another table or snapshot"
}

// sizeOf is what deleting a file would free.
func (inv *inventory) sizeOf(ref reference) int64 {
	if ref.inQueue || !inv.files[ref.digest].found() {
		return inv.queuedFiles[ref.digest].size
	}
	return ref.size
}

func (inv *inventory) anyIs(is func(usage) bool) bool {
	for _, u := range inv.files {
		if is(u) {
			return true
		}
	}
	return false
}

// noteTarget protects the file that a needed link points to.
func (inv *inventory) noteTarget(ref reference) {
	if !ref.place.IsLocal() || !ref.queued.IsZero() {
		return
	}
	if target, err := filepath.EvalSymlinks(ref.place.Key); err == nil {
		ref.place.Key = target
		ref.digest = sweep.DigestOf(ref.place)
		inv.note(ref)
	}
}

func (inv *inventory) reference(id int64, p catalog.Path) reference {
	place, err := inv.storage.locate(p)
	if err != nil {
		place = blob.Place{Scheme: "unreachable", Key: blob.WithoutCredentials(p.Text)}
	}
	// A link can lead a folder of the lake's elsewhere, and it is the lake's still.
	inside := p.Relative && !strings.Contains(p.Text, "../") || inv.storage.root.Contains(place)
	return reference{id: id, place: place, digest: sweep.DigestOf(place), unreachable: err, outside: !inside}
}

func (inv *inventory) queuedReference(q catalog.Queued) reference {
	ref := inv.reference(q.FileID, q.Path)
	ref.inQueue = true
	ref.queued = q.Since
	return ref
}

// eachReference visits the files that come after what was seen. Nil means all.
func (inv *inventory) eachReference(ctx context.Context, seen catalog.Seen, now time.Time, visit func(catalog.FileKind, reference) error) error {
	release := catalog.NewRelease(inv.remaining)
	for w, err := range inv.catalog.Windows(ctx, seen) {
		if err != nil {
			return err
		}
		inv.tables = w.Tables
		liveTables := inv.tables.SeenBy(nil)
		release.Consider(inv.tables)
		for _, f := range w.Files {
			ref := inv.reference(f.ID, f.Path)
			ref.table = f.TableID
			ref.span = f.Span
			ref.size = f.Size
			if inv.remaining != nil && release.Frees(f) {
				ref.queued = now
			} else {
				ref.live = f.End == catalog.Current && liveTables[f.TableID]
			}
			if err := visit(f.Kind, ref); err != nil {
				return err
			}
		}
		for _, q := range w.Queued {
			if err := visit(catalog.Queue, inv.queuedReference(q)); err != nil {
				return err
			}
		}
	}
	return nil
}
