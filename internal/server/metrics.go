package server

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// metrics is one scrape. It is made afresh from the shared state, so every copy gives the same figures, and a restart resets none.
type metrics struct{ *prometheus.Registry }

// setter adds to the series with the given labels.
type setter func(value float64, labels ...string)

func (m metrics) gauge(name, help string, labels ...string) setter {
	vector := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "keeptil", Name: name, Help: help}, labels)
	m.MustRegister(vector)
	return func(value float64, labels ...string) { vector.WithLabelValues(labels...).Add(value) }
}

func (m metrics) counter(name, help string, labels ...string) setter {
	vector := prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "keeptil", Name: name, Help: help}, labels)
	m.MustRegister(vector)
	return func(value float64, labels ...string) { vector.WithLabelValues(labels...).Add(max(value, 0)) }
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

func timestamp(t time.Time) float64 { return float64(max(t.Unix(), 0)) }

func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	v, err := s.readView(r.Context())
	if err != nil {
		return err
	}
	holds, err := s.engine().Holds(r.Context())
	if err != nil {
		return err
	}
	open, err := erasure.List(r.Context(), &s.engineFor(v).Env, false)
	if err != nil {
		return err
	}
	m := metrics{prometheus.NewRegistry()}
	stores := v.status().Stores
	m.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.stores(v, stores, holds)
	m.rules(v, stores)
	m.streams(stores)
	m.obligations(v)
	m.gauge("attention_items", "Things that need attention, as on the first screen of the page.")(float64(len(v.concerns(open))))
	m.erasures(v, open)
	m.gauge("policy_rejected", "1 while the policy file is bad, and an older policy is in force.")(flag(v.policy.rejected != ""))
	m.gauge("webhook_queued", "Messages that wait to be sent.")(float64(len(outbox.all(v))))
	m.counter("webhook_dropped_total", "Messages that this process gave up on.")(float64(s.dropped.Load()))
	promhttp.HandlerFor(m, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	return nil
}

func (m metrics) stores(v *view, stores []storeStatus, holds []state.Hold) {
	runs := m.counter("runs_total", "Runs of the policy, whoever started them.", "store", "status")
	last := m.gauge("last_run_status", "1 for the status of the last run, or for failed while the store cannot be reached.", "store", "status")
	healthNow := m.gauge("store_health", "1 for how the store stands now.", "store", "health")
	succeeded := m.gauge("last_success_timestamp_seconds", "When a run last succeeded; 0 if none has.", "store")
	interval := m.gauge("schedule_interval_seconds", "The longest interval between runs that the schedule allows.", "store")
	next := m.gauge("next_run_timestamp_seconds", "When the next run is due.", "store")
	pending := m.gauge("plan_pending", "1 while a plan that a limit stopped waits for approval.", "store")
	held := m.gauge("holds", "Legal holds in force.", "store")
	archived := m.gauge("archiving_last_success_timestamp_seconds", "When continuous archiving last caught up.", "store")
	failing := m.gauge("archiving_failing", "1 if the last pass of continuous archiving failed.", "store")
	waiting := v.waiting()
	for _, store := range stores {
		for _, status := range runStatuses {
			runs(float64(v.statuses[statusKey{store.Name, status}]), store.Name, string(status))
			last(flag(store.Status == status), store.Name, string(status))
		}
		for _, each := range healths {
			healthNow(flag(store.Health == each), store.Name, string(each))
		}
		succeeded(timestamp(store.LastSuccess), store.Name)
		pending(flag(slices.ContainsFunc(waiting, func(p planSummary) bool { return p.Store == store.Name })), store.Name)
		held(0, store.Name)
		if !store.NextRun.IsZero() {
			interval(v.policy.intervals[store.Name].Seconds(), store.Name)
			next(timestamp(store.NextRun), store.Name)
		}
		if store.Archiving != nil {
			archived(timestamp(store.Archiving.LastSuccess), store.Name)
			failing(flag(store.Archiving.Error != ""), store.Name)
		}
	}
	for _, h := range holds {
		held(flag(h.Active()), h.Store)
	}
}

func (m metrics) rules(v *view, stores []storeStatus) {
	labels := []string{"store", "rule", "action"}
	due := m.gauge("due_items", "Items that were due when the last run was planned.", labels...)
	dueBytes := m.gauge("due_bytes", "Their size, where it is known.", labels...)
	held := m.gauge("held_items", "Items that a legal hold kept in the last run.", labels...)
	blocked := m.gauge("blocked_items", "Items that were due in the last run, and that something prevented.", labels...)
	deleted := m.counter("deleted_items_total", "Items seen to be deleted or unlinked.", labels...)
	failed := m.counter("failed_items_total", "Items on which an action did not take effect.", labels...)
	freed := m.counter("freed_bytes_total", "Bytes deleted, where their size was known.", "store", "rule")
	archived := m.counter("archived_items_total", "Records written to archives, and read back.", "store", "rule")
	gaps := m.counter("archive_gaps_total", "Stretches of data that were lost before they could be archived.", "store", "rule")
	count := func(key ruleKey, totals ruleTotals) {
		if key.action == retention.Archive {
			archived(float64(totals.done), key.store, key.rule)
			gaps(float64(totals.gaps), key.store, key.rule)
			return
		}
		failed(float64(totals.failed), key.store, key.rule, string(key.action))
		if key.action == retention.Delete || key.action == retention.Unlink {
			deleted(float64(totals.done), key.store, key.rule, string(key.action))
			freed(float64(totals.bytes), key.store, key.rule)
		}
	}
	for key, totals := range v.rules {
		count(key, totals)
	}
	for _, store := range stores {
		for _, rule := range cmp.Or(store.Report, &engine.Report{}).Rules {
			values := []string{rule.Store, rule.Rule, string(rule.Action)}
			due(float64(rule.Due.Items), values...)
			held(float64(rule.Held.Items), values...)
			blocked(float64(rule.Blocked.Items), values...)
			if !rule.Due.Unsized {
				dueBytes(float64(rule.Due.Bytes), values...)
			}
			count(ruleKey{rule.Store, rule.Rule, rule.Action}, ruleTotals{}) // from 0, so that the first step is an increase
		}
	}
}

