package server

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// horizons are the days ahead that a forecast plans for. Each costs a scan.
var horizons = []int{7, 30, 90}

// forecastRest is a forecast's renewal.rest.
const forecastRest = 10

// forecast is what falls due in a store.
type forecast struct {
	Stamp
	Store string         `json:"store"`
	Error string         `json:"error,omitempty"`
	Rules []ruleForecast `json:"rules"`
	Stale *staleness     `json:"stale,omitempty" doc:"Set when the figures may no longer be true"`
}

type ruleForecast struct {
	Rule   string           `json:"rule"`
	Action retention.Action `json:"action"`
	Within []dueWithin      `json:"within"`
}

// dueWithin includes all that is due sooner.
type dueWithin struct {
	Days int             `json:"days"`
	Due  retention.Tally `json:"due"`
}

func (v *view) forecastStaleness(store string, made Stamp) *staleness {
	return v.staleness(store, made, v.policy.Serve.ForecastEvery, v.stores[store].changedSeq)
}

func (s *Server) forecastJob(store policy.Store) job {
	return job{name: "serve forecast " + store.Name, reads: s.lockOn(store), next: func(v *view) work {
		store, inPolicy := v.policy.Store(store.Name)
		last, _ := forecasts.get(v, store.Name)
		r := renewal{
			made: last.Stamp, stale: v.forecastStaleness(store.Name, last.Stamp), every: v.policy.Serve.ForecastEvery,
			failed: last.Error != "", rest: forecastRest, spoiltByBatches: true,
		}
		if !inPolicy || !s.isDue(v, store, r) {
			return nil
		}
		return func(ctx context.Context) error { return s.forecast(ctx, v, store) }
	}}
}

func (s *Server) forecast(ctx context.Context, v *view, store policy.Store) error {
	result := forecast{Store: store.Name, Rules: []ruleForecast{}}
	for _, days := range horizons {
		plan, err := s.engineFor(v).Plan(ctx, engine.PlanRequest{Stores: []policy.Store{store}, AsOf: v.now.AddDate(0, 0, days)})
		if err != nil {
			return err
		}
		report := plan.Report()
		if err := plan.Close(); err != nil {
			return err
		}
		result.Error = s.redact(report.Stores[0].Error)
		if result.Error != "" {
			result.Rules = []ruleForecast{}
			break
		}
		for _, rule := range report.Rules {
			if rule.Action != retention.Archive {
				result.add(rule, days)
			}
		}
	}
	if err := s.measureTables(ctx, v, store); err != nil {
		return err
	}
	result.Stamp = s.stampOn(v, store.Name)
	return s.save(ctx, forecasts.set(store.Name, result))
}

// Furthest is all that falls due by the last horizon.
func (r ruleForecast) Furthest() retention.Tally { return r.Within[len(r.Within)-1].Due }

func (f *forecast) add(rule *engine.RuleReport, days int) {
	i := slices.IndexFunc(f.Rules, func(r ruleForecast) bool { return r.Rule == rule.Rule && r.Action == rule.Action })
	if i < 0 {
		i = len(f.Rules)
		f.Rules = append(f.Rules, ruleForecast{Rule: rule.Rule, Action: rule.Action})
		for _, horizon := range horizons {
			f.Rules[i].Within = append(f.Rules[i].Within, dueWithin{Days: horizon})
		}
	}
	f.Rules[i].Within[slices.Index(horizons, days)].Due.Add(rule.Due)
}
