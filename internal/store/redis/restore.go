package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

// Restore writes the keys that are absent, most with no TTL; see restored.go for what becomes of them.
func (s *store) Restore(ctx context.Context, run retention.Run, records []retention.Record, request retention.Restoration) (retention.Restored, error) {
	if request.Into != "" {
		return retention.Restored{}, retention.Usagef("a Redis key is restored under its own name, so --into has no meaning")
	}
	// A key that is there is the application's, even if it has the archived value. It must not be remembered as restored.
	absent, err := withTTL(ctx, s.server, records, func(record retention.Record) string { return string(record.ID) }, missing)
	if err != nil {
		return retention.Restored{}, err
	}
	present := retention.Restored{Present: int64(len(records) - len(absent))}
	values := make([]value, len(absent))
	for i, record := range absent {
		if err := json.Unmarshal(record.Data, &values[i]); err != nil {
			return present, fmt.Errorf("the record of key %q holds no Redis value", record.ID)
		}
	}
	if err := s.checkRoom(ctx, absent); err != nil {
		return present, err
	}
	contents := storekit.Map(values, func(v value) []byte { return storekit.Encode(v) })
	if err := restored.Enter(ctx, run, request, absent, contents); err != nil {
		return present, err
	}
	result, err := s.writeValues(ctx, absent, values, max(request.Until.Sub(run.Clock()), time.Millisecond))
	result.Present += present.Present
	return result, err
}

// checkRoom refuses records for which a server would evict other keys.
func (s *store) checkRoom(ctx context.Context, records []retention.Record) error {
	bytes := map[*goredis.Client]int64{}
	for _, record := range records {
		node, err := s.primaryOf(ctx, string(record.ID))
		if err != nil {
			return err
		}
		bytes[node] += int64(len(record.ID) + len(record.Data))
	}
	for node, needed := range bytes {
		m, err := s.readMemory(ctx, node)
		if err != nil {
			return err
		}
		if !m.reserve(needed) {
			return fmt.Errorf("%s would be over %d%% of its maxmemory, and would soon evict other keys to make room; raise maxmemory, or restore less", addressOf(node), fullPercent)
		}
	}
	return nil
}

// writeValues gives the life as a TTL to a hold's copy of a key that no rule covers. That may be a lock or a one-time code, and no run would ever delete it.
func (s *store) writeValues(ctx context.Context, records []retention.Record, values []value, life time.Duration) (result retention.Restored, err error) {
	tally := func(written bool) {
		if written {
			result.Written++
		} else {
			result.Present++
		}
	}
	pipe := s.client.Pipeline()
	var plain []*goredis.BoolCmd
	for i, v := range values {
		key := string(records[i].ID)
		expires := records[i].ArchivedBy == retention.NoRuleCopies && !s.isCovered(key)
		if v.Type == "string" && v.Value != nil && !expires {
			plain = append(plain, pipe.SetNX(ctx, key, []byte(*v.Value), 0))
			continue
		}
		commands := v.commands(key)
		if expires && len(commands) > 0 {
			commands = append(commands, []any{"pexpire", key, life.Milliseconds()})
		}
		written, err := s.create(ctx, key, commands)
		if err != nil {
			return result, fmt.Errorf("restore key %q: %w", key, err)
		}
		tally(written)
	}
	_, err = pipe.Exec(ctx)
	for _, cmd := range plain {
		if cmd.Err() == nil {
			tally(cmd.Val())
		}
	}
	return result, err
}

// create runs the commands as one transaction, unless the key exists or appears meanwhile.
func (s *store) create(ctx context.Context, key string, commands [][]any) (written bool, err error) {
	if len(commands) == 0 {
		return false, errors.New("its record holds no Redis value")
	}
	err = s.client.Watch(ctx, func(tx *goredis.Tx) error {
		if n, err := tx.Exists(ctx, key).Result(); n > 0 || err != nil {
			return err
		}
		pipe := tx.TxPipeline()
		for _, command := range commands {
			pipe.Do(ctx, command...)
		}
		_, err := pipe.Exec(ctx)
		written = err == nil
		return err
	}, key)
	if errors.Is(err, goredis.TxFailedErr) {
		return false, nil
	}
	return written, err
}

// commands returns what makes the value under a key that does not exist.
func (v value) commands(key string) (commands [][]any) {
	add := func(name string, words []any) {
		for chunk := range slices.Chunk(words, 2*elementsAtOnce) {
			commands = append(commands, append([]any{name, key}, chunk...))
		}
	}
	items := storekit.Map(v.Items, func(item retention.Bytes) any { return []byte(item) })
	switch v.Type {
	case "string":
		if v.Value != nil {
			commands = append(commands, []any{"set", key, []byte(*v.Value)})
		}
	case "list":
		add("rpush", items)
	case "set":
		add("sadd", items)
	case "hash":
		add("hset", flatten(v.Pairs, 0, 1))
	case "zset":
		add("zadd", flatten(v.Pairs, 1, 0))
	case "stream":
		for _, e := range v.Entries {
			commands = append(commands, append([]any{"xadd", key, e.ID}, flatten(e.Fields, 0, 1)...))
		}
		if len(commands) == 0 { // the way to make an empty one
			commands = append(commands, []any{"xadd", key, "maxlen", 0, "0-1", "", ""})
		}
	default:
		if len(v.Dump) > 0 {
			commands = append(commands, []any{"restore", key, 0, []byte(v.Dump)})
		}
	}
	return commands
}

func flatten(pairs []pair, first, second int) (words []any) {
	for _, p := range pairs {
		words = append(words, []byte(p[first]), []byte(p[second]))
	}
	return words
}
