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
	Identity string `json:"identity"`
	// Line is the rule's name without the store's, since a verb or a renamed store has another.
	Line  string `json:"line"`
	IsGap bool   `json:"gap"`
	// Newest is that data's own time.
	Newest time.Time    `json:"newest"`
	Record audit.Record `json:"record"`
}

func (h *History) noteLosses(r audit.Record) {
	note := func(isGap bool, newest time.Time) {
		lost := loss{Identity: r.Identity, Line: r.Line(), IsGap: isGap, Newest: newest, Record: r}
		i := slices.IndexFunc(h.Losses, func(l loss) bool { return l.Identity == lost.Identity && l.Line == lost.Line && l.IsGap == isGap })
		if i < 0 && !newest.IsZero() {
			h.Losses = append(h.Losses, lost)
		} else if i >= 0 && newest.After(h.Losses[i].Newest) {
			h.Losses[i] = lost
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
	for _, lost := range history.Losses {
		ours := lost.Identity == s.Identity && (lost.IsGap && archivesIt(lost.Line) || !lost.IsGap && slices.Contains(takenBy, lost.Line))
		if ours && lost.Newest.After(p.window.Before(now)) && lost.Newest.After(worst.Newest) {
			worst = lost
		}
	}
	if worst.Newest.IsZero() {
		return conclusion
	}
	r := worst.Record
	what := "removed data from"
	if len(r.Gaps) > 0 {
		what = "lost data before it was archived, from as late as"
	}
	conclusion.worsen(Conclusion{Verdict: Breached, Basis: Observed, Culprit: fmt.Sprint("audit record ", r.Seq), Reason: fmt.Sprintf(
		"%s %s %s, which had to stay until %s", r.Rule, what, retention.FormatTime(worst.Newest), retention.FormatTime(p.window.After(worst.Newest)))})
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
