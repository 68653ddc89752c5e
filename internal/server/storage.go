package server

import (
	"context"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

// freedDays is how far back the days are listed.
const freedDays = 90

type storage struct {
	// FreedBytes is of all time. It leaves out items whose size was not known.
	FreedBytes int64         `json:"freed_bytes"`
	Freed      []freedDay    `json:"freed"`
	Forecasts  []forecast    `json:"forecasts"`
	Tables     []tableSizes  `json:"tables"`
	Coming     engine.Totals `json:"coming" doc:"What falls due within 90 days, in the stores that are not left out"`
	LeftOut    []string      `json:"left_out,omitempty" doc:"The stores whose forecast is missing, failed or stale"`
	// HasTotal is false while every store is left out.
	HasTotal bool `json:"-"`
}

type freedDay struct {
	Day   time.Time `json:"day"`
	Bytes int64     `json:"bytes"`
}

func (v *view) storage() storage {
	result := storage{Forecasts: []forecast{}, Tables: []tableSizes{}}
	for _, bytes := range v.freed {
		result.FreedBytes += bytes
	}
	for ago := freedDays - 1; ago >= 0; ago-- {
		day := v.now.Truncate(retention.Day).AddDate(0, 0, -ago)
		result.Freed = append(result.Freed, freedDay{day, v.freed[day]})
	}
	for _, store := range v.policy.Stores {
		result.addStore(v, store.Name)
	}
	return result
}

func (s *storage) addStore(v *view, store string) {
	sizes, found := tableLists.get(v, store)
	if found {
		sizes.Stale = v.forecastStaleness(store, sizes.Stamp)
		s.Tables = append(s.Tables, sizes)
	}
	last, found := forecasts.get(v, store)
	last.Stale = v.forecastStaleness(store, last.Stamp)
	if found {
		s.Forecasts = append(s.Forecasts, last)
	}
	if last.Stale != nil || last.Error != "" {
		s.LeftOut = append(s.LeftOut, store)
		return
	}
	s.HasTotal = true
	for _, rule := range last.Rules {
		s.Coming.Add(rule.Action, rule.Furthest())
	}
}

func (s *Server) getStorage(ctx context.Context, _ *noInput) (storage, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return storage{}, err
	}
	return v.storage(), nil
}
