package ducklake

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// inventory knows every file that the catalog names, and which of them are in storage.
type inventory struct {
	*Lake
	// remaining are the snapshots that a planned expiry leaves; nil if it expires none.
	remaining []int64
	files     map[digest]usage
	tables    catalog.Tables
	newest    catalog.Seen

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
	queuedFiles map[digest]storedFile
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

func (u usage) queuedAt() time.Time { return time.UnixMicro(u.queued()) }

// reference is one catalog row that names a file.
type reference struct {
	// table is 0 for a row of the queue.
	id, table int64
	place     blob.Place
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

func (l *Lake) newInventory(ctx context.Context, now time.Time, remaining []int64) (*inventory, error) {
	if l.storage.rootErr != nil {
		return nil, l.storage.rootErr
	}
	c := &inventory{
		Lake: l, remaining: remaining, keepsStrays: l.job.Orphans != nil,
		files: map[digest]usage{}, queuedFiles: map[digest]storedFile{}, newest: catalog.Seen{},
	}
	if err := c.readNew(ctx, now, false); err != nil {
		return nil, err
	}
	return c, nil
}

// refresh adds the files that writers have committed since the last read.
func (c *inventory) refresh(ctx context.Context, now time.Time) error {
	return c.readNew(ctx, now, true)
}

// noteAdded is refresh for the files that are in use, and so spares reading the whole queue. The next refresh reads them again.
func (c *inventory) noteAdded(ctx context.Context) error {
	return c.catalog.EachAdded(ctx, c.newest, func(f catalog.File) error {
		m := c.reference(f.ID, f.Path)
		c.note(m)
		c.noteTarget(m)
		return nil
	})
}

func (c *inventory) readNew(ctx context.Context, now time.Time, followLinks bool) error {
	newest := map[catalog.FileKind]int64{}
	err := c.eachReference(ctx, c.newest, now, func(kind catalog.FileKind, m reference) error {
		newest[kind] = max(newest[kind], m.id+1)
		c.note(m)
		if followLinks {
			c.noteTarget(m)
		}
		return nil
	})
	if err != nil { // a read that was cut short must be done again from the same place
		return err
	}
	for kind, after := range newest {
		c.newest[kind] = after - 1
	}
	return nil
}

func (c *inventory) note(m reference) {
	key := digestOf(m.place)
	u := c.files[key]
	if m.queued.IsZero() {
		u |= isNeeded
	} else {
		later := max(m.queued.UnixMicro()-u.queued(), 0)
		u += usage(later) << flagBits
	}
	if m.inQueue {
		u |= isInQueue
	}
	c.files[key] = u
}

// sizeOf is what deleting a file would free.
func (c *inventory) sizeOf(m reference) int64 {
	key := digestOf(m.place)
	if m.inQueue || !c.files[key].found() {
		return c.queuedFiles[key].size
	}
	return m.size
}

func (c *inventory) anyIs(is func(usage) bool) bool {
	for _, u := range c.files {
		if is(u) {
			return true
		}
	}
	return false
}

// noteTarget protects the file that a needed link points to.
func (c *inventory) noteTarget(m reference) {
	if !m.place.IsLocal() || !m.queued.IsZero() {
		return
	}
	if target, err := filepath.EvalSymlinks(m.place.Key); err == nil {
		m.place.Key = target
		c.note(m)
	}
}

func (c *inventory) reference(id int64, p catalog.Path) reference {
	place, err := c.storage.locate(p)
	if err != nil {
		place = blob.Place{Scheme: "unreachable", Key: withoutCredentials(p.Text)}
	}
	// A link can lead a folder of the lake's elsewhere, and it is the lake's still.
	inside := p.Relative && !strings.Contains(p.Text, "../") || c.storage.root.Contains(place)
	return reference{id: id, place: place, unreachable: err, outside: !inside}
}

func (c *inventory) queuedReference(q catalog.Queued) reference {
	m := c.reference(q.FileID, q.Path)
	m.inQueue = true
	m.queued = q.Since
	return m
}

// eachReference visits the files that come after what was seen. Nil means all.
func (c *inventory) eachReference(ctx context.Context, seen catalog.Seen, now time.Time, visit func(catalog.FileKind, reference) error) error {
	release := catalog.NewRelease(c.remaining)
	for w, err := range c.catalog.Windows(ctx, seen) {
		if err != nil {
			return err
		}
		c.tables = w.Tables
		liveTables := c.tables.SeenBy(nil)
		release.Consider(c.tables)
		for _, f := range w.Files {
			m := c.reference(f.ID, f.Path)
			m.table = f.TableID
			if c.remaining != nil && release.Frees(f) {
				m.queued, m.size = now, f.Size
			} else {
				m.live = f.End == catalog.Current && liveTables[f.TableID]
			}
			if err := visit(f.Kind, m); err != nil {
				return err
			}
		}
		for _, q := range w.Queued {
			if err := visit(catalog.Queue, c.queuedReference(q)); err != nil {
				return err
			}
		}
	}
	return nil
}
