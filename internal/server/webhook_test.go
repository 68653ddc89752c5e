package server

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const promised = "obligations: [{name: gone, covers: [a], gone_within: 60d}]\n"

func TestVerdictIsToldWhenItChanges(t *testing.T) {
	r := newFixture(t, "schedule: 1d\n"+storeA+withHook+promised)
	s := r.start("one").settle().after(time.Hour)
	r.wantEvents("")
	r.putOld("a", "late")
	// Someone else finds it first, so the audit log shows no change.
	_, err := inspect.Prove(t.Context(), &r.options("by hand").Engine.Env, time.Time{}, time.Time{})
	r.must(err)
	s.after(time.Hour).after(time.Hour)
	r.wantIn(r.wantEvents("verdict")[0].Text, "obligation gone is breached (it was met)")
	r.wantIn(s.get("/metrics"), `keeptil_obligation_verdict{obligation="gone",verdict="breached"} 1`,
		`keeptil_overdue_items{obligation="gone",rule="a/old"} 1`, `keeptil_oldest_overdue_timestamp_seconds{obligation="gone",rule="a/old"} 1.86192e+09`)
	s.change(http.StatusAccepted, "/runs", `{"store": "a"}`)
	s.settle()
	r.wantIn(r.wantEvents("verdict")[0].Text, "is met (it was breached)")
}

func TestMessageIsRetriedAcrossARestart(t *testing.T) {
	r := newFixture(t, hourly+limitedA+withHook)
	r.answers = []int{http.StatusTooManyRequests, http.StatusBadGateway}
	r.start("one").settle().after(29 * time.Second)
	first := r.wantEvents("limited")
	s := r.start("two").after(time.Second).after(30 * time.Second).after(30 * time.Minute)
	again := r.wantEvents("limited limited")
	if again[1].Event.ID != first[0].Event.ID {
		t.Errorf("the id went from %s to %s", first[0].Event.ID, again[1].Event.ID)
	}
	r.wantIn(s.get("/metrics"), "keeptil_webhook_queued 0", "keeptil_webhook_dropped_total 0")
}

func TestRefusedMessageIsGivenUp(t *testing.T) {
	r := newFixture(t, hourly+limitedA+withHook)
	r.answers = []int{http.StatusGone}
	r.wantIn(r.start("one").settle().after(time.Minute).get("/metrics"), "keeptil_webhook_dropped_total 1")
	r.wantEvents("limited")
}

func TestWebhookAddressStaysSecret(t *testing.T) {
	r := newFixture(t, hourly+limitedA+withHook)
	r.hook.Close()
	s := r.start("one").settle()
	r.wantIn(s.get("/metrics"), "keeptil_webhook_queued 1")
	r.wantIn(r.log.String(), "the webhook failed")
	all := r.log.String() + s.get("/api/v1/status") + s.get("/api/v1/audit")
	if strings.Contains(all, testserver.Password) {
		t.Errorf("the address is in:\n%s", all)
	}
}

func TestMessagesNameNoItem(t *testing.T) {
	const item = "run_someone@example.com"
	r := newFixture(t, "schedule: 1d\n"+storeA+withHook+promised)
	s := r.start("one").settle()
	r.putOld("a", item)
	s.after(time.Hour).after(time.Hour)
	told := r.wantEvents("verdict")
	e := r.options("by hand").Engine
	story, err := inspect.Explain(t.Context(), e, e.Policy.Stores[0], item)
	r.must(err)
	r.wantIn(told[0].Text, "1 overdue, the oldest being "+story.Digest+" from")

	r.intercept(func(storetest.Step) error { return fmt.Errorf("remove %s: %w", item, syscall.EACCES) })
	s.change(http.StatusAccepted, "/runs", `{"store": "a"}`)
	r.wantIn(s.settle().get("/api/v1/status"), "remove "+item)
	s.reload("stores: {a: {kind: folder, path: a, older_than: " + item + "}}\n")
	s.settle()
	r.lock.Lock()
	defer r.lock.Unlock()
	sent := fmt.Sprint(told, r.received)
	r.wantIn(sent, "store a failed: permission denied", "the policy file is rejected")
	if strings.Contains(sent, "someone") {
		t.Errorf("the webhook got: %s", sent)
	}
}

func TestTextIsNoMention(t *testing.T) {
	text := (event{Type: runLimited, Detail: "<!channel>"}).text()
	if !strings.HasSuffix(text, "&lt;!channel&gt;") {
		t.Error(text)
	}
}

func TestAMessageThatWasAcceptedIsNotSentAgain(t *testing.T) {
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100") // the reply breaks off before that
		_, _ = w.Write([]byte("ok"))
	}))
	defer hook.Close()
	if _, err := send(t.Context(), hook.URL, event{Type: runLimited}); err != nil {
		t.Error(err)
	}
}
