package jetstream

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Explain implements retention.Explainer, for the oldest message on a subject.
func (s *store) Explain(ctx context.Context, run retention.Run, name string) (retention.Explanation, error) {
	streamName, subject, _ := strings.Cut(name, "/")
	e := retention.Explanation{Standing: retention.Gone, In: func(_ string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(item retention.Item) bool { return string(item.ID) == streamName }) // a change of its limits
	}}
	if streamName == "" || strings.ContainsAny(streamName, ".*> \t\r\n") || strings.ContainsAny(subject, " \t\r\n") ||
		slices.ContainsFunc(strings.Split(subject, "."), func(token string) bool { return token == "" || token == "*" || token == ">" }) {
		return e, retention.Usagef("%q is not STREAM/SUBJECT with no wildcard, such as ORDERS/orders.eu.created", name)
	}
	r := s.ruleFor(streamName)
	if r != nil {
		e.Rules = []string{r.Name}
	}
	found, err := s.stream(ctx, streamName)
	if err != nil || found == nil {
		e.Details = []string{"there is no stream " + streamName}
		return e, err
	}
	m, err := s.nextOn(ctx, streamName, subject, 0)
	if err != nil || m == nil {
		e.Details = []string{fmt.Sprintf("stream %s has %s; a message that the server drops by itself is in no run", streamName, found.limits())}
		return e, err
	}
	e.Standing, e.Time = retention.Live, m.time
	e.Details = []string{fmt.Sprintf("this is of the oldest message on the subject, which has sequence %d", m.seq)}
	if found.isRestored() {
		found.asRestored().explain(run, *m, &e)
		return e, nil
	}
	rate, err := sampleRate(ctx, run, found)
	if err != nil {
		return e, err
	}
	p, err := s.permit(ctx, run, covered{found, r.orZero()})
	if err != nil {
		return e, err
	}
	p.settled().explain(run, *m, rate, &e)
	p.explainMinimums(run, *m, &e)
	return e, nil
}

func (c covered) explain(run retention.Run, m message, rate rate, e *retention.Explanation) {
	limits := c.reachable()
	kept := c.obstacle(run, retention.Item{})
	switch kept.Status {
	case retention.Due:
	case retention.Held:
		limits = c.limits()
	case retention.Blocked:
		e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "stream", Name: c.Name + " (" + kept.Reason + ")"})
	}
	for _, hold := range run.Holds {
		if holds(hold, c.stream, m) || kept.Status == retention.Held && mayHold(hold, c.Name) {
			e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "hold", Name: hold.Name})
			e.Details = append(e.Details, "hold "+hold.Name+" keeps the copy in the archive; the limits that the stream has still apply to the message")
		}
	}
	if age := c.want().MaxAge; age > 0 && m.time.Add(age).Before(run.Now) {
		e.Standing = retention.Expired
	}
	if c.outlivesMaxAge(m) {
		e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "header", Name: pinNever})
	} else if limits.MaxAge > 0 {
		e.Earliest = m.time.Add(limits.MaxAge)
	}
	w := c.given(limits).window(rate)
	room := w.capacity - float64(c.State.LastSeq-min(m.seq, c.State.LastSeq))
	if c.Sealed || w.capacity == 0 || w.rejects || room > 0 && w.Rate == 0 {
		return
	}
	out := c.Now
	if room > 0 {
		out = out.Add(seconds(room / w.Rate))
	} else {
		e.Standing = retention.Expired
	}
	if e.Earliest.IsZero() || out.Before(e.Earliest) {
		e.Earliest = out
		e.Details = append(e.Details, fmt.Sprintf("newer messages push it out first: the stream has room for %s, and takes %s a second", typed(int64(w.capacity)), figure(w.Rate)))
	}
}

// Trace finds archived messages in the ranges that lower limits deleted.
func (*store) Trace(batch retention.Batch, records []retention.Record) retention.Batch {
	var items []retention.Item
	for _, item := range batch.Items {
		var first, last uint64
		created, err := time.Parse(time.RFC3339Nano, item.Version)
		if _, noRange := fmt.Sscanf(strings.TrimPrefix(string(item.ID), batch.Scope), "/#%d-%d", &first, &last); err != nil || noRange != nil {
			continue
		}
		// The times tell this stream's sequences from those of another that had its name.
		seqs := map[uint64]bool{}
		for _, r := range records {
			if strings.HasPrefix(string(r.Name), batch.Scope+"/") && first <= r.Seq && r.Seq <= last && !r.Time.Before(created) && !r.Time.After(item.Time) {
				seqs[r.Seq] = true
			}
		}
		if item.Count = int64(len(seqs)); item.Count > 0 {
			items = append(items, item)
		}
	}
	return batch.With(items)
}
