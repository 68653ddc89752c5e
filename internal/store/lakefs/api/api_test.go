package api_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
)

// reply is one canned answer. Status 0 drops the connection.
type reply struct {
	status           int
	body, retryAfter string
}

const (
	emptyPage = `{"pagination": {"has_more": false}, "results": []}`
	secret    = "never-shown"
)

// canned serves one repository, and then the replies in order, the last of them for ever. It counts the requests.
func canned(t *testing.T, replies ...reply) (api.Repository, *atomic.Int64) {
	t.Helper()
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := reply{status: http.StatusOK, body: `{"pagination": {"has_more": false}, "results": [{"id": "repo"}]}`}
		if r.URL.Path != "/api/v1/repositories" {
			answer = replies[min(int(calls.Add(1)), len(replies))-1]
		}
		if answer.status == 0 {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Connection", "close") // or net/http itself would repeat a request
		w.Header().Set("Retry-After", answer.retryAfter)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(answer.status)
		fmt.Fprint(w, answer.body)
	}))
	t.Cleanup(server.Close)
	all, err := api.New(server.URL+"/api/v1/", "key", secret).Repositories(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return all[0], &calls
}

type call func(context.Context, api.Repository) error

func second[T any](_ T, err error) error { return err }

func branches(ctx context.Context, r api.Repository) error { return second(r.Branches(ctx)) }
func dump(ctx context.Context, r api.Repository) error     { return second(r.DumpCommits(ctx)) }
func drop(ctx context.Context, r api.Repository) error     { return r.DeleteBranch(ctx, "b") }
func remove(ctx context.Context, r api.Repository) error {
	return r.DeleteObjects(ctx, "b", []string{"x", "y"})
}

func merge(ctx context.Context, r api.Repository) error {
	return second(r.Merge(ctx, "a", "b", api.NewCommit{}))
}

func TestReplies(t *testing.T) {
	ok := func(body string) reply { return reply{status: http.StatusOK, body: body} }
	more := func(next string) reply {
		return ok(`{"pagination": {"has_more": true, "next_offset": "` + next + `"}, "results": [{"id": "a"}]}`)
	}
	refusal := func(status int, message string) reply {
		return reply{status: status, body: `{"message": "` + message + `"}`}
	}
	const notLakeFS = "not what lakeFS sends"
	for name, c := range map[string]struct {
		call    call
		replies []reply
		calls   int64
		failure string
	}{
		"429 and 503 are tried again":     {branches, []reply{{status: 429}, {status: 503}, ok(emptyPage)}, 3, ""},
		"a write is too":                  {remove, []reply{{status: 503}, {status: 429}, ok(`{"errors": []}`)}, 3, ""},
		"a lost read is repeated":         {branches, []reply{{}, {status: 502}, ok(emptyPage)}, 3, ""},
		"but not for ever":                {branches, []reply{{}}, 4, "cannot reach lakeFS"},
		"a lost write is not":             {drop, []reply{{}}, 1, "cannot reach lakeFS"},
		"a merge is never repeated":       {merge, []reply{{status: 503}}, 1, "503"},
		"a wrong key":                     {branches, []reply{refusal(401, "error authenticating request")}, 1, "the access key is wrong"},
		"a redirect is not followed":      {remove, []reply{{status: 302}}, 1, "redirect"},
		"200 with failed deletions":       {remove, []reply{ok(`{"errors": [{"status_code": 403, "message": "protected"}]}`)}, 1, "refused 1 of 2 deletions, the first with 403 protected"},
		"200 with an error for a listing": {branches, []reply{refusal(200, "overloaded")}, 1, "overloaded"},
		"200 with a login page":           {branches, []reply{ok("<html>" + secret)}, 1, notLakeFS},
		"200 with two bodies":             {branches, []reply{ok(emptyPage + `{"message": "failed"}`)}, 1, notLakeFS},
		"200 with no merge":               {merge, []reply{ok(`{"reference": ""}`)}, 1, notLakeFS},
		"a later page fails":              {branches, []reply{more("a"), refusal(500, "broken")}, 2, "500 broken"},
		"more, from nowhere":              {branches, []reply{more("")}, 1, "no usable place"},
		"more, from the same place":       {branches, []reply{more("a")}, 2, "no usable place"},
		"more, from a garbled name":       {branches, []reply{more(`a\ufffd`)}, 1, "no usable place"},
		"a branch that is gone":           {drop, []reply{refusal(404, "branch not found")}, 1, ""},
		"a repository that is gone":       {drop, []reply{refusal(404, "repository not found")}, 1, "repository not found"},
		"a dump takes a while":            {dump, []reply{ok(`{"id": "t"}`), ok(`{"id": "t"}`), ok(`{"done": true, "refs": {"commits_meta_range_id": "m"}}`)}, 3, ""},
		"a dump fails with 200":           {dump, []reply{ok(`{"id": "t"}`), ok(`{"id": "t", "done": true, "error": "disk full"}`)}, 2, "disk full"},
		"a dump has no result":            {dump, []reply{ok(`{"id": "t"}`), ok(`{"id": "t", "done": true}`)}, 2, "no result"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, calls := canned(t, c.replies...)
			err := c.call(t.Context(), r)
			text := fmt.Sprint(err)
			if (err == nil) != (c.failure == "") || !strings.Contains(text, c.failure) || strings.Contains(text, secret) || calls.Load() != c.calls {
				t.Errorf("after %d requests the error is %v; expected %d and %q", calls.Load(), err, c.calls, c.failure)
			}
		})
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	t.Parallel()
	r, _ := canned(t, reply{status: 429, retryAfter: "1"}, reply{status: 200, body: emptyPage})
	start := time.Now()
	if err := branches(t.Context(), r); err != nil || time.Since(start) < time.Second {
		t.Errorf("after %s: %v", time.Since(start), err)
	}
}

