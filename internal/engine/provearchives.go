package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

// observeArchives adds a rule's segments to what was seen in the store.
func (s *session) observeArchives(ctx context.Context, catalog func() (archive.Catalog, error), inquiry retention.Inquiry, seen *obligation.Observation) error {
	segments, err := catalog()
	if err != nil {
		return err
	}
	var archives []string
	for _, segment := range segments {
		m := segment.Manifest
		if m != nil && (m.Records == 0 || !s.reportsOn(inquiry.Rule, m.Rule)) {
			continue
		}
		if err := s.observeSegment(ctx, segment, inquiry, seen.See); err != nil {
			return err
		}
		archives = append(archives, segment.Archive.Name)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(archives))) {
		seen.How += "; read the manifests in archive " + name
	}
	departed, err := s.departedArchives(ctx, inquiry.Rule)
	if err == nil && len(departed) > 0 {
		err = fmt.Errorf("archive %s has segments of it, and has left the policy; %s", strings.Join(departed, ", "), howToRetire)
	}
	return err
}

func (s *session) observeSegment(ctx context.Context, segment archive.Listed, inquiry retention.Inquiry, see func(retention.Sighting)) error {
	// Where the segment does not tell, the clock started no later than the archiving.
	sighting := retention.Sighting{Item: "archive " + segment.Archive.Name + ", segment " + segment.Segment, Time: segment.ArchivedAt}
	m := segment.Manifest
	if m != nil {
		times := retention.Times{Created: m.From, LastActivity: cmp.Or(m.OldestItem, m.From)}
		sighting.Count, sighting.Time = m.Records, cmp.Or(times.Start(inquiry.From), segment.ArchivedAt)
	} else if segment.Damage != nil {
		sighting.Time = time.Time{}
	}
	var pinned retention.Item
	if sighting.Time.Before(inquiry.Cutoff) {
		var err error
		if pinned, err = segment.Pin(ctx, retention.Item{}, s.run.Holds); err != nil {
			return err
		}
	}
	sighting.Pin = pinned.Reason
	if segment.Archive.Keep == nil {
		sighting.Pin = "archive " + segment.Archive.Name + ", which has no keep"
	}
	if pinned.Status != retention.Held {
		see(sighting)
		return nil
	}
	held := sighting
	held.Hold = strings.TrimPrefix(pinned.Reason, "hold ")
	if m == nil {
		see(held)
		return nil
	}
	// Only a record that a hold names is a lawful exception. Those that merely share its segment are overdue like any other.
	others, err := segment.Unheld(ctx, s.run.Holds)
	if err != nil {
		return err
	}
	held.Count -= others.Records
	see(held)
	if others.Records > 0 {
		sighting.Count, sighting.Pin = others.Records, obligation.HeldNeighbour
		if inquiry.From == retention.FromCreated {
			sighting.Time = cmp.Or(others.From, segment.ArchivedAt)
		}
		see(sighting)
	}
	return nil
}

// damageUnder sums up, for each archive, a rule's segments that are missing or cannot be trusted.
func (s *session) damageUnder(rule string, segments archive.Catalog) []obligation.Damage {
	var found []obligation.Damage
	for _, segment := range segments { // oldest first
		archivedBy := archive.RuleOf(segment.Segment)
		if segment.Damage == nil || !s.reportsOn(rule, archivedBy) {
			continue
		}
		i := slices.IndexFunc(found, func(d obligation.Damage) bool { return d.Archive == segment.Archive.Name })
		if i < 0 {
			i = len(found)
			found = append(found, obligation.Damage{Archive: segment.Archive.Name, CopiedAhead: true})
		}
		damage := &found[i]
		damage.Segment, damage.ArchivedAt = segment.Segment, segment.ArchivedAt
		damage.CopiedAhead = damage.CopiedAhead && s.rule(archivedBy).Action == retention.Archive
		damage.Count++
	}
	return found
}

// reportsOn reports whether a segment's rule is the given one or a line of it. One that has left the policy goes with the data that no rule covers.
func (s *session) reportsOn(rule, archivedBy string) bool {
	isPartOf := func(name string) bool { return archivedBy == name || strings.HasPrefix(archivedBy, name+".") }
	return isPartOf(rule) || rule == "" && !slices.ContainsFunc(s.config.Config.RuleNames(), isPartOf)
}
