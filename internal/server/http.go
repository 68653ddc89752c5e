package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"reflect"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

const (
	jsonType  = "application/json"
	apiPrefix = "/api/v1"
	// contentPolicy lets the page load nothing from elsewhere, run no inline script, and be framed by nobody.
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

// statusError is an error with its HTTP status.
type statusError struct {
	error
	status int
}

func refuse(status int, format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), status}
}

type errorBody struct {
	Error string `json:"error"`
}

// call is one request that has been let in.
type call struct {
	*http.Request
	token policy.Token
}

// actor is what the audit log calls the caller.
func (c call) actor() string { return c.token.Name + " (API)" }

// Handler serves everything.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, needs policy.Access, serve func(http.ResponseWriter, call) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			timeout := readTimeout
			if needs == policy.Write {
				timeout = changeTimeout
			}
			ctx, cancel := context.WithTimeout(r.Context(), timeout)
			defer cancel()
			token, err := s.authorize(r, needs)
			if err == nil {
				err = serve(w, call{r.WithContext(ctx), token})
			}
			if err != nil {
				s.fail(w, err)
			}
		})
	}
	handle("GET /healthz", public, func(w http.ResponseWriter, _ call) error { return write(w, "text/plain", []byte("ok\n")) })
	handle("GET /readyz", public, s.serveReady)
	handle("GET /metrics", policy.Read, s.serveMetrics)
	handle("GET /{$}", public, serveFile("index.html"))
	for _, name := range []string{"page.css", "page.js", "icon.svg"} {
		handle("GET /"+name, public, serveFile(name))
	}
	handle("GET /page/overview", policy.Read, s.serveOverview)
	handle("GET /page/audit", policy.Read, s.serveAudit)
	operations := s.operations()
	for _, op := range operations {
		handle(op.method+" "+apiPrefix+op.path, op.needs(), op.serve)
	}
	description := describeAPI(operations)
	handle("GET "+apiPrefix+"/openapi.json", public, func(w http.ResponseWriter, _ call) error { return reply(w, http.StatusOK, description) })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": contentPolicy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
			"Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": "no-store",
		} {
			w.Header().Set(name, value)
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		mux.ServeHTTP(w, r)
	})
}

// serveReady gives no cause, since anyone may ask. The log has it.
func (s *Server) serveReady(w http.ResponseWriter, c call) error {
	if !s.ready.Load() || s.Engine.State.Read(c.Context(), func(tx state.Tx) error {
		_, err := tx.Checkpoint(c.Context())
		return err
	}) != nil {
		return refuse(http.StatusServiceUnavailable, "not ready")
	}
	return write(w, "text/plain", []byte("ok\n"))
}

func (s *Server) fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	if known, ok := errors.AsType[statusError](err); ok {
		status = known.status
	} else if _, usage := errors.AsType[retention.UsageError](err); usage {
		status = http.StatusBadRequest
	} else if errors.Is(err, context.DeadlineExceeded) {
		status = http.StatusServiceUnavailable
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	_ = reply(w, status, errorBody{s.describe(err)}) // text always makes JSON
}

// write sends a whole body, so that an error in making one can still be answered as an error.
func write(w http.ResponseWriter, contentType string, body []byte) error {
	w.Header().Set("Content-Type", contentType)
	_, _ = w.Write(body) // a caller who has left cannot be told
	return nil
}

func reply[T any](w http.ResponseWriter, status int, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(status)
	return write(w, jsonType, append(body, '\n'))
}

// decode refuses an unknown field: a misspelt one would change what a hold covers.
func decode[T any](c call, into *T) error {
	if mediaType, _, _ := mime.ParseMediaType(c.Header.Get("Content-Type")); mediaType != jsonType {
		return refuse(http.StatusUnsupportedMediaType, "the body must be sent as %s", jsonType)
	}
	decoder := json.NewDecoder(c.Body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil {
		if _, err = decoder.Token(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = errors.New("there is more than one value")
		}
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(http.StatusRequestEntityTooLarge, "the body is over %d KiB", maxBodyBytes>>10)
	}
	return retention.Usagef("the body cannot be read: %w", err)
}

// operation is one route of the API. The router and the OpenAPI description are both made from these.
type operation struct {
	id, method, path, summary string
	query                     []parameter
	// in is nil where there is no body.
	in, out reflect.Type
	status  int
	serve   func(http.ResponseWriter, call) error
}

type parameter struct{ name, kind, meaning string }

func (o operation) needs() policy.Access {
	if o.method == http.MethodGet {
		return policy.Read
	}
	return policy.Write
}

func answering[Out any](op operation, answer func(call) (Out, error)) operation {
	op.out = reflect.TypeFor[Out]()
	op.serve = func(w http.ResponseWriter, c call) error {
		out, err := answer(c)
		if err != nil {
			return err
		}
		return reply(w, op.status, out)
	}
	return op
}

// viewing makes an answer of a function of the shared state.
func viewing[Out any](s *Server, answer func(call, *view) (Out, error)) func(call) (Out, error) {
	return func(c call) (none Out, _ error) {
		v, err := s.look(c.Context())
		if err != nil {
			return none, err
		}
		return answer(c, v)
	}
}

func get[Out any](s *Server, id, path, summary string, answer func(call, *view) (Out, error), query ...parameter) operation {
	return answering(operation{id: id, method: http.MethodGet, path: path, summary: summary, query: query, status: http.StatusOK}, viewing(s, answer))
}

func post[In, Out any](id, path, summary string, status int, answer func(call, In) (Out, error)) operation {
	op := operation{id: id, method: http.MethodPost, path: path, summary: summary, status: status, in: reflect.TypeFor[In]()}
	return answering(op, func(c call) (none Out, _ error) {
		var in In
		if err := decode(c, &in); err != nil {
			return none, err
		}
		return answer(c, in)
	})
}
