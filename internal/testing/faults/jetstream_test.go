package faults

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// jetstreamScenario has streams that are over their new limit, and a busy one that is archived and loses nothing.
func jetstreamScenario(t *testing.T) *scenario {
	const keep, busy = 20, live + "events"
	ctx, server := t.Context(), testserver.NATS(t, "server_name: faults")
	w := &scenario{kind: "jetstream", address: server.Addr().String(), crash: server.Stop, resume: func() { server.Start(t) }}
	w.keys = fmt.Sprintf(`url: nats://%s
streams:
  - {name: capped, match: "agent_*", max_messages: %d, archive: {to: cold}}
  - {name: busy, match: %s, max_age: 30d, archive: {to: cold}}`, w.address, keep, busy)
	w.changing = regexp.MustCompile(`STREAM\.UPDATE`)
	conn, err := nats.Connect(server.ClientURL(), nats.ReconnectWait(20*time.Millisecond), nats.MaxReconnects(-1))
	must(t, err)
	t.Cleanup(conn.Close)
	streams, err := js.New(conn)
	must(t, err)
	publish := func(stream string) (string, error) {
		ack, err := streams.Publish(ctx, stream, []byte("text"))
		if err != nil {
			return "", err
		}
		return fmt.Sprint(stream, "/", ack.Sequence), nil
	}
	sizes := map[string]int{"agent_a": 90, "agent_b": 40, "agent_small": 5, busy: 0}
	for stream, size := range sizes {
		_, err := streams.CreateStream(ctx, js.StreamConfig{Name: stream})
		must(t, err)
		for i := range size {
			name, err := publish(stream)
			must(t, err)
			w.add(i < size-keep, name)
		}
	}
	w.present = func() (names []string, err error) {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		for name := range sizes {
			stream, err := streams.Stream(ctx, name)
			if err != nil {
				return nil, err
			}
			state := stream.CachedInfo().State
			if state.NumDeleted > 0 {
				return nil, fmt.Errorf("stream %s has holes", name)
			} else if state.Msgs > 0 {
				names = append(names, span(name+"/", fmt.Sprint(state.FirstSeq, "-", state.LastSeq), "-")...)
			}
		}
		return names, nil
	}
	w.write = func(string) ([]string, error) {
		name, err := publish(busy)
		return []string{name}, err
	}
	w.logged = func(_ audit.Record, item retention.Item) []string {
		if stream, sequences, found := strings.Cut(string(item.ID), "#"); found {
			return span(stream, sequences, "-")
		}
		return nil
	}
	w.archived = func(r retention.Record) string {
		name, _, _ := strings.Cut(string(r.ID), "@")
		return name
	}
	return w
}
