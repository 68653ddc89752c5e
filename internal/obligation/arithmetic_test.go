package obligation

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

func duration(t *testing.T, text string) retention.Duration {
	t.Helper()
	d, err := retention.ParseDuration(text)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// chains reads "a=90d+b=1h | c=endless".
func chains(t *testing.T, text string) (all []retention.Chain) {
	for chain := range strings.SplitSeq(text, " | ") {
		var c retention.Chain
		for term := range strings.SplitSeq(chain, "+") {
			setting, length, _ := strings.Cut(term, "=")
			open := retention.Openness(length)
			if open == retention.Endless || open == retention.Unknown {
				c.Terms = append(c.Terms, retention.Term{Setting: setting, Open: open})
			} else {
				c.Terms = append(c.Terms, retention.Term{Setting: setting, Length: duration(t, length)})
			}
		}
		all = append(all, c)
	}
	return all
}

func TestVerdictsCulpritsAndFixes(t *testing.T) {
	for _, c := range []struct{ promise, chains, want string }{
		{"within 100d", "age=90d+run=1h+gc=28d+run=1h", "breached age [{age 71d 22h true []} {gc 9d 22h true []}]"},
		{"within 118d 2h", "age=90d+run=1h+gc=28d+run=1h", "met  []"},
		{"within 100d", "age=90d+default=21d | age=90d+main=28d", "breached age [{age 72d true []} {main 10d false [{age 79d false []}]} {default 10d false [{age 72d false []}]}]"},
		{"within 10d", "age=9d+run=1d+run=1d", "breached age [{age 8d true []} {run 12h true []}]"},
		{"within 3y", "age=3y+run=1h", "breached age [{age 2y 11mo 26d 23h 59min true []}]"},
		{"within 3y 1mo", "age=2y+run=1h+keep=1y+run=1h", "met  []"},
		{"within 1mo", "age=30d", "breached age [{age 28d true []}]"},
		{"within 1y", "age=1d | age=1d+keep=endless", "breached keep []"},
		{"within 1y", "age=90d+gc=unknown", "unknown gc []"},
		{"within 30d", "age=90d+gc=unknown", "breached age [{age 30d true []}]"},
		{"keep 30d", "age=30d | ttl=90d", "met  []"},
		{"keep 1y", "age=1y", "met  []"},
		{"keep 30d", "age=1mo", "breached age [{age 1mo 2d true []}]"},
		{"keep 30d", "age=90d | ttl=7d", "breached ttl [{ttl 30d true []}]"},
		{"keep 30d", "age=7d+keep=endless", "met  []"},
		{"keep 30d", "age=30d+rate=unknown", "met  []"},
		{"keep 30d", "age=30d | rate=unknown", "unknown rate []"},
	} {
		sort, window, _ := strings.Cut(c.promise, " ")
		all := chains(t, c.chains)
		f := promise{duration(t, window), sort == "keep"}.calculate(retention.Lifetime{Longest: all, Shortest: all}, ByPolicy, nil)
		got := fmt.Sprint(f.Verdict, " ", f.Culprit, " ", f.Fixes)
		if got != c.want {
			t.Errorf("%s against %s: %s, not %s", c.chains, c.promise, got, c.want)
		}
	}
}

func TestAWayNotYetTakenIsARiskWithItsDate(t *testing.T) {
	all := chains(t, "max_age=30d | max_messages=27h")
	all[1].NotYet, all[1].Begins = true, starts[9]
	f := promise{duration(t, "30d"), true}.calculate(retention.Lifetime{Shortest: all}, Observed, nil)
	if f.Verdict != AtRisk || !f.Date.Equal(starts[9]) || f.Culprit != "max_messages" {
		t.Errorf("%+v", f.Conclusion)
	}
}

// The bounds must agree with how rules count an age: back from now.
func TestCalendarBoundsHoldForEveryRun(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		d := retention.Duration{Months: random.IntN(26), Fixed: time.Duration(random.IntN(3)*random.IntN(200)) * time.Hour}
		made := time.Date(2024+random.IntN(4), time.Month(1+random.IntN(12)), 26+random.IntN(7), random.IntN(24), 0, 0, 0, time.UTC)
		soonest, latest := reached(d, made), surelyPast(d, made)
		for now := soonest.Add(-5 * retention.Day); now.Before(latest.Add(5 * retention.Day)); now = now.Add(time.Hour) {
			due := made.Before(d.Before(now))
			if due && now.Before(soonest) || !due && now.After(latest) {
				t.Fatalf("from %s, %s old at %s is %v; the bounds are %s and %s", made, d, now, due, soonest, latest)
			}
		}
	}
}
