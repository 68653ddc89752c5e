package standin_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// notReplayed are the recordings of what the stand-in does not do. It must match all the others.
var notReplayed = map[string][]int{
	"keeptil never makes this call":          {1, 2, 3, 4, 26, 36, 44, 49, 52, 54, 69, 83},
	"the recording lacks the file's bytes":   {48},
	"keeptil does without the server's GC":   {35, 40, 41, 42, 43, 81, 86, 93, 94},
	"the stand-in runs no hooks":             {89, 90, 91},
	"the stand-in's blockstore is not on S3": {97, 98, 99, 100, 101, 102, 103},
}

// unread are the fields of the real replies that keeptil does not read, and that the stand-in may leave out.
var unread = []string{
	"storage_id", "committer", "generation", "message", "checksum", "content_type", "metadata", "size_bytes", "right", "presigned_url",
	"title", "author", "creation_date", "destination_branch", "update_time", "branches_meta_range_id", "tags_meta_range_id",
}

type recording struct {
	Request struct {
		Method, URL string
		Body        json.RawMessage
	}
	Status int
	Body   any
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestContract(t *testing.T) {
	files := must(filepath.Glob(testserver.Fixture(t, "fixtures/lakefs/api") + "/*.json"))
	var now atomic.Int64
	now.Store(1798217310)
	root := t.TempDir()
	server := httptest.NewServer(standin.New(root, "key", "secret", func() time.Time { return time.Unix(now.Load(), 0) }))
	defer server.Close()
	r := seed.Create(t.Context(), api.New(server.URL, "key", "secret"), "apidemo", "local://apidemo")
	r.Write = seed.WriteIn(filepath.Join(root, "apidemo"))
	steps, ids := unrecordedSteps(r, filepath.Join(root, "apidemo"), &now), names{}
	for i, file := range files {
		number := i + 1
		step := steps[number]
		if step != nil {
			step()
			if r.Err != nil {
				t.Fatalf("before %s: %v", file, r.Err)
			}
		}
		if isLeftOut(number) {
			continue
		}
		var want recording
		must(want, json.Unmarshal(must(os.ReadFile(file)), &want))
		body, secret := ids.ours(string(want.Request.Body)), "secret"
		switch number {
		case 5:
			secret = "wrong"
		case 58:
			body = `{"paths": [` + strings.Repeat(`"a",`, api.MaxPage) + `"a"]}`
		}
		request := must(http.NewRequestWithContext(t.Context(), want.Request.Method, server.URL+ids.ours(want.Request.URL), strings.NewReader(body)))
		request.SetBasicAuth("key", secret)
		status, got := send(t, request)
		difference := ids.compare("", want.Body, got)
		if status != want.Status || difference != "" {
			t.Errorf("%s: status %d, recorded %d; %s", filepath.Base(file), status, want.Status, difference)
		}
	}
	if len(files) != 103 {
		t.Errorf("there are %d recordings, so the steps between them need another look", len(files))
	}
}

func isLeftOut(number int) bool {
	for _, numbers := range notReplayed {
		if slices.Contains(numbers, number) {
			return true
		}
	}
	return false
}

func send(t *testing.T, request *http.Request) (status int, body any) {
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text := must(io.ReadAll(reply.Body))
	if len(bytes.TrimSpace(text)) > 0 && json.Unmarshal(text, &body) != nil {
		body = string(text)
	}
	return reply.StatusCode, body
}

// unrecordedSteps are the writes that came before each recording, by its number.
func unrecordedSteps(r *seed.Repository, namespace string, now *atomic.Int64) map[int]func() {
	old, recent, keys := time.Unix(1793897310, 0), time.Unix(1798130910, 0), map[string]string{}
	put := func(path string, at time.Time) { keys[path] = r.Put("main", path, path+" v7\n", at) }
	collect := func(path string) { r.Err = cmp.Or(r.Err, os.Remove(filepath.Join(namespace, keys[path]))) }
	return map[int]func(){
		1: func() {
			for _, path := range strings.Fields("logs/0 logs/1 logs/2 logs/3 logs/4 logs/5 keep/a") {
				put(path, old)
			}
			r.Tag("v1", r.CommitAt("main", old))
			put("keep/b", recent)
			r.CommitAt("main", recent)
			r.Branch("dev", "main")
			r.Call(http.MethodPost, "/branches", nil, api.NewBranch{Name: "hid", Source: "main", Hidden: true}, nil)
			r.Remove("dev", "keep/a")
			r.Put("dev", "new.txt", "new.txt v1\n", recent)
		},
		64: func() { r.Put("main", "logs/0", "other content", recent) },
		66: func() {
			r.Remove("main", "logs/1", "logs/3")
			r.CommitAt("main", recent)
			put("logs/1", recent) // the same content again, committed
			r.CommitAt("main", recent)
			put("logs/2", recent) // and only staged
			r.Branch("prot1", "main")
		},
		73: func() { now.Store(1798217320) },
		82: func() { collect("logs/3") },
		86: func() {
			r.Protect()
			put("keep/a", recent)
			collect("keep/a")
		},
		92: func() { now.Store(1798217328) },
	}
}

// names pairs the ids and addresses that the real server made up with the stand-in's. Each pair holds for good.
type names map[string]string

var madeUp = regexp.MustCompile(`^([0-9a-f]{64}|[0-9a-v]{20}|DR[\w-]{20}|local:///.*/apidemo/data/.*)$`)

func (n names) ours(text string) string {
	for recorded, ours := range n {
		text = strings.ReplaceAll(text, recorded, ours)
	}
	return text
}

// compare describes the first difference, if any.
func (n names) compare(field string, want, got any) string {
	differs := fmt.Sprintf("%q is %v, recorded as %v", field, got, want)
	switch want := want.(type) {
	case map[string]any:
		got, isObject := got.(map[string]any)
		for key, value := range want {
			if _, given := got[key]; given || !slices.Contains(unread, key) {
				difference := n.compare(key, value, got[key])
				if difference != "" {
					return difference
				}
			}
		}
		for key := range got {
			if _, recorded := want[key]; !recorded {
				return differs
			}
		}
		if isObject {
			return ""
		}
	case []any:
		if got, isList := got.([]any); isList && len(got) == len(want) {
			difference := ""
			for i := range want {
				difference = cmp.Or(difference, n.compare(field, want[i], got[i]))
			}
			return difference
		}
	case string:
		got, _ := got.(string)
		if madeUp.MatchString(want) && madeUp.MatchString(got) && n[want] == "" {
			n[want] = got
		}
		if n.ours(want) == got || field == "message" && got != "" && strings.Contains(want, got) {
			return ""
		}
	default:
		if want == got {
			return ""
		}
	}
	return differs
}