func TestBackOffEndsWithTheContext(t *testing.T) {
	t.Parallel()
	r, _ := canned(t, reply{status: 503, retryAfter: "3600"})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := branches(ctx, r); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the error is %v", err)
	}
}

func TestPaging(t *testing.T) {
	t.Parallel()
	var listings atomic.Int64
	lake := standin.New(t.TempDir(), "key", secret, time.Now)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if strings.HasSuffix(r.URL.Path, "/ls") {
			listings.Add(1)
			query.Set("amount", "3")
			r.URL.RawQuery = query.Encode()
		}
		lake.ServeHTTP(w, r)
	}))
	defer server.Close()
	r := seed.Create(t.Context(), api.New(server.URL, "key", secret), "repo", "local://repo")
	r.Write = func(string, string, time.Time) error { return nil }
	paths := []string{"a", "a b", "a&b=c", "a+b", "a/", "a/%2F", "a/b", "b#", "b?", "c", "d", "e", "f", "g", "ü", "üü", "日本"}
	for _, path := range paths {
		r.Put("main", path, path, time.Now())
	}
	var listed []string
	for o, err := range r.Objects(t.Context(), "main", "") {
		listed, r.Err = append(listed, o.Path), errors.Join(r.Err, err)
	}
	if r.Err != nil || !slices.Equal(listed, paths) || listings.Swap(0) != 6 {
		t.Fatalf("the listing is %q (%v)", listed, r.Err)
	}
	for _, c := range []struct {
		asked    []string
		requests int64
	}{{paths, 6}, {[]string{"a", "a!", "üü", "日", "日本", "日本語"}, 2}} {
		cursor := r.Cursor("main")
		for _, path := range c.asked {
			if o, err := cursor.At(t.Context(), path); err != nil || (o.Path == path) != slices.Contains(paths, path) {
				t.Errorf("at %q is %q (%v)", path, o.Path, err)
			}
		}
		requests := listings.Swap(0)
		if requests != c.requests {
			t.Errorf("looking up %q took %d requests", c.asked, requests)
		}
	}
}
