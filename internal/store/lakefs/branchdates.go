package lakefs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
)

// branchDates is the memo that dates a branch, since lakeFS does not. Each time is the latest that the event can have had.
type branchDates struct {
	Head    string    `json:"head"`
	Created time.Time `json:"created"`
	// Forked is the exception: the earliest time at which it can have been made, or zero. It is the date of its fork point.
	Forked time.Time `json:"forked,omitzero"`
	// Moved is the last commit, and Touched the last change to what is staged.
	Moved   time.Time `json:"moved"`
	Touched time.Time `json:"touched,omitzero"`
	// Staged is a fingerprint of the staged changes; empty when there are none.
	Staged string `json:"staged,omitempty"`
	// Origin is set for a restored branch. The rules count from the restore, and obligations from the origin.
	Origin origin `json:"origin,omitzero"`
	// Vanished is when a run missed the branch, which someone else had deleted. Its memo is then under BRANCH@HEAD.
	Vanished time.Time `json:"vanished,omitzero"`
}

func (b branchDates) active() time.Time { return retention.Latest(b.Moved, b.Touched) }

const datesPrefix = "branch/"

// datesKey with no branch is the memo that says that the repository has been scanned before.
func (r *repository) datesKey(branch string) string { return datesPrefix + r.key() + "/" + branch }

// dater brings the dates of a repository's branches up to date.
type dater struct {
	*repository
	now       time.Time
	graph     history.Graph
	deletions func() (map[string]deletion, error)
	// own is set on the first scan only. trunk is the mainline under the default branch's head, once that is needed.
	own       map[string][]*history.Commit
	trunkHead string
	trunk     map[string]bool
}

