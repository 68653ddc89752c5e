package server

import (
	"context"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// freedDays is how far back the days are listed.
const freedDays = 90

type storage struct {
	// FreedBytes is of all time. It leaves out items whose size was not known.
	FreedBytes int64        `json:"freed_bytes"`
	Freed      []freedDay   `json:"freed"`
	Forecasts  []forecast   `json:"forecasts"`
	Tables     []tableSizes `json:"tables"`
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
		if f, found := forecasts.get(v, store.Name); found {
			result.Forecasts = append(result.Forecasts, f)
		}
		if m, found := tableLists.get(v, store.Name); found {
			result.Tables = append(result.Tables, m)
		}
	}
	return result
}

func (s *Server) getStorage(ctx context.Context, _ *noInput) (storage, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return storage{}, err
	}
	return v.storage(), nil
}
