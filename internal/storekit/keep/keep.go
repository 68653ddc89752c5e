// Package keep selects from a series of versions of one thing, such as snapshots or dumps: by a Cutoff, and by the policy's keep_* keys.
package keep

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Rules spare versions that are old enough to go. Days, weeks, months and years are UTC ones.
type Rules struct {
	Last int `json:"keep_last" policy:"window"`
	// These keep the last version of each of the most recent periods that have one.
	Daily   int `json:"keep_daily" policy:"window"`
	Weekly  int `json:"keep_weekly" policy:"window"`
	Monthly int `json:"keep_monthly" policy:"window"`
	Yearly  int `json:"keep_yearly" policy:"window"`
	// TimeTravel keeps all that a query at any instant of that window needs.
	TimeTravel *retention.Duration `json:"time_travel"`
}

// TimeTravel is the key of that rule.
const TimeTravel = "time_travel"

// Counted is a rule that keeps a number of versions.
type Counted struct {
	Key   string
	Count int
	// period is the same for the versions of which the rule keeps one.
	period func(index int, at time.Time) int
}

// Counted lists those rules, also the ones that keep none.
func (r Rules) Counted() []Counted {
	return []Counted{
		{"keep_last", r.Last, func(index int, _ time.Time) int { return index }},
		{"keep_daily", r.Daily, func(_ int, at time.Time) int { return at.Year()*1000 + at.YearDay() }},
		{"keep_weekly", r.Weekly, func(_ int, at time.Time) int {
			year, week := at.ISOWeek()
			return year*100 + week
		}},
		{"keep_monthly", r.Monthly, func(_ int, at time.Time) int { return at.Year()*100 + int(at.Month()) }},
		{"keep_yearly", r.Yearly, func(_ int, at time.Time) int { return at.Year() }},
	}
}

func (r Rules) String() string {
	var parts []string
	for _, rule := range r.Counted() {
		if rule.Count > 0 {
			parts = append(parts, fmt.Sprint(rule.Key, " ", rule.Count))
		}
	}
	if r.TimeTravel != nil {
		parts = append(parts, TimeTravel+" "+r.TimeTravel.String())
	}
	return strings.Join(parts, ", ")
}

// Spared has, by a version's index, the key of the first rule that keeps it. The versions are in the order in which they were made.
func Spared[Version any](r Rules, versions []Version, timeOf func(Version) time.Time, now time.Time) map[int]string {
	spared := map[int]string{}
	spare := func(index int, key string) { spared[index] = cmp.Or(spared[index], key) }
	for _, rule := range r.Counted() {
		seen := map[int]bool{}
		for i := len(versions) - 1; i >= 0 && len(seen) < rule.Count; i-- {
			period := rule.period(i, timeOf(versions[i]).UTC())
			if !seen[period] {
				seen[period] = true
				spare(i, rule.Key)
			}
		}
	}
	if r.TimeTravel == nil {
		return spared
	}
	// A query at the window's start reads the last version before it. Writers' clocks may
	// disagree, so "last" could be by order or by time: both stay.
	start := r.TimeTravel.Before(now)
	byOrder, byTime := -1, -1
	for i, version := range versions {
		if timeOf(version).After(start) {
			spare(i, TimeTravel)
			continue
		}
		byOrder = i
		if byTime < 0 || !timeOf(version).Before(timeOf(versions[byTime])) {
			byTime = i
		}
	}
	if byOrder >= 0 {
		spare(byOrder, TimeTravel)
		spare(byTime, TimeTravel)
	}
	return spared
}
