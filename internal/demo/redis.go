package demo

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
)

// redisSample is an agent's memory: runs, some without a TTL, and threads that were last read up to 58 days ago.
func redisSample(ctx context.Context, at workspace) (sample, error) {
	p, err := at.prepare(ctx, "Redis", "redis-server")
	if err != nil {
		return sample{}, err
	}
	spec := localserver.Redis{Program: p.program, Dir: p.dir, Port: p.port, Password: rand.Text()}
	server, err := spec.Start(ctx)
	if err != nil {
		return sample{}, err
	}
	client := redis.NewClient(&redis.Options{Addr: spec.Address(), Password: spec.Password})
	defer client.Close()
	if err := fillRedis(ctx, client); err != nil {
		server.Stop()
		return sample{}, fmt.Errorf("fill the Redis sample: %w", err)
	}
	sliding := "true"
	if client.Do(ctx, "client", "no-touch", "on").Err() != nil { // before 7.2
		sliding = "app"
	}
	return sample{stop: server.Stop, store: fmt.Sprintf(`
memory:
  kind: redis
  url: redis://:%s@%s/0
  keys:
    - {name: runs, match: "run_context_*", ttl: 30d}
    - {name: threads, match: "thread_context_*", ttl: 30d, sliding: %s}
`, spec.Password, spec.Address(), sliding)}, nil
}

func fillRedis(ctx context.Context, client *redis.Client) error {
	const value = `{"step": "answer", "tokens": 412}`
	if err := client.Set(ctx, "feature_flags", value, 0).Err(); err != nil {
		return err
	}
	dump, err := client.Dump(ctx, "feature_flags").Result()
	if err != nil {
		return err
	}
	pipe := client.Pipeline()
	for thread := range 20 {
		idle := int(retention.Day.Seconds()) * (3*thread + 1)
		pipe.Do(ctx, "restore", fmt.Sprintf("thread_context_%d:summary", thread), 0, dump, "idletime", idle)
		pipe.Set(ctx, fmt.Sprintf("run_context_%d_1:state", thread), value, 0)
		pipe.Set(ctx, fmt.Sprintf("run_context_%d_2:state", thread), value, 7*retention.Day)
	}
	_, err = pipe.Exec(ctx)
	return err
}
