package faults

import (
	"context"
	"crypto/sha256"
	encoding "encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// jetstreamScenario has streams that are over their new limits, and a busy one that loses nothing.
func jetstreamScenario(w *scenario) {
	const keep, busy, aged = 10, live + "events", "aged"
	t, ctx, server := w.t, w.ctx(), testserver.NATS(w.t, "server_name: faults")
	w.kind, w.address, w.crash, w.resume = "jetstream", server.Addr().String(), server.Stop, func() { server.Start(t) }
	w.keys = "url: nats://" + w.address
	w.rules = fmt.Sprintf(`streams:
  - {name: capped, match: "agent_*", max_messages: %d%s}
  - {name: aged, match: aged, max_age: 30d%[2]s}
  - {name: busy, match: %s, max_age: 30d%[2]s}`, keep, w.archive(), busy)
	w.changing = regexp.MustCompile(`STREAM\.(UPDATE|MSG\.DELETE)`)
	w.hold = hold{patterns: []string{"agent_b/*"}, onlyCopies: true}
	conn, err := nats.Connect(server.ClientURL(), nats.ReconnectWait(20*time.Millisecond), nats.MaxReconnects(-1))
	must(t, err)
	t.Cleanup(conn.Close)
	streams, err := js.New(conn, js.WithDefaultTimeout(time.Minute))
	must(t, err)
	publish := func(stream, subject, text string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second) // a restart loses the answer
		defer cancel()
		ack, err := streams.Publish(ctx, stream+"."+subject, []byte(text))
		if err != nil {
			return "", err
		}
		return fmt.Sprint(stream, "/", ack.Sequence), nil
	}
	create := func(stream string) {
		_, err := streams.CreateStream(ctx, js.StreamConfig{Name: stream, Subjects: []string{stream + ".*"}})
		must(t, err)
	}
	sizes := map[string]int{"agent_a": 30, "agent_b": 20, "agent_small": 5, busy: 0, aged: 0}
	for stream, size := range sizes {
		create(stream)
		for i := range size {
			name, err := publish(stream, "said", "text")
			must(t, err)
			w.add(i < size-keep, name)
			addIf(stream == "agent_b", &w.hold.covers, name)
		}
	}
	folder := filepath.Join(server.StoreDir(), "$G", "streams")
	if w.has(erasing) {
		create("chat")
		for _, p := range everybody {
			_, err := publish("chat", fmt.Sprint(p), p.mark("new"))
			must(t, err)
		}
		w.people.keys = `personal: [{match: "chat/chat.{user}"}]`
		w.people.earlierRules = "streams: [{name: chat, match: chat, max_age: 30d, archive: {to: cold}}]"
		w.people.dump = func() (string, error) { return dumpFiles(filepath.Join(folder, "chat")) }
	}
	old := w.promise(aged, "created", 30)
	var times []time.Time
	for days := 85; days > 0; days -= 10 {
		times = append(times, daysAgo(days))
		name := fmt.Sprint(aged, "/", len(times))
		w.add(days >= 30, name)
		old.covers(days, name)
	}
	server.Stop()
	must(t, writeOldMessages(filepath.Join(folder, aged), times))
	server.Start(t)
	must(t, conn.ForceReconnect())
	must(t, conn.FlushTimeout(time.Minute))
	w.toArchive = w.due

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
		name, err := publish(busy, "said", "text")
		return []string{name}, err
	}
	w.logged = func(_ *entry, item retention.Item) []string {
		if stream, sequences, found := strings.Cut(string(item.ID), "#"); found {
			return span(stream, sequences, "-")
		}
		return nil
	}
	w.archived = func(r retention.Record) string {
		name, _, _ := strings.Cut(string(r.ID), "@")
		return name
	}
}

// writeOldMessages fills an empty stream of a stopped server, in the format of its files. No request can give a message an earlier time.
func writeOldMessages(folder string, times []time.Time) error {
	const headerBytes, checksumBytes = 22, 8
	stream := filepath.Base(folder)
	subject := stream + ".said"
	key := sha256.Sum256([]byte(stream + "-1"))
	order := encoding.LittleEndian
	var block []byte
	for i, at := range times {
		stamp := order.AppendUint64(order.AppendUint64(nil, uint64(i+1)), uint64(at.UnixNano()))
		block = order.AppendUint32(block, uint32(headerBytes+len(subject)+checksumBytes))
		block = order.AppendUint16(append(block, stamp...), uint16(len(subject)))
		block = order.AppendUint64(append(block, subject...), highwayhash.Sum64(append(stamp, subject...), key[:]))
	}
	// Without its index, the server reads the block afresh.
	if err := os.RemoveAll(filepath.Join(folder, "msgs", "index.db")); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, "msgs", "1.blk"), block, 0o600)
}
