package faults

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	history "github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// lakefsServer is the real one if it is on PATH.
func lakefsServer(t *testing.T, w *scenario) (endpoint, root string) {
	if _, err := exec.LookPath("lakefs"); err == nil {
		server := testserver.LakeFS(t)
		w.crashes(t, "lakefs", (*localserver.Server).Kill)
		return server.Endpoint(), server.Root()
	}
	root = t.TempDir()
	server := httptest.NewServer(standin.New(root, testserver.AccessKeyID, testserver.Password, time.Now))
	t.Cleanup(server.Close)
	return server.URL, root
}

// lakefsScenario names main's objects "/PATH", branches "@NAME" and files by their keys.
func lakefsScenario(t *testing.T) *scenario {
	ctx, w, name := t.Context(), &scenario{kind: "lakefs"}, testserver.Name()
	endpoint, root := lakefsServer(t, w)
	w.address = strings.TrimPrefix(endpoint, "http://")
	w.keys = fmt.Sprintf(`endpoint: %s
access_key_id: %s
secret_access_key: %s
repositories: [%s]
storage: {local_root: %q}
objects: [{name: landing, branches: [main], prefix: landing/, older_than: 30d}]
branches: [{name: ci, match: ["ci-*"], max_age: 14d, max_idle: 7d}]
gc: {default_retention: 21d}`, endpoint, testserver.AccessKeyID, testserver.Password, name, root)

	w.changing = regexp.MustCompile(`^(DELETE|POST) .*/(branches|merge)`)
	client := api.New(endpoint, testserver.AccessKeyID, testserver.Password)
	t.Cleanup(func() {
		_ = client.Call(context.WithoutCancel(ctx), http.MethodDelete, "/repositories/"+name, nil, nil, nil) // only to keep a shared server's list short
		client.Close()
	})
	r, namespace := history.Create(ctx, client, name, "local://"+name), filepath.Join(root, name)+"/"
	r.Write = history.WriteIn(namespace)
	fillRepository(w, r)
	must(t, r.Err)
	files, err := blob.Open(ctx, blob.Place{Key: namespace}, blob.Options{})
	must(t, err)

	w.present = func() (names []string, err error) {
		for object, err := range r.Objects(ctx, "main", "") {
			if err != nil {
				return nil, err
			}
			names = append(names, "/"+object.Path)
		}
		for file, err := range files.List(ctx, namespace+"data/") {
			if err != nil {
				return nil, err
			}
			names = append(names, fileName(file, namespace))
		}
		branches, err := r.Branches(ctx)
		for _, branch := range branches {
			names = append(names, "@"+branch.Name)
		}
		return names, err
	}
	w.write = func(path string) ([]string, error) {
		key := r.Put("dev", "stream", path, time.Now())
		r.CommitAt("dev", time.Now())
		return []string{live + key}, r.Err
	}
	w.logged = func(_ audit.Record, item retention.Item) []string {
		return []string{strings.TrimPrefix(string(item.ID), name)}
	}
	return w
}

// fileName tells the writer's files by their age, since the server chooses their keys.
func fileName(file blob.Object, namespace string) string {
	key := strings.TrimPrefix(file.Key, namespace)
	if file.Modified.After(daysAgo(0)) {
		return live + key
	}
	return key
}

func fillRepository(w *scenario, r *history.Repository) {
	for days := 95; days > 0; days -= 20 {
		path := fmt.Sprint("landing/", days)
		w.add(days > 30, "/"+path)
		// The cleanup commit is young, so what it removes stays in storage.
		w.add(false, r.Put("main", path, path, daysAgo(days)))
		// A version of the table stays if it is tagged, or was current within the retention.
		w.add(days > 35 && days != 75, r.Put("main", "table", path, daysAgo(days)))
		head := r.CommitAt("main", daysAgo(days))
		if days == 75 {
			r.Tag("report", head)
		}
		if days != 35 {
			continue
		}
		for _, branch := range []string{"ci-1", "ci-2", "dev"} {
			r.Branch(branch, head)
			w.add(branch != "dev", "@"+branch)
			w.add(false, r.Put(branch, "tmp", branch, daysAgo(34))) // a deleted branch can be restored for a week
			r.CommitAt(branch, daysAgo(34))
		}
	}
	w.add(false, "@main", "/table")
	for i := 0; i < 5 && r.Err == nil; i++ {
		key := fmt.Sprint("data/orphans/lost", i)
		r.Err = r.Write(key, "never committed", daysAgo(50))
		w.add(true, key)
	}
}
