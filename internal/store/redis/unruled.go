package redis

import (
	"context"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

// immortalKeys counts the keys that match no rule and never expire.
type immortalKeys struct {
	keys int
	// example is the least name, so that it is the same from run to run.
	example string
}

const exampleLength = 80

func (s *immortalKeys) add(ctx context.Context, client goredis.Cmdable, holds retention.Holds, keys []string) error {
	// SCAN lists even the keys that an ACL keeps from us. They are another application's.
	ttls, err := timeToLive.ask(ctx, client, keys, goredis.IsPermissionError)
	for i, ttl := range ttls {
		if ttl != noExpiry || isHeld(holds, keys[i]) {
			continue
		}
		s.keys++
		if s.keys == 1 || keys[i] < s.example {
			s.example = keys[i]
		}
	}
	return err
}

func (s *immortalKeys) warn(run retention.Run) {
	if s.keys == 0 {
		return
	}
	run.Warnf("no_rule", "The server will keep %s with no rule and no expiry for ever, such as %.*q. Add a rule for any that should go.", count(s.keys), exampleLength, s.example)
}
