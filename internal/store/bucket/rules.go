package bucket

import (
	"context"
	"fmt"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func (s *store) objects() stage {
	info := retention.StageInfo{Name: objectsStage}
	for _, r := range s.Objects {
		summary := strings.TrimSuffix(fmt.Sprintf("objects that match %s, older than %s, but for %s", r.Match, r.OlderThan, r.Rules()), ", but for ")
		info.Rules = append(info.Rules, retention.Rule{Name: r.Name, Action: actionThat(s.versioning.Frees()), Summary: summary, Limits: r.Limits})
	}
	covered := func(ctx context.Context, run retention.Run, name string, visit func(entry) error) error {
		s.versioning.Warn(run)
		return s.eachUnderRule(ctx, storekit.First(s.Objects, func(r *rule) bool { return r.Name == name }), visit)
	}
	return stage{store: s, info: info, covered: covered, decide: decide, stored: s.objectsAt, isReadOnRemoval: true, remove: s.removeObjects}
}

func (s *store) eachUnderRule(ctx context.Context, r *rule, visit func(entry) error) error {
	return s.eachObject(ctx, r.Match, func(e entry) error {
		if s.ruleFor(s.nameOf(e.Key)) != r {
			return nil
		}
		return visit(e)
	})
}

func (s *store) versions() stage {
	covered := func(ctx context.Context, _ retention.Run, _ string, visit func(entry) error) error {
		return s.eachVersion(ctx, retention.Everything(), func(e entry) error {
			if e.isObject() || e.IsSoftDeleted {
				return nil
			}
			return visit(e)
		})
	}
	info := s.Versions.stageInfo(versionsStage, "versions that have not been current for ", actionThat(!s.maySoftDelete))
	return stage{store: s, info: info, covered: covered, decide: decide, stored: s.versionsAt, remove: s.removeVersions}
}

func (s *store) uploads() stage {
	covered := func(ctx context.Context, _ retention.Run, _ string, visit func(entry) error) error {
		return s.eachUpload(ctx, "", visit)
	}
	info := s.Uploads.stageInfo(uploadsStage, "unfinished uploads older than ", retention.Delete)
	return stage{store: s, info: info, covered: covered, decide: decide, stored: s.uploadsAt, remove: s.removeUploads}
}

// stageInfo has no rule for a key that the policy leaves out.
func (a *age) stageInfo(name, summary string, action retention.Action) retention.StageInfo {
	info := retention.StageInfo{Name: name}
	if a != nil {
		info.Rules = []retention.Rule{{Name: name, Action: action, Summary: summary + a.OlderThan.String(), Limits: a.Limits}}
	}
	return info
}

func actionThat(frees bool) retention.Action {
	if frees {
		return retention.Delete
	}
	return retention.Unlink
}

// decide goes by the same finding as Inspect, but spares the guard's requests for what is young.
func decide(ctx context.Context, v *survey, rule string, e entry) (retention.Item, bool, error) {
	taker, window := v.takerOf(e)
	if taker != rule || v.canTrust(e.since()) && !e.since().Before(window.OlderThan.Before(v.run.Now)) {
		return retention.Item{}, false, nil
	}
	f, err := v.finding(ctx, e)
	item, selected := storekit.Decide(v.run, f, v.itemOf(e))
	return item, selected, err
}

func (s *store) removeObjects(ctx context.Context, _ retention.Run, entries []entry) []error {
	return s.bucket.DeleteUnchanged(ctx, storekit.Map(entries, func(e entry) blob.Object { return e.Object }))
}

// removeVersions also removes the delete markers that are then left with nothing to hide.
func (s *store) removeVersions(ctx context.Context, _ retention.Run, entries []entry) []error {
	outcomes := s.bucket.DeleteVersions(ctx, storekit.Map(entries, func(e entry) blob.Version { return e.Version }))
	var markers []blob.Version
	err := s.versionsAt(ctx, storekit.Map(entries, func(e entry) string { return e.Key }), func(e entry) error {
		if e.IsMarker {
			markers = append(markers, e.Version)
		}
		return nil
	})
	if err == nil && markers != nil {
		_ = s.bucket.DeleteVersions(ctx, markers) // one that stays is an item of the next plan
	}
	return outcomes
}

func (s *store) removeUploads(ctx context.Context, _ retention.Run, entries []entry) []error {
	return s.bucket.AbortUploads(ctx, storekit.Map(entries, func(e entry) blob.Upload { return blob.Upload{Key: e.Key, ID: e.ID} }))
}
