package faults

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// forEver ends the name of a fixed-window key's lack of a TTL, which is what apply takes away.
const forEver = " for ever"

// redisScenario has keys that get a TTL short enough to be archived first, and sliding keys of which some are idle.
func redisScenario(w *scenario) {
	ctx, server := w.ctx(), testserver.Redis(w.t, "redis-server", "appendonly yes", "appendfsync no")
	w.kind, w.address, w.crash, w.resume = "redis", server.Address(), server.Process.Kill, server.Restart
	w.keys = "url: " + server.URL()
	w.rules = `keys:
  - {name: runs, match: "run_*", ttl: 50min` + w.archive() + `}
  - {name: threads, match: "thread_*", ttl: 30d, sliding: true}`
	w.hold.patterns = []string{"run_2?", "thread_2?"}
	idle := w.promise("threads", "last_activity", 30)
	w.changing = regexp.MustCompile(`(?i)pexpire|unlink`)
	server.Must("set", "other", "text")
	w.add(false, "other")
	dump := server.Must("dump", "other").Val()
	for n := range 30 {
		run, thread, idleDays := fmt.Sprint("run_", n), fmt.Sprint("thread_", n), 2*n+1
		server.Must("set", run, "text")
		w.add(false, run)
		w.add(true, run+forEver)
		w.toArchive = append(w.toArchive, run+forEver)
		server.Must("restore", thread, 0, dump, "idletime", idleDays*int(retention.Day.Seconds()))
		// A restart loses the idle times, so every key then counts as just read.
		w.add(idleDays > 30, thread)
		addIf(idleDays > 30, &w.spared, thread)
		idle.covers(idleDays, thread)
		addIf(n >= 20, &w.hold.covers, run+forEver, thread)
		addIf(n >= 20 && w.has(holding), &w.hold.doneByRelease, run+forEver)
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
		return slices.DeleteFunc(names, func(key string) bool { return strings.HasPrefix(key, "person:") }), err
	}
	w.write = func(name string) ([]string, error) {
		run, thread := "run_"+name, "thread_"+name
		return []string{run, thread}, server.MSet(ctx, run, "text", thread, "text").Err()
	}
	w.logged = func(intent *entry, item retention.Item) []string {
		if strings.HasPrefix(string(item.ID), "run_") {
			return []string{string(item.ID) + forEver}
		} else if intent.Action == retention.Delete {
			return []string{string(item.ID)}
		}
		return nil
	}
	w.archived = func(r retention.Record) string {
		if strings.HasPrefix(string(r.ID), "run_") {
			return string(r.ID) + forEver
		}
		return string(r.ID)
	}
	if !w.has(erasing) {
		return
	}
	var keys []string
	for _, p := range everybody {
		key := fmt.Sprintf("person:%d:said", p)
		server.Must("set", key, p.mark("new"), "ex", 3000)
		keys = append(keys, key)
	}
	w.people.keys = `personal: [{match: "person:{user}:*"}]`
	w.people.earlierRules = `keys: [{name: people, match: "person:*", ttl: 1d, archive: {to: cold}}]`
	w.people.dump = func() (string, error) {
		values, err := server.MGet(ctx, keys...).Result()
		return fmt.Sprint(values), err
	}
}
