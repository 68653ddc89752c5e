package ducklake

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// In a versioned bucket a deleted file stays as an old version. The catalog forgets the file, so the ledger keeps its fileDates.

// ledgers has one for each of the lake's folders that lies in no other.
func (l *Lake) ledgers(run retention.Run) (ledgers []*sweep.Ledger) {
	folders := storekit.Union([]blob.Place{l.storage.root}, l.owned...)
	for _, folder := range folders {
		isNested := slices.ContainsFunc(folders, func(other blob.Place) bool { return other != folder && other.Contains(folder) })
		if !isNested && !folder.IsLocal() {
			ledgers = append(ledgers, l.storage.Ledger(run, folder))
		}
	}
	return ledgers
}

// freesBytes reports whether every delete of one of the lake's files does.
func (l *Lake) freesBytes(ctx context.Context) bool {
	keepsBytes := func(folder blob.Place) bool { return !l.storage.Versioning(ctx, folder).Frees() }
	return !keepsBytes(l.storage.root) && !slices.ContainsFunc(l.owned, keepsBytes)
}

// marked keeps a batch's files from counting as freed where their bytes stay.
func (l *Lake) marked(ctx context.Context, batch retention.Batch) retention.Batch {
	if l.freesBytes(ctx) {
		return batch
	}
	return batch.FreeingNothing()
}

// recordDeletes enters a batch of the files or the orphans stage in the ledgers.
func (r *fileRules) recordDeletes(ctx context.Context, batch retention.Batch) error {
	if r.freesBytes(ctx) {
		return nil
	}
	for _, ledger := range r.ledgers(r.run) {
		notes := map[string]json.RawMessage{}
		for _, item := range batch.Items {
			place := placeOf(item.ID)
			if !sweep.InAny([]blob.Place{ledger.Folder}, place) {
				continue
			}
			notes[place.Key] = nil
			for _, id := range rowsOf(item) {
				notes[place.Key] = storekit.Encode(queuedFile{r.history.datesOfQueued(id, place.Key, item.Time), item.Time.Unix()})
			}
		}
		if err := ledger.Record(ctx, notes); err != nil {
			return err
		}
	}
	return nil
}

// oldVersion is the finding of a file's old versions, without what the ledger adds. Only a file that was queued has dates.
func (r *fileRules) oldVersion(old sweep.Old) (_ retention.Finding, dates *queuedFile) {
	if json.Unmarshal(old.Note, &dates) != nil || dates == nil {
		f := r.unreferenced(old.Place, 0, lifeOfOrphan(sweep.Written(old.File())))
		f.Keepers = append(f.Keepers, r.others.keepersOfOrphan(old.Place)...)
		return f, nil
	}
	table := dates.Table
	if r.owners.names[table] == nil { // it has been forgotten since, so any hold on a table may be on it
		table = 0
	}
	var current life
	if r.owners.names != nil { // with no holds, the history may not have been read
		current = r.history.lifeOfQueued(dates.fileDates)
	}
	f := r.unreferenced(old.Place, table, current)
	f.Keepers = append(f.Keepers, r.others.keepersOfQueued(old.Place)...)
	if !dates.Replaced && !dates.Purged && !isDeleteFile(old.Place.Key) {
		written := min(dates.Written, old.File().Modified.Unix())
		times := retention.Times{Created: fromUnix(written), LastActivity: fromUnix(written), Deleted: fromUnix(dates.Left)}
		f.Keepers = append(f.Keepers, historyMinimums(r.run).Keepers(times, r.run.Now)...)
	}
	return f, dates
}

func (l *Lake) versionStage() retention.Stage {
	options := l.config.Storage
	if l.job.Direct { // a verb does only what it is named for
		options = blob.Options{}
	}
	return sweep.VersionStage{
		Description: sweep.VersionsInfo(options),
		Storage:     func(context.Context, blob.Place) (*sweep.Storage, error) { return &l.storage.Storage, nil },
		Folders: func(_ context.Context, run retention.Run) (folders []sweep.VersionFolder, err error) {
			newGuard := func(ctx context.Context) (sweep.Guard, error) { return l.guardVersions(ctx, run) }
			for _, ledger := range l.ledgers(run) {
				folders = append(folders, sweep.VersionFolder{Ledger: ledger, Rule: sweep.StageVersions, NewGuard: newGuard})
			}
			return folders, nil
		},
	}
}

func (l *Lake) guardVersions(ctx context.Context, run retention.Run) (sweep.Guard, error) {
	inv, err := l.newInventory(ctx, run.Now, nil)
	if err != nil {
		return sweep.Guard{}, err
	}
	rules, err := inv.readFileRules(ctx, run)
	if err != nil {
		return sweep.Guard{}, err
	}
	return sweep.Guard{Decide: rules.decideVersions}, nil
}

func (r *fileRules) decideVersions(ctx context.Context, files []sweep.Old, items []retention.Item) error {
	if err := r.update(ctx); err != nil {
		return err
	}
	for i, old := range files {
		f, _ := r.oldVersion(old)
		if r.files[sweep.DigestOf(old.Place)].needed() {
			f.Keepers = append(f.Keepers, retention.Doubt("the catalog has the file again, and this is its last copy"))
		}
		f.Keepers = append(f.Keepers, r.held.keepersOfVersions(ctx, old)...)
		items[i], _ = storekit.Decide(r.run, f, items[i])
	}
	return nil
}

// reportOldVersions reports what the lake's buckets keep of its deleted files, whoever deleted them.
func (p *parts) reportOldVersions(ctx context.Context) error {
	for _, ledger := range p.ledgers(p.run) {
		err := ledger.Each(ctx, func(old sweep.Old) error {
			if old.IsOwn || mayBeOrphan(old.File()) {
				p.reportOld(ctx, ledger, old)
			}
			return nil
		})
		if err != nil {
			rules := append(p.job.rulesOnData(), p.rules(StageOrphans)...)
			p.found(sweep.Unlisted(ledger.Folder, cmp.Or(p.query.Name, ledger.Folder.String()), rules))
		}
	}
	return ctx.Err()
}

// reportOld gives the versions the clocks that the file had.
func (p *parts) reportOld(ctx context.Context, ledger *sweep.Ledger, old sweep.Old) {
	f, dates := p.files.oldVersion(old)
	f.Keepers = append(f.Keepers, p.files.held.keepersOfVersions(ctx, old)...)
	ledger.Keep(ctx, &f, old)
	size := old.File().Size
	written := sweep.Written(old.File())
	switch {
	case dates != nil:
		p.reportDeparted(ctx, f, old.Place, *dates, size, oldVersions)
		return
	case old.IsOwn:
		f.Times = retention.Times{Created: written, LastActivity: written, Deleted: written}
		f.Rules = p.rules(StageOrphans)
	default: // its rows were deleted no later than the file
		f = dated(f, written, 0, true)
		f.Times.Deleted = old.Since
		f.Rules = p.rules(StageCompact, StageSnapshots, StageFiles, StageOrphans)
	}
	f.Bytes = &size
	p.reportUnreferenced(ctx, f, old.Place, oldVersions)
}
