package ducklake

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// heldInLooseFiles keeps a file that no snapshot has, if it has the last copy of a held person's row.
//
// A merge or an erasure queues a file whose rows live on in another. That file may go, or a hold on one person would
// keep everybody who has ever shared a file with them. So a row counts only if the catalog's files have none like it.
type heldInLooseFiles struct {
	lake   *Lake
	run    retention.Run
	people sought
	owners looseOwners
	// stored has, for the tables that have been read, a digest of each held row in their files.
	stored map[int64]map[[sha256.Size]byte]bool
	// known has the answers so far.
	known map[blob.Place][]retention.Keeper
}

func (l *Lake) newHeldInLooseFiles(run retention.Run, owners looseOwners) *heldInLooseFiles {
	return &heldInLooseFiles{
		lake: l, run: run, people: newSought(run.HeldPeople), owners: owners,
		stored: map[int64]map[[sha256.Size]byte]bool{}, known: map[blob.Place][]retention.Keeper{},
	}
}

// keepers reads a file, once.
func (h *heldInLooseFiles) keepers(ctx context.Context, f *looseFile) []retention.Keeper {
	keepers, isKnown := h.known[f.place]
	if !isKnown && h.people.Len() > 0 {
		keepers = h.read(ctx, f)
		h.known[f.place] = keepers
	}
	return keepers
}

// keepersOfVersions is for what a bucket keeps of a deleted file.
func (h *heldInLooseFiles) keepersOfVersions(ctx context.Context, old sweep.Old) []retention.Keeper {
	if h == nil {
		return nil
	}
	return h.read(ctx, &looseFile{place: old.Place, versions: old.Versions})
}

func (h *heldInLooseFiles) read(ctx context.Context, f *looseFile) (keepers []retention.Keeper) {
	tables, _ := h.owners.of(f)
	err := f.eachWithRows(ctx, tables, h.people, func(t *personalTable, source *purge.Source, positions *roaring64.Bitmap) error {
		stored, err := h.storedIn(ctx, t)
		if err != nil {
			// It is not this file that is missing, if any is.
			return errors.New(err.Error())
		}
		return t.eachAt(ctx, source, positions, rowReading{asJSON: true}, func(row storedRow) error {
			whose, _ := t.read(h.run.HeldPeople, row.cells)
			hold, isHeld := h.run.Holds.Covering(retention.PersonNames(whose.By, time.Time{})...)
			if isHeld && !stored[sha256.Sum256(row.json)] {
				keepers = []retention.Keeper{retention.Neighbour(hold.Name, "file")}
			}
			return nil
		})
	})
	if err != nil {
		return h.unsearched()
	}
	return keepers
}

// unsearched keeps a file that may have a held person's rows.
func (h *heldInLooseFiles) unsearched() []retention.Keeper {
	var names []string
	for _, hold := range h.run.Holds.All() {
		_, isOnPerson := hold.Who()
		if isOnPerson && !slices.Contains(names, hold.Name) {
			names = append(names, hold.Name)
		}
	}
	return []retention.Keeper{retention.Doubt("hold " + storekit.FirstFew(names) + " is on a person, and the file could not be searched for their rows")}
}

func (h *heldInLooseFiles) storedIn(ctx context.Context, t *personalTable) (map[[sha256.Size]byte]bool, error) {
	if h.stored[t.id()] != nil {
		return h.stored[t.id()], nil
	}
	files, err := catalog.Get(ctx, h.lake.catalog, func(tx catalog.Tx, ctx context.Context) ([]catalog.FileState, error) {
		ids, err := tx.FileIDs(ctx, t.id(), -1)
		if err != nil {
			return nil, err
		}
		return tx.FileStates(ctx, t.Layout.Table, ids)
	})
	digests := map[[sha256.Size]byte]bool{}
	for i := 0; err == nil && i < len(files); i++ {
		err = h.addDigests(ctx, t, files[i], digests)
	}
	if err != nil {
		return nil, err
	}
	h.stored[t.id()] = digests
	return digests, nil
}

func (h *heldInLooseFiles) addDigests(ctx context.Context, t *personalTable, f catalog.FileState, digests map[[sha256.Size]byte]bool) error {
	source := t.Sparse(f)
	defer source.Close()
	positions, err := t.positionsIn(ctx, source, h.people)
	if t.isGone(f, noteMissing(err)) {
		return nil
	}
	if err != nil {
		return err
	}
	return t.eachAt(ctx, source, positions, rowReading{asJSON: true}, func(row storedRow) error {
		digests[sha256.Sum256(row.json)] = true
		return nil
	})
}

// readHeldFiles searches the queued files and the orphans for the routine stages, which then decide without I/O. It is nil without a hold on a person.
func (inv *inventory) readHeldFiles(ctx context.Context, run retention.Run, strays []blob.Object) (*heldInLooseFiles, error) {
	if run.HeldPeople.Len() == 0 {
		return nil, nil
	}
	files := looseFiles{}
	for i, stray := range strays {
		files.at(inv.storage.root.At(stray.Key)).stray = &strays[i]
	}
	var owners looseOwners
	err := inv.catalog.Read(ctx, func(tx catalog.Tx) error {
		snapshots, err := tx.Snapshots(ctx)
		if err != nil {
			return err
		}
		h, err := inv.readHistory(ctx, tx, run, snapshots)
		if err != nil {
			return err
		}
		tables, err := inv.requirePersonalTables(ctx, tx)
		if err != nil {
			return err
		}
		owners = inv.newLooseOwners(tables, h)
		return inv.readQueue(ctx, tx, files)
	})
	if err != nil {
		return nil, err
	}
	held := inv.newHeldInLooseFiles(run, owners)
	for _, f := range files {
		held.keepers(ctx, f)
	}
	return held, ctx.Err()
}

// keepersOf is for a file that readHeldFiles was to search. One that came later waits for the next run.
func (h *heldInLooseFiles) keepersOf(place blob.Place) []retention.Keeper {
	if h == nil {
		return nil
	}
	keepers, isKnown := h.known[place]
	if !isKnown {
		return h.unsearched()
	}
	return keepers
}
