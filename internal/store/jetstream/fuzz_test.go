package jetstream

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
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
