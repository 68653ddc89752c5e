package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
)

const (
	restoredPrefix = "RESTORED_"
	restoredKey    = "keeptil.restored"
	idHeader       = "Keeptil-Id"
	timeHeader     = "Keeptil-Time"
	// shortestDuplicateWindow is the least that the server accepts.
	shortestDuplicateWindow = 100 * time.Millisecond
)

// orders start the headers that tell the server to do something, such as drop other messages. They come back under another name.
var orders = []string{"Nats-Expected-", "Nats-Rollup", "Nats-TTL", "Nats-Schedule", "Nats-Incr", "Nats-Counter-", "Nats-Batch-", "Nats-Trace-", "Nats-Required-"}

// inlet is what a restored message is published under. The stream takes it off again,
// so the message has its old subject, and no subscriber or stream of that subject sees it.
func inlet(stream string) string { return "keeptil-restore." + stream + "." }

// Restore puts messages in a stream of their own. Back in the old one they would be new messages, and its consumers would act on them again.
func (s *store) Restore(ctx context.Context, run retention.Run, records []retention.Record, request retention.Restoration) (restored retention.Restored, err error) {
	into := request.Into
	if strings.ContainsAny(into, ".*>/\\ \t\r\n") {
		return restored, retention.Usagef("--into %q is not the name of a stream", into)
	}
	for _, record := range records {
		var data archived
		if err := json.Unmarshal(record.Data, &data); err != nil || data.Stream == "" {
			return restored, fmt.Errorf("record %s is not a JetStream message", record.ID)
		}
		target := cmp.Or(into, restoredPrefix+data.Stream)
		if s.restored[target] == nil {
			if s.restored[target], err = s.prepare(ctx, target); err != nil {
				return restored, err
			}
			run.Infof("restored_into", "the messages are in stream %s, which has no limits; delete it when you are done", target)
		}
		if s.restored[target][record.ID] {
			restored.Present++
			continue
		}
		if data.RawHeader != nil {
			run.Warnf("raw_headers", "some messages have headers that are not well formed; they are restored without them, and `archive cat` shows them")
		}
		if err := s.publish(ctx, target, record, data); err != nil {
			return restored, fmt.Errorf("message %s: %w", record.ID, err)
		}
		restored.Written++
	}
	return restored, nil
}

// prepare makes a stream to restore into, or reads the ids in one that an earlier restore made.
func (c *client) prepare(ctx context.Context, name string) (map[retention.ID]bool, error) {
	present := map[retention.ID]bool{}
	found, err := c.stream(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case found == nil:
		_, err := call[struct{}](ctx, c, "STREAM.CREATE."+name, js.StreamConfig{
			Name: name, Description: "Messages that keeptil restored from an archive.", Metadata: map[string]string{restoredKey: "true"},
			Subjects: []string{inlet(name) + ">"}, SubjectTransform: &js.SubjectTransformConfig{Source: inlet(name) + ">", Destination: ">"},
			Duplicates: shortestDuplicateWindow,
		})
		return present, err
	case found.Metadata[restoredKey] == "":
		return nil, retention.Usagef("stream %s exists, and no restore made it; messages go into a stream of their own, so that no consumer acts on them twice", name)
	}
	return present, reading{client: c, stream: found, after: found.before(), upTo: found.State.LastSeq, sizesOnly: true, visit: func(m message) error {
		present[retention.ID(m.header.Get(idHeader))] = true
		return nil
	}}.read(ctx)
}

// publish is not repeated after a lost answer, which could store the message twice. Another restore takes up from there.
func (c *client) publish(ctx context.Context, target string, record retention.Record, data archived) error {
	header, err := data.header()
	if err != nil {
		return err
	}
	out := &nats.Msg{Subject: inlet(target) + string(data.Subject), Data: data.Payload, Header: nats.Header{}}
	for key, values := range header {
		for _, order := range orders {
			if strings.HasPrefix(key, order) {
				key = "Keeptil-Was-" + key
			}
		}
		out.Header[key] = values
	}
	out.Header.Set(idHeader, string(record.ID))
	out.Header.Set(timeHeader, record.Time.Format(time.RFC3339Nano))
	// Two messages that were days apart may have one Nats-Msg-Id.
	for range 50 {
		if ack, err := ask[js.PubAck](ctx, c, out, patience); err != nil || !ack.Duplicate {
			return err
		}
		<-time.After(shortestDuplicateWindow)
	}
	return errors.New("the stream keeps taking it for a duplicate")
}
