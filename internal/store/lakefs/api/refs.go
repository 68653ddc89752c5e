package api

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/keeptil/keeptil/internal/httpjson"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Ref is a branch or a tag.
type Ref struct {
	Name   string `json:"id"`
	Commit string `json:"commit_id"`
}

// Complete implements httpjson.Checked.
func (r *Ref) Complete() bool { return r.Commit != "" }

// Branches lists the branches, hidden ones too.
func (r Repository) Branches(ctx context.Context) ([]Ref, error) {
	return storekit.Collect(list[Ref](ctx, r.client, r.path("branches"), url.Values{"show_hidden": {"true"}}))
}

// Tags lists the tags.
func (r Repository) Tags(ctx context.Context) ([]Ref, error) {
	return storekit.Collect(list[Ref](ctx, r.client, r.path("tags"), nil))
}

// Head returns a branch's commit, or nothing if there is no such branch.
func (r Repository) Head(ctx context.Context, branch string) (string, error) {
	var ref Ref
	err := r.client.get(ctx, r.path("branches", branch), nil, &ref)
	if IsNoBranch(err) {
		return "", nil
	}
	return ref.Commit, err
}

// Vanished reports whether err came from the branch having been deleted. No other failure is excused.
func (r Repository) Vanished(ctx context.Context, branch string, err error) bool {
	if !httpjson.Refused(err, http.StatusNotFound, "") {
		return false
	}
	head, err := r.Head(ctx, branch)
	return err == nil && head == ""
}

// NewBranch describes a branch to create.
type NewBranch struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	Hidden bool   `json:"hidden,omitempty"`
}

// CreateBranch fails if the name is taken.
func (r Repository) CreateBranch(ctx context.Context, branch NewBranch) error {
	return r.client.Call(ctx, http.MethodPost, r.path("branches"), nil, branch, nil)
}

// DeleteBranch deletes a branch, whatever its head, protection or staged changes. One that is gone is no error.
func (r Repository) DeleteBranch(ctx context.Context, branch string) error {
	err := r.client.Call(ctx, http.MethodDelete, r.path("branches", branch), nil, nil, nil)
	if IsNoBranch(err) {
		return nil
	}
	return err
}

// Commit is a commit, without its message.
type Commit struct {
	ID        string            `json:"id"`
	Date      int64             `json:"creation_date"`
	MetaRange string            `json:"meta_range_id"`
	Metadata  map[string]string `json:"metadata"`
	Parents   []string          `json:"parents"`
	Version   int               `json:"version"`
}

// Complete implements httpjson.Checked.
func (c *Commit) Complete() bool { return c.ID != "" }

// Mainline returns the commit that was the branch's head before this one; nothing for the first.
func (c *Commit) Mainline() string {
	switch {
	case len(c.Parents) == 0:
		return ""
	case c.Version == 0: // early releases listed a merge's source first
		return c.Parents[len(c.Parents)-1]
	}
	return c.Parents[0]
}

// GetCommit reads one commit.
func (r Repository) GetCommit(ctx context.Context, id string) (commit Commit, err error) {
	err = r.client.get(ctx, r.path("commits", id), nil, &commit)
	return commit, err
}

// Log returns up to amount commits, from id back along first parents.
func (r Repository) Log(ctx context.Context, id string, amount int) ([]Commit, error) {
	commits, _, err := listPage[Commit](ctx, r.client, r.path("refs", id, "commits"), url.Values{"first_parent": {"true"}, "amount": {strconv.Itoa(amount)}}, "")
	return commits, err
}

// NewCommit describes a commit or a merge.
type NewCommit struct {
	Message  string            `json:"message"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Date     int64             `json:"date,omitempty"`
	Squash   bool              `json:"squash_merge,omitempty"`
}

// Commit commits all that is staged on a branch.
func (r Repository) Commit(ctx context.Context, branch string, commit NewCommit) (made Commit, err error) {
	err = r.client.Call(ctx, http.MethodPost, r.path("branches", branch, "commits"), nil, commit, &made)
	return made, err
}

type merged struct {
	Commit string `json:"reference"`
}

func (m *merged) Complete() bool { return m.Commit != "" }

// Merge sends one request only: repeating a merge that did happen would add a second commit.
func (r Repository) Merge(ctx context.Context, source, target string, commit NewCommit) (string, error) {
	var reply merged
	err := r.client.Once(ctx, http.MethodPost, r.path("refs", source, "merge", target), nil, commit, &reply)
	return reply.Commit, err
}

// Removed is the Type of a Change that deletes its path.
const Removed = "removed"

// Change is one line of a diff.
type Change struct {
	Path string `json:"path"`
	Type string `json:"type"`
}

// Staged yields a branch's uncommitted changes. It misses an upload whose content equals the committed one.
func (r Repository) Staged(ctx context.Context, branch string) iter.Seq2[Change, error] {
	return list[Change](ctx, r.client, r.path("branches", branch, "diff"), nil)
}

// Dirty reports whether Staged would yield anything.
func (r Repository) Dirty(ctx context.Context, branch string) (bool, error) {
	var reply page[Change]
	err := r.client.get(ctx, r.path("branches", branch, "diff"), url.Values{"amount": {"1"}}, &reply)
	return len(reply.Results) > 0, err
}

// Diff yields what turns one commit into another.
func (r Repository) Diff(ctx context.Context, from, to string) iter.Seq2[Change, error] {
	return list[Change](ctx, r.client, r.path("refs", from, "diff", to), url.Values{"type": {"two_dot"}})
}
