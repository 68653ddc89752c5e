package server

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	findsUsers = "personal: [{find: {email: email}, learn: {user: user}}, {find: {user: user}}]"
	peopleIn   = "stores:\n  a: {kind: folder, path: a, older_than: 10y, " + findsUsers + "}\n  b: {kind: folder, path: b, older_than: 10y, " + findsUsers + "}\n"
	address    = "someone@example.com"
	ticket     = `{"name": "ticket", "who": {"email": "` + address + `"}}`
)

// putPerson gives the person a file in store a, which teaches the id that finds one in store b.
func (r *fixture) putPerson() {
	r.must(folder.Put(r.path("a"), "of-"+address, newYear, "email="+address+" user=u7secret"))
	r.must(folder.Put(r.path("b"), "of-u7secret", newYear, "user=u7secret"))
}

func (r *fixture) wantNobodyIn(what, text string) {
	r.Helper()
	if strings.Contains(text, "someone") || strings.Contains(text, "u7secret") {
		r.Errorf("%s has an identifier:\n%s", what, text)
	}
}

// allReads is what a reader can see.
func (i instance) allReads() (text string) {
	for path := range strings.FieldsSeq("status plans holds?all=true&counts=true erasures?all=true audit") {
		text += i.get("/api/v1/" + path)
	}
	for path := range strings.FieldsSeq("overview stores store?name=a runs obligations holds requests audit") {
		text += i.get("/page/" + path)
	}
	return text + i.get("/metrics") + i.get("/api/v1/attention")
}

// askForRuns stands in for the schedule, which these policies lack.
func (i instance) askForRuns(stores ...string) instance {
	for _, store := range stores {
		i.change(http.StatusAccepted, "/runs", `{"store": "`+store+`"}`)
	}
	return i
}

func (i instance) wantErasure(name string, want erasure.Status) erasureStatus {
	i.Helper()
	got := decoded[erasureStatus](i.fixture, i.get("/api/v1/erasures/"+url.PathEscape(name)))
	if got.Status != want {
		i.Fatalf("the request is %s, not %s: %s\n%s", got.Status, want, got.Cause, i.log.String())
	}
	return got
}

func TestRequestIsCarriedOutAndLeavesNoIdentifier(t *testing.T) {
	r := newFixture(t, peopleIn+withHook)
	r.putPerson()
	s := r.start("one").settle()
	found := decoded[erasureStatus](r, s.change(http.StatusOK, "/erasures/preview", ticket))
	if found.Total().Remaining != 2 || len(s.records(audit.Erasure)) > 0 {
		t.Fatalf("the preview has %+v, or was recorded", found.Places)
	}

	r.intercept(func(step storetest.Step) error {
		if step.Call == storetest.Act {
			return fmt.Errorf("cannot remove %s", step.Batch.Items[0].ID)
		}
		return nil
	})
	r.wantIn(s.change(http.StatusCreated, "/erasures", ticket), `"days_left":31`)
	s.settle().wantRuns("")
	s.askForRuns("a", "b").settle().wantErasure("ticket", erasure.Open)
	r.wantEvents("failed failed")
	r.wantNobodyIn("a read", s.allReads())
	r.wantIn(s.change(http.StatusOK, "/erasures/identifiers", `{"name": "ticket"}`), address, "u7secret")

	r.intercept(nil)
	s.change(http.StatusCreated, "/erasures", ticket)
	s.askForRuns("a", "b").after(time.Second).wantErasure("ticket", erasure.Done)
	r.wantFiles("a", everyFile)
	r.wantFiles("b", everyFile)
	r.wantIn(s.get("/metrics"), `keeptil_erasure_requests_total{event="done"} 1`, `keeptil_erasure_requests{status="open"} 0`)
	r.wantIn(fmt.Sprint(r.received), "erasure request ticket is done")
	receipts := s.get("/api/v1/erasures/ticket/receipt") + s.get("/api/v1/erasures/ticket/receipt?format=json")
	r.wantIn(receipts, "ticket", "<html")
	r.wantNobodyIn("the output", fmt.Sprint(receipts, r.received, r.log.String(), s.allReads()))
	if s.records(audit.Erasure)[0].Actor != "ann (API)" {
		t.Errorf("the records are %+v", s.records(audit.Erasure))
	}
}

