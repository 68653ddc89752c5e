package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	manyHolds = 5000
	// moreCPUForHolds is what they may add to an idle run.
	moreCPUForHolds = 3 * time.Second
)

// placeHolds places manyHolds on a store, under two names.
func (p *project) placeHolds(store string, pattern func(n int) string) {
	p.t.Helper()
	var matches []string
	for n := range manyHolds {
		matches = append(matches, "--match="+pattern(n))
	}
	for some := range slices.Chunk(matches, manyHolds/2) {
		args := []string{"hold", "add", fmt.Sprint("case-", p.runs), "--store", store, "--reason", "A dispute"}
		measure(p.t, p.command(append(args, some...)...))
	}
}

// idleRun measures an apply that has nothing to do.
func (p *project) idleRun() cost {
	p.t.Helper()
	c, done := p.apply()
	same(p.t, "what an idle run did", done, 0)
	return c
}

// archivedRecords counts the lines of `archive cat`.
func (p *project) archivedRecords() int {
	p.t.Helper()
	var output strings.Builder
	cat := p.command("archive", "cat")
	cat.Stdout = &output
	measure(p.t, cat)
	return strings.Count(output.String(), "\n")
}

func moreCPU(held, free cost) string {
	more := held.cpu - free.cpu
	return against(fmt.Sprintf("%.1f s more CPU", more.Seconds()), lasting(moreCPUForHolds)+" or less", more <= moreCPUForHolds)
}

func withoutHolds(free cost) string {
	return fmt.Sprintf("The same with no holds: %s (%s CPU)", lasting(free.wall), lasting(free.cpu))
}

// scansIn counts the SCAN commands that some work sends.
func scansIn(t *testing.T, server *testserver.RedisServer, work func()) int {
	server.Must("config", "resetstat")
	work()
	stats := server.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_scan")
	calls, _, _ := strings.Cut(strings.TrimPrefix(stats, "calls="), ",")
	scans, err := strconv.Atoi(calls)
	must(t, err)
	return scans
}

func TestRedis_holds(t *testing.T) {
	keys := max(scaled(t, 1_000_000), 2*manyHolds)
	server := testserver.Redis(t, "redis-server", "enable-debug-command local")
	server.Must("debug", "populate", keys, "run_context_5f0c7e1a", 100)
	p := newProject(t, "redis-holds", `archives: {cold: {url: cold, keep: 1y}}
stores: {memory: {kind: redis, url: %q, keys: [{name: runs, match: "run_context_*", ttl: 30d}]}}`, server.URL())
	p.apply()
	var free, held cost
	onePass := scansIn(t, server, func() { free = p.idleRun() })

	// Each pattern matches one key. Half are literal, and some start with a wildcard, so that no prefix narrows the scan.
	forms := []string{"run_context_5f0c7e1a:%d", "run_context_*:%d", "run_context_5f0c7e1a:%d", "*_5f0c7e1?:%d"}
	p.placeHolds("memory", func(n int) string { return fmt.Sprintf(forms[n%len(forms)], n*(keys/manyHolds)) })
	p.apply()
	scans := scansIn(t, server, func() { held = p.idleRun() })
	same(t, "held keys in the archive", p.archivedRecords(), manyHolds)
	same(t, "the TTL of a held key", server.Must("ttl", "run_context_5f0c7e1a:0").Val(), any(int64(-1)))
	p.verifyLog()
	morePasses := float64(scans-onePass) / float64(onePass)
	printRow(fmt.Sprintf("Redis: an idle run on %s keys with %s holds", count(keys), count(manyHolds)), held, withoutHolds(free),
		moreCPU(held, free), against(fmt.Sprintf("%.1f more passes of SCAN", morePasses), "1 or less", morePasses < 1.05))
}

func TestJetStream_holds(t *testing.T) {
	messages, url := max(scaled(t, 1_000_000), 2*manyHolds), testserver.NATS(t, "server_name: bench").ClientURL()
	publishEvents(t, url, messages)
	p := newProject(t, "jetstream-holds", `archives: {cold: {url: cold, keep: 1y}}
stores: {events: {kind: jetstream, url: %q, streams: [{match: %s, max_age: 30d}]}}`, url, eventStream)
	p.apply()
	free := p.idleRun()

	// Each pattern matches one message, and half are literal.
	p.placeHolds("events", func(n int) string {
		subject, _ := event(n*(messages/manyHolds) + 1)
		if n%2 == 0 {
			return eventStream + "/" + subject
		}
		return "*" + subject[strings.LastIndex(subject, "."):]
	})
	held := p.idleRun()
	same(t, "held messages in the archive", p.archivedRecords(), manyHolds)
	p.verifyLog()
	printRow(fmt.Sprintf("JetStream: an idle run on %s messages with %s holds", count(messages), count(manyHolds)), held, withoutHolds(free), moreCPU(held, free))
}
