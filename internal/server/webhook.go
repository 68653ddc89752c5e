package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/httpjson"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

type eventType string

const (
	runFailed      eventType = "failed"
	runRecovered   eventType = "recovered"
	runLimited     eventType = "limited"
	verdictChanged eventType = "verdict"
	proveFailed    eventType = "prove_failed"
	policyRejected eventType = "policy_rejected"
	erasureNear    eventType = "erasure_near"
	erasureOverdue eventType = "erasure_overdue"
	erasureDone    eventType = "erasure_done"
)

const (
	webhookTimeout = 10 * time.Second
	longestRetry   = 10 * time.Minute
	messageLife    = retention.Day
	// maxDetail is in characters, and well within what Slack takes.
	maxDetail = 2000
)

// event is what a message tells of. Its ID is the same on every attempt.
type event struct {
	ID         string             `json:"id"`
	Type       eventType          `json:"type"`
	Time       time.Time          `json:"time"`
	Store      string             `json:"store,omitempty"`
	Plan       string             `json:"plan,omitempty"`
	Obligation string             `json:"obligation,omitempty"`
	Verdict    obligation.Verdict `json:"verdict,omitempty"`
	Previous   obligation.Verdict `json:"previous,omitempty"`
	Request    string             `json:"request,omitempty"`
	Deadline   time.Time          `json:"deadline,omitzero"`
	Detail     string             `json:"detail,omitempty"`
}

// message waits in the state, so that it outlasts the copy that made it.
type message struct {
	Event    event     `json:"event"`
	Attempts int       `json:"attempts"`
	Next     time.Time `json:"next,omitzero"`
}

// message queues an event, if the policy has a webhook.
func (s *Server) message(e event) change {
	if s.current.Load().Serve.Webhook.Reveal() == "" {
		return nil
	}
	// A limit's detail has only rules and counts, and a verdict's has digests. Any other is an error's text,
	// which could name an item, so only its known cause is sent.
	if e.Detail != "" && e.Type != runLimited && e.Type != verdictChanged {
		e.Detail = audit.Cause(e.Detail)
	}
	e.Time, e.Detail = s.now(), fmt.Sprintf("%.*s", maxDetail, e.Detail)
	e.ID = e.Time.Format("20060102-150405.000000-") + strings.ToLower(rand.Text()[:8])
	return outbox.set(e.ID, message{Event: e})
}

// slackText keeps users' text from becoming a mention or a link.
var slackText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func (e event) text() string {
	text := map[eventType]string{
		runFailed:      "store " + e.Store + " failed",
		runRecovered:   "store " + e.Store + " works again",
		runLimited:     "a limit stopped store " + e.Store + ", and plan " + e.Plan + " waits for approval",
		verdictChanged: "obligation " + e.Obligation + " is " + e.Verdict.Words(),
		proveFailed:    "the obligations could not be checked",
		policyRejected: "the policy file is rejected, and the old policy stays in force",
		erasureNear:    "erasure request " + e.Request + " is not done, and is due by " + when(e.Deadline) + " UTC",
		erasureOverdue: "erasure request " + e.Request + " is overdue since " + when(e.Deadline) + " UTC",
		erasureDone:    "erasure request " + e.Request + " is done",
	}[e.Type]
	if e.Previous != "" {
		text += " (it was " + e.Previous.Words() + ")"
	}
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return slackText.Replace(retention.Printable("keeptil: " + text))
}

// nextDelivery sends the oldest message, so that a recovery never arrives before its failure.
func (s *Server) nextDelivery(v *view) work {
	queued := outbox.all(v)
	if len(queued) == 0 {
		return nil
	}
	m := queued[slices.Min(slices.Collect(maps.Keys(queued)))]
	if v.now.Before(m.Next) {
		return nil
	}
	return func(ctx context.Context) error {
		address := v.policy.Serve.Webhook.Reveal()
		if address == "" {
			return s.save(ctx, outbox.remove(m.Event.ID))
		}
		wait, err := send(ctx, address, m.Event)
		switch {
		case err == nil:
			return s.save(ctx, outbox.remove(m.Event.ID))
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errRefused) || v.now.Sub(m.Event.Time) > messageLife:
			s.dropped.Add(1)
			s.Log.Error("a message to the webhook is given up", "text", m.Event.text(), "error", s.scrub(err))
			return s.save(ctx, outbox.remove(m.Event.ID))
		}
		// The back-off is kept in the state, and not in a loop, so that any copy can make the next attempt.
		backoff := time.Second << min(m.Attempts, 20)
		m.Next = s.now().Add(min(max(wait, backoff), longestRetry))
		m.Attempts++
		s.Log.Warn("the webhook failed", "error", s.scrub(err), "again", m.Next)
		return s.save(ctx, outbox.set(m.Event.ID, m))
	}
}

var errRefused = errors.New("the webhook refused it")

// send returns how long the receiver asked to be left alone. Its error has nothing of the address or the reply, which could quote a secret.
func send(ctx context.Context, address string, e event) (time.Duration, error) {
	client := httpjson.New(httpjson.Server{Name: "the webhook", Base: address, Timeout: webhookTimeout})
	defer client.Close()
	err := client.Once(ctx, http.MethodPost, "", nil, struct {
		Text  string `json:"text"`
		Event event  `json:"keeptil"`
	}{e.text(), e}, nil)
	refusal, refused := errors.AsType[*httpjson.Error](err)
	if !refused {
		return 0, err
	}
	code := refusal.Status
	if code < http.StatusInternalServerError && code != http.StatusRequestTimeout && code != http.StatusTooManyRequests {
		return 0, fmt.Errorf("%w with status %d", errRefused, code)
	}
	return refusal.RetryAfter, fmt.Errorf("status %d", code)
}
