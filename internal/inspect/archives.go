package inspect

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

// inspectArchives reports a rule's segments as findings, and returns the names of the archives that have some.
func (in inspection) inspectArchives(ctx context.Context, wanted func(archivedBy string) bool, deadline retention.Deadline, found func(retention.Finding)) ([]string, error) {
	segments, err := in.segments()
	if err != nil {
		return nil, err
	}
	var archives []string
	for _, segment := range segments {
		m := segment.Manifest
		if m != nil && (m.Records == 0 || !wanted(m.Rule)) {
			continue
		}
		if err := segment.Inspect(ctx, in.Run.Now, in.holding, deadline, found); err != nil {
			return nil, err
		}
		archives = append(archives, segment.Archive.Name)
	}
	if err := in.inspectOldSegments(ctx, wanted, deadline, found); err != nil {
		return nil, err
	}
	slices.Sort(archives)
	return slices.Compact(archives), in.CheckDepartedArchives(ctx, wanted)
}

// damageAmong sums up, for each archive, a rule's segments that are missing or cannot be trusted.
func (in inspection) damageAmong(wanted func(archivedBy string) bool) ([]obligation.Damage, error) {
	segments, err := in.segments()
	var found []obligation.Damage
	for _, segment := range segments { // oldest first
		archivedBy := archive.RuleOf(segment.Segment)
		if segment.Damage == nil || archive.IsHoldCopy(segment.Segment) || !wanted(archivedBy) {
			continue
		}
		i := slices.IndexFunc(found, func(d obligation.Damage) bool { return d.Archive == segment.Archive.Name })
		if i < 0 {
			i = len(found)
			found = append(found, obligation.Damage{Archive: segment.Archive.Name, CopiedAhead: true})
		}
		damage := &found[i]
		damage.Segment = segment.Segment
		damage.ArchivedAt = segment.ArchivedAt
		damage.CopiedAhead = damage.CopiedAhead && in.Rule(archivedBy).Action == retention.Archive
		damage.Count++
	}
	return found, err
}
