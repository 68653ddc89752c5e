package api

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/httpjson"
)

// Object is an entry of a branch or a commit.
type Object struct {
	Path    string `json:"path"`
	Address string `json:"physical_address"`
	Mtime   int64  `json:"mtime"`
	Size    int64  `json:"size_bytes"`
}

// Time returns the entry's mtime; zero if it has none.
func (o Object) Time() time.Time {
	if o.Mtime <= 0 {
		return time.Time{}
	}
	return time.Unix(o.Mtime, 0).UTC()
}

// Objects yields the entries under a prefix, in the order of their paths. A branch's include what is staged.
func (r Repository) Objects(ctx context.Context, ref, prefix string) iter.Seq2[Object, error] {
	return list[Object](ctx, r.client, r.path("refs", ref, "objects", "ls"), url.Values{"prefix": {prefix}, "user_metadata": {"false"}})
}

// ObjectsAfter returns one page of a ref's entries, and where the next starts; nothing after the last.
// It returns neither if isKnown, which may be nil, is true of the reply's body.
func (r Repository) ObjectsAfter(ctx context.Context, ref, after string, isKnown func(body []byte) bool) (objects []Object, next string, err error) {
	reply := page[Object]{isKnown: isKnown}
	return reply.fetch(ctx, r.client, r.path("refs", ref, "objects", "ls"), url.Values{"user_metadata": {"false"}}, after)
}

// Cursor looks up paths in ascending order. Paths that are close share a request, and what lies between the others is skipped.
type Cursor struct {
	repository Repository
	ref        string
	page       []Object
	next       string
	started    bool
}

// Cursor starts looking up paths in a branch or a commit.
func (r Repository) Cursor(ref string) *Cursor { return &Cursor{repository: r, ref: ref} }

// At returns the entry at a path, or the zero Object.
func (c *Cursor) At(ctx context.Context, path string) (Object, error) {
	for {
		for len(c.page) > 0 && c.page[0].Path < path {
			c.page = c.page[1:]
		}
		switch {
		case len(c.page) > 0 && c.page[0].Path == path:
			return c.page[0], nil
		case len(c.page) > 0 || c.started && c.next == "":
			return Object{}, nil
		}
		// A listing starts after a key, so ask for one just before the path.
		_, last := utf8.DecodeLastRuneInString(path)
		var err error
		c.page, c.next, err = c.repository.ObjectsAfter(ctx, c.ref, max(c.next, path[:len(path)-last]), nil)
		if err != nil {
			return Object{}, err
		}
		c.started = true
	}
}

// DeleteObjects stages deletions. The server says nothing when a path, or even the branch, is missing.
func (r Repository) DeleteObjects(ctx context.Context, branch string, paths []string) error {
	for chunk := range slices.Chunk(paths, MaxPage) {
		var reply struct {
			Errors []struct {
				Status  int    `json:"status_code"`
				Message string `json:"message"`
			} `json:"errors"`
		}
		err := r.client.Call(ctx, http.MethodPost, r.path("branches", branch, "objects", "delete"), nil, map[string][]string{"paths": chunk}, &reply)
		if err != nil {
			return err
		}
		if len(reply.Errors) > 0 {
			return fmt.Errorf("lakeFS refused %d of %d deletions, the first with %d %s", len(reply.Errors), len(chunk), reply.Errors[0].Status, reply.Errors[0].Message)
		}
	}
	return nil
}

// CopyObject stages, on a branch, a copy of what another ref has at the same path.
func (r Repository) CopyObject(ctx context.Context, from, branch, path string) error {
	return r.client.Call(ctx, http.MethodPost, r.path("branches", branch, "objects", "copy"), url.Values{"dest_path": {path}},
		map[string]string{"src_path": path, "src_ref": from}, nil)
}

// Collected reports whether an object's content is gone from storage. Only reading it shows that: stat still succeeds.
func (r Repository) Collected(ctx context.Context, ref, path string) (bool, error) {
	err := r.client.get(ctx, r.path("refs", ref, "objects"), url.Values{"path": {path}}, httpjson.FirstByte{})
	gone := httpjson.Refused(err, http.StatusGone, "")
	if gone || httpjson.Refused(err, http.StatusRequestedRangeNotSatisfiable, "") { // it is empty
		return gone, nil
	}
	return false, err
}

// Sample returns the first page of the branches, and the folders on the first page of the default branch's root.
func (r Repository) Sample(ctx context.Context) (branches []Ref, folders []string, err error) {
	branches, _, err = listPage[Ref](ctx, r.client, r.path("branches"), nil, "")
	if err != nil {
		return nil, nil, err
	}
	top, _, err := listPage[Object](ctx, r.client, r.path("refs", r.DefaultBranch, "objects", "ls"), url.Values{"delimiter": {"/"}, "user_metadata": {"false"}}, "")
	for _, o := range top {
		if folder, _, inFolder := strings.Cut(o.Path, "/"); inFolder {
			folders = append(folders, folder+"/")
		}
	}
	return branches, slices.Compact(folders), err
}
