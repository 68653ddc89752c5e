package session

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// archiveVersionsStage deletes the old versions of the segments that keeptil has deleted.
const archiveVersionsStage = ExpiryStage + ".versions"

// IsArchiveStage reports whether a stage works on a store's segments, and not on the store.
func IsArchiveStage(stage string) bool {
	return slices.Contains([]string{ExpiryStage, archiveVersionsStage, mergeStage, ArchiveErasureStage, oldErasureStage}, stage)
}

func versionsRule(archive string) string { return expiryRule(archive) + ".versions" }

func (s *Session) archiveVersions() retention.Stage {
	info := retention.StageInfo{Name: archiveVersionsStage}
	for _, a := range s.versioned {
		summary := fmt.Sprintf("old versions of the segments that keeptil deleted from archive %s more than %s ago", a.Name, a.Options.Versions.OlderThan)
		info.Rules = append(info.Rules, retention.Rule{Name: versionsRule(a.Name), Action: retention.Delete, Summary: summary})
	}
	return sweep.VersionStage{Description: info, Folders: s.versionFolders, Storage: s.storageAt}
}

func (s *Session) storageAt(ctx context.Context, folder blob.Place) (*sweep.Storage, error) {
	i := slices.IndexFunc(s.Policy.Archives, func(a policy.Archive) bool { return a.Place == folder })
	if i < 0 {
		return nil, nil
	}
	a, err := s.archive(ctx, s.Policy.Archives[i].Name)
	if err != nil {
		return nil, err
	}
	return a.Storage(), nil
}

func (s *Session) versionFolders(ctx context.Context, run retention.Run) (folders []sweep.VersionFolder, err error) {
	for _, config := range s.versioned {
		// As with expiry, apply must still enforce holds and rescue data.
		contain := func(err error) error {
			run.Failf("archive_unread", "%v", err)
			return nil
		}
		a, err := s.archive(ctx, config.Name)
		if err != nil {
			_ = contain(err)
			continue
		}
		guard := versionGuard{segmentDecider: s.newSegmentDecider(ctx, run), archive: a, ledger: s.LedgerOf(run, a)}
		folders = append(folders, sweep.VersionFolder{
			Ledger: guard.ledger, Rule: versionsRule(a.Name), Facts: map[string]string{"archive": a.Name}, Contain: contain,
			Has:      func(old sweep.Old) bool { return s.ownsOldFile(a, old) },
			NewGuard: func(context.Context) (sweep.Guard, error) { return sweep.Guard{Decide: guard.decide}, nil },
		})
	}
	return folders, nil
}

// ownsOldFile goes by the ledger's note, since several stores can share an archive.
func (s *Session) ownsOldFile(a *archive.Archive, old sweep.Old) bool {
	return old.IsOwn && s.ownsOld(archive.OldSegment{Archive: a, Deleted: archive.NoteOf(old)})
}

type versionGuard struct {
	*segmentDecider
	archive *archive.Archive
	ledger  *sweep.Ledger
}

// decide gives both files of a segment the same fate, even where a batch has only one of them.
func (g versionGuard) decide(ctx context.Context, files []sweep.Old, items []retention.Item) error {
	names := storekit.Map(files, func(old sweep.Old) string { return g.archive.SegmentAt(old.Place) })
	segments, err := g.findOld(ctx, g.ledger, g.archive, slices.Compact(slices.Clone(names)))
	if err != nil {
		return err
	}
	needs := map[string][]retention.Keeper{}
	for _, segment := range segments {
		needs[segment.Segment], err = g.needsOld(ctx, segment)
		if err != nil {
			return err
		}
	}
	for i, name := range names {
		keepers := needs[name]
		hold := slices.IndexFunc(keepers, func(keeper retention.Keeper) bool { return keeper.Kind == retention.ByHold })
		if hold >= 0 {
			items[i] = items[i].Hold(keepers[hold].Name)
		} else if len(keepers) > 0 {
			items[i] = items[i].Block(storekit.Reason(g.run, keepers[0]))
		}
	}
	return nil
}

// findOld returns those of some segments that have old versions.
func (s *Session) findOld(ctx context.Context, ledger *sweep.Ledger, a *archive.Archive, names []string) ([]archive.OldSegment, error) {
	files, err := ledger.Find(ctx, a.Places(names...))
	if err != nil {
		return nil, err
	}
	return s.describeOld(ctx, a, files)
}
