package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// OpenArchive opens one of the policy's archives. The caller closes it.
func (e *Env) OpenArchive(ctx context.Context, config policy.Archive) (*archive.Archive, error) {
	a, err := archive.Open(ctx, config)
	if err == nil && e.WrapArchive != nil {
		a.Bucket = e.WrapArchive(a.Bucket)
	}
	return a, err
}

// archive opens an archive for the rest of the session.
func (s *Session) archive(ctx context.Context, name string) (*archive.Archive, error) {
	if a, open := s.archives[name]; open {
		return a, nil
	}
	config, err := s.Policy.Archive(name)
	if err != nil {
		return nil, err
	}
	a, err := s.OpenArchive(context.WithoutCancel(ctx), config)
	if err == nil {
		s.archives[name] = a
	}
	return a, err
}

// Segments lists the store's segments in all of the policy's archives, since a rule may have used another before.
func (s *Session) Segments(ctx context.Context) (archive.Catalog, error) {
	return s.SegmentsFor(ctx, Focus{})
}

// SegmentsFor is Segments for a reader that has no use for some of them.
func (s *Session) SegmentsFor(ctx context.Context, focus Focus) (archive.Catalog, error) {
	var owners []state.SegmentOwner
	err := s.State.Read(ctx, func(tx state.Tx) (err error) {
		owners, err = tx.SegmentOwners(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	var open []*archive.Archive
	for _, config := range s.Policy.Archives {
		isOurs := func(owner state.SegmentOwner) bool { return owner.Archive == config.Name && s.owns(owner.Segment) }
		if slices.Contains(s.Config.Archives, config.Name) || slices.ContainsFunc(owners, isOurs) {
			a, err := s.archive(ctx, config.Name)
			if err != nil {
				return nil, err
			}
			open = append(open, a)
		}
	}
	catalog, err := s.CatalogFor(ctx, open, focus)
	return catalog.Of(s.Policy, s.Config.Name, s.Identity), err
}

// ProbeArchives comes before a store's first action, so that no rule deletes while another cannot archive.
func (s *Session) ProbeArchives(ctx context.Context) (failures error) {
	for _, name := range s.Config.Archives {
		a, err := s.archive(ctx, name)
		if err == nil {
			err = a.Probe(ctx)
		}
		if err != nil {
			s.ArchivesDown[name] = true
			failures = errors.Join(failures, fmt.Errorf("nothing is deleted while the archive does not work: %w", err))
		}
	}
	return failures
}

// Rule finds one of the store's own rules. An unknown name gives a rule that saves nothing.
func (s *Session) Rule(name string) retention.Rule {
	for _, stage := range s.Store.Stages() {
		for _, rule := range stage.Info().Rules {
			if rule.Name == name {
				return rule
			}
		}
	}
	return retention.Rule{Name: name}
}

// WriteSegment writes, verifies and records one segment. It returns no manifest when fill added nothing.
func (s *Session) WriteSegment(ctx context.Context, rule retention.Rule, batch retention.Batch, fill func(retention.Segment) error) (*archive.Manifest, error) {
	origin := s.origin(rule.Name)
	origin.Scope = batch.Scope
	origin.OldestItem = oldest(batch)
	return s.writeSegment(ctx, rule.Archive, origin, fill)
}

func (s *Session) origin(line string) archive.Origin {
	return archive.Origin{Store: s.Config.Name, Kind: s.Config.Kind, Identity: s.Identity, Rule: line, Run: s.Run.ID}
}

func (s *Session) writeSegment(ctx context.Context, to string, origin archive.Origin, fill func(retention.Segment) error) (*archive.Manifest, error) {
	a, err := s.archive(ctx, to)
	if err != nil {
		return nil, err
	}
	if err := s.rememberAddress(ctx, a); err != nil {
		return nil, err
	}
	m, err := retrying(ctx, s.Margins, func() (*archive.Manifest, error) { return a.Write(ctx, origin, s.Clock(), fill) })
	if _, down := errors.AsType[archive.WriteError](err); down {
		s.ArchivesDown[a.Name] = true
	}
	if err != nil || m == nil {
		return nil, err
	}
	for _, gap := range m.Gaps[:min(len(m.Gaps), maxReportedGaps)] {
		s.Run.Failf("archive_gap", "gap in archive %s: %s", a.Name, archive.ScopeGap{Store: m.Store, Scope: m.Scope, Gap: gap})
	}
	return m, s.recordSegment(ctx, a, *m, s.Config.Name)
}

// recordSegment enters a verified segment in the audit log and the state. owner is the name that its store has now.
func (s *Session) recordSegment(ctx context.Context, a *archive.Archive, m archive.Manifest, owner string) error {
	ctx = context.WithoutCancel(ctx)
	return s.State.Write(ctx, func(tx state.Tx) error { return s.addToLogAndState(ctx, tx, a, m, owner) })
}

func (s *Session) addToLogAndState(ctx context.Context, tx state.Tx, a *archive.Archive, m archive.Manifest, owner string) error {
	if _, err := s.Append(ctx, tx, s.segmentRecord(a.Name, m, owner), nil); err != nil {
		return err
	}
	return AddSegment(ctx, tx, a.Name, m, owner)
}

// segmentRecord is the audit log's entry for a verified segment. owner is the name that its store has now.
func (s *Session) segmentRecord(archiveName string, m archive.Manifest, owner string) audit.Record {
	record := audit.Record{
		Type: audit.Segment, Run: s.Run.ID, Store: owner, Identity: m.Identity, Rule: retention.RuleName(owner, m.Rule),
		Items: &retention.Tally{Items: m.Records, Bytes: m.Bytes}, Gaps: m.Gaps,
		Facts: map[string]string{audit.ArchiveFact: archiveName, "segment": m.Segment, "sha256": m.SHA256},
	}
	if m.Replaces != nil {
		record.Gaps = nil // the log has them already
		record.Facts["replaces"] = m.Replaces.Segment
		record.Facts["replaces_sha256"] = m.Replaces.SHA256
		record.Facts["records_dropped"] = strconv.FormatInt(m.Replaces.Records-m.Records, 10)
	}
	if m.Merged != nil {
		record.Items = nil // they were counted when they were archived
		record.Facts["records"] = strconv.FormatInt(m.Records, 10)
	}
	return record
}

// maxReportedGaps keeps a run's error short. The manifest and the audit log have them all.
const maxReportedGaps = 3

func (s *Session) copySegment(ctx context.Context, rule, scope string, fill func(retention.Segment) error) error {
	_, err := s.WriteSegment(ctx, s.Rule(rule), retention.Batch{Scope: scope}, fill)
	return err
}

func (s *Session) intact(ctx context.Context, rule, scope string, first, last uint64) (bool, error) {
	a, err := s.archive(ctx, s.Rule(rule).Archive)
	if err != nil {
		return false, err
	}
	var known []state.Segment
	err = s.State.Read(ctx, func(tx state.Tx) (err error) {
		known, err = tx.SegmentsWithSeqs(ctx, a.Name, s.Identity, scope, first, last)
		return err
	})
	if err != nil {
		return false, err
	}
	for _, segment := range known {
		err := s.checkSegment(ctx, segment)
		if damage, ok := errors.AsType[archive.DamageError](err); ok {
			s.Run.Warnf("damaged_segment", "Segment %s of archive %s is damaged (%s), so it will not count as a copy. Run `keeptil archive verify` to check the others.",
				damage.Segment, damage.Archive, damage.Problem)
			return false, nil
		} else if err != nil {
			s.ArchivesDown[a.Name] = true
			return false, err
		}
	}
	return true, nil
}

// checkSegment reads a segment again. One that is not as this state wrote it gives an archive.DamageError.
func (s *Session) checkSegment(ctx context.Context, segment state.Segment) error {
	a, err := s.archive(ctx, segment.Archive)
	if err != nil {
		return err
	}
	m, err := a.Manifest(ctx, segment.Name)
	if err != nil {
		return err
	}
	m.SHA256 = segment.SHA256
	return a.Check(ctx, m)
}
