package ducklake

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// census knows every file that the catalog names, and which of them are in storage.
type census struct {
	*Lake
	files  map[digest]usage
	tables catalog.Tables
	newest catalog.Seen

	// applying is set by a stage that acts, for which verify need not learn sizes.
	applying bool

	// others are set by readOthers.
	others       otherLakes
	othersListed bool

	// The rest is set by verify.
	verified bool
	listed   int64
	// sizes has those of the unsized files.
	sizes map[digest]int64
	// strays are the files under the data path that the catalog did not name.
	strays []blob.Object
}

// usage is what is known of one file. There is one for each file of the lake, so it is packed:
// some flags, and above them when the file last entered the deletion queue, in microseconds.
type usage int64

const (
	// isNeeded is set if some snapshot that stays has the file, isFound if storage has, and isUnsized if a row of the queue has.
	isNeeded = 1 << iota
	isFound
	isUnsized
	flagBits = iota
)

func (u usage) needed() bool  { return u&isNeeded != 0 }
func (u usage) found() bool   { return u&isFound != 0 }
func (u usage) unsized() bool { return u&isUnsized != 0 }
func (u usage) queued() int64 { return int64(u >> flagBits) }

// mention is one catalog row that names a file.
type mention struct {
	id    int64
	place blob.Place
	// unreachable is set for storage that keeptil cannot reach, where place is only a name.
	unreachable error
	// outside is set for a file that is not under the data path.
	outside bool
	// live is set if the newest snapshot has the file. queued is zero unless it is in the queue, or about to be.
	live   bool
	queued time.Time
	// size is what the catalog says. A row of the queue says nothing.
	size    int64
	unsized bool
}

// takeCensus reads the catalog once for each opening of the lake. now is when a planned expiry would queue its files.
func (l *Lake) takeCensus(ctx context.Context, now time.Time) (*census, error) {
	if l.census != nil {
		return l.census, nil
	}
	c := &census{Lake: l, files: map[digest]usage{}, newest: catalog.Seen{}}
	if l.storage.rootErr != nil {
		return nil, l.storage.rootErr
	}
	if err := c.readNew(ctx, now, false); err != nil {
		return nil, err
	}
	l.census = c
	return c, nil
}

// refresh adds the files that writers have committed since the last read.
func (c *census) refresh(ctx context.Context, now time.Time) error { return c.readNew(ctx, now, true) }

// noteAdded is refresh for the files that are in use, and so spares reading the whole queue. The next refresh reads them again.
func (c *census) noteAdded(ctx context.Context) error {
	return c.catalog.EachAdded(ctx, c.newest, func(f catalog.File) error {
		m := c.mention(f.ID, f.Path)
		c.note(m)
		c.noteTarget(m)
		return nil
	})
}

func (c *census) readNew(ctx context.Context, now time.Time, followLinks bool) error {
	newest := map[catalog.FileKind]int64{}
	err := c.eachMention(ctx, c.newest, now, func(kind catalog.FileKind, m mention) error {
		newest[kind] = max(newest[kind], m.id+1)
		if c.note(m); followLinks {
			c.noteTarget(m)
		}
		return nil
	})
	for kind, after := range newest {
		if err == nil { // a read that was cut short must be done again from the same place
			c.newest[kind] = after - 1
		}
	}
	return err
}

func (c *census) note(m mention) {
	key := digestOf(m.place)
	u := c.files[key]
	if m.queued.IsZero() {
		u |= isNeeded
	} else if later := m.queued.UnixMicro() - u.queued(); later > 0 {
		u += usage(later) << flagBits
	}
	if m.unsized {
		u |= isUnsized
	}
	c.files[key] = u
}

// sizeOf is what deleting a file would free.
func (c *census) sizeOf(m mention) int64 {
	if key := digestOf(m.place); m.unsized || !c.files[key].found() {
		return c.sizes[key]
	}
	return m.size
}

func (c *census) anyIs(is func(usage) bool) bool {
	for _, u := range c.files {
		if is(u) {
			return true
		}
	}
	return false
}

// noteTarget protects the file that a needed link points to.
func (c *census) noteTarget(m mention) {
	if !m.place.IsLocal() || !m.queued.IsZero() {
		return
	}
	if target, err := filepath.EvalSymlinks(m.place.Key); err == nil {
		m.place.Key = target
		c.note(m)
	}
}

func (c *census) mention(id int64, p catalog.Path) mention {
	place, err := c.storage.locate(p)
	if err != nil {
		place = blob.Place{Scheme: "unreachable", Key: withoutCredentials(p.Text)}
	}
	// A link can lead a folder of the lake's elsewhere, and it is the lake's still.
	inside := p.Relative && !strings.Contains(p.Text, "../") || c.storage.root.Contains(place)
	return mention{id: id, place: place, unreachable: err, outside: !inside}
}

// eachMention visits the files that come after what was seen. Nil means all.
func (c *census) eachMention(ctx context.Context, seen catalog.Seen, now time.Time, visit func(catalog.FileKind, mention) error) error {
	release := catalog.NewRelease(c.remaining)
	for w, err := range c.catalog.Windows(ctx, seen) {
		if err != nil {
			return err
		}
		c.tables = w.Tables
		liveTables := c.tables.SeenBy(nil)
		release.Consider(c.tables)
		for _, f := range w.Files {
			m := c.mention(f.ID, f.Path)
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
			m := c.mention(q.FileID, q.Path)
			m.queued, m.unsized = q.Since, true
			if err := visit(catalog.Queue, m); err != nil {
				return err
			}
		}
	}
	return nil
}
