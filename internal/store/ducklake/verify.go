package ducklake

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// verify makes sure that the data path is this lake's, before anything in it is deleted.
//
// It lists storage between two reads of the catalog. A file that a writer commits meanwhile is
// thus either known by the second read, or was written so lately that only its age protects it.
func (inv *inventory) verify(ctx context.Context, now time.Time) error {
	if inv.verified {
		return nil
	}
	root := inv.storage.root
	inv.listed, inv.strays = 0, nil
	// When applying, the plan has the sizes, and an orphan is looked at again by itself.
	detail := sweep.SizesAndTimes
	if inv.applying || !inv.keepsStrays && !inv.anyIs(usage.inQueue) {
		detail = sweep.KeysOnly
	}
	confirmed := false
	exists, err := inv.storage.List(ctx, root, detail, func(file blob.Object) error {
		inv.listed++
		if inv.markFound(root.At(file.Key), file) {
			confirmed = true
		} else if inv.keepsStrays {
			inv.strays = append(inv.strays, file)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("list %s: %w", root, err)
	}
	unlisted, err := inv.lookForUnlisted(ctx, now)
	const hint = "so nothing is deleted; if the data is elsewhere, say where with data_path or --data-path"
	switch {
	case err != nil:
		return err
	case !exists && unlisted.underRoot:
		return fmt.Errorf("the data path %s does not exist, %s", root, hint)
	case unlisted.missing > 0:
		return fmt.Errorf("storage lacks %d of the lake's live files, such as %s, %s", unlisted.missing, unlisted.example, hint)
	case inv.storage.guessed && !confirmed && !unlisted.foundUnderRoot && (unlisted.underRoot || slices.ContainsFunc(inv.strays, mayBeOrphan)):
		return fmt.Errorf("the catalog's data path is relative, and no file in %s shows that this is the place, so nothing is deleted; "+
			"confirm or correct it with data_path or --data-path", root)
	}
	inv.verified = true
	return inv.refresh(ctx, now)
}

// verifyDataPath is for a stage that goes on to write files and change the catalog.
func (l *Lake) verifyDataPath(ctx context.Context, run retention.Run) error {
	if l.hasRightDataPath {
		return nil
	}
	_, err := l.verifiedInventory(ctx, run.Now, true)
	l.inventory = nil // the stage makes it out of date
	l.hasRightDataPath = err == nil
	return err
}

// markFound notes that a file is in storage, and reports whether the catalog names it.
func (inv *inventory) markFound(place blob.Place, object blob.Object) bool {
	key := sweep.DigestOf(place)
	u, named := inv.files[key]
	if named {
		inv.files[key] = u | isFound
	}
	if u.inQueue() && !inv.applying {
		inv.queuedFiles[key] = storedFile{object.Size, sweep.Written(object)}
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
func (inv *inventory) lookForUnlisted(ctx context.Context, now time.Time) (result unlisted, err error) {
	look := func(references []reference) error {
		places := storekit.Map(references, func(ref reference) blob.Place { return ref.place })
		found, err := inv.storage.Stat(ctx, places)
		for _, ref := range references {
			object, there := found[ref.place]
			isUnderRoot := inv.storage.root.Contains(ref.place)
			result.underRoot = result.underRoot || isUnderRoot
			if there {
				inv.note(ref)
				inv.noteTarget(ref)
				inv.markFound(ref.place, object)
				result.foundUnderRoot = result.foundUnderRoot || isUnderRoot
			} else if ref.live {
				result.missing++
				result.example = ref.place
			}
		}
		return err
	}
	pending := storekit.Chunker[reference]{MaxItems: batchSize, Emit: look}
	// Usually the listing had every file of the inventory, and only those committed since are left to read.
	after := inv.newest
	if inv.anyIs(func(u usage) bool { return !u.found() }) {
		after = nil
	}
	err = inv.eachReference(ctx, after, now, func(_ catalog.FileKind, ref reference) error {
		isReachable := ref.unreachable == nil
		if !isReachable || inv.files[ref.digest].found() {
			return nil
		}
		return pending.Add(ref, 0)
	})
	return result, pending.Finish(err)
}
