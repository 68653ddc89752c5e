package session

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// An archive that leaves the policy still has its data. The state remembers its segments, and no
// deadline on them counts as met, until the archive is back or someone retires it on the record.

const howToRetire = "put it back, or delete its files and run `keeptil archive retire`"

func (e *Env) hasArchive(name string) bool {
	_, err := e.Policy.Archive(name)
	return err == nil
}

// departedSegments returns the store's segments in the archives that have left the policy.
func (s *Session) departedSegments(ctx context.Context) (segments []state.Segment, err error) {
	err = s.State.Read(ctx, func(tx state.Tx) error {
		owners, err := tx.SegmentOwners(ctx)
		if err != nil {
			return err
		}
		for _, owner := range owners {
			if s.hasArchive(owner.Archive) || owner.Identity != s.Identity && owner.Store != s.Config.Name {
				continue
			}
			known, err := tx.Segments(ctx, owner.Archive)
			if err != nil {
				return err
			}
			maps.DeleteFunc(known, func(_ string, one state.Segment) bool {
				return one.Store != owner.Store || one.Identity != owner.Identity
			})
			segments = slices.AppendSeq(segments, maps.Values(known))
		}
		return nil
	})
	return segments, err
}

// CheckDepartedArchives fails if an archive that has left the policy has segments of a rule.
func (s *Session) CheckDepartedArchives(ctx context.Context, rule string) error {
	segments, err := s.departedSegments(ctx)
	if err != nil {
		return err
	}
	for _, segment := range segments {
		if s.ReportsOn(rule, archive.RuleOf(segment.Name)) {
			return fmt.Errorf("archive %s has segments of it, and has left the policy; %s", segment.Archive, howToRetire)
		}
	}
	return nil
}

// WarnOfDepartedArchives is for a plan, since nothing else tells that their segments have stopped expiring.
func (s *Session) WarnOfDepartedArchives() {
	for _, owner := range s.owners {
		if !s.hasArchive(owner.Archive) && owner.Store == s.Config.Name {
			s.Run.Warnf("departed_archive", "archive %s has left the policy, so this store's segments in it never expire; %s", owner.Archive, howToRetire)
		}
	}
}

// Retired is the result of retiring an archive.
type Retired struct {
	Archive  string `json:"archive"`
	Segments int64  `json:"segments"`
}

// RetireArchive forgets an archive that has left the policy. It deletes nothing: the record is someone's word that its data is gone.
func (e *Env) RetireArchive(ctx context.Context, name, reason string) (*Retired, error) {
	if e.hasArchive(name) {
		return nil, retention.Usagef("archive %s is in the policy, where keeptil can look at it; only one that has left can be retired", name)
	}
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	retired := &Retired{Archive: name}
	err := e.State.Write(ctx, func(tx state.Tx) error {
		segments, err := tx.Segments(ctx, name)
		if err != nil {
			return err
		}
		if len(segments) == 0 {
			return retention.Usagef("the state knows no segment in an archive named %q", name)
		}
		retired.Segments = int64(len(segments))
		record := audit.Record{
			Type: audit.Retirement, Reason: reason, Items: &retention.Tally{Items: retired.Segments, Unsized: true},
			Facts: map[string]string{audit.ArchiveFact: name},
		}
		if _, err := e.Append(ctx, tx, record, nil); err != nil {
			return err
		}
		return tx.ForgetSegments(ctx, name, slices.Collect(maps.Keys(segments)))
	})
	return retired, err
}
