// Package httpjson calls a server that speaks JSON over HTTP. It follows no redirect, and its errors quote no address or query.
package httpjson

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	quickjson "github.com/segmentio/encoding/json"

	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/stall"
)

const (
	tries       = 8
	firstPause  = 100 * time.Millisecond
	longestWait = time.Minute
	// longestUnusedBody is how much is read of a reply that nobody asked for, or that is a refusal.
	longestUnusedBody = 1 << 20
)

// Server is what a Client talks to.
type Server struct {
	// Name is what errors call it.
	Name string
	// Base is the start of every call's address.
	Base string
	// User and Password, if set, are sent with basic authentication.
	User, Password string
	Timeout        time.Duration
	// Parallel is how many connections are kept open.
	Parallel int
}

// Client talks to one server. It is safe for concurrent use.
type Client struct {
	server Server
	http   *http.Client
	// date is the Date header of the latest reply, in Unix seconds.
	date atomic.Int64
}

// New returns a client, and contacts nothing.
func New(server Server) *Client {
	return &Client{server: server, http: &http.Client{
		Timeout:   server.Timeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: server.Parallel, IdleConnTimeout: time.Minute},
		// A redirected POST would turn into a GET, and seem to succeed.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Now returns the latest that the server's clock can have shown at its last reply; zero if it never said.
func (c *Client) Now() time.Time {
	date := c.date.Load()
	if date != 0 {
		return time.Unix(date+1, 0).UTC() // the header is cut to whole seconds
	}
	return time.Time{}
}

// Call sends in as JSON, or as it is if it is a []byte, and reads the reply into out likewise. Either may be nil.
// It backs off on 429 and 503. Only a GET is also repeated when its reply is lost.
func (c *Client) Call(ctx context.Context, method, path string, query url.Values, in, out any) error {
	attempts := 0
	policy := retry.Policy{First: firstPause, Tries: tries, Asked: askedPause, While: func(err error) bool {
		return IsBusy(err) || method == http.MethodGet && attempts < tries/2 && isLost(err)
	}}
	return retry.Do(ctx, policy, func() error {
		attempts++
		return c.Once(ctx, method, path, query, in, out)
	})
}

// FirstByte, as a call's out, asks for the start of the reply only.
type FirstByte struct{}

// Checked is an out that can tell a real reply from other JSON, such as an error that came with status 200.
type Checked interface{ Complete() bool }

// Skipping is an out that sees a reply's body before it is parsed, and may do without that.
type Skipping interface{ Skips(body []byte) bool }

// Once is Call with no second try.
func (c *Client) Once(ctx context.Context, method, path string, query url.Values, in, out any) error {
	request, err := c.request(ctx, method, path, query, in)
	if err != nil {
		return err
	}
	statusIsAll := out == nil
	if _, probing := out.(FirstByte); probing {
		request.Header.Set("Range", "bytes=0-0")
		out = nil
	}
	reply, err := c.http.Do(request)
	if err != nil { // the address is left out, since it can hold a secret or a user's path
		return stall.MarkUnanswered(unreachableError{c.server.Name, errors.Unwrap(err)})
	}
	defer reply.Body.Close()
	succeeded := reply.StatusCode/100 == 2
	var content io.Reader = reply.Body
	if out == nil || !succeeded {
		content = io.LimitReader(content, longestUnusedBody)
	}
	body, err := io.ReadAll(content)
	// A request that the server has accepted must not be sent again because the rest of its reply was lost.
	if err != nil && (!succeeded || !statusIsAll) {
		return stall.MarkUnanswered(unreachableError{c.server.Name, err})
	}
	if date, err := http.ParseTime(reply.Header.Get("Date")); err == nil {
		c.date.Store(date.Unix())
	}
	if !succeeded {
		return c.refusal(method+" "+path, reply, body)
	}
	if !decode(body, out) {
		return fmt.Errorf("%s %s: the reply is not what %s sends, so is the endpoint right? (%d %s)", method, path, c.server.Name, reply.StatusCode, messageIn(body))
	}
	return nil
}

// maxRetryAfter is a day, in seconds. It keeps a wild value from overflowing a Duration.
const maxRetryAfter = 24 * 60 * 60

func (c *Client) refusal(call string, reply *http.Response, body []byte) error {
	seconds, _ := strconv.Atoi(reply.Header.Get("Retry-After")) // without one, the caller's back-off decides
	seconds = min(max(seconds, 0), maxRetryAfter)
	refusal := &Error{Server: c.server.Name, Call: call, Status: reply.StatusCode, Message: messageIn(body), RetryAfter: time.Duration(seconds) * time.Second}
	if reply.StatusCode == http.StatusBadGateway || reply.StatusCode == http.StatusGatewayTimeout { // a proxy's word, and not the server's
		return stall.MarkUnanswered(refusal)
	}
	return refusal
}

// decode reports whether the body is what out expects.
func decode(body []byte, out any) bool {
	if out == nil {
		return true
	}
	if file, raw := out.(*[]byte); raw {
		*file = body
		return true
	}
	skipping, canSkip := out.(Skipping)
	if canSkip && skipping.Skips(body) {
		return true
	}
	err := quickjson.Unmarshal(body, out) // a listing can have millions of entries
	checked, isChecked := out.(Checked)
	return err == nil && (!isChecked || checked.Complete())
}

func (c *Client) request(ctx context.Context, method, path string, query url.Values, in any) (*http.Request, error) {
	body, raw := in.([]byte)
	contentType := "application/octet-stream"
	if in != nil && !raw {
		var err error
		body, err = json.Marshal(in)
		if err != nil {
			return nil, err
		}
		contentType = "application/json"
	}
	request, err := http.NewRequestWithContext(ctx, method, c.server.Base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if query != nil {
		request.URL.RawQuery = query.Encode()
	}
	if c.server.User != "" {
		request.SetBasicAuth(c.server.User, c.server.Password)
	}
	request.Header.Set("User-Agent", "keeptil")
	if in != nil {
		request.Header.Set("Content-Type", contentType)
	}
	return request, nil
}
