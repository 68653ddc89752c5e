package server

import (
	"net/http"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/audit"
)

// guarded lists every route that has data or makes a change.
func (i instance) guarded() (reads, changes []string) {
	reads = []string{"GET /metrics"}
	for name := range strings.FieldsSeq("overview stores store runs run obligations obligation holds hold requests request audit explain") {
		reads = append(reads, "GET /page/"+name)
	}
	for _, line := range i.routes() {
		if strings.HasPrefix(line, http.MethodGet) {
			reads = append(reads, line)
		} else {
			changes = append(changes, line)
		}
	}
	return reads, changes
}

func TestChangesAlwaysNeedAWriteToken(t *testing.T) {
	for name, serve := range map[string]string{"no tokens": "", "tokens": "serve: {tokens: [" + annWrites + ", " + bobReads + "]}"} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t, storeA+serve).start("one")
			_, changes := s.guarded()
			for _, line := range changes {
				s.call(http.StatusUnauthorized, line, "{}")
				s.call(http.StatusUnauthorized, line, "{}", "Authorization", "Bearer ")
				s.call(http.StatusUnauthorized, line, "{}", "Authorization", "Bearer "+writeToken[:20])
				s.call(http.StatusUnauthorized, line+"?token="+writeToken, "{}", "Cookie", "token="+writeToken)
				s.call(http.StatusForbidden, line, "{}", "Authorization", "Bearer "+writeToken, "Sec-Fetch-Site", "cross-site")
				s.call(http.StatusForbidden, line, "{}", "Authorization", "Bearer "+writeToken, "Origin", "http://localhost:9")
				if serve != "" {
					s.call(http.StatusForbidden, line, "{}", "Authorization", "Bearer "+readToken)
				}
			}
		})
	}
}

func TestReadsNeedATokenOffLoopbackOrWhereThereIsOne(t *testing.T) {
	for name, serve := range map[string]string{"open address": "{listen: ':8737', tokens: [" + annWrites + "]}", "read token": "{tokens: [" + annWrites + ", " + bobReads + "]}"} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t, storeA+"serve: "+serve).start("one")
			reads, _ := s.guarded()
			for _, line := range reads {
				s.call(http.StatusUnauthorized, line, "")
			}
			s.call(http.StatusOK, "GET /metrics", "", "Authorization", "bearer "+writeToken, "Host", "keeptil.example")
			s.call(http.StatusOK, "GET /healthz", "", "Host", "keeptil.example")
		})
	}
}

func TestLoopbackAnswersOnlyToItsOwnNames(t *testing.T) {
	s := newFixture(t, storeA+withToken).start("one")
	reads, _ := s.guarded()
	for _, line := range reads {
		for _, host := range []string{"rebound.example:8737", "localhost.example", "127.0.0.1.example:8737", ""} {
			s.call(http.StatusUnauthorized, line, "", "Host", host)
		}
	}
	for _, host := range []string{"localhost", "127.0.0.1:8737", "[::1]:8737"} {
		s.call(http.StatusOK, "GET /api/v1/status", "", "Host", host)
	}
}

func TestOpenAddressIsRefusedWithoutTokens(t *testing.T) {
	r := newFixture(t, storeA)
	options := r.options("one")
	options.Listen = "0.0.0.0:8737"
	if _, err := New(t.Context(), options); err == nil || !strings.Contains(err.Error(), "serve.tokens") {
		t.Errorf("the error is %v", err)
	}
	// Nor can a reload take the last token away.
	r.policy(storeA + withToken)
	options.Engine = r.options("one").Engine
	server, err := New(t.Context(), options)
	r.must(err)
	s := instance{r, server}
	s.reload(storeA)
	r.wantIn(s.call(http.StatusOK, "GET /api/v1/status", "", "Authorization", "Bearer "+writeToken), "needs serve.tokens")
}

func TestBadServeKeys(t *testing.T) {
	r := newFixture(t, "")
	for keys, why := range map[string]string{
		"listen: ':8737'":                 "needs serve.tokens",
		"listen: 8737":                    "not HOST:PORT",
		"webhook: hooks.example/hunter22": "expected an http",
		"archive_every: 0s":               "no time at all",
		"tokens: [{name: a, access: write, token: hunter22}]":                             "16 to 512",
		"tokens: [{name: a, access: admin, token: " + readToken + "}]":                    "not one of read, write",
		"tokens: [" + annWrites + ", {name: b, access: read, token: " + writeToken + "}]": "same as another",
	} {
		r.policy(storeA + "serve: {" + keys + "}")
		if _, err := r.load(); err == nil || !strings.Contains(err.Error(), why) || strings.Contains(err.Error(), "hunter22") {
			t.Errorf("%s gives %v", keys, err)
		}
	}
}

func TestBadRequestsChangeNothing(t *testing.T) {
	s := newFixture(t, storeA+withToken).start("one")
	for fields, why := range map[string]string{
		`"macth": "1"`:        "unknown field",
		`"match": ""`:         "the pattern is empty",
		`"store": "b"`:        "no store named",
		`"store": ""`:         "no store named",
		`"reason": " "`:       "reason is required",
		`"name": ""`:          "name is 1 to",
		`"from": "yesterday"`: "ISO 8601",
		`"owner": "x"} {`:     "more than one value",
		`"from": "2030-01-02", "to": "2030-01-01"`: "cover nothing",
	} {
		s.wantIn(s.change(http.StatusBadRequest, "/holds", `{"name": "case", "store": "a", "reason": "why", `+fields+`}`), why)
	}
	s.change(http.StatusRequestEntityTooLarge, "/holds", `{"name": "case", "store": "a", "reason": "`+strings.Repeat("x", maxBodyBytes)+`"}`)
	s.call(http.StatusUnsupportedMediaType, "POST /api/v1/runs", `{"store": "a"}`, "Authorization", "Bearer "+writeToken, "Content-Type", "text/plain")
	s.change(http.StatusBadRequest, "/runs", `{}`)
	s.change(http.StatusBadRequest, "/holds/release", `{"name": "none", "reason": "why"}`)
	for _, path := range []string{"/runs?limit=0", "/audit?limit=1001", "/audit?before=x", "/holds?all=maybe"} {
		s.call(http.StatusBadRequest, "GET /api/v1"+path, "")
	}
	s.settle().wantFiles("a", everyFile)
	if len(s.records(audit.Hold)) > 0 {
		t.Error("a hold was placed")
	}
}
