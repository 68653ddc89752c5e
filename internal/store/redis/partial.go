package redis

import (
	"context"
	"errors"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

// topicPartial is that of the failures which leave out a rule or a primary. The rest of the store goes on,
// since the server expires sliding keys that are not extended.
const topicPartial = "partial"

// confined reports whether the rest of the store can still be reached after an error: the server gave it, or it is of one node of several.
func (s *server) confined(ctx context.Context, err error) bool {
	stopped := ctx.Err() != nil || errors.Is(err, retention.ErrEnough)
	return !stopped && (s.mode == "cluster" || !retention.IsTransient(transient(err)))
}

// noteDown remembers a node of a cluster that gave no answer.
func (s *server) noteDown(node *goredis.Client, err error) {
	if err != nil && !refused(err) && s.mode == "cluster" {
		s.down[addressOf(node)] = err
	}
}

// ruleOnNode is one rule's keys on one primary.
type ruleOnNode struct {
	rule *rule
	node *goredis.Client
}

// scanRules visits the keys of the given rules a page at a time; those of no rule if nil is among them.
// It reports the confined errors and goes on, and returns where they were.
func (s *store) scanRules(ctx context.Context, run retention.Run, nodes []*goredis.Client, rules []*rule,
	visit func(node *goredis.Client, r *rule, keys []string) error,
) (map[ruleOnNode]bool, error) {
	failed := map[ruleOnNode]bool{}
	for _, node := range nodes {
		err := scanNode(ctx, node, "", func(keys []string) error {
			byRule := s.byRule(keys)
			for _, r := range rules {
				if len(byRule[r]) == 0 {
					continue
				}
				err := visit(node, r, byRule[r])
				if err == nil {
					continue
				}
				if !refused(err) || !s.confined(ctx, err) {
					return err
				}
				if !failed[ruleOnNode{r, node}] {
					run.Failf(topicPartial, "%s: keys on %s were left out: %v", r.title(), addressOf(node), err)
				}
				failed[ruleOnNode{r, node}] = true
			}
			return nil
		})
		if err == nil {
			continue
		}
		if !s.confined(ctx, err) {
			return nil, err
		}
		run.Failf(topicPartial, "%s was left out: %v", addressOf(node), err)
		for _, r := range rules {
			failed[ruleOnNode{r, node}] = true
		}
	}
	return failed, nil
}

// title names a rule in a message. Nil stands for the keys that have none.
func (r *rule) title() string {
	if r == nil {
		return "no rule"
	}
	return r.Name
}

// whole reports whether a scan saw all the keys of a rule.
func whole(failed map[ruleOnNode]bool, r *rule) bool {
	for where := range failed {
		if where.rule == r {
			return false
		}
	}
	return true
}
