package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// pageSize is the most keys that go into one SCAN and one pipeline. Each command still names one key,
// so other clients are served in between and a cluster's slots do not matter.
const pageSize = 1000

// The replies of PTTL and PEXPIRETIME that are not times. ask gives missing for any key that is not there.
const (
	noExpiry int64 = -1
	missing  int64 = -2
)

// scanNode visits a node's keys that start with prefix, without keeptil's own. A key may come twice.
func scanNode(ctx context.Context, node *goredis.Client, prefix string, visit func(keys []string) error) error {
	pattern := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(prefix) + "*"
	// One connection: a new one could reach a restarted server, where the cursor would skip keys.
	conn := node.Conn()
	defer conn.Close()
	for cursor, asked := uint64(0), int64(firstScanCount); ; {
		keys, next, err := conn.Scan(ctx, cursor, pattern, asked).Result()
		if err != nil {
			return fmt.Errorf("scan %s: %w", addressOf(node), err)
		}
		asked = nextScanCount(asked, keys)
		slices.Sort(keys)
		keys = slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return key == markersKey })
		if len(keys) > 0 {
			err = visit(keys)
		}
		if err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}

// question is a command that takes a key as its last word, and answers with a number.
type question []string

var (
	timeToLive = question{"pttl"}
	expiryTime = question{"pexpiretime"}
	idleTime   = question{"object", "idletime"}
	references = question{"object", "refcount"}
)

func (q question) about(ctx context.Context, key string) *goredis.IntCmd {
	words := make([]any, 0, len(q)+1)
	for _, word := range q {
		words = append(words, word)
	}
	cmd := goredis.NewIntCmd(ctx, append(words, key)...)
	cmd.SetFirstKeyPos(int8(len(q)))
	return cmd
}

// ask puts a question about each key, in one pipeline. A key whose error is excused counts as missing.
func (q question) ask(ctx context.Context, client goredis.Cmdable, keys []string, excused ...func(error) bool) ([]int64, error) {
	pipe := client.Pipeline()
	for _, key := range keys {
		_ = pipe.Process(ctx, q.about(ctx, key)) // it only queues
	}
	cmds, err := pipe.Exec(ctx)
	if err != nil && !slices.ContainsFunc(cmds, func(cmd goredis.Cmder) bool { return cmd.Err() != nil }) {
		return nil, err
	}
	replies := make([]int64, len(keys))
	for i, cmd := range cmds {
		err := cmd.Err()
		switch {
		case err == nil:
			replies[i] = cmd.(*goredis.IntCmd).Val()
		case errors.Is(err, goredis.Nil) || slices.ContainsFunc(excused, func(excuse func(error) bool) bool { return excuse(err) }):
			replies[i] = missing
		default:
			return nil, fmt.Errorf("%s: %w", strings.ToUpper(strings.Join(q, " ")), err)
		}
	}
	return replies, nil
}

// withTTL returns the things whose key gives that reply to PTTL: noExpiry or missing.
func withTTL[T any](ctx context.Context, s *server, things []T, keyOf func(T) string, reply int64) (found []T, err error) {
	ttls, err := timeToLive.ask(ctx, s.client, storekit.Map(things, keyOf))
	for i, ttl := range ttls {
		if ttl == reply {
			found = append(found, things[i])
		}
	}
	return found, err
}

// refused reports whether err is the server's answer, rather than a failure to get one.
func refused(err error) bool {
	_, answered := errors.AsType[goredis.Error](err)
	return answered
}

func moved(err error) bool {
	_, yes := goredis.IsMovedError(err)
	return yes
}

// transient marks the errors of a read that waiting may cure.
func transient(err error) error {
	if !refused(err) || goredis.IsLoadingError(err) || goredis.IsClusterDownError(err) || goredis.IsTryAgainError(err) || goredis.HasErrorPrefix(err, "BUSY") {
		return retention.Transient(err)
	}
	return err
}

func itself(key string) string { return key }

func keyOf(item retention.Item) string { return string(item.ID) }

func keysOf(items []retention.Item) []string { return storekit.Map(items, keyOf) }

// eachPage visits keys in pages that each lie on one primary.
func (s *server) eachPage(ctx context.Context, keys []string, visit func(node *goredis.Client, keys []string) error) error {
	return eachPageOf(ctx, s, keys, itself, visit)
}

// eachPageOf is eachPage for things that have a key.
func eachPageOf[T any](ctx context.Context, s *server, things []T, keyOf func(T) string, visit func(*goredis.Client, []T) error) error {
	for page := range slices.Chunk(things, pageSize) {
		var nodes []*goredis.Client
		byNode := map[*goredis.Client][]T{}
		for _, thing := range page {
			node, err := s.primaryOf(ctx, keyOf(thing))
			if err != nil {
				return err
			}
			if byNode[node] == nil {
				nodes = append(nodes, node)
				byNode[node] = make([]T, 0, len(page))
			}
			byNode[node] = append(byNode[node], thing)
		}
		for _, node := range nodes {
			if err := visit(node, byNode[node]); err != nil {
				return err
			}
		}
	}
	return nil
}

// eachScanned visits the keys that start with prefix, on every primary, a page at a time.
func (s *server) eachScanned(ctx context.Context, prefix string, visit func(node *goredis.Client, keys []string) error) error {
	nodes, err := s.primaries(ctx)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if err := scanNode(ctx, node, prefix, func(keys []string) error { return visit(node, keys) }); err != nil {
			return err
		}
	}
	return nil
}

// types returns each key's type; "none" for one that is gone.
func (s *server) types(ctx context.Context, keys []string) ([]string, error) {
	pipe := s.client.Pipeline()
	replies := storekit.Map(keys, func(key string) *goredis.StatusCmd { return pipe.Type(ctx, key) })
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("TYPE: %w", err)
	}
	return storekit.Map(replies, (*goredis.StatusCmd).Val), nil
}

// capScript is PEXPIRE LT for servers before 7.0.
const capScript = `local ttl = redis.call('PTTL', KEYS[1])
if ttl == -1 or ttl > tonumber(ARGV[1]) then return redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return 0`

// capTTL queues a command that gives a key a TTL of ms milliseconds, unless it has a shorter one.
func (s *server) capTTL(ctx context.Context, pipe goredis.Pipeliner, key string, ms int64) {
	if s.major() < 7 {
		pipe.Eval(ctx, capScript, []string{key}, ms)
	} else {
		pipe.Do(ctx, "pexpire", key, ms, "lt")
	}
}

func count(keys int) string { return storekit.Counted(keys, "key") }
