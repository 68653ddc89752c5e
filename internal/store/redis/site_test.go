package redis_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/redis"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const (
	day     = retention.Day
	payload = "planted-payload"
	// bothRules are the example policy's. Under its schedule an expiry may lack 45 minutes of its margin.
	bothRules = `
  - {name: runs, match: "run_*", ttl: 30d}
  - {name: threads, match: "thread_*", ttl: 30d, sliding: true}`
	margin = 30 * day
	slack  = 45 * time.Minute
	none   = time.Duration(-1)
	gone   = time.Duration(-2)
)

func eachProgram(t *testing.T, test func(t *testing.T, program string)) {
	t.Parallel()
	for _, program := range testserver.RedisPrograms {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			test(t, program)
		})
	}
}

// site is a database as a test sees it: through a client that leaves idle times alone.
type site struct {
	goredis.UniversalClient
	t     *testing.T
	nodes []*testserver.RedisServer
}

func siteOf(t *testing.T, nodes ...*testserver.RedisServer) site {
	client := goredis.NewUniversalClient(&goredis.UniversalOptions{
		Addrs: []string{nodes[0].Address()}, IsClusterMode: len(nodes) > 1, Password: testserver.Password, Protocol: 2, ReadTimeout: time.Minute,
		OnConnect: func(ctx context.Context, conn *goredis.Conn) error {
			return conn.Do(ctx, "client", "no-touch", "on").Err()
		},
	})
	t.Cleanup(func() { _ = client.Close() })
	return site{client, t, nodes}
}

// start gives a test a server of its own, and a bench with the rules for it.
func start(t *testing.T, program, rules string, config ...string) (site, *storetest.Bench) {
	s := siteOf(t, testserver.Redis(t, program, config...))
	return s, bench(t, policy(s.nodes[0].URL(), rules))
}

func policy(url, rules string) string {
	return storetest.Policy("redis", fmt.Sprintf("url: %s\nkeys:%s", url, rules)) + "schedule: 1h\n"
}

func bench(t *testing.T, text string) *storetest.Bench {
	return storetest.NewBench(t, redis.Kind).Load(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s site) do(words ...any) *goredis.Cmd {
	s.t.Helper()
	cmd := s.Do(s.t.Context(), words...)
	must(s.t, cmd.Err())
	return cmd
}

// put writes a string that was last used `idle` ago.
func (s site) put(key string, ttl, idle time.Duration) {
	s.t.Helper()
	s.do("set", key, payload)
	s.do("restore", key, max(ttl.Milliseconds(), 0), s.do("dump", key).Val(), "replace", "idletime", int64(idle.Seconds()))
}

// read is the application's GET.
func (s site) read(key string) { s.do("touch", key) }

func (s site) ttl(key string) time.Duration { return s.PTTL(s.t.Context(), key).Val() }

func (s site) keys() (keys []string) {
	var lock sync.Mutex
	list := func(ctx context.Context, node *goredis.Client) error {
		lock.Lock()
		defer lock.Unlock()
		found, err := node.Keys(ctx, "*").Result()
		keys = append(keys, found...)
		return err
	}
	if cluster, ok := s.UniversalClient.(*goredis.ClusterClient); ok {
		must(s.t, cluster.ForEachMaster(s.t.Context(), list))
	} else {
		must(s.t, list(s.t.Context(), s.UniversalClient.(*goredis.Client)))
	}
	return keys
}

// slowness is how long a test may take between setting a TTL and looking at it.
const slowness = 10 * time.Minute

func near(got, want time.Duration) bool {
	return got == want || want > 0 && got > 0 && got <= want+5*time.Second && got > want-slowness
}

func (s site) wantTTL(key string, want time.Duration) {
	s.t.Helper()
	got := s.ttl(key)
	if !near(got, want) {
		s.t.Errorf("%q has the TTL %s, want %s", key, got, want)
	}
}

// wantWindow is for a sliding key with that much of its window left.
func (s site) wantWindow(key string, left time.Duration) {
	s.t.Helper()
	got := s.ttl(key)
	if got < left+margin-slack-slowness || got > left+margin+5*time.Second {
		s.t.Errorf("%q has the TTL %s, want %s and most of the margin", key, got, left)
	}
}

func line(t *testing.T, report *engine.Report, name string) *engine.RuleReport {
	t.Helper()
	for _, rule := range report.Rules {
		if rule.Rule == storetest.StoreName+"/"+name {
			return rule
		}
	}
	t.Fatalf("the report has no line %s", name)
	return nil
}

func wantDone(t *testing.T, report *engine.Report, want map[string]int64) {
	t.Helper()
	for _, rule := range report.Rules {
		name := strings.TrimPrefix(rule.Rule, storetest.StoreName+"/")
		if rule.Done.Items != want[name] {
			t.Errorf("%s did %d items, want %d", name, rule.Done.Items, want[name])
		}
	}
}

// wantBlocked checks that a line has that many blocked keys, all for reasons that have the given words.
func wantBlocked(t *testing.T, report *engine.Report, name string, keys int64, reason string) {
	t.Helper()
	rule := line(t, report, name)
	if rule.Blocked.Items != keys {
		t.Errorf("%s has %d blocked keys, want %d", name, rule.Blocked.Items, keys)
	}
	for got := range rule.Reasons {
		wantText(t, got, reason)
	}
}

func wantKeeper(t *testing.T, story *inspect.Story, kind retention.KeeperKind, name string) {
	t.Helper()
	if !slices.ContainsFunc(story.KeptBy, func(k retention.Keeper) bool { return k.Kind == kind && strings.Contains(k.Name, name) }) {
		t.Errorf("the key is kept by %+v, want %s %s", story.KeptBy, kind, name)
	}
}

func applySaved(t *testing.T, b *storetest.Bench, plan *engine.Plan) *engine.Report {
	t.Helper()
	return storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan}))
}

func note(notes []retention.Note, topic string) retention.Note {
	for _, n := range notes {
		if n.Topic == topic {
			return n
		}
	}
	return retention.Note{}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

func wantNote(t *testing.T, report *engine.Report, topic string, parts ...string) {
	t.Helper()
	wantText(t, note(report.Stores[0].Notes, topic).Text, parts...)
}

func wantFailure(t *testing.T, b *storetest.Bench, parts ...string) {
	t.Helper()
	wantText(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, parts...)
}

// intercepted returns a bench that calls do at each such step.
func intercepted(t *testing.T, text string, at storetest.Call, do func()) *storetest.Bench {
	return storetest.NewBench(t, storetest.Intercept(redis.Kind, func(step storetest.Step) error {
		if step.Call == at {
			do()
		}
		return nil
	})).Load(text)
}
