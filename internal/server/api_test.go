package server

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/state"
)

type described struct {
	Paths map[string]map[string]struct {
		RequestBody describedBody
		Responses   map[string]describedBody
	}
	Components struct{ Schemas schemas }
}

type describedBody struct {
	Content map[string]struct{ Schema *schema }
}

// misfit is stricter than JSON Schema: a field that is not described is a fault too.
func (named schemas) misfit(s *schema, value any) error {
	if s == nil {
		return fmt.Errorf("%v is not described", value)
	} else if s.Ref != "" {
		return named.misfit(named[strings.TrimPrefix(s.Ref, schemaPath)], value)
	} else if s.AnyOf != nil && named.misfit(s.AnyOf[1], value) != nil {
		return named.misfit(s.AnyOf[0], value)
	} else if s.Type == "" {
		return nil
	}
	kind := "null"
	switch v := value.(type) {
	case bool:
		kind = "boolean"
	case string:
		kind = "string"
	case float64:
		if kind = "number"; s.Type == "integer" && v == math.Trunc(v) {
			kind = s.Type
		}
	case []any:
		kind = "array"
		for _, item := range v {
			if err := named.misfit(s.Items, item); err != nil {
				return err
			}
		}
	case map[string]any:
		kind = "object"
		for key, field := range v {
			of := s.Values
			if of == nil {
				of = s.Properties[key]
			}
			if err := named.misfit(of, field); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
		for _, key := range s.Required {
			if _, found := v[key]; !found {
				return fmt.Errorf("%s is missing", key)
			}
		}
	}
	if kind != s.Type {
		return fmt.Errorf("%v is %s, not %s", value, kind, s.Type)
	}
	return nil
}

// The routes are spelled out here, so one cannot be added, changed or dropped unnoticed.
func TestEveryOperationKeepsToItsDescription(t *testing.T) {
	s := newRig(t, hourly+withToken+promised+`stores:
  a: {kind: folder, path: a, older_than: 30d, limits: {max_items: 2}}
  b: {kind: folder, path: b, older_than: 30d}
  c: {kind: folder, path: missing, older_than: 30d}`).start("one")
	api := decoded[described](s.rig, s.get("/api/v1/openapi.json"))
	uncalled := map[string]bool{}
	for path, methods := range api.Paths {
		for method := range methods {
			uncalled[strings.ToUpper(method)+" "+strings.TrimPrefix(path, apiPrefix)] = true
		}
	}
	check := func(status int, route, id, body string) {
		t.Helper()
		method, path, _ := strings.Cut(route, " ")
		op := api.Paths[apiPrefix+path][strings.ToLower(method)]
		answer := s.call(status, method+" "+apiPrefix+strings.Replace(path, "{id}", id, 1), body, "Authorization", "Bearer "+writeToken)
		key := strconv.Itoa(status)
		if status >= http.StatusBadRequest {
			key = "default"
		}
		err := api.Components.Schemas.misfit(op.Responses[key].Content[jsonType].Schema, decoded[any](s.rig, answer))
		if body != "" && err == nil {
			err = api.Components.Schemas.misfit(op.RequestBody.Content[jsonType].Schema, decoded[any](s.rig, body))
		}
		if delete(uncalled, route); err != nil {
			t.Errorf("%s: %v in %s", route, err, answer)
		}
	}
	readAll := func() {
		t.Helper()
		for path := range strings.FieldsSeq("/status /plans /runs /holds /obligations /storage /audit") {
			check(http.StatusOK, "GET "+path, "", "")
		}
	}
	readAll()
	plan := s.settle().pending().ID
	check(http.StatusCreated, "POST /holds", "", `{"name": "a/..", "store": "a", "reason": "why", "match": "1", "from": "2020-01-01", "to": "2029-01-01", "owner": "legal"}`)
	check(http.StatusAccepted, "POST /plans/{id}/approve", plan, "")
	check(http.StatusAccepted, "POST /runs", "", `{"store": "b"}`)
	check(http.StatusOK, "GET /plans/{id}", plan, "")
	check(http.StatusOK, "GET /runs/{id}", s.records(audit.Run)[0].Run, "")
	check(http.StatusNotFound, "GET /runs/{id}", "none", "")
	readAll()
	s.settle().wantFiles("a", "1 young")
	check(http.StatusOK, "POST /holds/release", "", `{"name": "a/..", "reason": "settled"}`)
	readAll()
	if len(uncalled) > 0 {
		t.Errorf("described, and never called: %v", slices.Sorted(maps.Keys(uncalled)))
	}
	s.wantIn(s.get("/api/v1/holds"), `"holds":[]`)
	s.wantIn(s.get("/api/v1/holds?all=true"), `"released_by":"ann (API)"`, `"to":"2029-01-01T23:59:59.999999999Z"`)
}

func TestStorage(t *testing.T) {
	const fileBytes = int64(len("2029-01-01T00:00:00Z payload"))
	s := newRig(t, hourly+storeA).start("one").settle()
	s.putOld("a", "5")
	got := decoded[storage](s.rig, s.after(24*time.Hour).get("/api/v1/storage"))
	if days := got.Freed[freedDays-2:]; got.FreedBytes != 5*fileBytes || days[0] != (freedDay{newYear, 4 * fileBytes}) || days[1].Bytes != fileBytes {
		t.Errorf("%d bytes are freed, lately %v", got.FreedBytes, days)
	}
	// The young file is 11 days into its 30.
	if within := fmt.Sprint(got.Forecasts[0].Rules[0].Within); within != "[{7 {0 0 false}} {30 {1 28 false}} {90 {1 28 false}}]" {
		t.Errorf("the forecast is %s", within)
	}
	if largest := got.Tables[0].Tables[0]; largest.Bytes != 5<<20 {
		t.Errorf("the first table is %v", largest)
	}
}

func TestAuditSearchPages(t *testing.T) {
	s := newRig(t, storeA).start("one")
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
		page := decoded[auditList](s.rig, s.get("/api/v1/audit?limit=4&q=proof+%3C%C3%A99%3E&before="+before))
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
