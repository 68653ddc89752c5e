// Package redis enforces retention windows on the keys of one Redis or Valkey database.
package redis

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// Kind is `kind: redis`.
var Kind = config.Kind{Name: "redis", Parse: parse, Personal: personalOf, Discover: discover, Memos: memoSorts}

// Config is a redis store as the policy describes it.
type Config struct {
	endpoint
	// ReplicaReads is whether the application may read from replicas, whose idle times then count too.
	ReplicaReads bool             `json:"replica_reads"`
	Keys         []*rule          `json:"keys"`
	Personal     personal.Matches `json:"personal"`

	// lastScan goes from a plan to its apply.
	lastScan atomic.Pointer[heldScan]
}

func parse(s *config.Section) retention.Config {
	c := &Config{ReplicaReads: true}
	config.Decode(s, c)
	c.check(s)
	names := config.Names{Section: s}
	var rules []*rule
	for i, r := range c.Keys {
		if r != nil {
			r.check(s, fmt.Sprintf("keys.%d", i), &names, rules)
			rules = append(rules, r)
		}
	}
	c.Keys = rules
	return c
}

func (c *Config) RuleNames() []string {
	return storekit.Map(c.Keys, func(r *rule) string { return r.Name })
}

func (c *Config) Open(ctx context.Context, access retention.Access) (retention.Store, error) {
	server, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	server.clock = access.Clock
	s := &store{Config: c, server: server, write: access.Write, opened: access.Clock()}
	for _, peer := range access.Peers {
		other, isSet := peer.Config.(*Config)
		if isSet && other != c && other.place() == c.place() {
			s.peers = append(s.peers, other)
		}
	}
	return s, nil
}

// ruleFor returns the first rule that matches a key, or nil.
func (c *Config) ruleFor(key string) *rule {
	return storekit.First(c.Keys, func(r *rule) bool { return r.Match.Match(key) })
}

// ruleNamed returns nil for a name that is not in the policy.
func (c *Config) ruleNamed(name string) *rule {
	return storekit.First(c.Keys, func(r *rule) bool { return r.Name == name })
}

// longestSliding returns the rule with the longest window that rests on idle times, or nil.
func (c *Config) longestSliding() (longest *rule) {
	for _, r := range c.Keys {
		if r.Sliding == byIdleTime && (longest == nil || r.TTL.AtMost() > longest.TTL.AtMost()) {
			longest = r
		}
	}
	return longest
}