func TestRequestThatEndsByHandLeavesNoServedResult(t *testing.T) {
	r := newFixture(t, peopleIn+withHook+promised)
	r.putOld("a", "x")
	r.must(folder.Put(r.path("a"), "of-"+address, newYear.AddDate(-2, 0, 0), "email="+address))
	s := r.start("one").settle()
	r.wantIn(s.get("/api/v1/obligations"), address)
	r.wantEvents("verdict")

	e := r.options("by hand").Engine
	draft := erasure.Draft{Name: "ticket", Who: []retention.Who{{Identifier: "email", Value: address}}}
	_, err := erasure.Add(t.Context(), &e.Env, erasure.Adding{Drafts: []erasure.Draft{draft}})
	r.must(err)
	_, err = erasure.Apply(t.Context(), e, engine.ApplyRequest{Command: audit.ApplyCommand, Stores: e.Policy.Stores})
	r.must(err)
	s.wantErasure("ticket", erasure.Done)
	entries, err := s.s.memos().Load(t.Context(), "")
	r.must(err)
	r.wantNobodyIn("the state", fmt.Sprint(entries))
	s.settle()
	r.wantEvents("erasure_done")
}

func TestEachDeadlineMessageIsSentOnceWithNoRun(t *testing.T) {
	r := newFixture(t, peopleIn+withHook)
	r.putPerson()
	one, two := r.start("one"), r.start("two")
	draft := erasure.Draft{Name: "a/b c", Who: []retention.Who{{Identifier: "email", Value: address}}}
	_, err := erasure.Add(t.Context(), &r.options("by hand").Engine.Env, erasure.Adding{Drafts: []erasure.Draft{draft}})
	r.must(err)
	pass := func(days int, want string) {
		t.Helper()
		one.after(time.Duration(days) * retention.Day)
		two.after(time.Minute)
		r.start("restarted").after(time.Minute)
		r.wantEvents(want)
	}
	pass(23, "")
	pass(1, "erasure_near")
	r.wantIn(two.get("/api/v1/attention"), "Request a/b c is near its deadline", `"#/requests/a%2Fb%20c"`)
	r.wantIn(two.get("/metrics"), "keeptil_erasure_requests_near 1", "keeptil_erasure_next_deadline_timestamp_seconds 1.8961344e+09")
	pass(7, "erasure_overdue")
	r.wantIn(two.get("/metrics"), `keeptil_erasure_requests{status="overdue"} 1`)
	if *one.wantErasure("a/b c", erasure.Overdue).DaysLeft != -1 {
		t.Error("it is not a day late")
	}
	one.wantRuns("")

	one.askForRuns("a", "b")
	pass(0, "erasure_done")
}

func TestRunThatIsAskedForDuringAnotherFollowsIt(t *testing.T) {
	s := newFixture(t, storeA+withToken).start("one")
	s.change(http.StatusAccepted, "/runs", `{"store": "a"}`)
	resume := s.pauseInRun()
	s.pass(time.Minute)
	s.change(http.StatusAccepted, "/runs", `{"store": "a"}`)
	resume()
	s.s.jobs.Wait()
	s.settle().wantRuns("a=ok@1 a=ok@1")
}

func TestOnlyAWriterSeesAHeldPerson(t *testing.T) {
	r := newFixture(t, "")
	cache := testserver.Redis(t, "redis-server")
	r.clock.Store(time.Now().UnixNano())
	r.policy(peopleIn + "  c: {kind: redis, url: '" + cache.URL() + "', personal: [{match: 'cart:{user}'}]}\n" + withToken)
	r.putPerson()
	s := r.start("one")
	hold := `{"name": "case", "reason": "why", "who": {"email": ["` + address + `"]}`
	r.wantIn(s.change(http.StatusBadRequest, "/holds", hold+`, "store": "a"}`), "every store")
	r.wantIn(s.change(http.StatusCreated, "/holds", hold+"}"), `"matched":{"items":2`)
	r.wantIn(s.call(http.StatusOK, "GET /api/v1/holds", "", "Authorization", "Bearer "+writeToken), "cart:u7secret", "@person/user=u7secret")
	r.wantNobodyIn("a read", s.allReads())
	r.wantIn(s.get("/page/holds"), "A person, in a, b, c")
	r.wantNobodyIn("the hold's screen", s.get("/page/hold?name=case&counts=true")+s.getAsWriter("/page/hold?name=case"))
	r.wantIn(s.get("/api/v1/audit?q=u7secret"), `{"records":[]}`)
	s.change(http.StatusOK, "/holds/release", `{"name": "case", "reason": "settled"}`)
	r.wantNobodyIn("a read after the release", s.allReads())
}

