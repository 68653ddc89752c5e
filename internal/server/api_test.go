package server

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/folder"
)

// description is the part of the OpenAPI description that lists the routes.
type description struct {
	Paths map[string]map[string]json.RawMessage
}

// routes lists the described routes, such as "GET /api/v1/status".
func (i instance) routes() []string {
	var routes []string
	text := i.call(http.StatusOK, "GET /api/v1/openapi.json", "")
	for path, methods := range decoded[description](i.fixture, text).Paths {
		for method := range methods {
			routes = append(routes, strings.ToUpper(method)+" "+path)
		}
	}
	return routes
}

// forbidOtherFields makes a schema stricter than it is served: a field that is not described is a fault too.
func forbidOtherFields(node any) {
	fields, _ := node.(map[string]any)
	if fields["additionalProperties"] == true {
		fields["additionalProperties"] = false
	}
	for _, child := range fields {
		forbidOtherFields(child)
	}
}

// schemaChecker returns a function that checks a JSON text against one body of one route in the description.
func (i instance) schemaChecker() func(method, path, body, text string) error {
	document := decoded[any](i.fixture, i.get("/api/v1/openapi.json"))
	forbidOtherFields(document)
	compiler := jsonschema.NewCompiler()
	i.must(compiler.AddResource("urn:api", document))
	return func(method, path, body, text string) error {
		path = url.PathEscape(strings.ReplaceAll(apiPrefix+path, "/", "~1"))
		schema, err := compiler.Compile("urn:api#/paths/" + path + "/" + strings.ToLower(method) + "/" + body + "/content/application~1json/schema")
		if err != nil {
			return err
		}
		return schema.Validate(decoded[any](i.fixture, text))
	}
}

// The routes are spelled out here, so one cannot be added, changed or dropped unnoticed.
func TestEveryOperationKeepsToItsDescription(t *testing.T) {
	s := newFixture(t, hourly+withToken+promised+`erasure: {limits: {max_items: 1}}
stores:
  a: {kind: folder, path: a, older_than: 30d, limits: {max_items: 2}}
  b: {kind: folder, path: b, older_than: 30d, personal: [{find: {user: user}}]}
  c: {kind: folder, path: missing, older_than: 30d}`).start("one")
	fits := s.schemaChecker()
	uncalled := map[string]bool{}
	for _, route := range s.routes() {
		uncalled[strings.Replace(route, apiPrefix, "", 1)] = true
	}
	check := func(status int, route, id, body string) {
		t.Helper()
		method, path, _ := strings.Cut(route, " ")
		target := strings.Replace(path, "{id}", id, 1)
		if strings.HasPrefix(id, "?") {
			target += id
		}
		answer := s.call(status, method+" "+apiPrefix+target, body, "Authorization", "Bearer "+writeToken)
		key := strconv.Itoa(status)
		if status >= http.StatusBadRequest {
			key = "default"
		}
		err := fits(method, path, "responses/"+key, answer)
		if body != "" && err == nil {
			err = fits(method, path, "requestBody", body)
		}
		delete(uncalled, route)
		if err != nil {
			t.Errorf("%s: %v in %s", route, err, answer)
		}
	}
	readAll := func() {
		t.Helper()
		for path := range strings.FieldsSeq("/status /attention /session /plans /runs /holds /erasures /obligations /storage /audit") {
			check(http.StatusOK, "GET "+path, "", "")
		}
	}
	readAll()
	plan := s.settle().pending().ID
	check(http.StatusCreated, "POST /holds", "", `{"name": "a/..", "store": "a", "reason": "why", "match": "1", "from": "2020-01-01", "to": "2029-01-01", "owner": "legal"}`)
	check(http.StatusAccepted, "POST /plans/{id}/approve", plan, "")
	check(http.StatusAccepted, "POST /runs", "", `{"store": "b"}`)
	check(http.StatusOK, "GET /explain", "?store=a&item=1", "")
	check(http.StatusBadRequest, "GET /evidence", "?from=soon", "")
	check(http.StatusOK, "GET /plans/{id}", plan, "")
	check(http.StatusOK, "GET /runs/{id}", s.records(audit.Run)[0].Run, "")
	check(http.StatusNotFound, "GET /runs/{id}", "none", "")
	readAll()
	s.settle().wantFiles("a", "1 young")
	check(http.StatusOK, "POST /holds/release", "", `{"name": "a/..", "reason": "settled"}`)
	readAll()
	for _, name := range []string{"x", "y"} {
		s.must(folder.Put(s.path("b"), name, newYear, "user=u7"))
	}
	check(http.StatusOK, "POST /erasures/preview", "", `{"name": "ticket", "who": {"user": "u7"}}`)
	check(http.StatusCreated, "POST /erasures", "", `{"name": "ticket", "who": {"user": ["u7", "u8"]}, "received": "2029-12-31"}`)
	s.askForRuns("b").settle()
	check(http.StatusOK, "GET /erasures/{id}", "ticket", "")
	check(http.StatusOK, "POST /erasures/identifiers", "", `{"name": "ticket"}`)
	check(http.StatusOK, "POST /erasures/approve/preview", "", `{"name": "ticket"}`)
	check(http.StatusConflict, "POST /erasures/approve", "", `{"name": "ticket", "max_items": 1}`)
	check(http.StatusOK, "POST /erasures/approve", "", `{"name": "ticket", "max_items": 2}`)
	readAll()
	check(http.StatusOK, "POST /erasures/cancel", "", `{"name": "ticket", "reason": "withdrawn"}`)
	check(http.StatusNotFound, "GET /erasures/{id}/receipt", "none", "")
	s.settle().wantFiles("b", "x y young")
	if len(uncalled) > 0 {
		t.Errorf("described, and never called: %v", slices.Sorted(maps.Keys(uncalled)))
	}
	s.wantIn(s.get("/api/v1/holds"), `"holds":[]`)
	s.wantIn(s.get("/api/v1/holds?all=true"), `"released_by":"ann (API)"`, `"to":"2029-01-01T23:59:59.999999999Z"`)
}

