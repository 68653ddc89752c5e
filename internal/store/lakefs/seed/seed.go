// Package seed writes a history, back-dated, to a lakeFS server of the demo's or a test's own.
package seed

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
)

// Repository is one that is being filled. After a failure its methods do nothing, and Err says why.
type Repository struct {
	api.Repository
	Client *api.Client
	Err    error
	// Write stores a file under its key in the namespace.
	Write func(key, content string, at time.Time) error

	ctx context.Context // kept, so that a history reads as one short call to a line
}

// Create makes a repository whose default branch is main.
func Create(ctx context.Context, client *api.Client, name, namespace string) *Repository {
	r := &Repository{Client: client, ctx: ctx}
	r.Err = client.Call(ctx, http.MethodPost, "/repositories", nil, map[string]string{"name": name, "storage_namespace": namespace}, nil)
	if r.Err != nil {
		return r
	}
	var all []api.Repository
	all, r.Err = client.Repositories(ctx)
	for _, found := range all {
		if found.Name == name {
			r.Repository = found
		}
	}
	return r
}

// WriteIn is a Write for a namespace that is the given folder.
func WriteIn(folder string) func(key, content string, at time.Time) error {
	return func(key, content string, at time.Time) error {
		path := filepath.Join(folder, key)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			return err
		}
		return os.Chtimes(path, at, at)
	}
}

// Call makes a request under the repository's path.
func (r *Repository) Call(method, path string, query url.Values, in, out any) {
	if r.Err == nil {
		r.Err = r.Client.Call(r.ctx, method, "/repositories/"+r.Name+path, query, in, out)
	}
}

type location struct {
	Address string `json:"physical_address"`
}

// Put stages an object as a direct upload does, which lets it have any mtime. It returns the key of its file.
func (r *Repository) Put(branch, path, content string, at time.Time) string {
	var issued location
	r.Call(http.MethodGet, "/branches/"+branch+"/staging/backing", url.Values{"path": {path}}, nil, &issued)
	if r.Err != nil {
		return ""
	}
	key := issued.Address[strings.LastIndex(issued.Address, "/data/")+1:]
	r.Err = r.Write(key, content, at)
	if r.Err != nil {
		return ""
	}
	r.Call(http.MethodPut, "/branches/"+branch+"/staging/backing", url.Values{"path": {path}}, struct {
		Staging  location `json:"staging"`
		Checksum string   `json:"checksum"`
		Size     int      `json:"size_bytes"`
		Mtime    int64    `json:"mtime"`
	}{location{r.Namespace + "/" + key}, fmt.Sprintf("%.16x", sha256.Sum256([]byte(content))), len(content), at.Unix()}, nil)
	return key
}

// Remove stages deletions.
func (r *Repository) Remove(branch string, paths ...string) {
	if r.Err == nil {
		r.Err = r.DeleteObjects(r.ctx, branch, paths)
	}
}

// CommitAt commits what is staged, and returns the commit's id.
func (r *Repository) CommitAt(branch string, at time.Time) string {
	var made api.Commit
	if r.Err == nil {
		made, r.Err = r.Commit(r.ctx, branch, api.NewCommit{Message: "work on " + branch, Date: at.Unix()})
	}
	return made.ID
}

// Branch creates a branch.
func (r *Repository) Branch(name, source string) {
	r.Call(http.MethodPost, "/branches", nil, api.NewBranch{Name: name, Source: source}, nil)
}

// Drop deletes a branch.
func (r *Repository) Drop(branch string) {
	r.Call(http.MethodDelete, "/branches/"+branch, nil, nil, nil)
}

// Tag creates a tag.
func (r *Repository) Tag(name, ref string) {
	r.Call(http.MethodPost, "/tags", nil, map[string]string{"id": name, "ref": ref}, nil)
}

// Pull opens a pull request into main.
func (r *Repository) Pull(source string) {
	r.Call(http.MethodPost, "/pulls", nil, map[string]string{"title": "t", "source_branch": source, "destination_branch": "main"}, nil)
}

// Protect replaces the patterns of the protected branches.
func (r *Repository) Protect(patterns ...string) {
	rules := make([]map[string]string, len(patterns))
	for i, pattern := range patterns {
		rules[i] = map[string]string{"pattern": pattern}
	}
	r.Call(http.MethodPut, "/settings/branch_protection", nil, rules, nil)
}

// Retain sets the repository's own GC rules.
func (r *Repository) Retain(days int64, branches ...api.GCRule) {
	r.Call(http.MethodPut, "/settings/gc_rules", nil, api.GCRules{DefaultDays: &days, Branches: append([]api.GCRule{}, branches...)}, nil)
}
