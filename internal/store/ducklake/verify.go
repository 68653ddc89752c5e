package ducklake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// verify makes sure that the data path is this lake's, before anything in it is deleted.
//
// It lists storage between two reads of the catalog. A file that a writer commits meanwhile is
// thus either known by the second read, or was written so lately that only its age protects it.
func (c *inventory) verify(ctx context.Context, now time.Time) error {
	if c.verified {
		return nil
	}
	root := c.storage.root
	c.listed, c.strays = 0, nil
	// When applying, the plan has the sizes, and an orphan is looked at again by itself.
	detail := sweep.SizesAndTimes
	if c.applying || !c.keepsStrays && !c.anyIs(usage.inQueue) {
		detail = sweep.KeysOnly
	}
	confirmed := false
	exists, err := c.storage.List(ctx, root, detail, func(file blob.Object) error {
		c.listed++
		if c.markFound(root.At(file.Key), file) {
			confirmed = true
		} else if c.keepsStrays {
			c.strays = append(c.strays, file)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("list %s: %w", root, err)
	}
	unlisted, err := c.lookForUnlisted(ctx, now)
	const hint = "so nothing is deleted; if the data is elsewhere, say where with data_path or --data-path"
	switch {
	case err != nil:
		return err
	case !exists && unlisted.underRoot:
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

// markFound notes that a file is in storage, and reports whether the catalog names it.
func (c *inventory) markFound(place blob.Place, object blob.Object) bool {
	key := digestOf(place)
	u, named := c.files[key]
	if named {
		c.files[key] = u | isFound
	}
	if u.inQueue() && !c.applying {
		c.queuedFiles[key] = storedFile{object.Size, sweep.Written(object)}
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
func (c *inventory) lookForUnlisted(ctx context.Context, now time.Time) (result unlisted, err error) {
	var references []reference
	look := func() error {
		places := make([]blob.Place, len(references))
		for i, m := range references {
			places[i] = m.place
		}
		found, err := c.storage.Stat(ctx, places)
		for _, m := range references {
			object, there := found[m.place]
			isUnderRoot := c.storage.root.Contains(m.place)
			result.underRoot = result.underRoot || isUnderRoot
			if there {
				c.note(m)
				c.noteTarget(m)
				c.markFound(m.place, object)
				result.foundUnderRoot = result.foundUnderRoot || isUnderRoot
			} else if m.live {
				result.missing++
				result.example = m.place
			}
		}
		references = nil
		return err
	}
	// Usually the listing had every file of the inventory, and only those committed since are left to read.
	after := c.newest
	if c.anyIs(func(u usage) bool { return !u.found() }) {
		after = nil
	}
	err = c.eachReference(ctx, after, now, func(_ catalog.FileKind, m reference) error {
		isReachable := m.unreachable == nil
		if !isReachable || c.files[digestOf(m.place)].found() {
			return nil
		}
		references = append(references, m)
		if len(references) < batchSize {
			return nil
		}
		return look()
	})
	return result, errors.Join(err, look())
}
