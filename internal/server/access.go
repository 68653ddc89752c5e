package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
)

// public is the access of what holds no data: the probes, and the page's own files.
const public policy.Access = ""

// crossOrigin is a second defence. The first is that a token comes only in a header, which no other site can make a browser send.
var crossOrigin = http.NewCrossOriginProtection()

// authorize returns the caller's token, which is empty where none is needed and none was given.
func (s *Server) authorize(r *http.Request, needs policy.Access) (policy.Token, error) {
	if needs == public {
		return policy.Token{}, nil
	}
	if crossOrigin.Check(r) != nil {
		return policy.Token{}, refuse(http.StatusForbidden, "a change cannot come from another site")
	}
	tokens := s.current.Load().Serve.Tokens
	has := func(access policy.Access) bool {
		return slices.ContainsFunc(tokens, func(t policy.Token) bool { return t.Access == access })
	}
	header := r.Header.Get("Authorization")
	if header != "" {
		token, found := findToken(tokens, header)
		if !found {
			return token, refuse(http.StatusUnauthorized, "the token is not one of the policy's serve.tokens")
		} else if needs == policy.Write && token.Access != policy.Write {
			return token, refuse(http.StatusForbidden, "token %s can only read, and a change needs a write token", token.Name)
		}
		return token, nil
	}
	switch {
	case needs == policy.Write && !has(policy.Write):
		return policy.Token{}, refuse(http.StatusUnauthorized, "a change needs a write token, and the policy's serve.tokens has none")
	case needs == policy.Write || !s.Listen.IsLoopback() || has(policy.Read):
		return policy.Token{}, refuse(http.StatusUnauthorized, "this needs a %s token, sent as Authorization: Bearer TOKEN", needs)
	case !policy.IsLoopbackHost((&url.URL{Host: r.Host}).Hostname()):
		// Any site can point its own name at 127.0.0.1, and then read this server as its own origin.
		return policy.Token{}, refuse(http.StatusUnauthorized, "without a token, the server answers only to localhost and loopback addresses")
	}
	return policy.Token{}, nil
}

// findToken compares digests, so that the time taken tells neither a token's start nor its length.
func findToken(tokens []policy.Token, header string) (token policy.Token, found bool) {
	scheme, secret, _ := strings.Cut(header, " ")
	given := sha256.Sum256([]byte(strings.TrimSpace(secret)))
	for _, t := range tokens {
		known := sha256.Sum256([]byte(t.Token.Reveal()))
		if subtle.ConstantTimeCompare(given[:], known[:]) == 1 && strings.EqualFold(scheme, "Bearer") {
			token, found = t, true
		}
	}
	return token, found
}

type callerKey struct{}

// withCaller gives a request's context its token.
func withCaller(ctx context.Context, token policy.Token) context.Context {
	return context.WithValue(ctx, callerKey{}, token)
}

func callerOf(ctx context.Context) string {
	token, _ := ctx.Value(callerKey{}).(policy.Token)
	return token.Name
}

// canWrite reports whether the caller has a write token, which it also takes to read a person's identifiers.
func canWrite(ctx context.Context) bool {
	token, _ := ctx.Value(callerKey{}).(policy.Token)
	return token.Access == policy.Write
}

// actorOf is what the audit log calls the caller.
func actorOf(ctx context.Context) string { return callerOf(ctx) + " (API)" }

// caller is who a request is from.
type caller struct {
	Name   string        `json:"name,omitempty" doc:"The token's. Absent for a reader on loopback who has sent none"`
	Access policy.Access `json:"access"`
	Time   time.Time     `json:"time" doc:"The server's clock"`
}

func (s *Server) getSession(ctx context.Context, _ *noInput) (caller, error) {
	who := caller{Name: callerOf(ctx), Access: policy.Read, Time: s.now()}
	if canWrite(ctx) {
		who.Access = policy.Write
	}
	return who, nil
}
