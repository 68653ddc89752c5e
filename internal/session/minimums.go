package session

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// obligedStore is a store in the policy that a keep_at_least obligation covers.
type obligedStore struct {
	policy.Store
	// identity is empty where it is not known.
	identity string
}

// minimumsOn lists the keep_at_least obligations that name a store in the policy.
func (e *Env) minimumsOn(store policy.Store) retention.Minimums {
	var minimums retention.Minimums
	for _, o := range e.Policy.Obligations {
		for _, covered := range o.Covers {
			name, rule, _ := strings.Cut(covered, "/")
			if name == store.Name && o.KeepAtLeast != nil {
				minimums = append(minimums, retention.Minimum{Obligation: o.Name, Config: store.Config, Rule: rule, From: o.From, Length: *o.KeepAtLeast})
			}
		}
	}
	return minimums
}

// obligedStores finds the stores whose obligations could bind the given one, which may be
// the same system under another name or at another address.
func (e *Env) obligedStores(ctx context.Context, config policy.Store) ([]obligedStore, error) {
	var stores []obligedStore
	for _, store := range e.Policy.Stores {
		if store.Kind != config.Kind || len(e.minimumsOn(store)) == 0 {
			continue
		}
		identity, err := e.LastIdentity(ctx, store)
		if err != nil {
			return nil, err
		}
		// A verb can name a system in any way, so its state may never have seen the policy's way.
		if !e.hasAddress(config) {
			if answer, err := e.askIdentity(ctx, store); err == nil {
				identity = answer
			}
		}
		stores = append(stores, obligedStore{Store: store, identity: identity})
	}
	return stores, nil
}

// minimums returns the obligations that bind an open store.
func (e *Env) minimums(obliged []obligedStore, config policy.Store, identity string) retention.Minimums {
	var minimums retention.Minimums
	for _, store := range obliged {
		if sameAddress(store.Store, config) || store.identity == identity {
			minimums = append(minimums, e.minimumsOn(store.Store)...)
		}
	}
	return minimums
}

// keepingSegment finds an obligation that still covers some record in a segment, which may be its last copy.
func (s *Session) keepingSegment(segment archive.Listed, now time.Time) (retention.Minimum, bool) {
	m := segment.Manifest
	minimums := s.Run.Minimums
	if m != nil && m.Identity != s.Identity {
		owner, _ := s.Policy.Store(segment.Store)
		minimums = s.minimumsOn(owner)
	}
	for _, minimum := range minimums {
		// Where the segment does not tell, no clock started later than the archiving.
		newest := segment.ArchivedAt
		if m != nil && (m.Records == 0 || !coversRule(minimum, m.Rule)) {
			continue
		}
		// Records without a time had their rule's window before they were archived, which only the arithmetic knows of.
		if m != nil && (m.Untimed == 0 || s.keepsByArithmetic(minimum.Obligation, now)) {
			newest = m.To
		}
		times := retention.Times{Created: newest, LastActivity: newest, Deleted: segment.ArchivedAt}
		if !newest.IsZero() && minimum.Keeps(times, now) {
			return minimum, true
		}
	}
	return retention.Minimum{}, false
}

// coversRule reports whether a minimum covers what a rule archived. One that has left the policy may have been renamed.
func coversRule(minimum retention.Minimum, archivedBy string) bool {
	if archivedBy == retention.NoRuleCopies {
		return minimum.Rule == ""
	}
	isPartOf := func(rule string) bool { return archivedBy == rule || strings.HasPrefix(archivedBy, rule+".") }
	return minimum.Rule == "" || isPartOf(minimum.Rule) || !slices.ContainsFunc(minimum.Config.RuleNames(), isPartOf)
}

// keepsByArithmetic reports whether the policy alone meets an obligation's keep_at_least.
func (s *Session) keepsByArithmetic(name string, now time.Time) bool {
	if s.arithmetic == nil {
		s.arithmetic = obligation.Offline(s.Policy, now)
	}
	for _, result := range s.arithmetic.Obligations {
		for _, finding := range result.Findings {
			if result.Name == name && finding.Promise == obligation.KeepAtLeast && finding.Verdict != obligation.Met {
				return false
			}
		}
	}
	return true
}

func (e *Env) askIdentity(ctx context.Context, config policy.Store) (string, error) {
	store, err := config.Open(ctx, e.access(config, ReadOnly))
	if err != nil {
		return "", err
	}
	description, err := store.Describe(ctx)
	return identityOf(config, description), errors.Join(err, store.Close())
}
