package demo

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/localserver"
)

// jetstreamSample is a stream of workflow events that has no limits, and more messages than its rule allows.
func jetstreamSample(ctx context.Context, at workspace) (sample, error) {
	running, err := localserver.NATS(&server.Options{ServerName: "demo", StoreDir: filepath.Join(at.dir, "nats")})
	if err != nil {
		return sample{}, err
	}
	stop := func() { localserver.StopNATS(running) }
	if err := publishWorkflows(ctx, running.ClientURL()); err != nil {
		stop()
		return sample{}, err
	}
	return sample{
		stop: stop,
		archives: `
cold:
  url: archive/cold
  keep: 1y
`,
		store: fmt.Sprintf(`
events:
  kind: jetstream
  url: %s
  streams:
    - name: workflows
      match: "agent_*_stream"
      max_age: 30d
      max_messages: 100
      archive: {to: cold}
  personal:
    - {match: "agent_*_stream/agent.*.{thread}.*"}
`, running.ClientURL()),
		try: [][]string{{"archive", "cat", "--store", "events", "--match", "*.thread-7.*"}, {"archive", "verify"}},
	}, nil
}

func publishWorkflows(ctx context.Context, url string) error {
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()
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
