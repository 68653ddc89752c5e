package personal_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

func person(id string, pairs ...string) retention.Person {
	p := retention.Person{ID: id}
	for _, pair := range pairs {
		identifier, value, _ := strings.Cut(pair, "=")
		p.Values = append(p.Values, retention.Who{Identifier: identifier, Value: value})
	}
	return p
}

func TestWhoseANameIs(t *testing.T) {
	people := retention.NewPeople([]string{"email"},
		person("ann", "user=u7", "email=Ann@example.com", "tenant=acme", "thread="), person("bob", "user=a*[b]", "tenant=other"))
	for _, c := range []struct{ pattern, name, want string }{
		{"avatars/{user}.png", "avatars/u7.png", "ann"},
		{"avatars/{user}.png", "avatars/u70.png", ""},
		{"avatars/{user}.png", "avatars/U7.png", ""},
		{"ctx_{user}", "ctx_u70", ""},
		{"{user}:*", "xu7:1", ""},
		{"{user}:*", "u7:1", "ann"},
		{"*.{user}.*", "a.b.u7.c.d", "ann"},
		{"*.{user}.*", "a.bu7.c", ""},
		{"to/{email}", "to/ANN@example.COM", "ann"},
		{"to/{email}", "TO/ann@example.com", ""},
		{"k:{user}", "k:a*[b]", "bob"},
		{"k:{user}", "k:axb", ""},
		{"k:{{user}}:*", "k:{u7}:cart", "ann"},
		{"{tenant}/{user}", "acme/u7", "ann"},
		{"{tenant}/{user}", "other/u7", ""},
		{"t_{thread}", "t_", ""},
	} {
		pattern, err := personal.ParsePattern(c.pattern)
		if err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, one := range pattern.Whose(people, c.name) {
			got = one.Person
		}
		if got != c.want {
			t.Errorf("by %s, %s is of %q, and should be of %q", c.pattern, c.name, got, c.want)
		}
	}
}

func TestPatternsThatCouldTakeAnotherPersonAreRefused(t *testing.T) {
	for _, text := range []string{"a/{user}*", "*{user}", "a/{user}?", "[ab]{user}", "{user}[0-9]", "{tenant}{user}", "a/*", `a/\{user}`, "a[/{user}"} {
		if _, err := personal.ParsePattern(text); err == nil {
			t.Errorf("%s is accepted", text)
		}
	}
}

// A hold goes by Expand and an erasure by Whose, so the two must agree.
func TestExpandMatchesWhatWhoseDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(pieces []string, most int) (joined string) {
		for range random.IntN(most) + 1 {
			joined += pieces[random.IntN(len(pieces))]
		}
		return joined
	}
	letters := []string{"a", "A", "b", ".", "*", "é"}
	matched := 0
	for range 3000 {
		pattern, err := personal.ParsePattern(text([]string{"{user}", "{email}", ".", ".", "a", "*", "?", `\*`}, 5))
		if err != nil {
			continue
		}
		people := retention.NewPeople([]string{"email"},
			person("one", "user="+text(letters, 2), "email="+text(letters, 2)), person("two", "user="+text(letters, 2)))
		for range 100 {
			name := text(letters, 5)
			want := slices.ContainsFunc(pattern.Expand(people), func(text string) bool {
				glob, err := retention.ParseGlob(text)
				return err == nil && glob.Match(name)
			})
			got := len(pattern.Whose(people, name)) > 0
			if got != want || got && !pattern.Reach().Match(name) {
				t.Fatalf("by %s, %q is somebody's: %v; but they are %v", pattern, name, got, people.All())
			}
			if got {
				matched++
			}
		}
	}
	if matched < 100 {
		t.Errorf("only %d names matched", matched)
	}
}

func FuzzParsePattern(f *testing.F) {
	f.Add("agent_*_stream/agent.*.{thread}.*", "agent_a_stream/agent.x.t1.y")
	f.Add(`k:{{user}}:\*`, "k:{t1}:*")
	people := retention.NewPeople(nil, person("one", "thread=t1", "user=t1"))
	f.Fuzz(func(t *testing.T, text, name string) {
		pattern, err := personal.ParsePattern(text)
		if err == nil && len(name) < 100 && len(pattern.Whose(people, name)) > 0 && !strings.Contains(name, "t1") {
			t.Errorf("by %q, %q is of somebody whose value it lacks", text, name)
		}
	})
}

func TestMentionsAreWholeWords(t *testing.T) {
	people := retention.NewPeople([]string{"email"}, person("ann", "user=u7", "email=ann@example.com"))
	for text, want := range map[string]string{
		"ctx_u7.png": "ctx_{user}.png", "u70 xu7 U7": "u70 xu7 U7", "to <ANN@Example.com>, u7": "to <{email}>, {user}", "joann@example.com": "joann@example.com",
	} {
		if people.Redact(text) != want || people.MentionedIn(text) != (text != want) {
			t.Errorf("%q becomes %q", text, people.Redact(text))
		}
	}
	if !personal.MentionedInJSON(people, []byte(`{"note": "from\nu7"}`)) || personal.MentionedInJSON(people, []byte(`["u70"]`)) {
		t.Error("JSON is not searched by its texts")
	}
}
