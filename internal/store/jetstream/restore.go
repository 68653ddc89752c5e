package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

const (
	restoredPrefix       = "RESTORED_"
	restoreSubjectPrefix = "keeptil-restore."
	restoredKey          = "keeptil.restored"
	idHeader             = "Keeptil-Id"
	archivedHeader       = "Keeptil-Archived"
	timeHeader           = "Keeptil-Time"
	// shortestDuplicateWindow is the least that the server accepts.
	shortestDuplicateWindow = 100 * time.Millisecond
)

// controlHeaders start the headers that tell the server to do something, such as drop other messages. They come back under another name.
var controlHeaders = []string{"Nats-Expected-", "Nats-Rollup", "Nats-TTL", "Nats-Schedule", "Nats-Incr", "Nats-Counter-", "Nats-Batch-", "Nats-Trace-", "Nats-Required-"}

// restoreSubject is the prefix under which a restored message is published. The stream takes it off again,
// so the message has its old subject, and no subscriber or stream of that subject sees it.
func restoreSubject(stream string) string { return restoreSubjectPrefix + stream + "." }

// Restore puts messages in a stream of their own. Back in the old one they would be new messages, and its consumers would act on them again.
func (s *store) Restore(ctx context.Context, run retention.Run, records []retention.Record, request retention.Restoration) (result retention.Restored, err error) {
	into := request.Into
	if strings.ContainsAny(into, ".*>/\\ \t\r\n") {
		return result, retention.Usagef("--into %q is not the name of a stream", into)
	}
	for _, record := range records {
		var data archived
		if err := json.Unmarshal(record.Data, &data); err != nil || data.Stream == "" {
			return result, fmt.Errorf("record %s is not a JetStream message", record.ID)
		}
		name := cmp.Or(into, restoredPrefix+data.Stream)
		target := s.targets[name]
		if target == nil {
			target, err = s.prepare(ctx, run, name, request.Until)
			if err != nil {
				return result, err
			}
			s.targets[name] = target
			run.Infof("restored_into", "the messages are in stream %s, and the first apply after %s deletes them", name, retention.FormatTime(request.Until))
		}
		seq, present := target.present[record.ID]
		if present {
			result.Present++
			target.extended = target.deadlines.Extend(seq, request.Until) || target.extended
			continue
		}
		if data.RawHeader != nil {
			run.Warnf("raw_headers", "Some messages will be restored without their headers, which are not well formed. Read those with `keeptil archive cat`.")
		}
		if err := s.publish(ctx, name, record, data); err != nil {
			return result, fmt.Errorf("message %s: %w", record.ID, err)
		}
		result.Written++
	}
	for name, target := range s.targets {
		if !target.extended {
			continue
		}
		if err := s.saveDeadlines(ctx, name, target.deadlines); err != nil {
			return result, err
		}
		target.extended = false
	}
	return result, nil
}

// restoreTarget is a stream that is being restored into.
type restoreTarget struct {
	// present has the sequence of each record that earlier restores put there.
	present   map[retention.ID]uint64
	deadlines restored.Deadlines
	// extended is set while the stream lacks a change to the deadlines.
	extended bool
}

// prepare makes a stream to restore into, or reads one that an earlier restore made. Either way it then has this restore's deadline.
func (c *client) prepare(ctx context.Context, run retention.Run, name string, until time.Time) (*restoreTarget, error) {
	target := &restoreTarget{present: map[retention.ID]uint64{}}
	found, err := c.stream(ctx, name)
	if err != nil {
		return nil, err
	}
	if found != nil && !found.isRestored() {
		return nil, retention.Usagef("stream %s exists, and no restore made it; messages go into a stream of their own, so that no consumer acts on them twice", name)
	}
	if err := restored.Remember(ctx, run, name); err != nil {
		return nil, err
	}
	if found == nil {
		target.deadlines.Begin(0, 0, until)
		_, err := call[struct{}](ctx, c, "STREAM.CREATE."+name, js.StreamConfig{
			Name: name, Description: "Messages that keeptil restored from an archive.",
			Metadata: map[string]string{restoredKey: "true", deadlinesKey: string(storekit.Encode(target.deadlines))},
			Subjects: []string{restoreSubject(name) + ">"}, SubjectTransform: &js.SubjectTransformConfig{Source: restoreSubject(name) + ">", Destination: ">"},
			Duplicates: shortestDuplicateWindow,
		})
		return target, err
	}
	target.deadlines = found.asRestored().deadlines
	target.deadlines.Begin(found.State.FirstSeq, found.State.LastSeq, until)
	if err := c.saveDeadlines(ctx, name, target.deadlines); err != nil {
		return nil, err
	}
	return target, c.eachHeaderOn(ctx, found, "", func(m message) error {
		target.present[retention.ID(m.header.Get(idHeader))] = m.seq
		return nil
	})
}

// saveDeadlines also takes the stream's limits away, which would drop restored messages before their time.
func (c *client) saveDeadlines(ctx context.Context, name string, d restored.Deadlines) error {
	found, err := c.stream(ctx, name)
	if err != nil {
		return err
	}
	if found == nil || !found.isRestored() {
		return fmt.Errorf("stream %s was deleted or replaced during the restore", name)
	}
	found.Metadata[deadlinesKey] = string(storekit.Encode(d))
	found.Raw["metadata"] = storekit.Encode(found.Metadata)
	found.Raw["max_age"], found.Raw["max_msgs"], found.Raw["max_bytes"] = storekit.Encode(0), storekit.Encode(unlimited), storekit.Encode(unlimited)
	_, err = call[struct{}](ctx, c, "STREAM.UPDATE."+name, found.Raw)
	return err
}

var errDuplicate = errors.New("the stream keeps taking it for a duplicate")

// publish is not repeated after a lost answer, which could store the message twice. Another restore takes up from there.
func (c *client) publish(ctx context.Context, target string, record retention.Record, data archived) error {
	header, err := data.header()
	if err != nil {
		return err
	}
	out := &nats.Msg{Subject: restoreSubject(target) + string(data.Subject), Data: data.Payload, Header: nats.Header{}}
	for key, values := range header {
		if slices.ContainsFunc(controlHeaders, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			key = "Keeptil-Was-" + key
		}
		out.Header[key] = values
	}
	out.Header.Set(idHeader, string(record.ID))
	out.Header.Set(timeHeader, record.Time.Format(time.RFC3339Nano))
	out.Header.Set(archivedHeader, record.ArchivedAt.Format(time.RFC3339Nano))
	// Two messages that were days apart may have one Nats-Msg-Id.
	policy := retry.Policy{While: func(err error) bool { return errors.Is(err, errDuplicate) }, First: shortestDuplicateWindow, Longest: shortestDuplicateWindow, Tries: 50}
	return retry.Do(ctx, policy, func() error {
		ack, err := roundTrip[js.PubAck](ctx, c, out, retryFor)
		if ack.Duplicate {
			return errDuplicate
		}
		return err
	})
}
