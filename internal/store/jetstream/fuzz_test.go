package jetstream

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	js "github.com/nats-io/nats.go/jetstream"
)

// A filter that took less than the server's would leave messages out of the archive.
func FuzzSubjectFilter(f *testing.F) {
	for _, seed := range [][2]string{{"a.*.c", "a.b.c"}, {"a.>", "a"}, {">", "a.b"}, {"a.*", "a.b.c"}, {"a.b*", "a.bc"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, text, subject string) {
		var filter subjectFilter
		if filter.UnmarshalText([]byte(text)) != nil || !server.IsValidPublishSubject(subject) || strings.ContainsAny(subject, "*>") {
			return
		}
		got := filter.matches(subject)
		if got != server.SubjectMatchesFilter(subject, string(filter)) {
			t.Errorf("%q takes %q: %v, and the server says otherwise", filter, subject, got)
		}
	})
}

// A transform that keeptil worked out wrongly would restore a message under another subject.
func FuzzTransform(f *testing.F) {
	for _, destination := range []string{
		"x.$2.$1.>", "{{partition(3,1,2)}}.>", "{{split(1,-)}}.{{left(2,1)}}.>", "{{SliceFromRight(1,2)}}.{{ wildcard(2) }}.>",
		"{{split(1,-)}}}.>", "{{split(1,-)}}_{{left(2,1)}}.>", "$0.$-1.>",
	} {
		f.Add("a.*.*.>", destination, "a.b-cd.ef.g.h")
	}
	f.Fuzz(func(t *testing.T, source, destination, subject string) {
		theirs, err := server.NewSubjectTransform(source, destination)
		isRandom := strings.Contains(strings.ToLower(destination), "random")
		isValid := server.IsValidPublishSubject(subject) && !strings.ContainsAny(subject, "*>") && server.ValidateMapping(source, destination) == nil
		if err != nil || source == "" || destination == "" || isRandom || !isValid {
			return
		}
		want, err := theirs.Match(subject)
		if err == nil && !server.IsValidPublishSubject(want) {
			return
		}
		transform := js.SubjectTransformConfig{Source: source, Destination: destination}
		got := applied(transform, subject)
		if got != want {
			t.Fatalf("%q to %q makes %q of %q, and the server makes %q", source, destination, got, subject, want)
		}
		original, fits := undo(transform, want)
		if again, _ := theirs.Match(original); want != "" && fits && again != want {
			t.Errorf("%q to %q: %q is undone to %q, of which the server makes %q", source, destination, want, original, again)
		}
	})
}
