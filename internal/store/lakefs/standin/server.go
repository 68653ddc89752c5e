// Package standin answers like lakeFS on a local blockstore, for tests on machines that lack
// the real server. Its contract test holds it to recordings of the real one. Only tests import it.
package standin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Server is an http.Handler. It serves one request at a time.
type Server struct {
	root, key, secret, id string
	mux                   *http.ServeMux

	lock         sync.Mutex
	clock        func() time.Time
	repositories map[string]*repository
	serial       int
}

// New returns a server whose blockstore is the folder root.
func New(root, key, secret string, clock func() time.Time) *Server {
	s := &Server{root: root, key: key, secret: secret, id: hash(root)[:32], clock: clock, mux: http.NewServeMux(), repositories: map[string]*repository{}}
	s.handle("GET /usage-report/summary", func(*call) reply { return ok(object{"installation_id": s.id}) })
	s.handle("GET /repositories", s.listRepositories)
	s.handle("POST /repositories", s.createRepository)
	for _, routes := range []map[string]func(*call) reply{settingRoutes, refRoutes, objectRoutes} {
		for pattern, handler := range routes {
			method, path, _ := strings.Cut(pattern, " ")
			s.handle(method+" /repositories/{repo}"+path, func(c *call) reply {
				c.repository = s.repositories[c.PathValue("repo")]
				if c.repository == nil {
					return refuse(http.StatusNotFound, "repository not found")
				}
				if c.readOnly && method != http.MethodGet && path != "/dump" && path != "/metadata" {
					return refuse(http.StatusForbidden, "read-only repository")
				}
				return handler(c)
			})
		}
	}
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

// object is a JSON object in a reply.
type object map[string]any

// call is one request.
type call struct {
	*http.Request
	*repository
	server *Server
}

func (c *call) query(name string) string { return c.URL.Query().Get(name) }

func body[T any](c *call) (value T) {
	_ = json.NewDecoder(c.Body).Decode(&value) // an absent body is an empty one
	return value
}

// reply has a body that is sent as JSON, or as it is if it is a string.
type reply struct {
	status int
	body   any
}

func ok(body any) reply      { return reply{http.StatusOK, body} }
func created(body any) reply { return reply{http.StatusCreated, body} }

var noContent = reply{status: http.StatusNoContent}

func refuse(status int, format string, args ...any) reply {
	return reply{status, object{"message": fmt.Sprintf(format, args...)}}
}

func (s *Server) handle(pattern string, handler func(*call) reply) {
	s.mux.HandleFunc(strings.Replace(pattern, " ", " /api/v1", 1), func(w http.ResponseWriter, r *http.Request) {
		s.lock.Lock()
		defer s.lock.Unlock()
		answer := refuse(http.StatusUnauthorized, "error authenticating request")
		if key, secret, _ := r.BasicAuth(); key == s.key && secret == s.secret {
			answer = handler(&call{Request: r, server: s})
		}
		w.Header().Set("Date", s.clock().UTC().Format(http.TimeFormat))
		w.WriteHeader(answer.status)
		if text, plain := answer.body.(string); plain {
			_, _ = w.Write([]byte(text)) // the client may have left
		} else if answer.body != nil {
			_ = json.NewEncoder(w).Encode(answer.body)
		}
	})
}

// page lists the keys of a map that a call's prefix and after select, in order.
func page[T any](c *call, all map[string]T, show func(string, T) object) reply {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool {
		return key <= c.query("after") || !strings.HasPrefix(key, c.query("prefix"))
	})
	return pageOf(c, keys, func(key string) object { return show(key, all[key]) })
}

func pageOf(c *call, keys []string, show func(string) object) reply {
	const most = 1000
	amount, _ := strconv.Atoi(cmp.Or(c.query("amount"), "100"))
	if amount > most {
		return refuse(http.StatusBadRequest, `parameter "amount" in query has an error: number must be at most %d`, most)
	}
	results, next := []object{}, ""
	if len(keys) > amount {
		keys, next = keys[:amount], keys[amount-1]
	}
	for _, key := range keys {
		results = append(results, show(key))
	}
	return ok(object{"results": results, "pagination": object{"has_more": next != "", "next_offset": next, "results": len(results), "max_per_page": most}})
}