// dateBranches dates every branch, vanished ones too. Nothing is remembered until the caller saves the table.
// It looks at staged changes only on the branches that a rule covers.
func (s *store) dateBranches(ctx context.Context, run retention.Run, r *repository, heads []api.Ref) (*storekit.MemoTable[branchDates], error) {
	table, err := storekit.LoadMemoTable[branchDates](ctx, run.Memos, r.datesKey(""))
	if err != nil || len(table.Rows) == 0 && len(s.config.Branches) == 0 {
		return table, err
	}
	trunk, _ := refs{branches: heads}.branch(r.DefaultBranch)
	d := &dater{repository: r, now: run.Clock().UTC(), graph: history.Graph{}, trunkHead: trunk.Commit}
	d.deletions = sync.OnceValues(func() (map[string]deletion, error) { return r.deletions(ctx, run) })
	before := table.Rows
	firstScan, scannedBefore := before[""]
	if !scannedBefore {
		for _, head := range heads {
			if err := d.graph.Load(ctx, r.Repository, head.Commit); err != nil {
				return nil, err
			}
		}
		d.own = d.graph.Own(heads)
		firstScan.Created = d.now
	}

	table.Rows = map[string]branchDates{"": firstScan}
	for _, head := range heads {
		if head.Name == r.DefaultBranch || isWorkBranch(head.Name) {
			continue
		}
		dates, err := d.date(ctx, head, before[head.Name])
		if err == nil && s.config.ruleFor(r, head.Name) != nil {
			dates, err = d.dateStaged(ctx, head.Name, dates)
		}
		if r.Vanished(ctx, head.Name, err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		table.Rows[head.Name] = dates
	}
	for name, dates := range before {
		_, there := table.Rows[name]
		switch {
		case there:
		case dates.Vanished.After(d.now.Add(-rememberedFor)):
			table.Rows[name] = dates
		case dates.Vanished.IsZero() && s.config.ruleFor(r, name) != nil: // its files are still that rule's to answer for
			dates.Vanished = d.now
			table.Rows[name+"@"+dates.Head] = dates
		}
	}
	return table, nil
}

func (d *dater) date(ctx context.Context, head api.Ref, before branchDates) (dates branchDates, err error) {
	if before.Head == head.Commit {
		return before, nil
	}
	if before.Head != "" {
		added, continued, err := d.addedSince(ctx, before.Head, head.Commit)
		if len(slices.DeleteFunc(added, isKeeptils)) > 0 {
			before.Moved = d.now
		}
		before.Head = head.Commit
		if err != nil || continued {
			return before, err
		}
	}
	dates = branchDates{Head: head.Commit, Created: d.now, Moved: d.now}
	own := slices.DeleteFunc(d.own[head.Name], isKeeptils)
	if len(own) > 0 {
		// Dates need not rise along a branch. It existed by its first commit's, and was in use until the latest.
		dates.Created = time.Unix(own[len(own)-1].Date, 0).UTC()
		dates.Moved = dates.Created
		for _, c := range own {
			dates.Moved = retention.Latest(dates.Moved, time.Unix(c.Date, 0).UTC())
		}
	}
	dates.Forked, err = d.forkDate(ctx, head.Commit)
	if err != nil {
		return dates, err
	}
	if before.Head != "" && before.Forked.Before(dates.Forked) { // a branch of this name was there before the reset
		dates.Forked = before.Forked
	}
	dates.Origin, err = d.originAt(ctx, head.Commit)
	return dates, err
}

// forkDate is that of the newest commit that a head's mainline shares with the default branch's.
func (d *dater) forkDate(ctx context.Context, head string) (time.Time, error) {
	if err := d.loadTrunk(ctx); err != nil {
		return time.Time{}, err
	}
	if err := d.graph.Load(ctx, d.Repository, head); err != nil {
		return time.Time{}, err
	}
	for c := range d.graph.Mainline(head) {
		if !d.trunk[c.ID] {
			continue
		}
		// Dates are set by clients. One that a later commit or the clock contradicts says nothing.
		if c.Date > d.graph[head].Date || c.Date > d.now.Unix() {
			break
		}
		return time.Unix(c.Date, 0).UTC(), nil
	}
	return time.Time{}, nil
}

// originAt recognises a branch that was restored by hand: it is new, and at a head that keeptil deleted.
// A head on the default branch's mainline says nothing, since any branch can start there.
func (d *dater) originAt(ctx context.Context, head string) (origin, error) {
	deleted, err := d.deletions()
	last := lastDeletion(deleted, func(one deletion) bool { return one.Head == head })
	if err != nil || last.Head == "" {
		return origin{}, err
	}
	if err := d.loadTrunk(ctx); err != nil || d.trunk[head] {
		return origin{}, err
	}
	return last.origin(), nil
}

// isKeeptils is true of commits that say nothing about whether people use a branch.
func isKeeptils(c *history.Commit) bool { return c.Role != "" }

func (d *dater) loadTrunk(ctx context.Context) error {
	if err := d.graph.Load(ctx, d.Repository, d.trunkHead); err != nil || d.trunk != nil {
		return err
	}
	d.trunk = map[string]bool{}
	for c := range d.graph.Mainline(d.trunkHead) {
		d.trunk[c.ID] = true
	}
	return nil
}

// addedSince returns the commits that were made on a branch after an earlier head. It reports
// false when the branch did not simply go on from there: it was reset, or deleted and made again.
func (d *dater) addedSince(ctx context.Context, earlier, head string) (added []*history.Commit, continued bool, err error) {
	if err := d.loadTrunk(ctx); err != nil {
		return nil, false, err
	}
	if err := d.graph.Load(ctx, d.Repository, head); err != nil {
		return nil, false, err
	}
	for c := range d.graph.Mainline(head) {
		if c.ID == earlier || d.trunk[c.ID] { // lakeFS never fast-forwards
			return added, c.ID == earlier, nil
		}
		added = append(added, c)
	}
	return nil, false, nil
}

func (d *dater) dateStaged(ctx context.Context, branch string, dates branchDates) (branchDates, error) {
	fingerprint, newest, err := d.staged(ctx, branch)
	if err != nil || fingerprint == dates.Staged {
		return dates, err
	}
	dates.Staged = fingerprint
	dates.Touched = d.now
	if d.own != nil && !newest.IsZero() {
		dates.Touched = newest
	}
	return dates, nil
}

// staged returns a fingerprint of a branch's staged changes, and the time of the newest; zero if one of them has none.
func (r *repository) staged(ctx context.Context, branch string) (fingerprint string, newest time.Time, err error) {
	sum := sha256.New()
	undated := false
	dirty, err := r.eachChange(ctx, branch, func(path string, o api.Object) error {
		sum.Write(fmt.Appendf(nil, "%q %x\n", path, version(o)))
		undated = undated || o.Time().IsZero()
		newest = retention.Latest(newest, o.Time())
		return nil
	})
	if undated {
		newest = time.Time{}
	}
	if dirty {
		fingerprint = hex.EncodeToString(sum.Sum(nil)[:8])
	}
	return fingerprint, newest, err
}
