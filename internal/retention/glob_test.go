package retention

import (
	"strings"
	"testing"
	"time"
)

var globs = []struct {
	pattern, prefix string
	yes, no         []string
}{
	{"*", "", []string{"", "a/b", "\xff\n"}, nil},
	{"repo/*", "repo/", []string{"repo/", "repo/a/b\nc"}, []string{"repo", "Repo/a", "x/repo/a"}},
	{"a*z", "a", []string{"az", "a/\xff/z"}, []string{"az\n", "a"}},
	{"r?n", "r", []string{"rün", "r/n", "r\xffn"}, []string{"rn", "ruun"}},
	{"[a-c]1", "", []string{"b1"}, []string{"d1", "-1"}},
	{"[!a-c]", "", []string{"d", "!"}, []string{"b"}},
	{"main.(t)+$", "main.(t)+$", []string{"main.(t)+$"}, []string{"mainxt", "main.(t)+$s"}},
	{`a\*`, "a*", []string{"a*"}, []string{"a*b", "ab"}},
	{`\[a]*`, "[a]", []string{"[a]", "[a]b"}, []string{"a"}},
}

func mustGlob(t *testing.T, pattern string) Glob {
	t.Helper()
	g, err := ParseGlob(pattern)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestGlob(t *testing.T) {
	for _, c := range globs {
		g := mustGlob(t, c.pattern)
		if g.Prefix() != c.prefix {
			t.Errorf("%q has the prefix %q", g, g.Prefix())
		}
		for want, names := range map[bool][]string{true: c.yes, false: c.no} {
			for _, name := range names {
				if g.Match(name) != want {
					t.Errorf("%q matches %q: %v", g, name, !want)
				}
			}
		}
	}
	if (Glob{}).Match("") || !Everything().Match("") || !mustGlob(t, "Main.*").IgnoringCase().Match("mAIN.t") {
		t.Error("the zero, whole or caseless pattern is wrong")
	}
	for _, pattern := range []string{"", " ", "a[", "[]", "[!]", "[z-a]", `a\`, "\xff"} {
		if _, err := ParseGlob(pattern); err == nil {
			t.Errorf("%q is accepted", pattern)
		}
	}
}

// FuzzGlob holds the shortcuts to the regexp.
func FuzzGlob(f *testing.F) {
	for _, c := range globs {
		for _, name := range append(c.yes, c.no...) {
			f.Add(c.pattern, name)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		g, err := ParseGlob(pattern)
		if err != nil || strings.ContainsRune(pattern, '\ufffd') { // a regexp takes any stray byte for that character
			return
		}
		matches := g.Match(name)
		if matches != g.re().MatchString(name) || g.IsLiteral() && matches != (name == g.Prefix()) || matches && !g.MayMatchUnder(name[:len(name)/2]) {
			t.Errorf("%q on %q: Match says %v", pattern, name, matches)
		}
	})
}

func TestHoldCoversItsEndsAndUnknownTimes(t *testing.T) {
	from, to := mustTime(t, "2026-01-01T00:00:00Z"), mustTime(t, "2026-02-01T00:00:00Z")
	holds := NewHolds(Hold{Name: "h", Match: Pattern{mustGlob(t, "a*")}, From: from, To: to})
	for at, want := range map[time.Time]bool{from: true, to: true, {}: true, from.Add(-1): false, to.Add(1): false} {
		if _, held := holds.Covering(Name{Text: "ab", Time: at}); held != want {
			t.Errorf("held at %v: %v", at, held)
		}
	}
	if _, held := holds.Covering(Name{Text: "b", Time: from}); held {
		t.Error("another name is held")
	}
}
