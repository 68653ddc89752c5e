package redis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A plan finds out what apply may do by sending each command in a form that does nothing. Unlike ACL DRYRUN, that
// is open to any user, and it also finds renamed commands and servers that take no writes.
// The server checks all of this before it reads a command's arguments or looks for its key.

const topicRights = "rights"

// probeTimeout ends the probes of a server that makes writes wait, as during a failover.
const probeTimeout = 10 * time.Second

// inertProbe gives a command in a form that does not even look its key up. It is nil for a command that has none.
func inertProbe(command, key string) []any {
	switch command {
	case "pexpire", "pexpireat":
		return []any{command, key, "not-a-number"}
	case "hset":
		return []any{command, key, "field", "value", "field-without-a-value"}
	case "eval":
		return []any{command, "return 1", 1, key}
	}
	return nil
}

// probeOnAbsent gives a command in a form that does nothing to a key which is not there.
// It is a valid one where it can be, since operators watch the server's count of errors.
func probeOnAbsent(command, key string) []any {
	switch command {
	case "hset", "eval":
		return inertProbe(command, key)
	case "pexpire", "pexpireat":
		return []any{command, key, math.MaxInt32}
	case "hdel":
		return []any{command, key, "field"}
	case "hscan", "sscan", "zscan":
		return []any{command, key, 0}
	case "lrange", "xrange":
		return []any{command, key, 0, 0}
	}
	return []any{command, key}
}

// refusals is what one primary will not let apply do.
type refusals struct {
	// denied are the commands that the ACL keeps from the user, and unknown those that the server does not have.
	denied, unknown []string
	// patterns are those whose keys the ACL keeps from some command.
	patterns []string
	// noWrites is the first word of the error with which the server refuses every write.
	noWrites string
}

// Diagnose warns of what apply will be refused.
func (s *store) Diagnose(ctx context.Context, run retention.Run) error {
	if len(s.unused) > 0 {
		run.Infof("unused_parameters", "keeptil has its own settings in place of these parameters of the url: %s", strings.Join(s.unused, ", "))
	}
	needs, err := s.needs(ctx, run)
	if err != nil {
		return err
	}
	nodes, _ := s.primaries(ctx) // the scan reports what cannot be reached
	for _, node := range nodes {
		s.probeNode(ctx, node, needs).warn(run, cmp.Or(s.options.Username, "default"), addressOf(node))
	}
	return ctx.Err()
}

// probeNode returns what it has found by the time that the node gives no answer.
func (s *store) probeNode(ctx context.Context, node *goredis.Client, needs []need) (found refusals) {
	ctx, cancel := context.WithTimeout(ctx, stall.AtMost(probeTimeout))
	defer cancel()
	for _, n := range needs {
		absent := s.absentKey(ctx, node, n.keys)
		present, err := keyToStandIn(ctx, node, n.keys, absent)
		if err != nil {
			return found
		}
		for _, command := range n.commands {
			if slices.Contains(found.denied, command) || slices.Contains(found.unknown, command) {
				continue
			}
			words := probeOnAbsent(command, absent)
			isTypical := present == "" && n.keys.Match(absent)
			if present != "" && inertProbe(command, present) != nil {
				words, isTypical = inertProbe(command, present), true
			}
			err := node.Do(ctx, words...).Err()
			if err != nil && !refused(err) {
				return found
			}
			if found.add(command, err) && isTypical {
				found.patterns = storekit.Union(found.patterns, n.keys.String())
			}
		}
	}
	return found
}

// add takes the reply to a probe, and reports whether it was only the key that was denied.
func (r *refusals) add(command string, reply error) (isKeyDenied bool) {
	if reply == nil {
		return false
	}
	code, _, _ := strings.Cut(reply.Error(), " ")
	switch {
	case code == "NOPERM" && strings.Contains(reply.Error(), "permissions to run"):
		r.denied = append(r.denied, command)
	case code == "NOPERM":
		return true
	case strings.HasPrefix(reply.Error(), "ERR unknown command"):
		r.unknown = append(r.unknown, command)
	case noWriteCauses[code] != "":
		r.noWrites = code
	}
	return false
}

var noWriteCauses = map[string]string{
	"READONLY": "it is read-only", "NOREPLICAS": "it has too few replicas", "MISCONF": "it cannot save to its disk",
}

// globPart is an escaped character, or a wildcard.
var globPart = regexp.MustCompile(`(?s)\\.|[*?]`)

// absentKey makes up a name that no key has. If it can, the name fits a pattern and lies on the node.
func (s *store) absentKey(ctx context.Context, node *goredis.Client, pattern retention.Glob) (key string) {
	for range 100 {
		unique := "keeptil-probe-" + rand.Text()
		key = globPart.ReplaceAllStringFunc(pattern.String(), func(part string) string {
			return cmp.Or(map[string]string{"*": unique, "?": "0"}[part], part[1:])
		})
		if !strings.Contains(key, unique) {
			key = unique
		}
		owner, err := s.primaryOf(ctx, key)
		if err != nil || addressOf(owner) == addressOf(node) {
			break
		}
	}
	return key
}

// keyToStandIn gives a real key of a pattern, where a made-up one says nothing of the real ones: because it does not
// fit the pattern, or because the ACL is narrower than the pattern. Otherwise, and where there is no such key, it is empty.
func keyToStandIn(ctx context.Context, node *goredis.Client, pattern retention.Glob, absent string) (key string, err error) {
	switch {
	case pattern.String() == "":
		return "", nil
	case pattern.IsLiteral():
		return pattern.Prefix(), nil
	case pattern.Match(absent) && !goredis.IsPermissionError(node.PTTL(ctx, absent).Err()):
		return "", nil
	}
	err = scanNode(ctx, node, pattern.Prefix(), func(keys []string) error {
		at := slices.IndexFunc(keys, pattern.Match)
		if at < 0 {
			return nil
		}
		key = keys[at]
		return retention.ErrEnough
	})
	if errors.Is(err, retention.ErrEnough) {
		return key, nil
	}
	return key, err
}

func (r refusals) warn(run retention.Run, user, address string) {
	if len(r.denied) > 0 {
		run.Warnf(topicRights, "`apply` will fail, since this user may not run %s on %s. Grant that with `ACL SETUSER %s +%s`.",
			commandNames(r.denied), address, user, strings.Join(r.denied, " +"))
	}
	if len(r.patterns) > 0 {
		run.Warnf(topicRights, "`apply` will fail, since this user may not change the keys %s on %s. Grant that with `ACL SETUSER %s ~%s`.",
			strings.Join(r.patterns, ", "), address, user, strings.Join(r.patterns, " ~"))
	}
	if len(r.unknown) > 0 {
		run.Warnf(topicRights, "`apply` will fail, since %s has renamed or disabled %s. Take that rename-command out of the server's config.", address, commandNames(r.unknown))
	}
	if r.noWrites != "" {
		run.Warnf(topicRights, "`apply` will fail, since %s takes no writes while %s (%s). Repair that server, or point the url at the primary.",
			address, noWriteCauses[r.noWrites], r.noWrites)
	}
}

func commandNames(commands []string) string { return strings.ToUpper(strings.Join(commands, ", ")) }
