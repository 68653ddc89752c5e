package ducklake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

// batchSize keeps a transaction short beside a live writer.
const batchSize = 5000

// longBatchSize is for snapshots and queued files. Each of their batches takes some forty statements, however few its items are.
const longBatchSize = 10_000

// Lake is an open DuckLake. It implements retention.Store.
type Lake struct {
	config  *Config
	catalog *catalog.Catalog
	options catalog.Options
	storage *storage
	// job has its cutoffs filled in from the lake's options.
	job Job
	// owned are the folders outside the data path whose files are the lake's too.
	owned []blob.Place
	peers []retention.Peer
	// remembered is set once the state knows of the lake.
	remembered bool

	// afterExpiry are the snapshots that a planned expiry leaves; nil if it expires none.
	afterExpiry []int64
	// dueIn counts the files that the plan deletes from each partition folder, and plansErasure is set if it takes values out of the catalog.
	dueIn        map[string]int
	plansErasure bool
	outlook      outlook
	// inventory is the stages', and inspected is Inspect's.
	inventory *inventory
	inspected *listing
	// inventoryErr is why takeInventoryDuring failed.
	inventoryErr error
	// footerFaults has, by id, the files whose footers have been read. It is nil for one that can be rewritten.
	footerFaults map[int64]error
	// hasRightDataPath is set once a stage that writes files has verified it.
	hasRightDataPath bool
	withoutHeld      withoutHeldPeople
	// duckDBVersion is set once compaction has found its program.
	duckDBVersion string
	// foundDuckDB is nil until a plan has looked for it.
	foundDuckDB *bool
}

// Open implements retention.Config.
func (c *Config) Open(ctx context.Context, access retention.Access) (retention.Store, error) {
	lake, err := c.OpenLake(ctx, access.Write)
	if err != nil {
		return nil, err
	}
	lake.peers = access.Peers
	return lake, nil
}

// OpenLake opens the catalog. It does not yet touch the data.
func (c *Config) OpenLake(ctx context.Context, write bool) (*Lake, error) {
	cat, err := catalog.Open(ctx, c.Catalog, c.MetadataSchema, write)
	if err != nil {
		return nil, err
	}
	l := &Lake{config: c, catalog: cat, job: c.Job, owned: storekit.Map(c.OwnedPaths, canonicalFolder)}
	if err := l.resolve(ctx); err != nil {
		return nil, errors.Join(err, cat.Close())
	}
	return l, nil
}

func (l *Lake) resolve(ctx context.Context) (err error) {
	l.options, err = catalog.Get(ctx, l.catalog, catalog.Tx.Options)
	if err != nil {
		return err
	}
	l.options = slices.DeleteFunc(l.options, isMarker) // thousands of them would slow the look-up for each table
	// DuckDB reads relative paths from wherever it runs. The catalog's own folder is the best guess at where that was.
	base := filepath.Dir(l.config.Catalog.File)
	if l.config.Catalog.File == "" {
		base, err = os.Getwd()
		if err != nil {
			return err
		}
	}
	recorded, _ := l.options.Global("data_path")
	l.storage = newStorage(recorded, l.config.DataPath, base, l.config.Storage)
	if err := l.checkStorageKeys(ctx, cmp.Or(l.config.DataPath, recorded)); err != nil {
		return fmt.Errorf("storage: %w", err)
	}

	if l.job.Expire != nil && len(l.job.Expire.Versions) == 0 {
		l.job.Expire = new(*l.job.Expire)
		l.job.Expire.OlderThan, err = orOption(l.job.Expire.OlderThan, l.options, "expire_older_than", nil)
	}
	for _, cutoff := range []**keep.Cutoff{&l.job.Cleanup, &l.job.Orphans} {
		if *cutoff != nil && err == nil {
			var filled keep.Cutoff
			filled, err = orOption(**cutoff, l.options, "delete_older_than", new(retention.Span(defaultGrace)))
			*cutoff = &filled
		}
	}
	return err
}

// Close implements retention.Store.
func (l *Lake) Close() error { return errors.Join(l.storage.Close(), l.catalog.Close()) }

// Describe implements retention.Store.
func (l *Lake) Describe(ctx context.Context) (d retention.Description, err error) {
	d.Identity, err = catalog.Get(ctx, l.catalog, catalog.Tx.Identity)
	if err != nil {
		return d, err
	}
	d.Resolved = map[string]string{"resolved data_path": l.storage.root.String(), "format": l.catalog.Format}
	for _, stage := range l.Stages() {
		for _, rule := range stage.Info().Rules {
			if !rule.Harmless { // such a rule has no settings
				d.Resolved["resolved "+rule.Name] = rule.Summary
			}
		}
	}
	d.Now, err = l.catalog.Now(ctx)
	return d, err
}

// Stages implements retention.Store.
func (l *Lake) Stages() []retention.Stage {
	return []retention.Stage{
		personStage{l}, optionStage{l}, rowStage{l}, compactStage{l}, snapshotStage{l},
		fileStage{l}, orphanStage{l}, l.versionStage(), folderStage{l}, scrubStage{l},
	}
}

// info describes a stage. summary is only called for one that the job has.
func (l *Lake) info(stage string, action retention.Action, summary func() string) retention.StageInfo {
	info := retention.StageInfo{Name: stage, Ordered: stage == StageSnapshots, Names: namesOfItem}
	if l.job.has(stage) {
		info.Rules = []retention.Rule{{Name: stage, Action: action, Summary: summary(), Limits: l.job.limits[stage]}}
	}
	return info
}

// namesOfItem gives the names that an item tells by itself. Which tables a snapshot or a file is of,
// and when a queued file was current, only the catalog tells.
func namesOfItem(batch retention.Batch, item retention.Item) retention.Names {
	switch batch.Rule {
	case StageSnapshots:
		return retention.Named(string(item.ID), item.Time)
	case StageCompact:
		return retention.Names{tableName(workOf(item).Table, strings.TrimPrefix(string(item.ID), tablePrefix))}
	case StageOrphans:
		return retention.Named(string(item.ID), item.Time)
	}
	return nil
}

// scan makes a Scan of a function that finds items.
func (l *Lake) scan(stage string, size int, emit retention.Emit, find func(*storekit.Batcher) error) error {
	if err := l.catalog.CheckFormat(); err != nil {
		return err
	}
	out := &storekit.Batcher{Batch: retention.Batch{Rule: stage}, Size: size, Emit: emit}
	return out.Finish(find(out))
}

// Features implements retention.Store.
func (l *Lake) Features() retention.Features {
	return retention.Features{
		CheckHold:   l.checkHold,
		Enforce:     l.addMarkers,
		Bypass:      holdBypass,
		Lift:        l.removeMarkers,
		Markers:     l.markers,
		NameRecords: l.nameRecords,
		StoredNames: l.storedNames,
		Lifetimes:   l.lifetimes,
		Find:        l.findPeople,
		FindText:    l.findText,
		Trace:       l.trace,
		Diagnose:    l.checkRights,
		Recover:     l.removeScratch,
		Finish:      l.finish,
		Spread:      l.spread(),
	}
}
