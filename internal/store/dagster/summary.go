package dagster

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// Nothing indexes the timestamp, and ids follow time only roughly, so no single watermark can say where the due
// rows end. Instead each range of ids, and each file of a SQLite instance, has a summary in a memo. It tells when
// the first of the young rows can be due, and until then only the rows that it names are read.
const (
	summaryPrefix = "summary/"
	// epochMemo changes whenever the summaries can no longer be trusted.
	epochMemo = "epoch"

	// summaryLife bounds how long a change that no sentinel shows, such as a row edited by hand, can go unseen.
	summaryLife = 30 * retention.Day
	// settling is how long the ids around a new row may still be filled by transactions in flight.
	settling = time.Hour
)

// summary describes what is left of a range or a file once its due rows are gone.
type summary struct {
	// Fingerprint is a digest of the settings and the epoch for which it is valid.
	Fingerprint string `json:"basis"`
	// Until is when it lapses, in Unix seconds.
	Until int64 `json:"until"`
	// Young is by rule.
	Young map[string]youngRows `json:"young,omitempty"`

	// Last is the range's last row. Later ids are read on every run, and so are those in Revisit: the held and the blocked.
	Last    sentinel    `json:"last,omitzero"`
	Revisit sqlrows.IDs `json:"revisit,omitempty"`
	// Gone is an id that was deleted. If it is back, a backup was restored.
	Gone sqlrows.IDs `json:"gone,omitempty"`

	// Stamp is the file's size and time of change, and Space what it takes.
	Stamp string        `json:"stamp,omitempty"`
	Space sqlrows.Space `json:"space,omitzero"`
}

type youngRows struct {
	Count int64 `json:"count"`
	// NotBefore is at or before the time of all of them.
	NotBefore time.Time `json:"not_before"`
	Oldest    sentinel  `json:"oldest"`
}

// sentinel is a row that must still be as it was for a summary to be believed.
type sentinel struct {
	ID    int64     `json:"id"`
	Stamp time.Time `json:"stamp"`
}

func (w sentinel) isIn(rows []row) bool {
	r := find(rows, w.ID)
	return r != nil && r.stamp.Equal(w.Stamp)
}

// fingerprintAt includes the location, since a copy of an instance has the same identity and so the same memos.
func (c *Config) fingerprintAt(epoch string) string {
	digest := sha256.New()
	fmt.Fprintln(digest, "v1", epoch, c.Location(), sqlrows.RangeWidth)
	for _, r := range c.rules {
		fmt.Fprintln(digest, r.name, r.window, r.types)
	}
	return hex.EncodeToString(digest.Sum(nil)[:8])
}

// nothingDueIn reports whether none of the rows that the summary calls young can be due yet.
func (d *decider) nothingDueIn(s summary) bool {
	return d.run.Now.Unix() < s.Until && !slices.ContainsFunc(d.rules, func(r *rule) bool {
		young, some := s.Young[r.name]
		return some && young.NotBefore.Before(d.cutoffs[r])
	})
}

// toRead lists the ids up to Last that each run reads.
func (s summary) toRead() []int64 {
	ids := slices.Concat([]int64{s.Last.ID}, s.Revisit, s.Gone)
	for _, young := range s.Young {
		ids = append(ids, young.Oldest.ID)
	}
	return ids
}

// confirmedBy takes the rows that toRead names.
func (s summary) confirmedBy(rows []row) bool {
	for _, young := range s.Young {
		if !young.Oldest.isIn(rows) {
			return false
		}
	}
	return s.Last.isIn(rows) && !slices.ContainsFunc(s.Gone, func(id int64) bool { return find(rows, id) != nil })
}

// with returns the summary after the decisions on some rows: all those in Revisit, and any that it did not cover.
func (s summary) with(rows []row, decisions []decision, now time.Time) summary {
	young := map[string]youngRows{}
	maps.Copy(young, s.Young)
	s.Young = young
	s.Revisit = nil
	for i, r := range rows {
		d := decisions[i]
		if r.stamp.After(now.Add(-settling)) && r.stamp.Before(now.Add(maxZoneOffset)) {
			s.Until = min(s.Until, now.Add(settling).Unix())
		}
		switch {
		case d.due():
			if len(s.Gone) == 0 {
				s.Gone = sqlrows.IDs{r.id}
			}
			continue
		case d.selected():
			s.Revisit = append(s.Revisit, r.id)
		case d.young:
			notBefore := r.at
			if !r.exact {
				notBefore = r.stamp.Add(-maxZoneOffset)
			}
			young[d.rule.name] = young[d.rule.name].plus(youngRows{Count: 1, NotBefore: notBefore, Oldest: sentinel{r.id, r.stamp}})
		}
		if s.Last == (sentinel{}) || r.id > s.Last.ID {
			s.Last = sentinel{r.id, r.stamp}
		}
	}
	return s
}

func (y youngRows) plus(other youngRows) youngRows {
	if y.Count == 0 || other.NotBefore.Before(y.NotBefore) {
		y.NotBefore, y.Oldest = other.NotBefore, other.Oldest
	}
	y.Count += other.Count
	return y
}
