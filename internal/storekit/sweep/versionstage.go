package sweep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// StageVersions names a kind's VersionStage, and its one rule. The dot keeps it apart from the rules that users name.
const StageVersions = "storage.versions"

const versionBatchSize = 1000

// VersionStage deletes the old versions of the files that are in a Ledger.
// A batch's Scope is the address of a folder, and its items' IDs are keys relative to that.
type VersionStage struct {
	Description retention.StageInfo
	// Folders are those whose old versions may go in this run.
	Folders func(ctx context.Context, run retention.Run) ([]VersionFolder, error)
	// Storage reaches a folder, also one that has left Folders. It returns none where the policy no longer says how.
	Storage func(ctx context.Context, folder blob.Place) (*Storage, error)
}

// VersionFolder is one folder of a store.
type VersionFolder struct {
	*Ledger
	Rule  string
	Facts map[string]string
	// Has, if set, picks the store's files in a folder that it shares.
	Has func(Old) bool
	// NewGuard is called only once some version is past its window.
	NewGuard func(ctx context.Context) (Guard, error)
	// Contain, if set, may turn the folder's error into a note, so that the others go on.
	Contain func(error) error
}

// Guard is what the kind knows of holds, obligations and references. An old version is the last copy of its data.
type Guard struct {
	// Decide marks the items that are held or blocked. It gets a batch's files and their items, in the order of their keys.
	Decide func(ctx context.Context, files []Old, items []retention.Item) error
	// Close may be nil.
	Close func() error
}

// VersionsInfo describes the stage of a store with the given storage keys.
func VersionsInfo(options blob.Options) retention.StageInfo {
	info := retention.StageInfo{Name: StageVersions}
	olderThan := options.Versions.OlderThan
	if olderThan != nil {
		summary := fmt.Sprintf("old versions of the files that keeptil deleted more than %s ago", olderThan)
		info.Rules = []retention.Rule{{Name: StageVersions, Action: retention.Delete, Summary: summary}}
	}
	return info
}

// Info implements retention.Stage.
func (s VersionStage) Info() retention.StageInfo { return s.Description }

// Scan implements retention.Stage.
func (s VersionStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	folders, err := s.Folders(ctx, run)
	if err != nil {
		return err
	}
	for _, folder := range folders {
		decider := &versionDecider{VersionFolder: folder}
		err := errors.Join(decider.scan(ctx, emit), decider.close())
		if err != nil && folder.Contain != nil {
			err = folder.Contain(err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// versionDecider says what becomes of the old versions in one folder.
type versionDecider struct {
	VersionFolder
	guard *Guard
}

func (d *versionDecider) scan(ctx context.Context, emit retention.Emit) error {
	batch := d.versioning(ctx).markVersions(retention.Batch{Rule: d.Rule, Scope: d.Folder.String(), Facts: d.Facts})
	var files []Old
	flush := func() error {
		items, err := d.decide(ctx, files)
		if err != nil || len(files) == 0 {
			return err
		}
		batch.Covered = int64(len(files))
		files = nil
		return emit(batch.With(items))
	}
	err := d.Each(ctx, func(old Old) error {
		if d.Has == nil || d.Has(old) {
			files = append(files, old)
		}
		if len(files) < versionBatchSize {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// decide returns an item for each file whose window is over.
func (d *versionDecider) decide(ctx context.Context, files []Old) (items []retention.Item, err error) {
	var due []Old
	for _, old := range files {
		deletable := blob.History{Versions: old.Deletable()}
		if !old.IsOwn || len(deletable.Versions) == 0 {
			continue
		}
		var f retention.Finding
		d.Keep(ctx, &f, old)
		id := retention.ID(strings.TrimPrefix(old.Place.Key, d.Folder.Key))
		item := retention.Item{ID: id, Version: deletable.Versions[0].ID, Time: old.Since, Bytes: new(deletable.Bytes())}
		item, selected := storekit.Decide(d.run, f, item)
		if selected {
			due = append(due, old)
			items = append(items, item)
		}
	}
	if len(items) == 0 {
		return nil, nil
	}
	if d.guard == nil {
		guard, err := d.NewGuard(ctx)
		if err != nil {
			return nil, err
		}
		d.guard = &guard
	}
	return items, d.guard.Decide(ctx, due, items)
}

func (d *versionDecider) close() error {
	if d == nil || d.guard == nil || d.guard.Close == nil {
		return nil
	}
	return d.guard.Close()
}

func (s VersionStage) files(ctx context.Context, batch retention.Batch) (Files, error) {
	folder, err := blob.Locate(batch.Scope, "/")
	if err != nil {
		return Files{}, err
	}
	storage, err := s.Storage(ctx, folder)
	if err != nil || storage == nil {
		return Files{}, err
	}
	return storage.Under(folder), nil
}

// Look takes a version that is now soft-deleted for deleted. Inspect still reports it.
func (s VersionStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	files, err := s.files(ctx, batch)
	if err != nil || files.Storage == nil {
		return batch, err
	}
	histories, err := files.Storage.Histories(ctx, files.Places(batch))
	return batch.Keep(func(item retention.Item) bool {
		return len(Old{Versions: OldVersions(histories[files.Locate(item.ID)])}.Deletable()) > 0
	}), err
}

// Open implements retention.Stage.
func (s VersionStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	folders, err := s.Folders(ctx, run)
	a := &versionApplier{folders: folders}
	return retention.Applier{Check: a.check, Act: a.act, Close: func(context.Context) error { return a.decider.close() }}, err
}

type versionApplier struct {
	folders []VersionFolder
	// decider is that of the batch that was checked last, and checked are that batch's files as they were then.
	decider *versionDecider
	checked map[blob.Place]Old
}

func (a *versionApplier) check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	i := slices.IndexFunc(a.folders, func(folder VersionFolder) bool { return folder.Folder.String() == batch.Scope })
	if i < 0 {
		return batch.With(nil), nil
	}
	folder := a.folders[i]
	if a.decider == nil || a.decider.Ledger != folder.Ledger {
		earlier := a.decider
		a.decider = &versionDecider{VersionFolder: folder}
		if err := earlier.close(); err != nil {
			return batch, err
		}
	}
	places := folder.Storage.Under(folder.Folder).Places(batch)
	slices.SortFunc(places, func(a, b blob.Place) int { return strings.Compare(a.Key, b.Key) })
	files, err := folder.Find(ctx, places)
	if err != nil {
		return batch, err
	}
	a.checked = map[blob.Place]Old{}
	for _, old := range files {
		a.checked[old.Place] = old
	}
	planned := map[retention.ID]string{}
	for _, item := range batch.Items {
		planned[item.ID] = item.Version
	}
	items, err := a.decider.decide(ctx, files)
	batch = batch.With(items).Keep(func(item retention.Item) bool { return item.Version == planned[item.ID] })
	return folder.versioning(ctx).markVersions(batch), err
}

func (a *versionApplier) act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	storage := a.decider.Storage
	var files []Old
	for _, place := range storage.Under(a.decider.Folder).Places(batch) {
		files = append(files, a.checked[place])
	}
	return batch, storage.DeleteOld(ctx, files)
}
