package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/keeptil/keeptil/internal/policy"
)

const apiPrefix = "/api/v1"

// addAPI adds the routes that huma serves. It reads their parameters and bodies, and describes them, from the handlers' types.
func (s *Server) addAPI(mux *http.ServeMux) {
	// huma's default config would add a page that loads from a CDN, and a $schema field to each reply.
	config := huma.Config{OpenAPI: newDescription(), Formats: map[string]huma.Format{jsonType: {Marshal: writeJSON, Unmarshal: readJSON}}}
	config.AllowAdditionalPropertiesByDefault = true // a later version may add fields to a reply
	api := router{s, humago.New(mux, config)}
	api.UseMiddleware(s.guardOperation)

	route(api, "GET /status", http.StatusOK, "getStatus", "The policy in force, and how each store stands", s.getStatus)
	route(api, "GET /attention", http.StatusOK, "listConcerns", "What needs attention, the urgent first", s.listConcerns)
	route(api, "GET /session", http.StatusOK, "getSession", "Whose token this is, and what it may do", s.getSession)
	route(api, "GET /plans", http.StatusOK, "listPlans", "The plans that wait for approval", s.listPlans)
	route(api, "GET /plans/{id}", http.StatusOK, "getPlan", "One plan that waits for approval", s.getPlan)
	route(api, "POST /plans/{id}/approve", http.StatusAccepted, "approvePlan", "Apply this very plan, past its limits and under its changed policy", s.approvePlan)
	route(api, "GET /runs", http.StatusOK, "listRuns", "The last runs, newest first", s.listRuns)
	route(api, "GET /runs/{id}", http.StatusOK, "getRun", "One run", s.getRun)
	route(api, "POST /runs", http.StatusAccepted, "requestRun", "Run a store now, within its limits", s.requestRun)
	route(api, "GET /holds", http.StatusOK, "listHolds", "The holds in force", s.listHolds, readsStores)
	route(api, "POST /holds", http.StatusCreated, "addHold", "Place a hold, or extend one to another store or pattern, or hold a person", s.addHold)
	route(api, "POST /holds/release", http.StatusOK, "releaseHold", "End a hold, or some of its parts", s.releaseHold)
	route(api, "GET /erasures", http.StatusOK, "listErasures", "The open requests to erase a person, nearest deadline first", s.listErasures)
	route(api, "GET /erasures/{id}", http.StatusOK, "getErasure", "One request, by its name, as the last run left it", s.getErasure)
	route(api, "POST /erasures/preview", http.StatusOK, "previewErasure", "Search as a new request would, and record nothing", s.previewErasure)
	route(api, "POST /erasures", http.StatusCreated, "addErasure", "Record a request, which the stores' next runs carry out", s.addErasure)
	route(api, "POST /erasures/identifiers", http.StatusOK, "getIdentifiers", "The values that an open request has, given or learnt", s.getIdentifiers)
	route(api, "POST /erasures/cancel", http.StatusOK, "cancelErasure", "Stop what a request has not done", s.cancelErasure)
	route(api, "POST /erasures/approve/preview", http.StatusOK, "previewApproval", "Search as an approval would, and record nothing", s.previewApproval)
	route(api, "POST /erasures/approve", http.StatusOK, "approveErasure", "Let a request past erasure.limits", s.approveErasure)
	huma.Register(api, huma.Operation{
		OperationID: "getReceipt", Summary: "A request's signed receipt", Method: http.MethodGet, Path: apiPrefix + "/erasures/{id}/receipt", Security: securityOf(http.MethodGet),
	}, s.getReceipt)
	route(api, "GET /obligations", http.StatusOK, "getObligations", "The verdicts, as far as they still hold", s.getObligations)
	evidence := huma.Operation{
		OperationID: "getEvidence", Summary: "Check the obligations afresh, and sign the result", Method: http.MethodGet, Path: apiPrefix + "/evidence", Security: securityOf(http.MethodGet),
	}
	readsStores(&evidence)
	huma.Register(api, evidence, s.getEvidence)
	route(api, "GET /explain", http.StatusOK, "explain", "Why an item is still in a store, or when and why it went", s.explain, readsStores)
	route(api, "GET /storage", http.StatusOK, "getStorage", "Bytes freed, what falls due, and bytes per table", s.getStorage)
	route(api, "GET /audit", http.StatusOK, "searchAudit", "Audit records, newest first", s.searchAudit)
	s.addScreens(api)

	allowNils(config.Components.Schemas)
	mux.Handle("GET "+apiPrefix+"/openapi.json", s.guard(public, func(w http.ResponseWriter, _ *http.Request) error {
		w.Header().Set("Content-Type", jsonType)
		return writeJSON(w, api.OpenAPI())
	}))
}