func TestTheDescriptionAllowsWhatANilGives(t *testing.T) {
	type sample struct {
		*Stamp
		Table  *Table         `json:"table"`
		Counts map[string]int `json:"counts"`
		Name   string         `json:"name"`
	}
	description := newDescription()
	description.Components.Schemas.Schema(reflect.TypeFor[sample](), true, "")
	allowNils(description.Components.Schemas)
	f := &fixture{T: t}
	text, err := json.Marshal(map[string]any{"components": description.Components})
	f.must(err)
	compiler := jsonschema.NewCompiler()
	f.must(compiler.AddResource("urn:api", decoded[any](f, string(text))))
	schema, err := compiler.Compile("urn:api#/components/schemas/Sample")
	f.must(err)
	text, err = json.Marshal(sample{})
	f.must(err)
	f.must(schema.Validate(decoded[any](f, string(text))))
	if schema.Validate(decoded[any](f, `{"table": null, "counts": null}`)) == nil {
		t.Error("the name is not required")
	}
}

// The library's defaults would add fields, links, routes and other forms of error.
func TestRepliesHaveOnlyTheDocumentedForm(t *testing.T) {
	s := newFixture(t, storeA+withToken).start("one")
	for _, c := range []struct {
		status                         int
		line, body, token, contentType string
		reply                          string
	}{
		{http.StatusOK, "GET /api/v1/plans", "", writeToken, "", `{"plans":[]}`},
		{http.StatusBadRequest, "GET /api/v1/runs?limit=0", "", writeToken, "", `{"error":"query.limit cannot be read: expected number \u003e= 1"}`},
		{http.StatusBadRequest, "GET /page/audit?before=x", "", writeToken, "", `{"error":"query.before cannot be read: invalid integer"}`},
		{http.StatusBadRequest, "POST /api/v1/runs", "", writeToken, jsonType, `{"error":"request body is required"}`},
		{http.StatusBadRequest, "POST /api/v1/runs", `{"a":1}`, writeToken, "Application/JSON ; charset=utf-8", `{"error":"body cannot be read: json: unknown field \"a\""}`},
		{http.StatusUnsupportedMediaType, "POST /api/v1/runs", `{"store":"a"}`, writeToken, "", `{"error":"the body must be sent as application/json"}`},
		{http.StatusUnauthorized, "POST /api/v1/runs", "{", "wrong", jsonType, `{"error":"the token is not one of the policy's serve.tokens"}`},
		{http.StatusNotFound, "GET /api/v1/runs/x", "", writeToken, "", `{"error":"the audit log has no run \"x\""}`},
	} {
		response := s.send(c.line, c.body, "Authorization", "Bearer "+c.token, "Content-Type", c.contentType, "Accept", "text/html")
		if response.Code != c.status || response.Body.String() != c.reply+"\n" {
			t.Errorf("%s gives %d %s", c.line, response.Code, response.Body)
		}
		want := http.Header{"Content-Type": {jsonType}}
		for name, value := range securityHeaders {
			want.Set(name, value)
		}
		if c.status == http.StatusUnauthorized {
			want.Set("WWW-Authenticate", "Bearer")
		}
		if !reflect.DeepEqual(response.Header(), want) {
			t.Errorf("%s has the headers %v", c.line, response.Header())
		}
	}
	for _, path := range []string{"/docs", "/openapi.yaml", "/schemas/Status.json"} {
		s.call(http.StatusNotFound, "GET "+path, "")
	}
	const request = `{"store":"a"}`
	s.change(http.StatusAccepted, "/runs", request+strings.Repeat(" ", maxBodyBytes-len(request)))
}

