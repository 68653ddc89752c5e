package lakefs

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/keeptil/keeptil/internal/httpjson"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// cleanup is one rule's removals from one branch.
type cleanup struct {
	repository          *repository
	target, group, rule string
	// planned maps each path to its version, and to whether it is spared.
	planned spill.Set
	work    workBranch

	// merged is the commit on the target, once there is one.
	merged string
	// Why there is none: the target has staged changes, or it has nothing left to remove.
	stayedDirty, nothingLeft bool
}

// whileBusy waits about three seconds in all for someone who is writing to the branch.
var whileBusy = retry.Policy{While: retry.IsBusy, First: 150 * time.Millisecond, Tries: 7}

// commit removes the planned paths from the target in one commit, or in none.
//
// lakeFS has no conditional delete, so the deletions are merged: a path that was committed with other content
// meanwhile is a conflict, and the work is done again without it. A rewrite with the same content is no
// conflict. Listing the target just before the merge narrows that window, and putBack looks afterwards.
func (c *cleanup) commit(ctx context.Context) error {
	err := retry.Do(ctx, whileBusy, func() error { return c.tryCommit(ctx) })
	if !retry.IsBusy(err) {
		return err
	}
	c.stayedDirty = httpjson.Refused(err, http.StatusBadRequest, "dirty")
	if c.stayedDirty {
		return nil
	}
	return fmt.Errorf("%s@%s kept changing, so the cleanup was not merged: %w", c.repository.Name, c.target, err)
}

func (c *cleanup) tryCommit(ctx context.Context) error {
	ready, err := c.prepare(ctx)
	c.nothingLeft = c.repository.Vanished(ctx, c.target, err) || err == nil && !ready
	if c.nothingLeft {
		return nil
	}
	if err != nil {
		return err
	}
	err = c.merge(ctx)
	switch {
	case err == nil:
		return c.putBack(ctx)
	case httpjson.IsBusy(err), httpjson.Refused(err, http.StatusBadRequest, "dirty"), httpjson.Refused(err, http.StatusBadRequest, "no changes"):
	case httpjson.Refused(err, http.StatusConflict, ""):
		c.work.commit = ""
	case !c.repository.Vanished(ctx, c.target, err):
		return fmt.Errorf("merge the cleanup into %s@%s: %w", c.repository.Name, c.target, err)
	}
	return retry.Busy(err)
}

// prepare leaves a work commit that removes exactly the planned paths that the target still has unchanged.
// It reports false when there are none.
func (c *cleanup) prepare(ctx context.Context) (ready bool, err error) {
	const rebuilds = 5
	for range rebuilds {
		head, err := c.repository.Head(ctx, c.target)
		if err != nil || head == "" {
			return false, err
		}
		// After a reset, a merge would bring back the commits that were dropped.
		_, usable, err := c.since(ctx, head)
		if err != nil {
			return false, err
		}
		left, spared, err := c.spareChanged(ctx)
		if err != nil || left == 0 || usable && spared == 0 && c.work.commit != "" {
			return left > 0, err
		}
		if err := c.build(ctx, head); err != nil {
			return false, err
		}
	}
	return false, fmt.Errorf("the objects on %s@%s kept changing, so the cleanup was not merged", c.repository.Name, c.target)
}

// since returns the target's commits after the work branch's base, and whether that base was found under them.
func (c *cleanup) since(ctx context.Context, head string) (commits []api.Commit, found bool, err error) {
	if c.work.base == "" || c.work.base == head {
		return nil, c.work.base == head, nil
	}
	commits, err = c.repository.Log(ctx, head, api.MaxPage)
	for i, commit := range commits {
		if commit.ID == c.work.base {
			return commits[:i], true, err
		}
	}
	return commits, false, err
}

// merge also finds a merge that happened although its reply was lost.
func (c *cleanup) merge(ctx context.Context) (err error) {
	c.merged, err = c.repository.Merge(ctx, c.work.commit, c.target, api.NewCommit{
		Message: "keeptil: remove objects under rule " + c.rule, Squash: true,
		Metadata: map[string]string{history.RoleKey: history.Cleanup, history.RuleKey: c.rule, history.RunKey: c.work.run},
	})
	if err == nil || httpjson.ChangedNothing(err) {
		return err
	}
	head, unseen := c.repository.Head(ctx, c.target)
	var commits []api.Commit
	if unseen == nil && head != "" {
		commits, _, unseen = c.since(ctx, head)
	}
	if unseen != nil { // not wrapped, so that it is not tried again
		return fmt.Errorf("%s, and whether it happened could not be seen: %s", err.Error(), unseen.Error())
	}
	for _, commit := range commits {
		if commit.Metadata[history.RunKey] == c.work.run && commit.Metadata[history.RuleKey] == c.rule {
			c.merged = commit.ID
			return nil
		}
	}
	return err
}
