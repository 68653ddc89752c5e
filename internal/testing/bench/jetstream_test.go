package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const eventStream = "agent_support_stream"

// event is the nth message: a subject of its own, and about 200 bytes of JSON.
func event(n int) (subject, payload string) {
	id := uint64(n) * 0x9e3779b97f4a7c15
	return fmt.Sprintf("agent.support.thread-%d.chunk.%016x", n/50, id), fmt.Sprintf(
		`{"event_id":"%016x","thread":%d,"created_at":%d,"type":"chunk","content":"Your order %d left the warehouse today, and should reach you in %d days.","tokens":%d}`,
		id, n/50, 1_790_000_000_000_000_000+int64(n)*1_234_567, id%1_000_000, n%9+1, id%977)
}

func publishEvents(t *testing.T, url string, messages int) jetstream.Stream {
	conn, err := nats.Connect(url)
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(t, err)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: eventStream, Subjects: []string{"agent.support.>"}})
	must(t, err)
	for n := 1; n <= messages; n++ {
		subject, payload := event(n)
		if n%2000 != 0 && n != messages {
			must(t, conn.Publish(subject, []byte(payload)))
			continue
		}
		// Waiting now and then keeps the server from dropping any.
		ack, err := js.Publish(t.Context(), subject, []byte(payload))
		must(t, err)
		same(t, "the sequence of a message", ack.Sequence, uint64(n))
	}
	return stream
}

// consumeEvents reads every message and does nothing with it.
func consumeEvents(t *testing.T, stream jetstream.Stream, messages int) {
	consumer, err := stream.OrderedConsumer(t.Context(), jetstream.OrderedConsumerConfig{})
	must(t, err)
	arriving, err := consumer.Messages()
	must(t, err)
	defer arriving.Stop()
	var last jetstream.Msg
	for range messages {
		last, err = arriving.Next()
		if err != nil {
			t.Fatal(err)
		}
	}
	subject, _ := event(messages)
	same(t, "the consumer's last message", last.Subject(), subject)
}

// checkArchive compares every archived message with the one that was published.
func checkArchive(t *testing.T, p *project, messages int) {
	cat := p.command("archive", "cat")
	output, err := cat.StdoutPipe()
	must(t, err)
	must(t, cat.Start())
	lines := json.NewDecoder(output)
	var record struct {
		Data struct{ Subject, Payload string }
	}
	for n := 1; n <= messages; n++ {
		must(t, lines.Decode(&record))
		if subject, payload := event(n); record.Data.Subject != subject || record.Data.Payload != payload {
			t.Fatalf("message %d is archived as %v", n, record.Data)
		}
	}
	same(t, "what follows the last message", lines.Decode(&record), io.EOF)
	must(t, cat.Wait())
}

func TestJetStream(t *testing.T) {
	messages, url := scaled(t, 1_000_000), testserver.NATS(t, "server_name: bench").ClientURL()
	stream := publishEvents(t, url, messages)
	baseline := timed(func() { consumeEvents(t, stream, messages) })

	p := newProject(t, "jetstream", `archives: {cold: {url: cold, keep: 1y}}
stores: {events: {kind: jetstream, url: %q, streams: [{match: %s, archive: {to: cold}}]}}`, url, eventStream)
	ours, done := p.apply()
	same(t, "messages reported as archived", done, messages)
	checkArchive(t, p, messages)
	p.verifyLog()
	printRow(fmt.Sprintf("JetStream: archive %s messages", count(messages)), ours, baseline.of("A bare ordered consumer"), speed(ours, baseline, 0.6))
}