func TestStorage(t *testing.T) {
	const fileBytes = int64(len("2029-01-01T00:00:00Z payload"))
	s := newFixture(t, hourly+storeA).start("one").settle()
	s.putOld("a", "5")
	got := decoded[storage](s.fixture, s.after(24*time.Hour).get("/api/v1/storage"))
	days := got.Freed[freedDays-2:]
	if got.FreedBytes != 5*fileBytes || days[0] != (freedDay{newYear, 4 * fileBytes}) || days[1].Bytes != fileBytes {
		t.Errorf("%d bytes are freed, lately %v", got.FreedBytes, days)
	}
	// The young file is 11 days into its 30.
	within := fmt.Sprint(got.Forecasts[0].Rules[0].Within)
	if within != "[{7 {0 0 false}} {30 {1 28 false}} {90 {1 28 false}}]" {
		t.Errorf("the forecast is %s", within)
	}
	largest := got.Tables[0].Tables[0]
	if largest.Bytes != 5<<20 {
		t.Errorf("the first table is %v", largest)
	}
}

func TestAuditSearchPages(t *testing.T) {
	s := newFixture(t, storeA).start("one")
	log, err := audit.Open(t.Context(), s.s.Engine.State, "")
	s.must(err)
	s.must(s.s.Engine.State.Write(t.Context(), func(tx state.Tx) (err error) {
		for n := 0; n < auditPage+10 && err == nil; n++ {
			_, err = log.Append(t.Context(), tx, audit.Record{Type: audit.Proof, Facts: map[string]string{"rest": fmt.Sprint("<É", n%200, ">")}}, nil)
		}
		return err
	}))
	var found []int64
	for before := ""; before != "0"; {
		page := decoded[auditList](s.fixture, s.get("/api/v1/audit?limit=4&q=proof+%3C%C3%A99%3E&before="+before))
		for _, record := range page.Records {
			found = append(found, record.Seq)
		}
		before = fmt.Sprint(page.Next)
	}
	if !slices.Equal(found, []int64{1009, 809, 609, 409, 209, 9}) {
		t.Errorf("found %v", found)
	}
	s.wantIn(s.get("/api/v1/audit?type=hold"), `{"records":[]}`)
}
