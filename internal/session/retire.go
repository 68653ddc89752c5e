package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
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

// CheckDepartedArchives fails if some segments are in an archive that has left the policy, or at an address that an archive has left.
func (s *Session) CheckDepartedArchives(ctx context.Context, wanted func(archivedBy string) bool) error {
	segments, err := s.departedSegments(ctx)
	if err != nil {
		return err
	}
	for _, segment := range segments {
		if wanted(archive.RuleOf(segment.Name)) {
			return fmt.Errorf("archive %s has segments of it, and has left the policy; %s", segment.Archive, howToRetire)
		}
	}
	versioned, err := s.departedWithVersions(ctx)
	if err != nil {
		return err
	}
	if len(versioned) > 0 {
		return fmt.Errorf("archive %s may have old versions of its segments, and has left the policy; %s", versioned[0], howToRetire)
	}
	return s.checkFormerAddresses(ctx, wanted)
}

// WarnOfDepartedArchives is for a plan, since nothing else tells that their segments have stopped expiring.
func (s *Session) WarnOfDepartedArchives(ctx context.Context) {
	if len(s.Config.Archives) > 0 {
		if err := s.checkFormerAddresses(ctx, func(string) bool { return true }); err != nil {
			moved, _ := errors.AsType[movedError](err)
			s.Run.Warnf("departed_archive", "Segments at an archive's former address will never expire (%v). Delete the files there, or run `keeptil archive retire`.", cmp.Or(moved.error, err))
		}
	}
	for _, owner := range s.owners {
		if !s.hasArchive(owner.Archive) && owner.Store == s.Config.Name {
			s.Run.Warnf("departed_archive", "Archive %s has left the policy, so this store's segments in it will never expire. Put it back, or delete its files and run `keeptil archive retire`.", owner.Archive)
		}
	}
}

// Retired is the result of retiring an archive.
type Retired struct {
	Archive  string `json:"archive"`
	Segments int64  `json:"segments"`
	// Addresses are the former ones of an archive that is still in the policy.
	Addresses []string `json:"addresses,omitempty"`
}

// RetireArchive forgets an archive that has left the policy, or the former addresses of one that has moved.
// It deletes nothing: the record is someone's word that the data there is gone.
func (e *Env) RetireArchive(ctx context.Context, name, reason string) (*Retired, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	former, err := e.formerAddresses(ctx, name)
	if err != nil {
		return nil, err
	}
	addresses := slices.Sorted(maps.Keys(former))
	retired := &Retired{Archive: name}
	record := audit.Record{Type: audit.Retirement, Reason: reason, Facts: map[string]string{audit.ArchiveFact: name}}
	switch {
	case !e.hasArchive(name):
		retired.Segments, err = e.retireSegments(ctx, name, len(addresses) > 0, record)
	case len(addresses) > 0:
		retired.Addresses = addresses
		record.Facts["addresses"] = strings.Join(addresses, ", ")
		err = e.Record(ctx, record)
	default:
		err = retention.Usagef("archive %s is in the policy, where keeptil can look at it; only one that has left or moved can be retired", name)
	}
	if err != nil {
		return nil, err
	}
	return retired, storekit.Forget(ctx, e.addressMemos(name), addresses...)
}

// retireSegments takes hasAddress since an archive with no segment left can still have their old versions.
func (e *Env) retireSegments(ctx context.Context, archive string, hasAddress bool, record audit.Record) (count int64, err error) {
	err = e.State.Write(ctx, func(tx state.Tx) error {
		segments, err := tx.Segments(ctx, archive)
		if err != nil {
			return err
		}
		if len(segments) == 0 && !hasAddress {
			return retention.Usagef("the state knows no segment in an archive named %q", archive)
		}
		count = int64(len(segments))
		record.Items = &retention.Tally{Items: count, Unsized: true}
		if _, err := e.Append(ctx, tx, record, nil); err != nil {
			return err
		}
		return tx.ForgetSegments(ctx, archive, slices.Collect(maps.Keys(segments)))
	})
	return count, err
}
