package obligation

import (
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
)

// The arithmetic of a keep_at_least only says that the policy would keep the data.
// The data may be lost all the same, and that is breached for as long as it should still be there.

// Damage is what an archive lacks of one rule's segments.
type Damage struct {
	Archive string
	// Segment is the newest of them, and ArchivedAt is when it was written.
	Segment    string
	ArchivedAt time.Time
	Count      int
	// CopiedAhead is set for a rule that archives data which stays in the store, where it may still be.
	CopiedAhead bool
}

// loss is the newest data that the audit log shows to have gone from under one rule, with no copy in an archive.
type loss struct {
	// newest is that data's own time.
	newest time.Time
	record audit.Record
}

type lossKey struct {
	identity, rule string
	gap            bool
}

// noteLosses keeps the rule's name without the store's, since a verb or a renamed store has another.
func (h *History) noteLosses(r audit.Record) {
	note := func(gap bool, newest time.Time) {
		key := lossKey{identity: r.Identity, rule: r.Line(), gap: gap}
		if newest.After(h.losses[key].newest) {
			h.losses[key] = loss{newest: newest, record: r}
		}
	}
	for _, gap := range r.Gaps {
		if gap.To.IsZero() {
			gap.To = r.Time
		}
		note(true, gap.To)
	}
	if r.Type == audit.Outcome && r.Facts[audit.ArchiveFact] == "" {
		note(false, r.Oldest) // version 1 of the log has only this
		note(false, r.Newest)
	}
}

// evaluateLosses is Met where nothing is known to be lost.
func (s *Subject) evaluateLosses(p promise, life retention.Lifetime, history *History, now time.Time) Conclusion {
	conclusion := Conclusion{Verdict: Met}
	for _, damage := range s.Damage[life.Rule] {
		conclusion.worsen(damage.evaluate(p, life, now))
	}
	var worst loss
	archivesIt := s.SegmentsOf(life.Rule)
	takenBy := s.takenBy(life)
	for key, lost := range history.losses {
		ours := key.identity == s.Identity && (key.gap && archivesIt(key.rule) || !key.gap && slices.Contains(takenBy, key.rule))
		if ours && lost.newest.After(p.window.Before(now)) && lost.newest.After(worst.newest) {
			worst = lost
		}
	}
	if worst.newest.IsZero() {
		return conclusion
	}
	r := worst.record
	what := "removed data from"
	if len(r.Gaps) > 0 {
		what = "lost data before it was archived, from as late as"
	}
	conclusion.worsen(Conclusion{Verdict: Breached, Basis: Observed, Culprit: fmt.Sprint("audit record ", r.Seq), Reason: fmt.Sprintf(
		"%s %s %s, which had to stay until %s", r.Rule, what, retention.FormatTime(worst.newest), retention.FormatTime(p.window.After(worst.newest)))})
	return conclusion
}

func (d Damage) evaluate(p promise, life retention.Lifetime, now time.Time) Conclusion {
	keep := "archives." + d.Archive + ".keep"
	restsOnIt := slices.ContainsFunc(life.Shortest, func(chain retention.Chain) bool {
		without := slices.DeleteFunc(slices.Clone(chain.Terms), func(t retention.Term) bool { return t.Setting == keep })
		return len(without) < len(chain.Terms) && p.evaluate(retention.ChainOf(without...)).Verdict != Met
	})
	if !restsOnIt || !p.window.After(d.ArchivedAt).After(now) {
		return Conclusion{Verdict: Met}
	}
	conclusion := Conclusion{Verdict: Breached, Basis: Observed, Culprit: "archive " + d.Archive, Reason: fmt.Sprintf(
		"it rests on archive %s, in which %d segments are missing or damaged, such as %s", d.Archive, d.Count, d.Segment)}
	if d.CopiedAhead {
		conclusion.Verdict = Unknown
		conclusion.Reason += "; the store may still have their data"
	}
	return conclusion
}
