package obligation

import (
	"slices"
	"sort"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Months differ in length, so whether "1mo, then 10d" fits in 40d depends on the day on which it starts.
// starts are the first and last minutes of each day in four years, and a sum is tried from all of them.
var starts = func() (days []time.Time) {
	for day := time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC); day.Year() < 2028; day = day.Add(retention.Day) {
		days = append(days, day, day.Add(retention.Day-time.Minute))
	}
	return days
}()

func firstOfNextMonth(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month()+1, 1, 0, 0, 0, 0, time.UTC)
}

// reached is the first instant at which something from t is as old as d. Ages are counted back from now,
// so 31 January is not a month old until February is over.
func reached(d retention.Duration, t time.Time) time.Time {
	from := t.UTC().Add(d.Fixed)
	at := retention.Duration{Months: d.Months}.After(from)
	if at.Day() < from.Day() {
		return firstOfNextMonth(at)
	}
	return at
}

// surelyPast is the instant from which it stays that old. Counted back from 30 March, a month ends on 28 February
// at the same time of day, so something from that evening is young again each morning until April.
func surelyPast(d retention.Duration, t time.Time) time.Time {
	at, lastOfMonth := reached(d, t), func(t time.Time) bool { return t.Add(retention.Day).Day() == 1 }
	from := t.UTC().Add(d.Fixed)
	if d.Months > 0 && lastOfMonth(from) && at.Day() == from.Day() && !lastOfMonth(at) {
		return firstOfNextMonth(at)
	}
	return at
}

func sum(terms []retention.Term) (total retention.Duration) {
	for _, term := range terms {
		total.Months = total.Months + term.Length.Months
		total.Fixed = total.Fixed + term.Length.Fixed
	}
	return total
}

// promise is one of an obligation's two windows.
type promise struct {
	window retention.Duration
	// keep is set for keep_at_least.
	keep bool
}

// excess is the most by which the terms miss the window, on any start day. They meet it if that is not above zero.
func (p promise) excess(terms []retention.Term) time.Duration {
	days := starts
	if p.window.Months == 0 && sum(terms).Months == 0 {
		days = starts[:1]
	}
	misses := make([]time.Duration, len(days))
	for i, start := range days {
		end := start
		for _, term := range terms {
			if p.keep {
				end = reached(term.Length, end)
			} else {
				end = surelyPast(term.Length, end)
			}
		}
		misses[i] = end.Sub(reached(p.window, start))
		if p.keep {
			misses[i] = reached(p.window, start).Sub(end)
		}
	}
	return slices.Max(misses)
}

// with returns the terms with another value for a setting.
func with(terms []retention.Term, setting string, value retention.Duration) []retention.Term {
	terms = slices.Clone(terms)
	for i := range terms {
		if terms[i].Setting == setting {
			terms[i].Length = value
			terms[i].Open = ""
		}
	}
	return terms
}

// limit finds, to the minute, the largest value of a setting that meets the window, or for keep_at_least the smallest.
func (p promise) limit(terms []retention.Term, setting string, inMonths bool) (value retention.Duration, found bool) {
	// over is false up to some value, and true from there on.
	over := func(d retention.Duration) bool { return p.excess(with(terms, setting, d)) > 0 != p.keep }
	if over(value) {
		return value, p.keep
	}
	longest := p.window.Fixed + time.Duration(p.window.Months+1)*31*retention.Day
	if inMonths {
		value.Months = sort.Search(int(longest/(28*retention.Day)), func(n int) bool { return over(retention.Duration{Months: n + 1}) })
	}
	minutes := sort.Search(int(longest/time.Minute), func(n int) bool {
		return over(retention.Duration{Months: value.Months, Fixed: time.Duration(n+1) * time.Minute})
	})
	value.Fixed = time.Duration(minutes) * time.Minute
	if !p.keep {
		return value, true
	}
	value.Fixed += time.Minute
	whole := retention.Duration{Months: value.Months + 1}
	if inMonths && value.Fixed >= 28*retention.Day {
		value = whole
	}
	return value, true
}
