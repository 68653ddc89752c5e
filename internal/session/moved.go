package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// An archive whose url changes leaves its segments at the old address, whether or not someone copied them to the new one.
// Nothing expires them there. So the state remembers each address at which an archive has had segments.

type archiveAddress struct {
	Place blob.Place `json:"place"`
	// Endpoint has no secret in it.
	Endpoint string `json:"endpoint,omitempty"`
}

func addressOfArchive(config policy.Archive) archiveAddress {
	return archiveAddress{Place: config.Place, Endpoint: config.Options.S3Endpoint.String()}
}

func (a archiveAddress) String() string {
	if a.Endpoint == "" || a.Place.IsLocal() {
		return a.Place.String()
	}
	return a.Place.String() + " on " + a.Endpoint
}

func (e *Env) addressMemos(archive string) retention.Memos {
	return e.State.Memos(addressesPrefix + archive)
}

// rememberAddress comes before a segment is written.
func (s *Session) rememberAddress(ctx context.Context, a *archive.Archive) error {
	address := addressOfArchive(a.Archive)
	_, known, err := storekit.LoadOneJSON[archiveAddress](ctx, s.addressMemos(a.Name), address.String())
	if err != nil || known {
		return err
	}
	return storekit.SaveJSON(ctx, s.addressMemos(a.Name), address.String(), address)
}

// formerAddresses are those that an archive has had, and that no archive in the policy has now.
func (e *Env) formerAddresses(ctx context.Context, name string) (map[string]archiveAddress, error) {
	addresses, err := storekit.LoadJSON[archiveAddress](ctx, e.addressMemos(name), "")
	for _, config := range e.Policy.Archives {
		delete(addresses, addressOfArchive(config).String())
		// An endpoint that was remembered with an address outside S3 never had an effect.
		maps.DeleteFunc(addresses, func(_ string, former archiveAddress) bool {
			return former.Place.Scheme != "s3" && former.Place == config.Place
		})
	}
	return addresses, err
}

// movedError says why an archive's former address is not seen to be empty, and adds what to do.
type movedError struct{ error }

func (e movedError) Error() string {
	return e.error.Error() + "; delete the files there, or run `keeptil archive retire`"
}

func (e movedError) Unwrap() error { return e.error }

// checkFormerAddresses fails unless every former address of the policy's archives is seen to have none of some segments.
func (s *Session) checkFormerAddresses(ctx context.Context, wanted func(archivedBy string) bool) error {
	for _, config := range s.Policy.Archives {
		if len(config.Unset) > 0 {
			continue
		}
		addresses, err := s.formerAddresses(ctx, config.Name)
		if err != nil {
			return err
		}
		for _, key := range slices.Sorted(maps.Keys(addresses)) {
			if err := s.checkEmpty(ctx, config, addresses[key], wanted); err != nil {
				return movedError{fmt.Errorf("archive %s has moved from %s, and %w", config.Name, key, err)}
			}
		}
	}
	return nil
}

func (s *Session) checkEmpty(ctx context.Context, config policy.Archive, former archiveAddress, wanted func(archivedBy string) bool) error {
	// The policy's credentials are for its own endpoint, and are not sent to another.
	if !former.Place.IsLocal() && former.Endpoint != addressOfArchive(config).Endpoint {
		return errors.New("keeptil has no credentials to look there")
	}
	config.Place = former.Place
	a, err := s.OpenArchive(ctx, config)
	if err != nil {
		return fmt.Errorf("that cannot be opened (%w)", err)
	}
	defer a.Close()
	isWanted := func(entry archive.Entry) bool {
		isOurs := entry.Store == s.Config.Name || !s.InPolicy(entry.Store)
		return isOurs && wanted(archive.RuleOf(entry.Segment))
	}
	for entry, err := range a.List(ctx) {
		if err != nil {
			return fmt.Errorf("that cannot be listed (%w)", err)
		}
		if isWanted(entry) {
			return errors.New("segments are still there")
		}
	}
	hasOld, err := a.HasOldSegment(ctx, isWanted)
	if err != nil {
		return fmt.Errorf("its old versions cannot be listed (%w)", err)
	}
	if hasOld {
		return errors.New("old versions of segments are still there")
	}
	return nil
}
