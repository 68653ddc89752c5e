package ducklake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// verify makes sure that the data path is this lake's, before anything in it is deleted.
//
// It lists storage between two reads of the catalog. A file that a writer commits meanwhile is
// thus either known by the second read, or was written so lately that only its age protects it.
func (c *census) verify(ctx context.Context, now time.Time) error {
	if c.verified {
		return nil
	}
	root := c.storage.root
	bucket, err := c.storage.bucket(ctx, root)
	if err != nil {
		return err
	}
	c.listed, c.strays, c.sizes = 0, nil, map[digest]int64{}
	confirmed, absent := false, false
	listing := bucket.List(ctx, root.Key)
	// When applying, the plan has the sizes, and an orphan is looked at again by itself.
	if c.applying || c.job.Orphans == nil && !c.anyIs(usage.unsized) {
		listing = blob.Keys(ctx, bucket, root.Key)
	}
	for object, err := range listing {
		if absent = errors.Is(err, fs.ErrNotExist); absent {
			break
		} else if err != nil {
			return fmt.Errorf("list %s: %w", root, err)
		}
		c.listed++
		if c.saw(root.At(object.Key), object) {
			confirmed = true
		} else if c.job.Orphans != nil {
			c.strays = append(c.strays, object)
		}
	}
	unlisted, err := c.lookForUnlisted(ctx, now)
	const hint = "so nothing is deleted; if the data is elsewhere, say where with data_path or --data-path"
	switch {
	case err != nil:
		return err
	case absent && unlisted.underRoot:
		return fmt.Errorf("the data path %s does not exist, %s", root, hint)
	case unlisted.missing > 0:
		return fmt.Errorf("storage lacks %d of the lake's live files, such as %s, %s", unlisted.missing, unlisted.example, hint)
	case c.storage.guessed && !confirmed && !unlisted.foundUnderRoot && (unlisted.underRoot || slices.ContainsFunc(c.strays, mayBeOrphan)):
		return fmt.Errorf("the catalog's data path is relative, and no file in %s shows that this is the place, so nothing is deleted; "+
			"confirm or correct it with data_path or --data-path", root)
	}
	c.verified = true
	return c.refresh(ctx, now)
}

// saw notes that a file is in storage, and reports whether the catalog names it.
func (c *census) saw(place blob.Place, object blob.Object) bool {
	key := digestOf(place)
	u, named := c.files[key]
	if named {
		c.files[key] = u | isFound
	}
	if u.unsized() && !c.applying {
		c.sizes[key] = object.Size
	}
	return named
}

// unlisted sums up the named files that the listing did not have.
type unlisted struct {
	underRoot, foundUnderRoot bool
	// missing counts the live ones that are nowhere.
	missing int
	example blob.Place
}

// lookForUnlisted asks for them one by one: they may lie outside the data path, or behind a link.
func (c *census) lookForUnlisted(ctx context.Context, now time.Time) (result unlisted, err error) {
	var mentions []mention
	look := func() error {
		places := make([]blob.Place, len(mentions))
		for i, m := range mentions {
			places[i] = m.place
		}
		found, err := c.storage.stat(ctx, places)
		for _, m := range mentions {
			object, there := found[m.place]
			if result.underRoot = result.underRoot || c.storage.root.Contains(m.place); there {
				c.note(m)
				c.noteTarget(m)
				c.saw(m.place, object)
				result.foundUnderRoot = result.foundUnderRoot || c.storage.root.Contains(m.place)
			} else if m.live {
				result.missing, result.example = result.missing+1, m.place
			}
		}
		mentions = nil
		return err
	}
	// Usually the listing had every file of the census, and only those committed since are left to read.
	after := c.newest
	if c.anyIs(func(u usage) bool { return !u.found() }) {
		after = nil
	}
	err = c.eachMention(ctx, after, now, func(_ catalog.FileKind, m mention) error {
		if reachable := m.unreachable == nil; !reachable || c.files[digestOf(m.place)].found() {
			return nil
		}
		if mentions = append(mentions, m); len(mentions) < batchSize {
			return nil
		}
		return look()
	})
	return result, errors.Join(err, look())
}
