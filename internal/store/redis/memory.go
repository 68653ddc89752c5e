package redis

import (
	"context"
	"maps"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	// fullPercent of maxmemory is where a server counts as about to evict.
	fullPercent = 90
	// expiryBytes is more than a server needs to give a key an expiry.
	expiryBytes = 64
)

// These follow the address of a server.
const (
	reasonFull    = "is over or near maxmemory, where a TTL would get the key evicted"
	reasonUnasked = "may be over maxmemory, where a TTL would get the key evicted, and keeptil needs +info to tell"
)

// memory is what a primary tells of its eviction.
type memory struct {
	// policy is empty, and a number is -1, where the server does not tell.
	policy               string
	limit, used, evicted int64
	// doubt is set where the figures are incomplete, and there is reason not to take that for room.
	doubt string
	// isUnasked is set where only a plan's user could not ask. Its counts stay as they are.
	isUnasked bool
}

// harmless reports whether the server is known to evict nothing.
func (m *memory) harmless() bool { return m.limit == 0 || m.policy == "noeviction" }

func (m *memory) known() bool { return m.harmless() || m.policy != "" && m.limit > 0 && m.used >= 0 }

func (m *memory) percent() int64 { return m.used * 100 / m.limit }

// reserve counts bytes that keeptil is about to add, unless they would fill the server.
func (m *memory) reserve(bytes int64) bool {
	if m.harmless() || !m.known() {
		return true
	}
	if m.used+bytes > m.limit/100*fullPercent {
		return false
	}
	m.used += bytes
	return true
}

// againstTTL returns why a key must not get a TTL, or a shorter one than it has; nothing if it may.
// Under a volatile-* policy a TTL is what lets the server evict a key, and under volatile-ttl the shortest goes first.
func (m *memory) againstTTL(expires bool) string {
	switch {
	case m.harmless(), strings.HasPrefix(m.policy, "allkeys-"), expires && m.policy != "volatile-ttl":
		return ""
	case !m.reserve(expiryBytes):
		return reasonFull
	}
	return m.doubt
}

// readMemory asks INFO, and then other commands for whatever that refuses or leaves out.
func (s *store) readMemory(ctx context.Context, node *goredis.Client) (*memory, error) {
	fields := info{}
	for _, read := range []func(context.Context, *goredis.Client) (info, error){readInfo, readMemoryConfig, readMemoryStats} {
		more, err := read(ctx, node)
		if err != nil && !refused(err) {
			return nil, err
		}
		maps.Copy(fields, more)
		if fields.memory().known() {
			return fields.memory(), nil
		}
	}
	m := fields.memory()
	err := node.Eval(ctx, roomScript, nil).Err()
	switch {
	case goredis.HasErrorPrefix(err, "OOM") || m.evicted > 0:
		m.doubt = reasonFull
	case err != nil && !refused(err):
		return nil, err
	case err != nil && s.write: // a plan's user may well have no right to run scripts
		m.doubt = reasonUnasked
	case err != nil:
		m.isUnasked = true
	}
	return m, nil
}

// roomScript does nothing. Since 7.0, a server that is over maxmemory refuses any script with that first line.
const roomScript = "#!lua\nreturn 1"

func (i info) memory() *memory {
	told := func(name string) int64 {
		if i[name] == "" {
			return -1
		}
		return i.number(name)
	}
	m := &memory{policy: i.policy(), limit: told("maxmemory"), used: told("used_memory"), evicted: told("evicted_keys")}
	if m.used > 0 {
		m.used = max(m.used-i.number("mem_not_counted_for_evict"), 0)
	}
	return m
}

func readMemoryConfig(ctx context.Context, node *goredis.Client) (info, error) {
	settings, err := node.ConfigGet(ctx, "maxmemory*").Result()
	fields := info{}
	for name, value := range settings {
		fields[strings.ReplaceAll(name, "-", "_")] = value
	}
	return fields, err
}

func readMemoryStats(ctx context.Context, node *goredis.Client) (info, error) {
	reply, err := node.Do(ctx, "memory", "stats").Slice()
	for i := 0; i+1 < len(reply); i += 2 {
		bytes, isNumber := reply[i+1].(int64)
		if isNumber && reply[i] == "total.allocated" {
			return info{"used_memory": strconv.FormatInt(bytes, 10)}, nil
		}
	}
	return nil, err
}

// memoryOf reads a primary's memory once, so that what a scan plans for it adds up.
func (d *decider) memoryOf(ctx context.Context, node *goredis.Client) (*memory, error) {
	return storekit.Cached(d.memory, node, func() (*memory, error) { return d.readMemory(ctx, node) })
}

// blockEvictable blocks the TTLs that would get their keys evicted.
func (d *decider) blockEvictable(ctx context.Context, node *goredis.Client, decisions []decision) error {
	for i, found := range decisions {
		if !isDue(found.shorten) || found.isOverdue(d.run.Now) {
			continue
		}
		m, err := d.memoryOf(ctx, node)
		if err != nil {
			return err
		}
		reason := m.againstTTL(found.expires)
		if reason != "" {
			reason = "server " + addressOf(node) + " " + reason
			decisions[i].blockTTL(reason, retention.Keeper{Kind: "eviction", Name: reason})
		}
	}
	return nil
}
