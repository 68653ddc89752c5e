package jetstream

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/stall"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	pullMessages = 10_000
	pullBytes    = 16 << 20
	// consumerLinger is how long the consumer of a killed run stays.
	consumerLinger = 30 * time.Second
	consumerPrefix = "keeptil-"
	sizeHeader     = "Nats-Msg-Size"
)

var errNoConsumer = errors.New("the server refuses a consumer")

// consumer is a pull consumer of our own that lives in memory and acknowledges nothing.
type consumer struct {
	// reading is a copy, whose `after` runs ahead of the visitor.
	reading
	api       string // STREAM.NAME
	delivered uint64
}

// consume takes messages for as long as a consumer gives them. Whatever stops it, the pass can go on from r.after.
func (r *reading) consume(ctx context.Context) error {
	name := consumerPrefix + rand.Text()[:10]
	c := consumer{reading: *r, api: r.stream.Name + "." + name}
	type request struct {
		Stream string            `json:"stream_name"`
		Config js.ConsumerConfig `json:"config"`
	}
	_, err := callOnce[struct{}](ctx, r.client, "CONSUMER.CREATE."+c.api, request{r.stream.Name, js.ConsumerConfig{
		Name: name, DeliverPolicy: js.DeliverByStartSequencePolicy, OptStartSeq: r.after + 1, AckPolicy: js.AckNonePolicy,
		FilterSubject: r.subject, HeadersOnly: r.headersOnly, MemoryStorage: true, Replicas: 1, InactiveThreshold: consumerLinger,
	}})
	if isTransient(err) {
		return nil
	} else if err != nil {
		return errNoConsumer
	}
	defer func() { // if this fails, it lapses by itself
		_, _ = callOnce[struct{}](context.WithoutCancel(ctx), r.client, "CONSUMER.DELETE."+c.api, nil)
	}()
	pulling, stop := context.WithCancel(ctx)
	defer stop()
	return overlap.Drain(overlap.Ahead(c.pulls(pulling)), func(m message) error {
		err := r.take(m)
		if err != nil {
			stop() // or returning would wait for the next batch
		}
		return err
	})
}

// pulls yields batches until one is cut short. Its only error is errNoConsumer.
func (c *consumer) pulls(ctx context.Context) iter.Seq2[[]message, error] {
	return func(yield func([]message, error) bool) {
		for c.after < c.upTo {
			messages, more, err := c.pull(ctx)
			if !yield(messages, err) || !more {
				return
			}
		}
	}
}

func (c *consumer) pull(ctx context.Context) (messages []message, more bool, err error) {
	subject, batch := c.prefix+"CONSUMER.MSG.NEXT."+c.api, min(c.upTo-c.after, pullMessages)
	ctx, stop := c.watch(ctx, subject)
	defer stop(nil)
	// The channel has room for the whole batch and its status, so the library drops none.
	arrived := make(chan *nats.Msg, batch+1)
	inbox, err := c.conn.ChanSubscribe(c.conn.NewInbox(), arrived)
	if err == nil {
		defer func() { _ = inbox.Unsubscribe() }() // it fails only when the connection is closed
		err = c.conn.PublishRequest(subject, inbox.Subject, storekit.Encode(pullRequest{Batch: batch, MaxBytes: pullBytes, NoWait: true}))
	}
	if err != nil {
		return nil, false, nil // single fetches wait for the connection, and report its loss
	}
	for messages = make([]message, 0, batch); uint64(len(messages)) < batch; {
		delivery := await(ctx, arrived)
		switch {
		case errors.Is(context.Cause(ctx), nats.ErrPermissionViolation):
			return nil, false, errNoConsumer
		case delivery == nil:
			return messages, false, nil
		case delivery.Reply == "": // a status: the batch is at its end
			return messages, len(messages) > 0, nil
		}
		m, inTurn := c.decode(delivery)
		if !inTurn {
			return messages, false, nil
		}
		messages = append(messages, m)
		c.after = m.seq
	}
	return messages, true, nil
}

// await returns nil when nothing more comes.
func await(ctx context.Context, arrived <-chan *nats.Msg) *nats.Msg {
	if len(arrived) > 0 && ctx.Err() == nil { // no timer is needed
		return <-arrived
	}
	select {
	case delivery := <-arrived:
		return delivery
	case <-time.After(stall.AtMost(replyTimeout)):
	case <-ctx.Done():
	}
	return nil
}

// decode reports false for a delivery that does not follow the last one, or whose header the library could not parse.
func (c *consumer) decode(delivery *nats.Msg) (message, bool) {
	meta, err := delivery.Metadata()
	c.delivered++
	if err != nil || meta.Sequence.Consumer != c.delivered || meta.Sequence.Stream <= c.after {
		return message{}, false
	}
	m := message{
		seq: meta.Sequence.Stream, time: meta.Timestamp.UTC(), subject: delivery.Subject, header: delivery.Header,
		payload: delivery.Data, payloadSize: len(delivery.Data),
	}
	m.headerSize = delivery.Size() - len(delivery.Subject) - len(delivery.Reply) - len(delivery.Data)
	if !c.headersOnly {
		return m, m.headerSize == 0 || m.header != nil
	}
	// In place of the payload, the server has added its size as the last header.
	sizes := m.header[sizeHeader]
	if len(sizes) == 0 {
		return m, false
	}
	size := sizes[len(sizes)-1]
	m.headerSize -= len(sizeHeader + ": " + size + "\r\n")
	if len(m.header) == 1 && len(sizes) == 1 {
		m.headerSize = 0
	}
	m.payloadSize, err = strconv.Atoi(size)
	return m, err == nil
}
