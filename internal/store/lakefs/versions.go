package lakefs

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// In a versioned bucket a file that gc deletes stays as an old version. The commits still name it, so they tell what holds it.

func (n *namespace) ledger(run retention.Run) *sweep.Ledger {
	return n.storage.Ledger(run, n.at(dataFolder))
}

func (n *namespace) versioning(ctx context.Context) sweep.Versioning {
	return n.storage.Versioning(ctx, n.at(dataFolder))
}

// recordDeletes enters one of gc's batches in the ledger.
func (m *mark) recordDeletes(ctx context.Context, batch retention.Batch) error {
	notes := make(map[string]json.RawMessage, len(batch.Items))
	for _, place := range m.namespace.files().Places(batch) {
		notes[place.Key] = nil
	}
	return m.namespace.ledger(m.run).Record(ctx, notes)
}

// fileOf gives old versions as the file that they were, with a key that is relative to the namespace.
func (n *namespace) fileOf(old sweep.Old) blob.Object {
	file := old.File()
	file.Key = strings.TrimPrefix(file.Key, n.place.Key)
	return file
}

func (s *store) versionStage() retention.Stage {
	options := s.config.Storage.Options
	if s.config.forVerb { // a verb does only what it is named for
		options = blob.Options{}
	}
	return sweep.VersionStage{
		Description: sweep.VersionsInfo(options),
		Storage:     func(context.Context, blob.Place) (*sweep.Storage, error) { return &s.storage, nil },
		Folders:     s.versionFolders,
	}
}

func (s *store) versionFolders(_ context.Context, run retention.Run) (folders []sweep.VersionFolder, err error) {
	for _, r := range s.selected {
		place, err := s.config.Storage.locate(r.Namespace)
		if err != nil || r.ReadOnly { // gc says so
			continue
		}
		folders = append(folders, sweep.VersionFolder{
			Ledger: s.storage.Ledger(run, place.At(place.Key+dataFolder)), Rule: sweep.StageVersions, Facts: map[string]string{"repository": r.Name},
			NewGuard: func(ctx context.Context) (sweep.Guard, error) { return s.guardVersions(ctx, run, r) },
			Contain:  func(err error) error { return r.contain(run, sweep.StageVersions, repositoryError{err}) },
		})
	}
	return folders, nil
}

func (s *store) guardVersions(ctx context.Context, run retention.Run, r *repository) (sweep.Guard, error) {
	m, err := s.newMark(ctx, run, r)
	if err != nil {
		return sweep.Guard{}, err
	}
	if err := m.build(ctx); err != nil {
		return sweep.Guard{}, errors.Join(err, m.close())
	}
	return sweep.Guard{Decide: m.decideVersions, Close: m.close}, nil
}

// decideVersions keeps the versions of each file that gc would not delete today.
func (m *mark) decideVersions(ctx context.Context, files []sweep.Old, items []retention.Item) error {
	if _, err := m.update(ctx); err != nil {
		return err
	}
	claims := m.claims.Cursor()
	for i, old := range files {
		file := m.namespace.fileOf(old)
		value, _, err := claims.Get([]byte(file.Key))
		if err != nil {
			return err
		}
		asFile, selected := m.decide(file, unpack(value))
		switch {
		case !selected:
			items[i] = items[i].Block("gc would keep the file today, and this is its last copy")
		case asFile.Status != retention.Due:
			items[i].Status = asFile.Status
			items[i].Reason = asFile.Reason
		}
	}
	return nil
}

// readOldVersions comes after the listing, so that a file which is deleted meanwhile is seen in one of the two.
func (t *tracer) readOldVersions(ctx context.Context) {
	t.ledger = t.namespace.ledger(t.run)
	t.old = map[string]sweep.Old{}
	t.oldErr = t.ledger.Each(ctx, func(old sweep.Old) error {
		file := t.namespace.fileOf(old)
		_, isBack := old.History.Current()
		if isBack { // lakeFS never overwrites a file, so the one that is there has the same data, and is reported
			return nil
		}
		t.old[file.Key] = old
		return t.listing.add(old.File())
	})
}

// asOldVersion corrects the finding of a file of which only old versions are left.
func (t *tracer) asOldVersion(ctx context.Context, f *retention.Finding, key string) {
	old, isOld := t.old[key]
	if !isOld {
		return
	}
	t.ledger.Keep(ctx, f, old)
	f.Keepers = storekit.Union(nil, f.Keepers...)
}
