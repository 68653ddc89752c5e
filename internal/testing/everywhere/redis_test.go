package everywhere

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/store/redis"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func init() { platforms["memory"] = platform{kind: redis.Kind, plant: plantRedis} }

const redisKeys = `
keys:
  - {name: runs, match: "run:*", ttl: 30d, archive: {to: cold, before: 3d}}
personal:
  - {match: "run:{user}:*"}
  - {match: "context_{user}"}
  - {match: "inbox:{email}"}`

func plantRedis(t *testing.T, _ time.Time, people []person) planted {
	server := testserver.Redis(t, "redis-server")
	server.Must("config", "set", "rdbcompression", "no")
	for _, p := range people {
		server.Must("set", "run:"+p.user+":archived", p.marker, "ex", 2*24*60*60)
		server.Must("hset", "context_"+p.user, "said", p.marker)
		server.Must("rpush", "inbox:"+p.email, p.marker)
	}
	client := goredis.NewClient(&goredis.Options{Addr: server.Address(), Password: testserver.Password, Protocol: 2, ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = client.Close() })
	return planted{
		keys: "url: " + server.URL() + redisKeys,
		// A fresh save has all that the server has.
		dump: func() string {
			server.Must("save")
			settings, unread := client.ConfigGet(t.Context(), "d*").Result()
			saved, err := os.ReadFile(filepath.Join(settings["dir"], settings["dbfilename"]))
			if err := errors.Join(unread, err); err != nil {
				t.Fatal(err)
			}
			return string(saved)
		},
		write: func(p person) error {
			return client.RPush(context.WithoutCancel(t.Context()), "run:"+p.user+":new", p.marker).Err()
		},
	}
}
