package jetstream

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/keeptil/keeptil/internal/retention"
)

func namedStream(name string) *stream {
	var s stream
	s.Name = name
	return &s
}

// Readers of an archive tell copies of one message by a digest of these bytes.
func TestAMessageAlwaysHasTheSameBytes(t *testing.T) {
	for want, m := range map[string]message{
		`{"stream":"S","subject":"a.b","payload":""}`:                                            {subject: "a.b"},
		`{"stream":"S","subject":"base64:/w==","payload":"base64:YmFzZTY0Og=="}`:                 {subject: "\xff", payload: []byte("base64:")},
		`{"stream":"S","subject":"a","raw_headers":"NATS\r\n","payload":"x"}`:                    {subject: "a", rawHeader: []byte("NATS\r\n"), payload: []byte("x")},
		`{"stream":"S","subject":"a","payload":"<é&> \"\\ \b\f\t\u0000\u001f` + "\x7f\"}":        {subject: "a", payload: []byte("<é&> \"\\ \b\f\t\x00\x1f\x7f")},
		`{"stream":"S","subject":"a","payload":"\\u2028 \\` + "\u2028\u2029\ufffd\"}":            {subject: "a", payload: []byte("\\u2028 \\\u2028\u2029\ufffd")},
		`{"stream":"S","subject":"a","headers":{"z":["v"],"base64:/w==":["v"]},"payload":""}`:    {subject: "a", header: nats.Header{"\xff": {"v"}, "z": {"v"}}},
		`{"stream":"S","subject":"a","headers":{"A":["<",""],"b":["base64:/w=="]},"payload":""}`: {subject: "a", header: nats.Header{"b": {"\xff"}, "A": {"<", ""}}},
	} {
		got := namedStream("S").record(m).Data
		if string(got) != want {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	}
}

// With encoding/json, archiving a stream would take over 10% longer.
func BenchmarkRecord(b *testing.B) {
	s := namedStream("EVENTS")
	m := message{seq: 1, time: time.Unix(1_790_000_000, 0), subject: "events.thread.123456", payload: []byte(`{"text":"` + strings.Repeat("lorem ipsum ", 16) + `"}`)}
	b.Run("fast", func(b *testing.B) {
		for b.Loop() {
			s.record(m)
		}
	})
	b.Run("standard", func(b *testing.B) {
		for b.Loop() {
			if _, err := json.Marshal(archived{Stream: s.Name, Subject: retention.ID(m.subject), Payload: m.payload}); err != nil {
				b.Fatal(err)
			}
		}
	})
}