func TestOnlyAWriterSeesTheItemsOfAnErasuresPlan(t *testing.T) {
	r := newFixture(t, "stores: {a: {kind: folder, path: a, older_than: 30d, limits: {max_items: 2}, "+findsUsers+"}}\n"+withToken)
	r.putPerson()
	s := r.start("one")
	s.change(http.StatusCreated, "/erasures", ticket)
	plan := s.askForRuns("a").settle().pending().ID
	r.wantIn(s.call(http.StatusOK, "GET /api/v1/plans/"+plan, "", "Authorization", "Bearer "+writeToken), address)
	r.wantNobodyIn("a read", s.allReads()+s.get("/api/v1/plans/"+plan))
}

func TestBadErasureRequestsChangeNothing(t *testing.T) {
	s := newFixture(t, peopleIn+withToken).start("one")
	for fields, why := range map[string]string{
		`"who": {}`:                               "at least one identifier",
		`"who": {"emial": "x"}`:                   "no such identifier",
		`"who": {"user": 7}`:                      "must be a string",
		`"who": {"user": null}`:                   "is empty",
		`"who": {"user": "caf` + "\xe9" + `"}`:    "not UTF-8",
		`"who": {"user": "ticket"}`:               "must not have the person's identifier",
		`"who": {"user": "x"}, "received": "now"`: "ISO 8601",
	} {
		s.wantIn(s.change(http.StatusBadRequest, "/erasures", `{"name": "ticket", `+fields+`}`), why)
	}
	s.change(http.StatusNotFound, "/erasures/cancel", `{"name": "ticket", "reason": "why"}`)
	s.call(http.StatusNotFound, "GET /api/v1/erasures/ticket/receipt", "")
	s.wantIn(s.get("/api/v1/erasures?all=true"), `{"requests":[]}`)
}

func TestErasurePageByKeyboard(t *testing.T) {
	s := newFixture(t, peopleIn+withToken+"erasure: {limits: {max_items: 1}}\n").start("one")
	s.putPerson()
	b := s.settle().openPage(phone, "#/requests?token="+writeToken)
	b.see("#erasures", "There are no requests")
	file := func(name, value, finds string) {
		b.tabTo("#add-erasure").press("Enter")
		b.enter(name).tabTo(`[name="who.email"]`).enter(value).press("Enter")
		b.see("dialog ul", finds)
		b.see("dialog h2", name)
		b.look("erasure-dialog")
		b.tabTo(dangerous).press("Enter")
		b.see("#erasures", name)
	}
	file("mistake", "nobody@example.com", "Nothing was found")
	b.follow("#erasures a", "mistake")
	b.tabTo("#withdraw").press("Enter")
	b.enter(markup).press("Enter")
	b.see(".title .badge", "cancelled")

	b.open("requests", "Erasure requests")
	file(markup, address, "b, files: 1")
	b.see("#erasures", "31 days left")
	b.look("requests")
	s.askForRuns("a", "b").after(time.Second)
	b.open("", "attention")
	b.see("#attention", "waits for approval")
	b.follow(`#attention [href^="#/requests"]`, markup)
	b.tabTo("#review").press("Enter")
	b.tabTo("dialog .primary").press("Enter")
	b.see("dialog ul", "a, files: 1")
	b.tabTo(dangerous).press("Enter")
	b.see("#news", "is approved")
	s.askForRuns("a", "b").after(time.Second).wantFiles("b", everyFile)
	b.seeNext(".title .badge", "done")
	b.see("#places [data-label=Erased]", "1")
	b.look("request")

	b.tabTo("#receipt").press("Enter")
	b.tabTo("dialog .primary").press("Enter")
	s.wantIn(b.saved("*.html"), "&lt;img src=x")
	s.wantNobodyIn("the page", fmt.Sprint(b.requests, b.eval(`document.body.innerHTML + [...document.querySelectorAll("input")].map((input) => input.value)`)))
	b.wantNoFaults()
}
