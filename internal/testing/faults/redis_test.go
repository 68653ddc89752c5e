package faults

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// forEver ends the name of a fixed-window key's lack of a TTL, which is what apply takes away.
const forEver = " for ever"

// redisScenario has keys that get a TTL short enough to be archived first, and sliding keys of which some are idle.
func redisScenario(t *testing.T) *scenario {
	ctx, server := t.Context(), testserver.Redis(t, "redis-server", "appendonly yes", "appendfsync no")
	w := &scenario{kind: "redis", address: server.Address(), crash: server.Process.Kill, resume: server.Restart, keys: "url: " + server.URL() + `
keys:
  - {name: runs, match: "run_*", ttl: 50min, archive: {to: cold}}
  - {name: threads, match: "thread_*", ttl: 30d, sliding: true}`}
	w.changing = regexp.MustCompile(`(?i)pexpire|unlink`)
	server.Must("set", "other", "text")
	w.add(false, "other")
	dump := server.Must("dump", "other").Val()
	for n := range 30 {
		run, thread, idleDays := fmt.Sprint("run_", n), fmt.Sprint("thread_", n), 2*n+1
		server.Must("set", run, "text")
		w.add(false, run)
		w.add(true, run+forEver)
		server.Must("restore", thread, 0, dump, "idletime", idleDays*int(retention.Day.Seconds()))
		// A restart loses the idle times, so every key then counts as just read.
		w.add(idleDays > 30, thread)
		if idleDays > 30 {
			w.spared = append(w.spared, thread)
		}
	}
	w.present = func() ([]string, error) {
		names, err := server.Keys(ctx, "*").Result()
		if err != nil {
			return nil, err
		}
		pipe, ttls := server.Pipeline(), map[string]*redis.DurationCmd{}
		for _, key := range names {
			if strings.HasPrefix(key, "run_") {
				ttls[key] = pipe.TTL(ctx, key)
			}
		}
		_, err = pipe.Exec(ctx)
		for key, ttl := range ttls {
			if ttl.Val() < 0 {
				names = append(names, key+forEver)
			}
		}
		return names, err
	}
	w.write = func(name string) ([]string, error) {
		run, thread := "run_"+name, "thread_"+name
		return []string{run, thread}, server.MSet(ctx, run, "text", thread, "text").Err()
	}
	w.logged = func(record audit.Record, item retention.Item) []string {
		if strings.HasPrefix(string(item.ID), "run_") {
			return []string{string(item.ID) + forEver}
		} else if record.Action == retention.Delete {
			return []string{string(item.ID)}
		}
		return nil
	}
	w.archived = func(r retention.Record) string { return string(r.ID) + forEver }
	return w
}
