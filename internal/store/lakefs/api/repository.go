package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/keeptil/keeptil/internal/httpjson"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Repository is a repository, and the way to its calls.
type Repository struct {
	Name          string `json:"id"`
	Created       int64  `json:"creation_date"`
	DefaultBranch string `json:"default_branch"`
	Namespace     string `json:"storage_namespace"`
	ReadOnly      bool   `json:"read_only"`

	client *Client
}

// Repositories lists all that the key may see.
func (c *Client) Repositories(ctx context.Context) ([]Repository, error) {
	all, err := storekit.Collect(list[Repository](ctx, c, "/repositories", nil))
	for i := range all {
		all[i].client = c
	}
	return all, err
}

// InstallationID returns the server's own id, or nothing if it does not tell.
func (c *Client) InstallationID(ctx context.Context) (string, error) {
	var reply struct {
		ID string `json:"installation_id"`
	}
	err := c.get(ctx, "/usage-report/summary", nil, &reply)
	if httpjson.Refused(err, http.StatusNotFound, "") || httpjson.Refused(err, http.StatusNotImplemented, "") {
		return "", nil
	}
	return reply.ID, err
}

func (r Repository) path(parts ...string) string {
	path := "/repositories/" + url.PathEscape(r.Name)
	for _, part := range parts {
		path += "/" + url.PathEscape(part)
	}
	return path
}

// GCRules are a repository's own retention rules.
type GCRules struct {
	DefaultDays *int64   `json:"default_retention_days"`
	Branches    []GCRule `json:"branches"`
}

// GCRule is the retention of one branch.
type GCRule struct {
	Branch string `json:"branch_id"`
	Days   int64  `json:"retention_days"`
}

// Complete implements httpjson.Checked.
func (g *GCRules) Complete() bool { return g.DefaultDays != nil }

// GCRules returns nil when the repository has none.
func (r Repository) GCRules(ctx context.Context) (*GCRules, error) {
	var rules GCRules
	err := r.client.get(ctx, r.path("settings", "gc_rules"), nil, &rules)
	if httpjson.Refused(err, http.StatusNotFound, "") {
		return nil, nil
	}
	return &rules, err
}

// Protection returns the patterns of the protected branches.
func (r Repository) Protection(ctx context.Context) ([]string, error) {
	var rules []struct {
		Pattern string `json:"pattern"`
	}
	err := r.client.get(ctx, r.path("settings", "branch_protection"), nil, &rules)
	patterns := make([]string, len(rules))
	for i, rule := range rules {
		patterns[i] = rule.Pattern
	}
	return patterns, err
}

// PullSources returns the branches that open pull requests come from, each with the id of one such request.
func (r Repository) PullSources(ctx context.Context) (map[string]string, error) {
	type pull struct {
		ID     string `json:"id"`
		Source string `json:"source_branch"`
	}
	sources := map[string]string{}
	for p, err := range list[pull](ctx, r.client, r.path("pulls"), url.Values{"status": {"open"}}) {
		if err != nil {
			return nil, err
		}
		sources[p.Source] = p.ID
	}
	return sources, nil
}

// Metadata returns the repository's metadata.
func (r Repository) Metadata(ctx context.Context) (metadata map[string]string, err error) {
	err = r.client.get(ctx, r.path("metadata"), nil, &metadata)
	return metadata, err
}

// SetMetadata sets some keys, and leaves the others.
func (r Repository) SetMetadata(ctx context.Context, values map[string]string) error {
	return r.client.Call(ctx, http.MethodPost, r.path("metadata"), nil, map[string]map[string]string{"metadata": values}, nil)
}

// DeleteMetadata removes some keys.
func (r Repository) DeleteMetadata(ctx context.Context, keys ...string) error {
	return r.client.Call(ctx, http.MethodDelete, r.path("metadata"), nil, map[string][]string{"keys": keys}, nil)
}

// MetaRangeLocation returns where a metarange is, relative to the namespace.
func (r Repository) MetaRangeLocation(ctx context.Context, id string) (string, error) {
	var reply struct {
		Location string `json:"location"`
	}
	err := r.client.get(ctx, r.path("metadata", "meta_range", id), nil, &reply)
	return reply.Location, err
}

// RangeFile returns the file of a "meta_range" or a "range".
func (r Repository) RangeFile(ctx context.Context, kind, id string) (file []byte, err error) {
	err = r.client.get(ctx, r.path("metadata", "object", kind, id), nil, &file)
	return file, err
}

const dumpTimeout = 2 * time.Hour

var errDumpRunning = errors.New("lakeFS is still listing the commits")

var untilDumped = retry.Policy{
	While: func(err error) bool { return errors.Is(err, errDumpRunning) },
	First: 5 * time.Millisecond, Longest: time.Second, Within: dumpTimeout,
}

// DumpCommits has the server write all commits to a metarange, and returns its id.
// It is the only way to learn of commits that no ref leads to.
func (r Repository) DumpCommits(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, dumpTimeout)
	defer cancel()
	var task struct {
		ID    string `json:"id"`
		Done  bool   `json:"done"`
		Error string `json:"error"`
		Refs  struct {
			Commits string `json:"commits_meta_range_id"`
		} `json:"refs"`
	}
	if err := r.client.Call(ctx, http.MethodPost, r.path("dump"), nil, nil, &task); err != nil {
		return "", err
	}
	query := url.Values{"task_id": {task.ID}}
	return retry.Value(ctx, untilDumped, func() (string, error) {
		task.ID = ""
		switch err := r.client.get(ctx, r.path("dump"), query, &task); {
		case err != nil:
			return "", err
		case task.Error != "":
			return "", fmt.Errorf("lakeFS could not list the commits: %s", task.Error)
		case task.Done && task.Refs.Commits != "":
			return task.Refs.Commits, nil
		case task.Done || task.ID == "":
			return "", errors.New("lakeFS could not list the commits: its dump has no result")
		}
		return "", errDumpRunning
	})
}
