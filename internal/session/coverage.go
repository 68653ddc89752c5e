package session

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func (s *Session) coverageMemos() retention.Memos { return s.State.Memos(coveragePrefix + s.Identity) }

// CoveredRules returns every rule of the store that an obligation has covered during a run.
func (s *Session) CoveredRules(ctx context.Context) ([]obligation.CoveredRule, error) {
	known, err := storekit.LoadJSON[obligation.CoveredRule](ctx, s.coverageMemos(), "")
	return slices.Collect(maps.Values(known)), err
}

// RememberCoverage notes what the obligations cover now. It comes before a run archives or deletes anything under those names.
func (s *Session) RememberCoverage(ctx context.Context) error {
	known, err := s.CoveredRules(ctx)
	if err != nil {
		return err
	}
	for _, subject := range obligation.SubjectsIn(s.Policy, s.Config) {
		for _, rule := range subject.CoveredRules() {
			if slices.ContainsFunc(known, func(other obligation.CoveredRule) bool { return reflect.DeepEqual(other, rule) }) {
				continue
			}
			if err := storekit.SaveJSON(ctx, s.coverageMemos(), rule.Obligation+"/"+rule.Rule, rule); err != nil {
				return err
			}
		}
	}
	return nil
}