// router is the API of one server.
type router struct {
	server *Server
	huma.API
}

// noInput is the input of a route with no parameters and no body.
type noInput struct{}

// byID is the input of a route with {id} in its path.
type byID struct {
	ID string `path:"id"`
}

// body is an input or an output that is one JSON value.
type body[T any] struct{ Body T }

// route adds one operation. The pattern is "METHOD /path", and status is that of a success.
func route[In, Out any](api router, pattern string, status int, id, summary string, handle func(context.Context, *In) (Out, error), options ...func(*huma.Operation)) {
	method, path, _ := strings.Cut(pattern, " ")
	operation := huma.Operation{
		OperationID: id, Summary: summary, Method: method, Path: apiPrefix + path, DefaultStatus: status, Security: securityOf(method),
		MaxBodyBytes: maxBodyBytes, BodyReadTimeout: sendTimeout,
		SkipValidateBody: true, // readJSON and the handlers check it
	}
	for _, option := range options {
		option(&operation)
	}
	huma.Register(api.API, operation, func(ctx context.Context, in *In) (*body[Out], error) {
		out, err := handle(ctx, in)
		if err != nil {
			return nil, api.server.replyFor(err)
		}
		return &body[Out]{out}, nil
	})
}

// slowRead is the key in an operation's metadata that readsStores sets.
const slowRead = "reads stores"

// readsStores marks a read that may scan a store, and so gets as much time as a change.
func readsStores(operation *huma.Operation) { operation.Metadata = map[string]any{slowRead: true} }

// guardOperation runs before huma reads anything of a request. Every method but GET needs a write token.
func (s *Server) guardOperation(ctx huma.Context, next func(huma.Context)) {
	needs := policy.Write
	if ctx.Operation().Method == http.MethodGet {
		needs = policy.Read
	}
	_, isSlow := ctx.Operation().Metadata[slowRead]
	timeout := readTimeout
	if needs == policy.Write || isSlow {
		timeout = changeTimeout
	}
	r, w := humago.Unwrap(ctx)
	s.guardFor(timeout, needs, func(_ http.ResponseWriter, r *http.Request) error {
		// Another site could not see the answer, but on loopback it needs no token to start the scan.
		if isSlow && r.Header.Get("Sec-Fetch-Site") == "cross-site" {
			return refuse(http.StatusForbidden, "another site cannot have a store read")
		}
		if ctx.Operation().RequestBody != nil {
			mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
			if mediaType != jsonType {
				return refuse(http.StatusUnsupportedMediaType, "the body must be sent as %s", jsonType)
			}
			r.Header.Set("Content-Type", jsonType) // huma does not know every valid spelling
		}
		next(huma.WithContext(ctx, r.Context()))
		return nil
	}).ServeHTTP(w, r)
}

// readJSON refuses an unknown field: a misspelt one would change what a hold covers.
func readJSON(text []byte, into any) error {
	// The decoder would put a replacement character in a value, which then names nobody.
	if !utf8.Valid(text) {
		return errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("there is more than one value")
	}
	return nil
}

func writeJSON(to io.Writer, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, _ = to.Write(append(text, '\n')) // a caller who has left cannot be told
	return nil
}
