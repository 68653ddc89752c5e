package jetstream_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const planted = "planted-payload"

// fixture is a server, a client of the test's own, and an engine.
type fixture struct {
	*storetest.Bench
	t        *testing.T
	server   *testserver.NATSServer
	js       js.JetStream
	url      string
	archives string
}

func newFixture(t *testing.T, options ...nats.Option) *fixture {
	return fixtureOn(t, testserver.NATS(t, ""), options...)
}

func fixtureOn(t *testing.T, server *testserver.NATSServer, options ...nats.Option) *fixture {
	return fixtureAt(t, server, server.ClientURL(), options...)
}

func fixtureAt(t *testing.T, server *testserver.NATSServer, url string, options ...nats.Option) *fixture {
	t.Helper()
	f := &fixture{Bench: storetest.NewBench(t, jetstream.Kind), t: t, server: server, url: url, archives: storetest.Archives(t)}
	conn, err := nats.Connect(f.url, append(options, nats.ReconnectWait(20*time.Millisecond), nats.MaxReconnects(-1),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	f.must(err)
	t.Cleanup(conn.Close)
	f.js, err = js.New(conn, js.WithDefaultTimeout(time.Minute))
	f.must(err)
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) policy(rule string, more ...string) string {
	return storetest.Policy("jetstream", fmt.Sprintf("url: %s\n%s\nstreams:\n  - {name: r, %s}", f.url, strings.Join(more, "\n"), rule)) + f.archives
}

// rule loads a policy with one rule, named r.
func (f *fixture) rule(keys string, more ...string) *fixture {
	f.t.Helper()
	f.Load(f.policy(keys, more...))
	return f
}

// create makes a stream on the subjects NAME.>, with n messages.
func (f *fixture) create(config js.StreamConfig, n int) {
	f.t.Helper()
	if config.Mirror == nil && config.Sources == nil {
		config.Subjects = []string{config.Name + ".>"}
	}
	_, err := f.js.CreateStream(f.t.Context(), config)
	f.must(err)
	f.publish(config.Name, n)
}

// publish sends n messages, in turn to the threads t0, t1 and t2.
func (f *fixture) publish(stream string, n int) {
	f.t.Helper()
	for i := range n {
		_, err := f.js.PublishAsync(fmt.Sprintf("%s.t%d.e%d", stream, i%3, i), fmt.Append(nil, planted, " ", i), js.WithStallWait(time.Minute))
		f.must(err)
	}
	<-f.js.PublishAsyncComplete()
}

func (f *fixture) send(subject string, header nats.Header, payload string) {
	f.t.Helper()
	_, err := f.js.PublishMsg(f.t.Context(), &nats.Msg{Subject: subject, Header: header, Data: []byte(payload)})
	f.must(err)
}

func (f *fixture) stream(name string) js.Stream {
	f.t.Helper()
	stream, err := f.js.Stream(f.t.Context(), name)
	f.must(err)
	return stream
}

func (f *fixture) info(name string) *js.StreamInfo {
	f.t.Helper()
	return f.stream(name).CachedInfo()
}

func (f *fixture) requireMessages(stream string, want uint64) {
	f.t.Helper()
	got := f.info(stream).State.Msgs
	if got != want {
		f.t.Fatalf("stream %s has %d messages, not %d", stream, got, want)
	}
}

func (f *fixture) eventually(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatal("still not so: " + what)
		}
	}
}

// archivedSeqs returns the sequences of the records that a pattern matches, as `archive cat` orders them.
func (f *fixture) archivedSeqs(pattern string) (seqs []uint64) {
	f.t.Helper()
	match, err := retention.ParseGlob(pattern)
	f.must(err)
	found, _ := f.Archived(archive.Query{Match: match})
	for _, record := range found {
		seqs = append(seqs, record.Seq)
	}
	return seqs
}

// stored counts the records in the archive's files, repeats included.
func (f *fixture) stored() (records int64) {
	for _, segment := range f.Catalog() {
		records += segment.Manifest.Records
	}
	return records
}

func (f *fixture) gaps() []archive.ScopeGap { return f.Catalog().Caveats(archive.Query{}).Gaps }

// applyFails returns the store's error, which must have the given words.
func (f *fixture) applyFails(words string) {
	f.t.Helper()
	store := f.Try(engine.ApplyRequest{}).Stores[0]
	if store.Status != engine.Failed || !strings.Contains(store.Error, words) {
		f.t.Fatalf("the run is %s with %q, and should fail with %q", store.Status, store.Error, words)
	}
}

func span(first, last uint64) (seqs []uint64) {
	for seq := first; seq <= last; seq++ {
		seqs = append(seqs, seq)
	}
	return seqs
}

func ruleOf(t *testing.T, report *engine.Report, name string) *engine.RuleReport {
	t.Helper()
	for _, rule := range report.Rules {
		if rule.Rule == storetest.StoreName+"/"+name {
			return rule
		}
	}
	t.Fatalf("no rule %s in a report with %+v", name, report.Stores[0])
	return nil
}

func noteOf(t *testing.T, report *engine.Report, topic string) retention.Note {
	t.Helper()
	for _, note := range report.Stores[0].Notes {
		if note.Topic == topic {
			return note
		}
	}
	t.Fatalf("no note on %s in %+v", topic, report.Stores[0])
	return retention.Note{}
}

// api is a raw request, for what the library's types would hide.
func (f *fixture) api(subject, body string) map[string]json.RawMessage {
	f.t.Helper()
	answer, err := f.js.Conn().Request("$JS.API."+subject, []byte(body), time.Minute)
	f.must(err)
	var reply map[string]json.RawMessage
	f.must(json.Unmarshal(answer.Data, &reply))
	if reply["error"] != nil {
		f.t.Fatalf("%s: %s", subject, reply["error"])
	}
	return reply
}
