package ducklake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// otherLake is a lake that may name files which this one would delete.
type otherLake struct {
	id LakeID
	// name is for people.
	name string
	// config is nil for a store of the policy whose variables are not set, which has only its name in store.
	config *Config
	store  string
	// base and lacksSecret come from the memo of a lake that is only remembered, and lastSeen from any memo.
	base        string
	lacksSecret bool
	lastSeen    catalog.Fingerprint
	// places are its data path and its owned paths. There are none while they are not known.
	places []blob.Place

	// inventory has the files that it names. Of a lake in another place, those are only the files outside its data path.
	inventory inventory
	// isSelf is set for this very lake, at another address.
	isSelf bool
	// doubtful is set if the last try to read it failed.
	doubtful bool
	// holds are the names in its markers.
	holds []string
}

// otherLakes are all that keeptil knows of.
type otherLakes []*otherLake

// readOthers learns which files the other lakes name. It can be called again, and then adds what they have committed since.
func (inv *inventory) readOthers(ctx context.Context, run retention.Run) (err error) {
	if !inv.othersListed {
		inv.others, err = inv.listOtherLakes(ctx, run)
		if err != nil {
			return err
		}
		inv.othersListed = true
	}
	if len(inv.others) == 0 {
		return nil
	}
	self, err := catalog.Get(ctx, inv.catalog, catalog.Tx.Fingerprint)
	if err != nil {
		return err
	}
	for _, other := range inv.others {
		err := other.read(ctx, inv.Lake, self, run)
		other.isSelf = other.isSelf || err != nil && other.hasMoved(self, err)
		doubtful := err != nil && !other.isSelf && !slices.Contains(inv.config.IgnoreLakes, other.id)
		if doubtful && !other.doubtful && (len(other.places) == 0 || other.overlaps(inv.Lake)) {
			run.Warnf("other_lake", "Files that %s may use will stay, since it cannot be read (%v). Make it readable, or add %s to ignore_lakes if it is gone for good.",
				other.name, err, other.id)
		}
		other.doubtful = doubtful
	}
	inv.others = slices.DeleteFunc(inv.others, func(o *otherLake) bool { return o.isSelf })
	return ctx.Err()
}

// hasMoved reports whether a lake that cannot be read is this one, at an address that it had before.
func (o *otherLake) hasMoved(self catalog.Fingerprint, err error) bool {
	fileIsGone := o.config != nil && o.config.Catalog.File != "" && errors.Is(err, fs.ErrNotExist)
	return o.lastSeen.Lake == self.Lake && (o.lastSeen.Database == self.Database || fileIsGone)
}

func (o *otherLake) overlaps(l *Lake) bool {
	return sweep.Overlap(o.places, append([]blob.Place{l.storage.root}, l.owned...))
}

// read keeps the catalog open no longer than it must, since a DuckDB file lets no writer in meanwhile.
func (o *otherLake) read(ctx context.Context, ours *Lake, self catalog.Fingerprint, run retention.Run) (err error) {
	switch {
	case o.config == nil:
		return errors.New("a variable in its settings is not set")
	case o.config.Catalog.Dialect == "":
		return errors.New("its address is not valid")
	case o.lacksSecret && !o.overlaps(ours): // a login that is bound to fail is not worth a try in every run
		return errors.New("keeptil keeps no passwords")
	}
	lake, err := o.config.OpenLake(ctx, false)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lake.Close()) }()
	if o.base != "" {
		lake.storage.base = o.base
	}
	fingerprint, err := catalog.Get(ctx, lake.catalog, catalog.Tx.Fingerprint)
	o.isSelf = err == nil && fingerprint == self
	if err != nil || o.isSelf {
		return err
	}
	if lake.storage.rootErr == nil {
		o.addPlaces(lake.storage.root.String(), o.config.OwnedPaths)
	}
	markers, err := lake.markers(ctx)
	if err != nil {
		return err
	}
	o.holds = storekit.Map(markers, func(m retention.Marker) string { return m.Name })
	return o.readFiles(ctx, lake, o.overlaps(ours), run)
}

func (o *otherLake) readFiles(ctx context.Context, lake *Lake, overlaps bool, run retention.Run) error {
	inv := &o.inventory
	if inv.Lake == nil {
		inv.files, inv.newest = map[sweep.Digest]usage{}, catalog.Seen{}
	}
	inv.Lake = lake
	if overlaps {
		// A format that we do not know could name files in ways that we do not see.
		return errors.Join(inv.refresh(ctx, run.Now), lake.catalog.CheckFormat())
	}
	isInside := func(table catalog.Table) bool {
		dir, err := lake.storage.locate(table.Dir)
		return err != nil || lake.storage.root.Contains(dir)
	}
	return lake.catalog.EachOutside(ctx, isInside, inv.noteNeeded)
}

// name reports whether any of the lakes names a file, if only in its deletion queue.
func (lakes otherLakes) name(place blob.Place) bool {
	return slices.ContainsFunc(lakes, func(o *otherLake) bool {
		_, named := o.inventory.files[sweep.DigestOf(place)]
		return named
	})
}

// share reports whether a place is also in the data path of one of the lakes.
func (lakes otherLakes) share(place blob.Place) bool {
	return slices.ContainsFunc(lakes, func(o *otherLake) bool { return sweep.InAny(o.places, place) })
}

// keepersOfQueued keeps a file that this lake is done with, if another lake uses it or may.
func (lakes otherLakes) keepersOfQueued(place blob.Place) (keepers []retention.Keeper) {
	for _, o := range lakes {
		switch {
		case o.inventory.files[sweep.DigestOf(place)].needed():
			keepers = append(keepers, retention.Doubt(o.name+" still uses the file"))
		case o.doubtful && sweep.InAny(o.places, place):
			keepers = append(keepers, o.unreadable())
		}
	}
	return keepers
}

// keepersOfOrphan keeps a file that no lake is seen to name, if it may be another lake's. Nothing says that
// an orphan was ever this lake's, so a lake whose place is not known could have it too.
func (lakes otherLakes) keepersOfOrphan(place blob.Place) (keepers []retention.Keeper) {
	for _, o := range lakes {
		switch {
		case o.doubtful && (len(o.places) == 0 || sweep.InAny(o.places, place)):
			keepers = append(keepers, o.unreadable())
		case len(o.holds) > 0 && sweep.InAny(o.places, place):
			keepers = append(keepers, retention.Doubt(o.name+" shares the folder, and its hold "+storekit.FirstFew(o.holds)+" may cover the file"))
		}
	}
	return keepers
}

func (o *otherLake) unreadable() retention.Keeper {
	return retention.Doubt(fmt.Sprintf("%s may use the file, and cannot be read; if it is gone for good or keeps its files elsewhere, name %s in ignore_lakes or --ignore-lake", o.name, o.id))
}
