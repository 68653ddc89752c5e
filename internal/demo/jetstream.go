package demo

import (
	"context"
	"fmt"
	"net"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/localserver"
)

// jetstreamSample is a stream of workflow events that has no limits, and more messages than its rule allows.
// It shares the shop's archive.
func jetstreamSample(ctx context.Context, at workspace) (sample, error) {
	p, err := at.prepare(ctx, "NATS", "nats-server")
	if err != nil {
		return sample{}, err
	}
	server, err := localserver.NATS(ctx, p.program, p.dir, p.port)
	if err != nil {
		return sample{}, err
	}
	url := "nats://" + net.JoinHostPort(localserver.Host, p.port)
	if err := publishWorkflows(ctx, url); err != nil {
		server.Stop()
		return sample{}, fmt.Errorf("fill the NATS sample: %w", err)
	}
	return sample{
		stop: server.Stop,
		store: fmt.Sprintf(`
events:
  kind: jetstream
  url: %s
  streams:
    - name: workflows
      match: "agent_*_stream"
      max_messages: 100
      archive: {to: cold}
  personal:
    - {match: "agent_*_stream/agent.*.{thread}.*"}
`, url),
	}, nil
}

func publishWorkflows(ctx context.Context, url string) error {
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	var major, minor int
	if _, err := fmt.Sscanf(conn.ConnectedServerVersion(), "%d.%d", &major, &minor); err == nil && major == 2 && minor < 10 {
		return leftOutError("NATS: nats-server is older than 2.10")
	}
	streams, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	if _, err := streams.CreateStream(ctx, jetstream.StreamConfig{Name: "agent_support_stream", Subjects: []string{"agent.support.>"}}); err != nil {
		return err
	}
	for thread := 1; thread <= 60; thread++ {
		for step, event := range []string{"started", "retrieved", "answered", "stopped"} {
			subject := fmt.Sprintf("agent.support.thread-%d.%s", thread, event)
			if _, err := streams.Publish(ctx, subject, fmt.Appendf(nil, `{"ticket":%d,"step":%d}`, 4000+thread, step+1)); err != nil {
				return err
			}
		}
	}
	return nil
}
