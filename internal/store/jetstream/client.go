package jetstream

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/stall"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	replyTimeout = 5 * time.Second
	// An update deletes before it answers.
	updateTimeout = 2 * time.Minute
	// retryFor outlasts the election of a new leader.
	retryFor = time.Minute
)

// client speaks JetStream's JSON API itself, since the library's types would drop the settings that they do not know.
// It makes one request at a time.
type client struct {
	conn   *nats.Conn
	prefix string

	mu      sync.Mutex
	subject string
	cancel  context.CancelCauseFunc
}

var (
	errDisconnected = errors.New("the connection was lost")
	errNoLeader     = errors.New("it has no leader")
)

func (c *Config) connect() (*client, error) {
	cl := &client{prefix: "$JS.API."}
	if c.Domain != "" {
		cl.prefix = "$JS." + c.Domain + ".API."
	}
	options := []nats.Option{
		nats.Name("keeptil"), nats.Timeout(stall.AtMost(replyTimeout)), nats.MaxReconnects(-1), nats.ReconnectWait(50 * time.Millisecond),
		nats.ReconnectJitter(50*time.Millisecond, time.Second), nats.PingInterval(replyTimeout),
		nats.ReconnectBufSize(-1), // a request that we gave up on must not go out later
		nats.DisconnectErrHandler(func(*nats.Conn, error) { cl.interrupt(errDisconnected) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { cl.interrupt(err) }),
		nats.UserInfo(c.User, c.Password.Reveal()), nats.Token(c.Token.Reveal()),
	}
	if c.InboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(c.InboxPrefix))
	}
	if c.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(c.CredentialsFile))
	}
	if c.NKeyFile != "" {
		option, err := nats.NkeyOptionFromSeed(c.NKeyFile)
		if err != nil {
			return nil, fmt.Errorf("nkey_file: %w", err)
		}
		options = append(options, option)
	}
	if c.TLS != nil {
		secure := &tls.Config{}
		if err := c.TLS.Load(secure); err != nil {
			return nil, err
		}
		options = append(options, nats.Secure(secure))
		if c.TLS.HandshakeFirst {
			options = append(options, nats.TLSHandshakeFirst())
		}
	}
	conn, err := nats.Connect(c.URL.Reveal(), options...)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", c.URL, err)
	}
	cl.conn = conn
	return cl, nil
}

// watch returns a context that ends as soon as it is known that no answer to subject will come.
func (c *client) watch(ctx context.Context, subject string) (context.Context, context.CancelCauseFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subject = subject
	ctx, c.cancel = context.WithCancelCause(ctx)
	return ctx, c.cancel
}

func (c *client) interrupt(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	denied := errors.Is(err, nats.ErrPermissionViolation) && (strings.Contains(err.Error(), c.subject) || strings.Contains(err.Error(), "Subscription"))
	if c.cancel != nil && (denied || errors.Is(err, errDisconnected)) {
		c.cancel(err)
	}
}

// roundTrip sends one request, and decodes its answer.
func roundTrip[R any](ctx context.Context, c *client, request *nats.Msg, timeout time.Duration) (reply R, err error) {
	watched, stop := c.watch(ctx, request.Subject)
	defer stop(nil)
	timed, cancel := context.WithTimeoutCause(watched, stall.AtMost(timeout), nats.ErrTimeout)
	defer cancel()
	answer, err := c.conn.RequestMsgWithContext(timed, request)
	if err != nil {
		if timed.Err() != nil {
			err = context.Cause(timed)
		}
		if errors.Is(err, errDisconnected) || errors.Is(err, nats.ErrTimeout) {
			err = stall.MarkUnanswered(err)
		}
		return reply, err
	}
	var failure struct{ Error *js.APIError }
	if err := json.Unmarshal(answer.Data, &failure); err != nil {
		return reply, errors.New("the answer is not JSON")
	} else if failure.Error != nil {
		return reply, failure.Error
	}
	return reply, json.Unmarshal(answer.Data, &reply)
}

// callOnce is roundTrip for JetStream's API. A nil request has no body.
func callOnce[R any](ctx context.Context, c *client, api string, request any) (reply R, err error) {
	message, timeout := &nats.Msg{Subject: c.prefix + api}, replyTimeout
	if request != nil {
		message.Data = storekit.Encode(request)
	}
	if strings.HasPrefix(api, "STREAM.UPDATE.") || strings.HasPrefix(api, "STREAM.PURGE.") {
		timeout = updateTimeout
	}
	reply, err = roundTrip[R](ctx, c, message, timeout)
	if err != nil {
		err = fmt.Errorf("%s: %w", message.Subject, err)
	}
	return reply, err
}

// call repeats a request while a connection or a leader is being replaced.
func call[R any](ctx context.Context, c *client, api string, request any) (R, error) {
	return retrying(ctx, func() (R, error) { return callOnce[R](ctx, c, api, request) })
}

func retrying[R any](ctx context.Context, try func() (R, error)) (R, error) {
	return retry.Value(ctx, retry.Policy{While: isTransient, First: 20 * time.Millisecond, Longest: time.Second, Within: stall.AtMost(retryFor)}, try)
}

// hasCode reports whether an error is the API's, and one of those given.
func hasCode(err error, codes ...js.ErrorCode) bool {
	refusal, refused := errors.AsType[*js.APIError](err)
	return refused && slices.Contains(codes, refusal.ErrorCode)
}

func isTransient(err error) bool {
	if hasCode(err, codeClusterUnavailable, codeNotLeader, codeStreamOffline) {
		return true
	}
	transient := []error{errDisconnected, errNoLeader, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrReconnectBufExceeded, nats.ErrDisconnected}
	return slices.ContainsFunc(transient, func(known error) bool { return errors.Is(err, known) })
}
