package keep

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Counts are the keep_* keys alone, for things that have no time travel.
type Counts struct {
	Last    int `json:"keep_last" policy:"window"`
	Daily   int `json:"keep_daily" policy:"window"`
	Weekly  int `json:"keep_weekly" policy:"window"`
	Monthly int `json:"keep_monthly" policy:"window"`
	Yearly  int `json:"keep_yearly" policy:"window"`
}

// Rules gives the same keys as Rules.
func (c Counts) Rules() Rules {
	return Rules{Last: c.Last, Daily: c.Daily, Weekly: c.Weekly, Monthly: c.Monthly, Yearly: c.Yearly}
}

// Series is Spared for more versions than fit in memory, which may come in any order. Of two with one time, the greater name is the later.
type Series struct {
	Counts Counts
	// candidates has all that are spared so far. A version that newer ones have displaced never comes back.
	candidates []named
	pruneAt    int
}

type named struct {
	name string
	at   time.Time
}

// Add takes one version.
func (s *Series) Add(name string, at time.Time) {
	const slack = 1000
	s.candidates = append(s.candidates, named{name, at})
	if len(s.candidates) < s.pruneAt {
		return
	}
	spared := s.Spared()
	s.candidates = slices.DeleteFunc(s.candidates, func(version named) bool { return spared[version.name] == "" })
	s.pruneAt = 2*len(s.candidates) + slack
}

// Spared has, by a version's name, the first key that keeps it.
func (s *Series) Spared() map[string]string {
	slices.SortFunc(s.candidates, func(a, b named) int { return cmp.Or(a.at.Compare(b.at), strings.Compare(a.name, b.name)) })
	spared := map[string]string{}
	for i, key := range Spared(s.Counts.Rules(), s.candidates, func(version named) time.Time { return version.at }, time.Time{}) {
		spared[s.candidates[i].name] = key
	}
	return spared
}
