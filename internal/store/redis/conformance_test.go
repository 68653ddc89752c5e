package redis_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/redis"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestConformance(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		storetest.Run(t, redis.Kind, func(t *testing.T, seed uint64) storetest.Case {
			server := testserver.Redis(t, program)
			proxy := storetest.NewProxy(t, server.Address())
			c := history(siteOf(t, server), seed, policy(testserver.RedisURL(proxy.Address), bothRules))
			c.Proxies, c.Cuts = []*storetest.Proxy{proxy}, 15
			return c
		})
	})
}

func TestConformanceOnCluster(t *testing.T) {
	t.Parallel()
	testserver.Need(t, "redis-server")
	cluster := sync.OnceValue(func() []*testserver.RedisServer { return testserver.RedisCluster(t, "redis-server") })
	storetest.Run(t, redis.Kind, func(t *testing.T, seed uint64) storetest.Case {
		nodes := cluster()
		for _, node := range nodes {
			node.Must("flushall")
		}
		return history(siteOf(t, nodes...), seed, policy(nodes[1].URL(), bothRules))
	})
}

func TestConformanceOfArchive(t *testing.T) {
	t.Parallel()
	storetest.RunArchive(t, redis.Kind, func(t *testing.T, _ uint64) storetest.Case {
		s := siteOf(t, testserver.Redis(t, "redis-server"))
		s.put("run_bare", none, 0)
		s.put("run_near", time.Hour, 0)
		return storetest.Case{
			Policy:  policy(s.nodes[0].URL(), archivedRule) + storetest.Archives(t),
			Observe: s.contents, Secrets: []string{testserver.Password, payload},
			Want: storetest.Contents{"run_bare": state(30 * day), "run_near": state(time.Hour)},
			Hold: "run_near*", WantHeld: storetest.Contents{"run_bare": state(30 * day), "run_near": state(none)},
		}
	})
}

// state is a key with a TTL, to the hour above.
func state(ttl time.Duration) string {
	if ttl == none {
		return payload + " for ever"
	}
	return fmt.Sprint(payload, " for ", (ttl + slowness).Truncate(time.Hour))
}

func (s site) contents() storetest.Contents {
	contents := storetest.Contents{}
	for _, key := range s.keys() {
		if key != "keeptil:holds" {
			contents[key] = strings.Replace(state(s.ttl(key)), payload, s.Get(s.t.Context(), key).Val(), 1)
		}
	}
	return contents
}

// data knows only that a key is at least as old as its idle time, which is how put ages one.
func (s site) data() (data []storetest.Datum) {
	for _, key := range s.keys() {
		if key == "keeptil:holds" {
			continue
		}
		idle, err := s.ObjectIdleTime(s.t.Context(), key).Result()
		must(s.t, err)
		used := time.Now().Add(-idle)
		prefix, _, _ := strings.Cut(key, "_")
		data = append(data, storetest.Datum{
			Name: key, Rule: map[string]string{"run": "runs", "thread": "threads"}[prefix],
			Times: retention.Times{Created: used, LastActivity: used}, Held: strings.Contains(key, "_held"),
		})
	}
	return data
}

func history(s site, seed uint64, policy string) storetest.Case {
	random := rand.New(rand.NewPCG(seed, 0))
	c := storetest.Case{
		Policy: policy, Observe: s.contents, Data: s.data, Want: storetest.Contents{}, WantHeld: storetest.Contents{}, Rescued: storetest.Contents{}, Hold: "*_held*",
		Secrets: []string{testserver.Password, payload}, HasClock: true, HasMarkers: true,
		Rewrite: func() []string {
			s.put("run_0", day, 0)
			s.read("thread_0")
			return []string{"run_0", "thread_0"}
		},
		AddDue: func() []string {
			s.put("run_late", none, 0)
			s.put("thread_late", none, 99*day)
			return []string{"run_late", "thread_late"}
		},
	}
	add := func(key string, ttl, idle time.Duration) {
		s.put(key, ttl, idle)
		switch {
		case strings.HasPrefix(key, "run_") && (ttl == none || ttl > 30*day):
			c.Want[key] = state(30 * day)
		case !strings.HasPrefix(key, "thread_"):
			c.Want[key] = state(ttl)
		case idle < 30*day:
			c.Want[key] = state(30*day - idle + margin)
			if ttl != none && ttl < 30*day-idle {
				c.Rescued[key] = c.Want[key]
			}
		}
		if strings.Contains(key, "_held") {
			c.WantHeld[key] = state(none)
		} else if want, stays := c.Want[key]; stays {
			c.WantHeld[key] = want
		}
	}
	add("run_0", none, 0)
	add("run_held", none, 0)
	add("thread_0", none, 99*day)
	add("thread_held", none, 99*day)
	add("thread_new", none, 0)
	add("thread_read", day, 0)
	for i := range 20 {
		key := fmt.Sprint([]string{"run_", "thread_", "other_"}[random.IntN(3)], []string{"", "\xff\x00 \n", "{tag}"}[random.IntN(3)], i+1)
		add(key, []time.Duration{none, 5 * day, 90 * day}[random.IntN(3)], []time.Duration{day, 20 * day, 40 * day}[random.IntN(3)])
	}
	return c
}
