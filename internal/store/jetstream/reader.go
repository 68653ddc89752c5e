package jetstream

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// singleFetches is how many messages are fetched one by one before a consumer is worth making, or trying again.
const singleFetches = 64

// reading is one pass over the messages of a stream that lie after one sequence and up to another.
type reading struct {
	*client
	stream      *stream
	after, upTo uint64
	// subject, if set, leaves out the messages on all others.
	subject string
	// headersOnly lets the payloads stay on the server.
	headersOnly bool
	visit       func(message) error
}

// read visits every message that is still there, in order, and consumes none.
//
// A consumer is the fast way, but it may sit on a replica that is behind, and it may die. So it only ever
// moves the pass on: that there is no further message is taken from the stream's leader alone.
func (r reading) read(ctx context.Context) error {
	// A queue would count a consumer as an interest or refuse it, and a scarce place may be needed by its owner.
	consume := !r.stream.isQueue() && r.stream.MaxConsumers <= 0
	var err error
	for err == nil && r.after < r.upTo {
		if consume && r.upTo-r.after > singleFetches {
			err = r.consume(ctx)
			if errors.Is(err, errNoConsumer) {
				consume, err = false, nil
			}
		}
		for i := 0; err == nil && i < singleFetches && r.after < r.upTo; i++ {
			err = r.fetchOne(ctx, consume)
		}
	}
	_, err = storekit.EndedEarly(err)
	return err
}

func (r *reading) fetchOne(ctx context.Context, mayConsume bool) error {
	m, err := r.nextOn(ctx, r.stream.Name, cmp.Or(r.subject, ">"), r.after)
	if m == nil {
		return cmp.Or(err, retention.ErrEnough)
	}
	if mayConsume && strings.ContainsRune(m.subject, utf8.RuneError) {
		m.subject = r.exactSubject(ctx, *m)
	}
	return r.take(*m)
}

// eachHeaderOn is eachHeader for a whole stream, or for one subject of it.
func (c *client) eachHeaderOn(ctx context.Context, s *stream, subject string, visit func(message) error) error {
	return reading{client: c, stream: s, after: s.before(), upTo: s.State.LastSeq, subject: subject, headersOnly: true, visit: visit}.read(ctx)
}

// eachHeader is a pass that leaves the payloads on the server.
func (c *client) eachHeader(ctx context.Context, s *stream, after, upTo uint64, visit func(message) error) error {
	return reading{client: c, stream: s, after: after, upTo: upTo, headersOnly: true, visit: visit}.read(ctx)
}

// exactSubject asks a consumer, since the server's JSON replaces bytes that are not UTF-8.
func (r reading) exactSubject(ctx context.Context, m message) string {
	r.after, r.upTo = m.seq-1, m.seq
	r.visit = func(exact message) error {
		m.subject = exact.subject
		return nil
	}
	_ = r.consume(ctx) // without a consumer, the subject at hand is the best there is
	return m.subject
}

func (r *reading) take(m message) error {
	r.after = m.seq
	if m.seq > r.upTo {
		return retention.ErrEnough
	}
	return r.visit(m)
}

// next returns the first message after a sequence, or nil.
func (c *client) next(ctx context.Context, stream string, after uint64) (*message, error) {
	return c.nextOn(ctx, stream, ">", after)
}

func (c *client) nextOn(ctx context.Context, stream, subject string, after uint64) (*message, error) {
	got, err := call[struct{ Message storedMessage }](ctx, c, "STREAM.MSG.GET."+stream, nextRequest{From: after + 1, Filter: subject})
	if errors.Is(err, js.ErrMsgNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	stored := got.Message
	if stored.Sequence <= after {
		return nil, errors.New("the server answered with another message than was asked for")
	}
	m := &message{seq: stored.Sequence, time: stored.Time.UTC(), subject: stored.Subject, payload: stored.Data, headerSize: len(stored.Header), payloadSize: len(stored.Data)}
	if len(stored.Header) > 0 {
		m.header, err = nats.DecodeHeadersMsg(stored.Header)
		if err != nil {
			m.rawHeader = stored.Header
		}
	}
	return m, nil
}
