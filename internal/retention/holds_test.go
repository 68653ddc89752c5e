package retention

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func mustPattern(t testing.TB, text string) Pattern {
	t.Helper()
	pattern, err := ParsePattern(text)
	if err != nil {
		t.Fatal(err)
	}
	return pattern
}

func TestAPatternMatchesItsOwnText(t *testing.T) {
	for _, text := range []string{`[chat][tenant][42]`, `a[b`, `a[]`, `a[z-a]`, `C:\data\x`, `ends\`, `a\*b`, `q?[1]*`, `é[ü]\é`} {
		pattern := mustPattern(t, text)
		if !pattern.Match(text) || !pattern.MatchIgnoringCase(strings.ToUpper(text)) {
			t.Errorf("%s does not match itself", text)
		}
		// Stores narrow their scans by these.
		if !strings.HasPrefix(text, pattern.Prefix()) || !pattern.MayMatchUnder(text[:1]) || pattern.IsLiteral() && pattern.Prefix() != text {
			t.Errorf("a scan for %s would miss it: prefix %q, literal %v", text, pattern.Prefix(), pattern.IsLiteral())
		}
		if pattern.Match("x" + text) {
			t.Errorf("%s matches a longer name", text)
		}
	}
	if !mustPattern(t, `[chat][tenant][42]`).Match("ct4") || !mustPattern(t, `a\*b`).Match("a*b") {
		t.Error("a pattern is no longer a glob")
	}
	if mustGlob(t, `[chat]`).Match(`[chat]`) {
		t.Error("a rule's glob matches its own text, and so would delete more")
	}
}

func TestAPeriodKeepsWhatWasCurrentInIt(t *testing.T) {
	july := func(day int) time.Time { return time.Date(2026, time.July, day, 0, 0, 0, 0, time.UTC) }
	hold := Hold{Match: WholeStore(), From: july(5), To: july(8)}
	for _, c := range []struct {
		name Name
		held bool
	}{
		{Name{Time: july(4), Until: july(9)}, true},
		{Name{Time: july(4), Until: StillCurrent}, true},
		{Name{Time: july(8), Until: july(9)}, true},
		{Name{Time: july(4), Until: july(5)}, false},
		{Name{Time: july(4)}, false},
		{Name{Time: july(9), Until: StillCurrent}, false},
	} {
		if hold.Covers(c.name) != c.held {
			t.Errorf("from %v until %v: want held to be %v", c.name.Time, c.name.Until, c.held)
		}
	}
}

func TestTheIndexFindsWhatTryingEachHoldDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(parts ...string) (joined string) {
		for range 1 + random.IntN(5) {
			joined += parts[random.IntN(len(parts))]
		}
		return joined
	}
	matches := 0
	for round := range 18 {
		letters := []string{"a", "b", "A", "ab", ":", "s", strings.Repeat("c", 70)}
		if round%3 == 0 {
			letters = append(letters, "ſ", "é", "É")
		}
		var all []Hold
		var texts []string
		for i := range 40 {
			pattern := text(append(letters, "*", "?", "[ab]", `\a`, `\*`, "[")...)
			texts = append(texts, pattern)
			all = append(all, Hold{ID: fmt.Sprint(i), Match: mustPattern(t, pattern), Pins: []string{text("p", "q")}})
		}
		holds := NewHolds(all...)
		for i := range 200 {
			name := Name{Text: text(letters...), IgnoreCase: i%2 == 0, Pin: text("p", "q", "r", "s")}
			if i < len(texts) {
				name.Text = texts[i]
			}
			want := slices.DeleteFunc(slices.Clone(all), func(h Hold) bool { return !h.Covers(name) })
			got := holds.AllCovering(name)
			matches += len(want)
			if !slices.EqualFunc(got, want, func(a, b Hold) bool { return a.ID == b.ID }) {
				t.Fatalf("%+v is covered by %v, and the index found %v", name, want, got)
			}
			byPattern := slices.ContainsFunc(all[:3], func(h Hold) bool { return h.Match.Match(name.Text) })
			if byPattern && !NewHolds(all[:3]...).Reach().Match(name.Text) {
				t.Fatalf("a scan for %v would miss %q", all[:3], name.Text)
			}
		}
	}
	if matches == 0 {
		t.Fatal("nothing matched")
	}
}

func BenchmarkCovering(b *testing.B) {
	for _, form := range []string{"chat:%d:*", "*:user:%d", "chat:%d:user:7", "chat:912345:user:%d", "*:912?45:user:%d"} {
		var all []Hold
		for i := range 5000 {
			all = append(all, Hold{Match: mustPattern(b, fmt.Sprintf(form, i))})
		}
		holds := NewHolds(all...)
		b.Run(form, func(b *testing.B) {
			for b.Loop() {
				holds.Cover(Name{Text: "chat:912345:user:812345"})
			}
		})
	}
}
