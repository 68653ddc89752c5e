package server

import (
	"context"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/retention"
)

const (
	// nearFor is how long before its deadline a request is near, unless that is over a quarter of all its time.
	nearFor = 7 * retention.Day
	// deadlinesEvery is how often the open requests are compared with the clock.
	deadlinesEvery = time.Minute
	// lastWatch is the name of the one shared entry.
	lastWatch = "last"
)

// erasureHistory is what the audit log says of the requests to erase a person.
type erasureHistory struct {
	added, cancelled int
	done             []audit.Record
	// changeSeq is the size of the audit log just after the last of their records.
	changeSeq int64
}

func (h *erasureHistory) add(r audit.Record) {
	h.changeSeq = r.Seq + 1
	switch r.Facts["event"] {
	case "added":
		h.added++
	case "cancelled":
		h.cancelled++
	case "done":
		// An earlier summary may share the array, and never reads past its own length.
		h.done = append(h.done, r)
	}
}

func (h *erasureHistory) hasOpen() bool { return h.added > h.cancelled+len(h.done) }

// deadlineWatch is what has been told of the requests. It is saved together with the messages, so each is queued once.
// All that were done before its AuditSize have been told.
type deadlineWatch struct {
	Stamp
	// Told has the events of each open request, by its name.
	Told map[string][]eventType `json:"told,omitempty"`
}

func isNear(report erasure.Report, now time.Time) bool {
	return report.Status == erasure.Open && report.Deadline.Sub(now) <= min(nearFor, report.Deadline.Sub(report.Received)/4)
}

func (s *Server) nextDeadlineWatch(v *view) work {
	last, _ := deadlineWatches.get(v, lastWatch)
	isStale := v.erasures.hasOpen() && v.now.Sub(last.At) >= deadlinesEvery
	if v.erasures.changeSeq <= last.AuditSize && !isStale {
		return nil
	}
	return func(ctx context.Context) error { return s.watchDeadlines(ctx, v, last) }
}

// watchDeadlines reads only the state, so it also tells of a request whose stores are down, or never run.
func (s *Server) watchDeadlines(ctx context.Context, v *view, last deadlineWatch) error {
	open, err := erasure.List(ctx, &s.engineFor(v).Env, false)
	if err != nil {
		return err
	}
	var changes []change
	watch := deadlineWatch{Stamp: v.stamp(), Told: map[string][]eventType{}}
	for _, report := range open {
		told := last.Told[report.Name]
		var news eventType
		if report.Status == erasure.Overdue {
			news = erasureOverdue
		} else if isNear(report, v.now) {
			news = erasureNear
		}
		if news != "" && !slices.Contains(told, news) {
			told = append(told, news)
			s.Log.Warn("an erasure request is not done", "event", news, "request", report.Name, "deadline", report.Deadline)
			changes = append(changes, s.message(event{Type: news, Request: report.Name, Deadline: report.Deadline}))
		}
		if len(told) > 0 {
			watch.Told[report.Name] = told
		}
	}
	for _, r := range v.erasures.done {
		// What was done by hand long before the first server started is no news.
		isOld := last.At.IsZero() && v.now.Sub(r.Time) > messageLife
		if r.Seq >= last.AuditSize && !isOld {
			changes = append(changes, s.message(event{Type: erasureDone, Request: r.Facts["request"]}))
		}
	}
	return s.save(ctx, append(changes, deadlineWatches.set(lastWatch, watch))...)
}
