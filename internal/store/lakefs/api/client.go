// Package api is a client for the part of lakeFS's REST API that keeptil uses.
package api

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/keeptil/keeptil/internal/httpjson"
	"github.com/keeptil/keeptil/internal/stall"
)

// Parallel is how many requests a caller should have in flight.
const Parallel = 8

// Client talks to one server. It is safe for concurrent use.
type Client struct{ *httpjson.Client }

// New returns a client. Like lakectl, it takes the endpoint with or without /api/v1.
func New(endpoint, key, secret string) *Client {
	base := strings.TrimSuffix(strings.TrimRight(endpoint, "/"), "/api/v1") + "/api/v1"
	return &Client{httpjson.New(httpjson.Server{Name: "lakeFS", Base: base, User: key, Password: secret, Timeout: stall.Limit(), Parallel: Parallel})}
}

func (c *Client) get(ctx context.Context, path string, query url.Values, out any) error {
	return c.Call(ctx, http.MethodGet, path, query, nil, out)
}

// IsNoBranch tells a missing branch from a missing repository, and from a proxy's 404.
func IsNoBranch(err error) bool {
	return httpjson.Refused(err, http.StatusNotFound, "branch not found")
}
