package ducklake

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// Expiry selects snapshots: by Versions if there are any, else by age.
type Expiry struct {
	OlderThan Cutoff
	Versions  []int64
	Keep      Keep
}

// Keep spares snapshots that are old enough to go. Days, weeks, months and years are UTC ones.
type Keep struct {
	Last int `json:"keep_last" policy:"window"`
	// These keep the last snapshot of each of the most recent periods that have one.
	Daily   int `json:"keep_daily" policy:"window"`
	Weekly  int `json:"keep_weekly" policy:"window"`
	Monthly int `json:"keep_monthly" policy:"window"`
	Yearly  int `json:"keep_yearly" policy:"window"`
	// TimeTravel keeps all that a query at any instant of that window needs.
	TimeTravel *retention.Duration `json:"time_travel"`
}

const timeTravelRule = "time_travel"

type periodRule struct {
	name   string
	count  int
	period func(catalog.Snapshot) int64
}

func (k Keep) periodRules() []periodRule {
	return []periodRule{
		{"keep_last", k.Last, func(s catalog.Snapshot) int64 { return s.ID }},
		{"keep_daily", k.Daily, func(s catalog.Snapshot) int64 { return int64(s.Time.Year()*1000 + s.Time.YearDay()) }},
		{"keep_weekly", k.Weekly, func(s catalog.Snapshot) int64 {
			year, week := s.Time.ISOWeek()
			return int64(year*100 + week)
		}},
		{"keep_monthly", k.Monthly, func(s catalog.Snapshot) int64 { return int64(s.Time.Year()*100 + int(s.Time.Month())) }},
		{"keep_yearly", k.Yearly, func(s catalog.Snapshot) int64 { return int64(s.Time.Year()) }},
	}
}

func (k Keep) String() string {
	var parts []string
	for _, rule := range k.periodRules() {
		if rule.count > 0 {
			parts = append(parts, fmt.Sprint(rule.name, " ", rule.count))
		}
	}
	if k.TimeTravel != nil {
		parts = append(parts, "time_travel "+k.TimeTravel.String())
	}
	return strings.Join(parts, ", ")
}

// spared names, for each snapshot that a rule keeps, the first such rule. all is in the order of ids.
func (k Keep) spared(all []catalog.Snapshot, now time.Time) map[int64]string {
	spared := map[int64]string{}
	spare := func(s catalog.Snapshot, rule string) {
		if spared[s.ID] == "" {
			spared[s.ID] = rule
		}
	}
	for _, rule := range k.periodRules() {
		seen := map[int64]bool{}
		for i := len(all) - 1; i >= 0 && len(seen) < rule.count; i-- {
			period := rule.period(all[i])
			if !seen[period] {
				seen[period] = true
				spare(all[i], rule.name)
			}
		}
	}
	if k.TimeTravel == nil {
		return spared
	}
	// A query at the window's start reads the last snapshot before it. Writers' clocks may
	// disagree, so "last" could be by id or by time: both stay.
	start := k.TimeTravel.Before(now)
	var byID, byTime *catalog.Snapshot
	for i, s := range all {
		if s.Time.After(start) {
			spare(s, timeTravelRule)
			continue
		}
		byID = &all[i]
		if byTime == nil || !s.Time.Before(byTime.Time) {
			byTime = &all[i]
		}
	}
	if byID != nil {
		spare(*byID, timeTravelRule)
		spare(*byTime, timeTravelRule)
	}
	return spared
}

// choose returns the snapshots to expire, and counts those that each keep rule saved. It does no I/O.
func (e Expiry) choose(all []catalog.Snapshot, now time.Time) (chosen []*catalog.Snapshot, saved map[string]int) {
	spared, saved := e.Keep.spared(all, now), map[string]int{}
	versions := sqlrows.IDs(slices.Sorted(slices.Values(e.Versions)))
	chosen = make([]*catalog.Snapshot, 0, len(all)) // copies, or growing, would take several times as much
	// The newest always stays: it carries the lake's id counters.
	for i, s := range all[:len(all)-1] {
		switch {
		case !versions.Has(s.ID) && (len(versions) > 0 || !e.OlderThan.passed(s.Time, now)):
		case spared[s.ID] != "":
			saved[spared[s.ID]]++
		default:
			chosen = append(chosen, &all[i])
		}
	}
	return chosen, saved
}

func (e Expiry) String() string {
	text := "expire snapshots " + e.OlderThan.String()
	if len(e.Versions) > 0 {
		text = "expire the listed snapshots"
	} else if !e.OlderThan.isSet() {
		return "expire nothing, since neither older_than nor the lake's expire_older_than is set"
	}
	keep := e.Keep.String()
	if keep != "" {
		text += ", sparing " + keep
	}
	return text + "; this frees no storage by itself"
}
