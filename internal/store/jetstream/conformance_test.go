package jetstream_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestConformance(t *testing.T) { storetest.Run(t, jetstream.Kind, build) }

// build makes streams with more messages than max_messages allows.
//
// A hold keeps nothing in a stream, so the Contents count the copies that it pins instead.
func build(t *testing.T, seed uint64) storetest.Case {
	const keep = 20
	server := testserver.NATS(t, fmt.Sprintf("authorization {user: keeptil, password: %q}", testserver.Password))
	f, random := fixtureOn(t, server, nats.UserInfo("keeptil", testserver.Password)), rand.New(rand.NewPCG(seed, 0))
	proxy := storetest.NewProxy(t, server.Addr().String())
	f.url = "nats://keeptil:" + testserver.Password + "@" + proxy.Address
	f.rule(`match: "agent_*", max_age: 30d, max_messages: 20, archive: {to: cold}`)

	streams := []string{"agent_a", "agent_b", "agent_small", "other"}
	for i, name := range streams {
		n := []int{100 + random.IntN(100), 30 + random.IntN(30), random.IntN(keep), 50}[i]
		f.create(js.StreamConfig{Name: name, Storage: js.MemoryStorage}, n)
	}
	c := storetest.Case{
		Policy: f.policy(`match: "agent_*", max_age: 30d, max_messages: 20, archive: {to: cold}`),
		Hold:   "agent_a/agent_a.t1.*", HasClock: true, HasMarkers: true, HoldsByCopying: true, Secrets: []string{testserver.Password, planted},
		Proxies: []*storetest.Proxy{proxy}, Cuts: 12, Want: storetest.Contents{}, WantHeld: storetest.Contents{},
	}
	c.Observe = func() storetest.Contents {
		contents := storetest.Contents{}
		for _, name := range streams {
			info := f.info(name)
			contents[name] = fmt.Sprint(info.Config.MaxAge, info.Config.MaxMsgs, info.State.Msgs, info.State.FirstSeq, info.State.LastSeq)
		}
		pinned := f.pinned()
		if pinned > 0 {
			contents["pinned"] = fmt.Sprint(pinned)
		}
		return contents
	}
	for _, name := range streams {
		n := f.info(name).State.Msgs
		c.Want[name] = c.Observe()[name]
		if name != "other" {
			c.Want[name] = fmt.Sprint("720h0m0s ", keep, min(n, keep), min(n, max(n, keep)-keep+1), n)
		}
		c.WantHeld[name] = c.Want[name]
	}
	c.WantHeld["pinned"] = fmt.Sprint((f.info("agent_a").State.Msgs + 1) / 3)
	c.Data = func() (data []storetest.Datum) {
		for _, name := range streams {
			data = append(data, f.messages(name)...)
		}
		return data
	}
	c.Rewrite = func() []string {
		f.must(f.js.DeleteStream(t.Context(), "agent_b"))
		f.create(js.StreamConfig{Name: "agent_b"}, 40)
		return []string{"agent_b"}
	}
	c.AddDue = func() []string {
		streams = append(streams, "agent_late")
		f.create(js.StreamConfig{Name: "agent_late"}, 40)
		return []string{"agent_late"}
	}
	return c
}

// messages reads a stream one message at a time, with the library's client.
func (f *fixture) messages(name string) (data []storetest.Datum) {
	stream := f.stream(name)
	state := stream.CachedInfo().State
	for seq := max(state.FirstSeq, 1); seq <= state.LastSeq; seq++ {
		m, err := stream.GetMsg(f.t.Context(), seq)
		f.must(err)
		datum := storetest.Datum{
			Name: name + "/" + m.Subject, Times: retention.Times{Created: m.Time, LastActivity: m.Time}, Held: strings.HasPrefix(m.Subject, "agent_a.t1."),
		}
		if strings.HasPrefix(name, "agent_") {
			datum.Rule = "r"
		}
		data = append(data, datum)
	}
	return data
}

// pinned counts the messages in holds' copies, while a hold has its marker on the server.
func (f *fixture) pinned() (records int64) {
	if !strings.Contains(string(f.api("STREAM.NAMES", "")["streams"]), "KEEPTIL_HOLD_") {
		return 0
	}
	for _, segment := range f.Catalog() {
		m := segment.Manifest
		if m != nil && archive.IsHoldCopy(segment.Segment) {
			records += m.Records
		}
	}
	return records
}
