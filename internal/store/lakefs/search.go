package lakefs

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/storekit"
)

// largeFrom is how many objects a repository's branches have together when listing them is worth avoiding. Only tests change it.
var largeFrom uint64 = 100_000

const (
	searchPrefix = "searched/"
	// usualPeriod is the time between two searches of a large repository, unless gc.every sets it.
	usualPeriod = 7 * retention.Day
)

// search says when gc next lists a repository's branches in full, and which files wait for that.
// It only ever keeps a file. Whatever it says, a sweep lists every branch before it deletes. With the zero search nothing waits.
type search struct {
	Last searchMemo
	// IsLarge is set where a plan avoids the listing if it can.
	IsLarge bool
	// Period is zero where nothing waits.
	Period time.Duration
	// AllWait is set by gc.every. Otherwise a file waits only if no recent commit has it, and no longer than MaxAge from its upload.
	// That is the default retention, so the wait makes no deadline later.
	AllWait bool
	MaxAge  history.Period
	// Recent is the Unix second after which a recent commit's retention ends.
	Recent int64
}

// searchMemo is saved once a run has deleted all that its search found.
type searchMemo struct {
	At time.Time `json:"at,omitzero"`
	// HiddenOn are the branches on which it found an upload that no diff shows.
	HiddenOn []string `json:"hidden_on,omitempty"`
}

func (r *repository) searchKey() string { return searchPrefix + r.key() }

// loadSearch takes a memo that makes no sense for none, so that the search is due.
func (m *mark) loadSearch(ctx context.Context, now refs) error {
	isLarge, err := m.isLarge(ctx, now)
	if err != nil {
		return err
	}
	memo, err := storekit.LoadText(ctx, m.run.Memos, m.searchKey())
	if err != nil {
		return err
	}
	rule := m.periods.policy
	s := search{IsLarge: isLarge, AllWait: rule.Every != nil, MaxAge: m.periods.fallback()}
	if json.Unmarshal([]byte(memo), &s.Last) != nil || s.Last.At.After(m.run.Now) {
		s.Last = searchMemo{}
	}
	s.Recent = max(rule.grace().Before(s.Last.At).Unix(), 0)
	switch {
	case m.run.Erasing.Len() > 0: // a request can stay open until gc takes a file
	case s.AllWait:
		s.Period = rule.Every.AtLeast()
	case s.IsLarge:
		s.Period = usualPeriod
	}
	m.search = s
	return nil
}

// isLarge counts the committed objects on the branches, no further than largeFrom.
func (m *mark) isLarge(ctx context.Context, now refs) (bool, error) {
	branches := map[string]uint64{}
	for _, head := range now.branches {
		if err := m.graph.Load(ctx, m.Repository, head.Commit); err != nil {
			return false, err
		}
		branches[m.graph[head.Commit].MetaRange]++
	}
	var objects uint64
	m.namespace.counted = map[string][]ranges.Range{}
	_, err := storekit.EndedEarly(eachFile(ctx, m.namespace, maps.Keys(branches), metaRangeFile, func(id string, file []byte) error {
		listed, err := ranges.ReadMetaRange(file)
		if err != nil {
			return err
		}
		m.namespace.counted[id] = listed
		for _, r := range listed {
			objects += branches[id] * r.Count
		}
		if objects >= largeFrom {
			return retention.ErrEnough
		}
		return nil
	}))
	return objects >= largeFrom, err
}

// after returns when the period that has a time ends. Periods follow the calendar, so a run that comes
// a little early does not put the search off by a whole interval. A week ends as Monday begins, in UTC.
func (s search) after(t time.Time) time.Time { return t.UTC().Truncate(s.Period).Add(s.Period) }

func (s search) isDue(now time.Time) bool { return !s.after(s.Last.At).After(now) }

// freeAt returns when gc can take a file that nothing else keeps from `ready` on. retained is when its commits' retention ends.
func (s search) freeAt(file blob.Object, retained int64, ready, now time.Time) time.Time {
	if s.Period == 0 || !s.AllWait && retained > s.Recent {
		return ready
	}
	next := s.after(s.Last.At)
	if ready.After(now) {
		next = s.after(ready)
	}
	oldEnough := s.MaxAge.End(file.Modified.Unix())
	if !s.AllWait && oldEnough < next.Unix() {
		next = untilTime(oldEnough)
	}
	return retention.Latest(ready, next)
}

// waits reports whether a file that nothing else keeps must stay for the next search.
func (m *mark) waits(file blob.Object, c claim) bool {
	return m.search.freeAt(file, c.until, m.run.Now, m.run.Now).After(m.run.Now)
}

// recentlyExpired returns the expired commits that a plan reads, to tell their files from those that no commit has.
// Once the search is due no file's wait depends on that, and it reads no more of them than there are retained ones.
func (m *mark) recentlyExpired(ends map[*history.Commit]int64) (expired []*history.Commit) {
	if !m.search.IsLarge {
		return nil
	}
	retained := 0
	for c, end := range ends {
		if end > m.run.Now.Unix() {
			retained++
		} else if end > m.search.Recent {
			expired = append(expired, c)
		}
	}
	if !m.search.isDue(m.run.Now) {
		return expired
	}
	slices.SortFunc(expired, func(a, b *history.Commit) int { return cmp.Or(cmp.Compare(ends[b], ends[a]), cmp.Compare(a.ID, b.ID)) })
	return expired[:min(len(expired), retained+len(m.marked.branches))]
}

// watermarks has the memo for the next run, if it differs from the last.
func (m *mark) watermarks() map[string]string {
	memo := m.search.Last
	if m.search.Period > 0 && m.search.isDue(m.run.Now) {
		memo.At = m.run.Now
	}
	if m.hiddenOn != nil {
		memo.HiddenOn = slices.Sorted(maps.Keys(m.hiddenOn))
	}
	if memo.At.Equal(m.search.Last.At) && slices.Equal(memo.HiddenOn, m.search.Last.HiddenOn) {
		return nil
	}
	return map[string]string{m.searchKey(): string(storekit.Encode(memo))}
}
