package redis

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// value is the Data of an archived key. Which field is set depends on Type.
type value struct {
	Type string `json:"type"`
	// Value is a string's.
	Value *retention.Bytes `json:"value,omitempty"`
	// Items are a list's in order, or a set's sorted.
	Items []retention.Bytes `json:"items,omitempty"`
	// Pairs are a hash's fields and values, or a sorted set's members and scores, sorted by the first.
	Pairs   []pair  `json:"pairs,omitempty"`
	Entries []entry `json:"entries,omitempty"`
	// Dump is the reply to DUMP, for any other type.
	Dump retention.Bytes `json:"dump,omitempty"`
}

type pair [2]retention.Bytes

// entry is one of a stream's.
type entry struct {
	ID     string `json:"id"`
	Fields []pair `json:"fields"`
}

// Values can be large, so a pipeline reads fewer keys than elsewhere, and a command fewer elements.
const (
	valuesAtOnce   = 100
	elementsAtOnce = 500
)

var errChangedType = errors.New("a key changed its type while it was read")

// recordOf is a key as an archive has it.
func recordOf(key string, v value) retention.Record {
	name := retention.ID(key)
	return retention.Record{Item: name, ID: name, Name: name, Data: storekit.Encode(v)}
}

// reading is a value that is being read, one bounded command at a time.
type reading struct {
	key string
	// size is what the server says that the key takes, in bytes.
	size int64
	value
	// cursor is where the next command starts; empty at first.
	cursor     string
	done, gone bool
}

// eachValue visits the value of each key that is still there.
func (s *server) eachValue(ctx context.Context, keys []string, visit func(key string, v value) error) error {
	for page := range slices.Chunk(keys, valuesAtOnce) {
		waiting, err := s.startReadings(ctx, page)
		if err != nil {
			return transient(err)
		}
		for len(waiting) > 0 {
			var open []*reading
			open, waiting = takePipeline(waiting)
			if err := s.finishReadings(ctx, open, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *server) finishReadings(ctx context.Context, open []*reading, visit func(key string, v value) error) error {
	err := s.readOn(ctx, open...)
	for i, r := range open {
		for !r.done && err == nil { // one long value at a time
			err = s.readOn(ctx, r)
		}
		if err == nil && !r.gone {
			err = visit(r.key, r.value)
		}
		open[i] = nil // frees the value
	}
	return err
}

func (s *server) readOn(ctx context.Context, readings ...*reading) error {
	pipe := s.client.Pipeline()
	replies := storekit.Map(readings, func(r *reading) *goredis.Cmd { return pipe.Do(ctx, r.command()...) })
	if _, err := pipe.Exec(ctx); err != nil && !refused(err) {
		return transient(err)
	}
	for i, r := range readings {
		reply, err := replies[i].Result()
		switch {
		case errors.Is(err, goredis.Nil):
			r.done, r.gone = true, true
		case goredis.HasErrorPrefix(err, "WRONGTYPE"):
			return retention.Transient(errChangedType)
		case err != nil:
			return transient(fmt.Errorf("read a %s: %w", r.Type, err))
		default:
			r.take(reply)
		}
	}
	return nil
}

func (r *reading) command() []any {
	cursor := cmp.Or(r.cursor, "0")
	switch r.Type {
	case "string":
		return []any{"get", r.key}
	case "list":
		return []any{"lrange", r.key, len(r.Items), len(r.Items) + elementsAtOnce - 1}
	case "hash", "set", "zset":
		return []any{r.Type[:1] + "scan", r.key, cursor, "count", elementsAtOnce}
	case "stream":
		return []any{"xrange", r.key, "(" + cursor, "+", "count", elementsAtOnce}
	}
	return []any{"dump", r.key}
}

func (r *reading) take(reply any) {
	parts, _ := reply.([]any)
	switch r.Type {
	case "string":
		r.Value = new(textOf(reply))
		r.done = true
	case "list":
		r.Items = append(r.Items, textsOf(reply)...)
		r.done = len(parts) < elementsAtOnce
		r.gone = len(r.Items) == 0
	case "set", "hash", "zset":
		r.cursor = string(textOf(parts[0]))
		r.done = r.cursor == "0"
		if r.Type == "set" {
			r.Items = append(r.Items, textsOf(parts[1])...)
		} else {
			r.Pairs = append(r.Pairs, pairsOf(parts[1])...)
		}
		if r.done { // a scan has no order, and may repeat itself
			slices.SortFunc(r.Items, func(a, b retention.Bytes) int { return bytes.Compare(a, b) })
			slices.SortFunc(r.Pairs, func(a, b pair) int { return bytes.Compare(a[0], b[0]) })
			r.Items = slices.CompactFunc(r.Items, slices.Equal)
			r.Pairs = slices.CompactFunc(r.Pairs, func(a, b pair) bool { return bytes.Equal(a[0], b[0]) })
			r.gone = len(r.Items)+len(r.Pairs) == 0
		}
	case "stream":
		for _, part := range parts {
			idAndFields, _ := part.([]any)
			r.cursor = string(textOf(idAndFields[0]))
			r.Entries = append(r.Entries, entry{ID: r.cursor, Fields: pairsOf(idAndFields[1])})
		}
		r.done = len(parts) < elementsAtOnce
	default:
		r.Dump, r.done = textOf(reply), true
	}
}

func textOf(reply any) retention.Bytes {
	text, _ := reply.(string)
	return retention.Bytes(text)
}

func textsOf(reply any) []retention.Bytes {
	parts, _ := reply.([]any)
	return storekit.Map(parts, textOf)
}

func pairsOf(reply any) (pairs []pair) {
	for texts := range slices.Chunk(textsOf(reply), 2) {
		pairs = append(pairs, pair(texts))
	}
	return pairs
}
