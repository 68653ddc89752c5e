package lakefs

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
)

// deletion is the memo of a branch that keeptil deleted.
type deletion struct {
	Branch string    `json:"branch"`
	Head   string    `json:"head"`
	At     time.Time `json:"at"`
	// Until is the Unix second to which the settings of that day kept its data.
	Until int64 `json:"until"`
	// Created and Active are the branch's own clocks. Where they are missing, its last commit's date stands for both.
	Created time.Time `json:"created,omitzero"`
	Active  time.Time `json:"active,omitzero"`
	// Forked is that of its branchDates.
	Forked time.Time `json:"forked,omitzero"`
	// Origin is set where the branch had been restored.
	Origin origin `json:"origin,omitzero"`
}

// origin is a branch as it was when it was first deleted. Its data keeps these clocks, however often it is restored.
type origin struct {
	Branch  string    `json:"branch"`
	Head    string    `json:"head"`
	Created time.Time `json:"created,omitzero"`
	Active  time.Time `json:"active,omitzero"`
	Deleted time.Time `json:"deleted"`
}

func (o origin) isSet() bool { return o.Head != "" }

func (o origin) times() retention.Times {
	return retention.Times{Created: o.Created, LastActivity: o.Active, Deleted: o.Deleted}
}

func (d deletion) origin() origin {
	return cmp.Or(d.Origin, origin{Branch: d.Branch, Head: d.Head, Created: d.Created, Active: d.Active, Deleted: d.At})
}

// lastDeletion returns the latest that matches, or the zero deletion.
func lastDeletion(all map[string]deletion, matches func(deletion) bool) (last deletion) {
	for _, d := range all {
		if matches(d) && d.At.After(last.At) {
			last = d
		}
	}
	return last
}

const (
	deletionPrefix = "deleted/"
	// rememberedFor is how long the memo of a branch outlasts the branch and its restore window.
	rememberedFor = 365 * retention.Day
)

func (r *repository) deletionKey(head api.Ref) string {
	return deletionPrefix + r.key() + "/" + head.Name + "/" + head.Commit
}

func (r *repository) deletions(ctx context.Context, run retention.Run) (map[string]deletion, error) {
	return storekit.LoadJSON[deletion](ctx, run.Memos, deletionPrefix+r.key()+"/")
}

// restorableUntil is the restore window or the branch's own retention, whichever ends later.
func (p periods) restorableUntil(branch string, deleted time.Time) int64 {
	start := deleted.Add(time.Second - 1).Unix()
	window := history.Period{Length: p.policy.restoreWindow()}.End(start)
	period := p.of(branch)
	if !period.Forever { // with no retention at all, gc keeps every commit anyway
		return max(window, period.End(start))
	}
	return window
}

// keptUntil goes by today's settings, as all retention does.
func (p periods) keptUntil(d deletion) int64 {
	until := p.restorableUntil(d.Branch, d.At)
	if p.policy.AdHoc {
		return max(until, d.Until)
	}
	return until
}

func (r *repository) recordDeletion(ctx context.Context, run retention.Run, head api.Ref) error {
	dates, _, err := storekit.LoadOneJSON[branchDates](ctx, run.Memos, r.datesKey(head.Name))
	if err != nil {
		return err
	}
	now := run.Clock().UTC()
	d := deletion{
		Branch: head.Name, Head: head.Commit, At: now, Until: r.periods.restorableUntil(head.Name, now),
		Created: dates.Created, Active: dates.active(), Forked: dates.Forked, Origin: dates.Origin,
	}
	if err := storekit.SaveJSON(ctx, run.Memos, r.deletionKey(head), d); err != nil {
		return err
	}
	return r.announce(ctx, run, d)
}

// forgetOldDeletions leaves a head to the audit log once its window has long passed.
func forgetOldDeletions(ctx context.Context, run retention.Run) error {
	all, err := storekit.LoadMemoTable[deletion](ctx, run.Memos, deletionPrefix)
	if err != nil {
		return err
	}
	maps.DeleteFunc(all.Rows, func(_ string, d deletion) bool { return d.Until < run.Now.Add(-rememberedFor).Unix() })
	return all.Save(ctx)
}

// windows are the restore windows that one state has open in a repository. They are kept in its metadata, for a gc
// that runs without that state. They map the start of a commit's id to a Unix second; "" stands for every commit.
type windows map[string]int64

const (
	windowsPrefix = "keeptil.restorable."
	shortID       = 16
	// maxWindows keeps the metadata, which is one row of the server's database, to about 30 kB.
	maxWindows = 1000
	stateMemo  = "state-id"
)

func (w windows) until(commit string) int64 {
	return max(w[""], w[commit[:min(shortID, len(commit))]])
}

// ownWindowsKey is this state's key in the metadata; nothing if it has never announced a window.
func ownWindowsKey(ctx context.Context, run retention.Run) (string, error) {
	id, err := storekit.LoadText(ctx, run.Memos, stateMemo)
	if err != nil || id == "" {
		return "", err
	}
	return windowsPrefix + id, nil
}

func (r *repository) announce(ctx context.Context, run retention.Run, d deletion) error {
	key, err := ownWindowsKey(ctx, run)
	if err == nil && key == "" {
		id := strings.ToLower(rand.Text()[:12])
		key = windowsPrefix + id
		err = run.Memos.Save(ctx, map[string]string{stateMemo: id})
	}
	if err != nil {
		return err
	}
	open, err := r.readWindows(ctx, func(k string) bool { return k == key })
	if err != nil {
		return err
	}
	maps.DeleteFunc(open, func(_ string, until int64) bool { return until <= d.At.Unix() })
	id := d.Head[:min(shortID, len(d.Head))]
	if len(open) >= maxWindows {
		id = ""
	}
	open[id] = max(open[id], d.Until)
	return r.SetMetadata(ctx, map[string]string{key: string(storekit.Encode(open))})
}

// foreignWindows returns what other states have announced.
func (r *repository) foreignWindows(ctx context.Context, run retention.Run) (windows, error) {
	own, err := ownWindowsKey(ctx, run)
	if err != nil {
		return nil, err
	}
	return r.readWindows(ctx, func(key string) bool { return key != own })
}

func (r *repository) readWindows(ctx context.Context, wanted func(key string) bool) (windows, error) {
	metadata, err := r.Metadata(ctx)
	if err != nil {
		return nil, err
	}
	all := windows{}
	for key, text := range metadata {
		if !strings.HasPrefix(key, windowsPrefix) || !wanted(key) {
			continue
		}
		var some windows
		if err := json.Unmarshal([]byte(text), &some); err != nil {
			return nil, repositoryErrorf("its metadata key %s, which lists deleted branches, cannot be read: %w", key, err)
		}
		for id, until := range some {
			all[id] = max(all[id], until)
		}
	}
	return all, nil
}
