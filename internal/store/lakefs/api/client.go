// Package api is a client for the part of lakeFS's REST API that keeptil uses.
package api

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
	"strings"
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
	// Parallel is how many requests a caller should have in flight.
	Parallel = 8
)

// Client talks to one server. It is safe for concurrent use.
type Client struct {
	base, key, secret string
	http              *http.Client
	// date is the Date header of the latest reply, in Unix seconds.
	date atomic.Int64
}

// New returns a client. Like lakectl, it takes the endpoint with or without /api/v1.
func New(endpoint, key, secret string) *Client {
	return &Client{
		base: strings.TrimSuffix(strings.TrimRight(endpoint, "/"), "/api/v1") + "/api/v1", key: key, secret: secret,
		http: &http.Client{
			Timeout:   stall.Limit(),
			Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: Parallel, IdleConnTimeout: time.Minute},
			// A redirected POST would turn into a GET, and seem to succeed.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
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
		return c.once(ctx, method, path, query, in, out)
	})
}

func (c *Client) once(ctx context.Context, method, path string, query url.Values, in, out any) error {
	request, err := c.request(ctx, method, path, query, in)
	if err != nil {
		return err
	}
	if _, probing := out.(firstByte); probing {
		request.Header.Set("Range", "bytes=0-0")
		out = nil
	}
	reply, err := c.http.Do(request)
	if err != nil {
		return stall.MarkUnanswered(unreachableError{errors.Unwrap(err)}) // without the URL, whose query holds users' paths
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return stall.MarkUnanswered(unreachableError{err})
	}
	if date, err := http.ParseTime(reply.Header.Get("Date")); err == nil {
		c.date.Store(date.Unix())
	}
	if reply.StatusCode/100 != 2 {
		refusal := &Error{Call: method + " " + path, Status: reply.StatusCode, Message: messageIn(body)}
		if seconds, err := strconv.Atoi(reply.Header.Get("Retry-After")); err == nil {
			refusal.wait = time.Duration(seconds) * time.Second
		}
		if reply.StatusCode == http.StatusBadGateway || reply.StatusCode == http.StatusGatewayTimeout { // a proxy's word, not lakeFS's
			return stall.MarkUnanswered(refusal)
		}
		return refusal
	}
	if out == nil {
		return nil
	}
	file, raw := out.(*[]byte)
	if raw {
		*file = body
		return nil
	}
	err = quickjson.Unmarshal(body, out) // a listing has millions of entries
	if checked, ok := out.(interface{ complete() bool }); err != nil || ok && !checked.complete() {
		return fmt.Errorf("%s %s: the reply is not what lakeFS sends, so is the endpoint right? (%d %s)", method, path, reply.StatusCode, messageIn(body))
	}
	return nil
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
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery = query.Encode()
	request.SetBasicAuth(c.key, c.secret)
	request.Header.Set("User-Agent", "keeptil")
	if in != nil {
		request.Header.Set("Content-Type", contentType)
	}
	return request, nil
}

func (c *Client) get(ctx context.Context, path string, query url.Values, out any) error {
	return c.Call(ctx, http.MethodGet, path, query, nil, out)
}
