package server

import (
	"context"
	"net/http"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/state"
)

const (
	jsonType = "application/json"
	htmlType = "text/html; charset=utf-8"
	// contentPolicy lets the page load nothing from elsewhere, run no inline script, and be framed by nobody.
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

// securityHeaders go with every reply.
var securityHeaders = map[string]string{
	"Content-Security-Policy":      contentPolicy,
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "no-referrer",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Cache-Control":                "no-store",
}

// handler serves a request, or returns an error before it has written anything.
type handler func(http.ResponseWriter, *http.Request) error

// Handler serves the probes, the metrics, the page and the API.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", s.guard(public, serveHealth))
	mux.Handle("GET /readyz", s.guard(public, s.serveReady))
	mux.Handle("GET /metrics", s.guard(policy.Read, s.serveMetrics))
	mux.Handle("GET /{$}", s.guard(public, serveFile("index.html")))
	for _, name := range pageFiles {
		mux.Handle("GET /"+name, s.guard(public, serveFile(name)))
	}
	s.addAPI(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		mux.ServeHTTP(w, r)
	})
}

// guard is guardFor with the time of a read.
func (s *Server) guard(needs policy.Access, serve handler) http.Handler {
	return s.guardFor(readTimeout, needs, serve)
}

// guardFor lets in only a caller with the given access, bounds the request's time, and answers a handler's error.
func (s *Server) guardFor(timeout time.Duration, needs policy.Access, serve handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		token, err := s.authorize(r, needs)
		if err == nil {
			err = serve(w, r.WithContext(withCaller(ctx, token)))
		}
		if err != nil {
			s.writeError(w, err)
		}
	})
}

func serveHealth(w http.ResponseWriter, _ *http.Request) error {
	return write(w, "text/plain", []byte("ok\n"))
}

// serveReady gives no cause, since anyone may ask. The log has it.
func (s *Server) serveReady(w http.ResponseWriter, r *http.Request) error {
	if !s.ready.Load() || !s.canReadState(r.Context()) {
		return refuse(http.StatusServiceUnavailable, "not ready")
	}
	return serveHealth(w, r)
}

func (s *Server) canReadState(ctx context.Context) bool {
	err := s.Engine.State.Read(ctx, func(tx state.Tx) error {
		_, err := tx.Checkpoint(ctx)
		return err
	})
	return err == nil
}

// write sends a whole body, so that an error in making one can still be answered as an error.
func write(w http.ResponseWriter, contentType string, body []byte) error {
	w.Header().Set("Content-Type", contentType)
	_, _ = w.Write(body) // a caller who has left cannot be told
	return nil
}
