package lakefs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
)

// sighting is the memo that dates a branch, since lakeFS does not. Each time is the latest that the event can have had.
type sighting struct {
	Head    string    `json:"head"`
	Created time.Time `json:"created"`
	// Moved is the last commit, and Touched the last change to what is staged.
	Moved   time.Time `json:"moved"`
	Touched time.Time `json:"touched,omitzero"`
	// Staged is a fingerprint of the staged changes; empty when there are none.
	Staged string `json:"staged,omitempty"`
}

func (s sighting) active() time.Time { return latest(s.Moved, s.Touched) }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// sightingKey with no branch is the memo that says that the repository has been scanned before.
func (r *repository) sightingKey(branch string) string { return "branch/" + r.key() + "/" + branch }

// loadMemos returns the memos under a prefix, by the rest of their keys.
func loadMemos[T any](ctx context.Context, memos retention.Memos, prefix string) (map[string]T, error) {
	texts, err := memos.Load(ctx, prefix)
	if err != nil {
		return nil, err
	}
	values := make(map[string]T, len(texts))
	for key, text := range texts {
		var value T
		if err := json.Unmarshal([]byte(text), &value); err != nil {
			return nil, fmt.Errorf("read the memo %s: %w", key, err)
		}
		values[strings.TrimPrefix(key, prefix)] = value
	}
	return values, nil
}

// observer brings a repository's sightings up to date.
type observer struct {
	*repository
	now   time.Time
	graph history.Graph
	// own is set on the first scan only. trunk is the default branch's head, and its mainline once that is needed.
	own       map[string][]*history.Commit
	trunkHead string
	trunk     map[*history.Commit]bool
}

// observe dates every branch, and saves what it learnt. It looks at staged changes only on the watched ones.
func (r *repository) observe(ctx context.Context, run retention.Run, heads []api.Ref, watched func(branch string) bool) (map[string]sighting, error) {
	before, err := loadMemos[sighting](ctx, run.Memos, r.sightingKey(""))
	if err != nil {
		return nil, err
	}
	o := &observer{repository: r, now: run.Clock().UTC(), graph: history.Graph{}}
	_, scannedBefore := before[""]
	changes := map[string]string{}
	for name := range before {
		changes[r.sightingKey(name)] = "" // unless it is seen again
	}
	delete(changes, r.sightingKey(""))
	for _, head := range heads {
		if head.Name == r.DefaultBranch {
			o.trunkHead = head.Commit
		}
		if !scannedBefore {
			if err := o.graph.Load(ctx, r.Repository, head.Commit); err != nil {
				return nil, err
			}
		}
	}
	if !scannedBefore {
		o.own, changes[r.sightingKey("")] = o.graph.Own(heads), string(encode(sighting{Created: o.now}))
	}
	seen := map[string]sighting{}
	for _, head := range heads {
		if head.Name == r.DefaultBranch || isWorkBranch(head.Name) {
			continue
		}
		s, err := o.date(ctx, head, before[head.Name])
		if err == nil && watched(head.Name) {
			s, err = o.dateStaged(ctx, head.Name, s)
		}
		if r.Vanished(ctx, head.Name, err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if seen[head.Name], changes[r.sightingKey(head.Name)] = s, string(encode(s)); s == before[head.Name] {
			delete(changes, r.sightingKey(head.Name))
		}
	}
	return seen, run.Memos.Save(ctx, changes)
}

func (o *observer) date(ctx context.Context, head api.Ref, before sighting) (sighting, error) {
	if before.Head == head.Commit {
		return before, nil
	}
	s := sighting{Head: head.Commit, Created: o.now, Moved: o.now}
	if own := slices.DeleteFunc(o.own[head.Name], isKeeptils); len(own) > 0 {
		// Dates need not rise along a branch. It existed by its first commit's, and was in use until the latest.
		s.Created, s.Moved = time.Unix(own[len(own)-1].Date, 0).UTC(), time.Time{}
		for _, c := range own {
			s.Moved = latest(s.Moved, time.Unix(c.Date, 0).UTC())
		}
	}
	if before.Head == "" {
		return s, nil
	}
	added, continued, err := o.addedSince(ctx, before.Head, head.Commit)
	if err != nil || !continued {
		return s, err
	}
	if before.Head = head.Commit; len(slices.DeleteFunc(added, isKeeptils)) > 0 {
		before.Moved = o.now
	}
	return before, nil
}

// isKeeptils is true of commits that say nothing about whether people use a branch.
func isKeeptils(c *history.Commit) bool { return c.Role != "" }

// addedSince returns the commits that were made on a branch after an earlier head. It reports
// false when the branch did not simply go on from there: it was reset, or deleted and made again.
func (o *observer) addedSince(ctx context.Context, earlier, head string) (added []*history.Commit, continued bool, err error) {
	for _, id := range []string{o.trunkHead, head} {
		if err := o.graph.Load(ctx, o.Repository, id); err != nil {
			return nil, false, err
		}
	}
	if o.trunk == nil {
		o.trunk = map[*history.Commit]bool{}
		for c := range o.graph.Mainline(o.trunkHead) {
			o.trunk[c] = true
		}
	}
	for c := range o.graph.Mainline(head) {
		if c.ID == earlier || o.trunk[c] { // lakeFS never fast-forwards
			return added, c.ID == earlier, nil
		}
		added = append(added, c)
	}
	return nil, false, nil
}

func (o *observer) dateStaged(ctx context.Context, branch string, s sighting) (sighting, error) {
	fingerprint, newest, err := o.staged(ctx, branch)
	if err != nil || fingerprint == s.Staged {
		return s, err
	}
	if s.Staged, s.Touched = fingerprint, o.now; o.own != nil && !newest.IsZero() {
		s.Touched = newest
	}
	return s, nil
}

// staged returns a fingerprint of a branch's staged changes, and the time of the newest; zero if one of them has none.
func (r *repository) staged(ctx context.Context, branch string) (fingerprint string, newest time.Time, err error) {
	sum, cursor := sha256.New(), r.Cursor(branch)
	dirty, undated := false, false
	for change, err := range r.Staged(ctx, branch) {
		var o api.Object
		if err == nil && change.Type != api.Removed {
			o, err = cursor.At(ctx, change.Path)
		}
		if err != nil {
			return "", newest, err
		}
		sum.Write(fmt.Appendf(nil, "%q %x\n", change.Path, version(o)))
		dirty, undated, newest = true, undated || o.Time().IsZero(), latest(newest, o.Time())
	}
	if undated {
		newest = time.Time{}
	}
	if dirty {
		fingerprint = hex.EncodeToString(sum.Sum(nil)[:8])
	}
	return fingerprint, newest, nil
}