// streamWindow is the data of a note with the topic "window".
type streamWindow struct {
	Stream   string  `json:"stream"`
	Observed float64 `json:"observed_seconds"`
	MaxAge   float64 `json:"max_age_seconds"`
	Window   float64 `json:"window_seconds"`
}

func (m metrics) streams(stores []storeStatus) {
	window := m.gauge("stream_window_seconds", "How long a stream really keeps a message, at its rate and under all its limits.", "store", "stream")
	maxAge := m.gauge("stream_max_age_seconds", "How long a stream's max_age would keep a message.", "store", "stream")
	oldest := m.gauge("stream_oldest_message_age_seconds", "How far back a stream reached at the last run.", "store", "stream")
	for _, store := range stores {
		if store.Report == nil {
			continue
		}
		for _, note := range store.Report.Stores[0].Notes {
			var w streamWindow
			if note.Topic != "window" || json.Unmarshal(note.Data, &w) != nil || w.Stream == "" {
				continue
			}
			stream := strings.ToValidUTF8(w.Stream, "?")
			oldest(w.Observed, store.Name, stream)
			if w.Window > 0 {
				window(w.Window, store.Name, stream)
			}
			if w.MaxAge > 0 {
				maxAge(w.MaxAge, store.Name, stream)
			}
		}
	}
}

// erasures has no request's name as a label, since there is no end to those.
func (m metrics) erasures(v *view, open []erasure.Report) {
	count := m.gauge("erasure_requests", "Requests to erase a person that have not ended.", "status")
	near := m.gauge("erasure_requests_near", "Open requests whose deadline is near.")
	waiting := m.gauge("erasure_requests_waiting", "Requests that are over erasure.limits, and wait for approval.")
	for _, status := range []erasure.Status{erasure.Open, erasure.Held, erasure.Overdue} {
		count(0, string(status))
	}
	near(0)
	waiting(0)
	for _, report := range open {
		count(1, string(report.Status))
		near(flag(isNear(report, v.now)))
		waiting(flag(report.Waiting != ""))
	}
	first := slices.IndexFunc(open, func(report erasure.Report) bool { return report.Status != erasure.Held })
	if first >= 0 {
		m.gauge("erasure_next_deadline_timestamp_seconds", "The earliest deadline of an open or overdue request.")(timestamp(open[first].Deadline))
	}
	total := m.counter("erasure_requests_total", "Requests that were added, done or cancelled.", "event")
	total(float64(v.erasures.added), "added")
	total(float64(len(v.erasures.done)), "done")
	total(float64(v.erasures.cancelled), "cancelled")
}

func (m metrics) obligations(v *view) {
	verdict := m.gauge("obligation_verdict", "1 for the obligation's verdict.", "obligation", "verdict")
	stale := m.gauge("obligation_stale", "1 while the verdict rests on a check that may no longer be true. It is not met then.", "obligation")
	overdue := m.gauge("overdue_items", "Items that are still there after their deadline, and under no hold.", "obligation", "rule")
	oldest := m.gauge("oldest_overdue_timestamp_seconds", "When the clock started for the oldest overdue item.", "obligation", "rule")
	if len(v.policy.Obligations) == 0 {
		return
	}
	last := v.proof()
	report := last.Report
	m.gauge("last_proof_timestamp_seconds", "When the oldest check behind the verdicts was made; 0 while a store has had none.")(timestamp(report.Time))
	m.gauge("proof_interval_seconds", "How often the verdicts should be reached.")(v.policy.Serve.ProveEvery.After(v.now).Sub(v.now).Seconds())
	for _, o := range report.Obligations {
		stale(flag(len(last.Stale[o.Name]) > 0), o.Name)
		for _, each := range obligation.Verdicts {
			verdict(flag(o.Verdict == each), o.Name, string(each))
		}
		for _, f := range o.Findings {
			if f.Observation == nil {
				continue
			}
			overdue(float64(f.Observation.OverdueItems()), o.Name, f.Rule)
			if len(f.Observation.Overdue) > 0 {
				oldest(timestamp(f.Observation.Overdue[0].Time), o.Name, f.Rule)
			}
		}
	}
}
