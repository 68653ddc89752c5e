package testserver

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retry"
)

// RedisPrograms are the servers that the redis kind is tested on.
var RedisPrograms = []string{"redis-server", "valkey-server"}

// RedisServer is a server of one test's own. Its default user has Password.
type RedisServer struct {
	*redis.Client
	localserver.Redis
	Process *localserver.Server

	t testing.TB
}

// Redis starts one of RedisPrograms, with more lines of redis.conf.
func Redis(t testing.TB, program string, config ...string) *RedisServer {
	t.Helper()
	return startRedis(t, localserver.Redis{Program: program, Config: append(config,
		"masterauth "+Password, "repl-diskless-sync-delay 0")})
}

func startRedis(t testing.TB, spec localserver.Redis) *RedisServer {
	t.Helper()
	spec.Program, spec.Dir, spec.Port, spec.Password = Need(t, spec.Program), t.TempDir(), FreePort(t), Password
	s := &RedisServer{Redis: spec, t: t, Client: redis.NewClient(&redis.Options{Addr: spec.Address(), Password: Password, Protocol: 2, ReadTimeout: time.Minute})}
	s.Restart()
	t.Cleanup(func() {
		_ = s.Close()
		s.Process.Kill()
	})
	return s
}

// FreePort returns a port on which nothing listens now.
func FreePort(t testing.TB) string {
	t.Helper()
	ports, err := localserver.FreePorts(t.Context(), 1)
	if err != nil {
		t.Fatal(err)
	}
	return ports[0]
}

// Restart kills the server and starts it again.
func (s *RedisServer) Restart() {
	s.t.Helper()
	if s.Process != nil {
		s.Process.Kill()
	}
	process, err := s.Start(s.t.Context())
	if err != nil {
		s.t.Fatal(err)
	}
	s.Process = process
}

// URL includes Password.
func (s *RedisServer) URL() string { return RedisURL(s.Address()) }

// RedisURL is the URL of a test server, or of a proxy to one.
func RedisURL(address string) string { return fmt.Sprintf("redis://:%s@%s/0", Password, address) }

// Must runs a command that must succeed.
func (s *RedisServer) Must(words ...any) *redis.Cmd {
	s.t.Helper()
	cmd := s.Do(context.Background(), words...)
	if cmd.Err() != nil {
		s.t.Fatalf("%v: %v", words[0], cmd.Err())
	}
	return cmd
}

// Await repeats a command until its reply has some text in it.
func (s *RedisServer) Await(text string, words ...any) {
	s.t.Helper()
	err := retry.Do(s.t.Context(), localserver.Polling(2*time.Minute), func() error {
		reply := fmt.Sprint(s.Do(s.t.Context(), words...).Result())
		if !strings.Contains(reply, text) {
			return fmt.Errorf("%v never said %q, but %s", words, text, reply)
		}
		return nil
	})
	if err != nil {
		s.t.Fatal(err)
	}
}

// AddReplica starts a replica of the server, and waits until it serves.
func (s *RedisServer) AddReplica() *RedisServer {
	s.t.Helper()
	replica := Redis(s.t, s.Program, "replicaof "+localserver.Host+" "+s.Port)
	replica.Await("master_link_status:up", "info", "replication")
	s.Await("port="+replica.Port+",state=online", "info", "replication")
	s.Await("rdb_bgsave_in_progress:0", "info", "persistence")
	return replica
}

// AddSentinel starts a sentinel that watches the server under a name.
func (s *RedisServer) AddSentinel(name string) *RedisServer {
	s.t.Helper()
	return startRedis(s.t, localserver.Redis{Program: s.Program, Sentinel: true, Config: []string{
		fmt.Sprintf("sentinel monitor %s %s %s 1", name, localserver.Host, s.Port), "sentinel auth-pass " + name + " " + Password,
	}})
}

// RedisClusterNode starts a node that knows no other.
func RedisClusterNode(t testing.TB, program string) *RedisServer {
	t.Helper()
	return Redis(t, program, "cluster-enabled yes", "cluster-port "+FreePort(t))
}

// Meet introduces another node of a cluster to this one.
func (s *RedisServer) Meet(other *RedisServer) {
	s.t.Helper()
	s.Must("cluster", "meet", localserver.Host, other.Port, other.ConfigGet(s.t.Context(), "cluster-port").Val()["cluster-port"])
}

// RedisCluster starts a cluster of three primaries.
func RedisCluster(t testing.TB, program string) (nodes []*RedisServer) {
	t.Helper()
	const size, slots = 3, 16384
	for i := range size {
		node := RedisClusterNode(t, program)
		node.Must("cluster", "addslotsrange", i*slots/size, (i+1)*slots/size-1)
		node.Must("cluster", "set-config-epoch", i+1)
		for _, other := range nodes {
			node.Meet(other)
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		node.Await("cluster_state:ok", "cluster", "info")
	}
	return nodes
}
