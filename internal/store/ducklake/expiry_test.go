package ducklake

import (
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

func TestKeepRules(t *testing.T) {
	var all []catalog.Snapshot
	for id, text := range []string{
		"2024-06-01", "2024-12-31 23:59", "2025-01-01", "2025-03-01", "2025-03-20", // 0 to 4
		"2025-03-10",                                                       // a writer whose clock is behind
		"2025-03-30 08:00", "2025-03-30 09:00", "2025-03-31", "2025-04-01", // 6 to 9; the 31st is a Monday
	} {
		at, err := retention.ParseTime(text)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, catalog.Snapshot{ID: int64(id), Time: at})
	}
	now := all[9].Time.Add(time.Hour)
	days := func(n int) *retention.Duration { return new(retention.Span(time.Duration(n) * retention.Day)) }
	old := keep.Cutoff{Age: days(0)}
	for name, c := range map[string]struct {
		Expiry
		stay []int64
	}{
		"the newest stays":          {Expiry{OlderThan: old}, []int64{9}},
		"equal to the cutoff stays": {Expiry{OlderThan: keep.Cutoff{At: all[7].Time}}, []int64{7, 8, 9}},
		"keep rules only spare":     {Expiry{Keep: keep.Rules{Last: 1}}, []int64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}},
		"versions":                  {Expiry{Versions: []int64{9, 3, 0, 1, 2, 40}}, []int64{4, 5, 6, 7, 8, 9}},
		"last":                      {Expiry{OlderThan: old, Keep: keep.Rules{Last: 3}}, []int64{7, 8, 9}},
		"daily":                     {Expiry{OlderThan: old, Keep: keep.Rules{Daily: 4}}, []int64{5, 7, 8, 9}},
		"weekly":                    {Expiry{OlderThan: old, Keep: keep.Rules{Weekly: 2}}, []int64{7, 9}},
		"monthly":                   {Expiry{OlderThan: old, Keep: keep.Rules{Monthly: 4}}, []int64{1, 2, 8, 9}},
		"yearly":                    {Expiry{OlderThan: old, Keep: keep.Rules{Yearly: 5}}, []int64{1, 9}},
		"time travel":               {Expiry{OlderThan: old, Keep: keep.Rules{TimeTravel: days(1)}}, []int64{8, 9}},
		"time travel, skewed":       {Expiry{OlderThan: old, Keep: keep.Rules{TimeTravel: days(5)}}, []int64{4, 5, 6, 7, 8, 9}},
	} {
		chosen, _ := c.choose(all, now)
		var stay []int64
		for i, s := range all {
			if !slices.Contains(chosen, &all[i]) {
				stay = append(stay, s.ID)
			}
		}
		if !slices.Equal(stay, c.stay) {
			t.Errorf("%s: %v stay, not %v", name, stay, c.stay)
		}
	}
}
