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
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	history "github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// lakefsServer is the real one if it is on PATH.
func lakefsServer(w *scenario) (endpoint, root string) {
	if _, err := exec.LookPath("lakefs"); err == nil {
		server := testserver.LakeFS(w.t)
		endpoint, root = server.Endpoint(), server.Root()
	} else {
		root = w.t.TempDir()
		server := httptest.NewServer(standin.New(root, testserver.AccessKeyID, testserver.Password, time.Now))
		w.t.Cleanup(server.Close)
		endpoint = server.URL
	}
	w.isAt(strings.TrimPrefix(endpoint, "http://"), (*localserver.Server).Kill)
	return endpoint, root
}

// lakefsScenario names main's objects "/PATH", branches "@NAME" and files by their keys.
func lakefsScenario(w *scenario) {
	t, ctx, name := w.t, w.ctx(), testserver.Name()
	endpoint, root := lakefsServer(w)
	w.kind = "lakefs"
	w.keys = fmt.Sprintf(`endpoint: %s
access_key_id: %s
secret_access_key: %s
repositories: [%s]
storage: {local_root: %q}`, endpoint, testserver.AccessKeyID, testserver.Password, name, root)
	w.rules = `objects: [{name: landing, branches: [main], prefix: landing/, older_than: 30d}]
branches: [{name: ci, match: ["ci-*"], max_age: 14d, max_idle: 7d}]
gc: {default_retention: 21d}`
	w.hold.patterns = []string{name + "/table", name + "/landing/55"}
	w.changing = regexp.MustCompile(`^(DELETE|POST) .*/(branches|merge)`)
	client := api.New(endpoint, testserver.AccessKeyID, testserver.Password)
	t.Cleanup(func() {
		_ = client.Call(context.WithoutCancel(ctx), http.MethodDelete, "/repositories/"+name, nil, nil, nil) // only to keep a shared server's list short
		client.Close()
	})
	r, namespace := history.Create(ctx, client, name, "local://"+name), filepath.Join(root, name)+"/"
	r.Write = history.WriteIn(namespace)
	fillRepository(w, r)
	var ofPeople []string
	if w.has(erasing) {
		for _, p := range everybody {
			path := fmt.Sprintf("people/%d/photo", p)
			ofPeople = append(ofPeople, "/"+path, r.Put("main", path, p.mark("photo"), daysAgo(2)))
		}
		r.CommitAt("main", daysAgo(2))
		w.people.keys = fmt.Sprintf(`personal: [{match: "%s/people/{user}/*"}]`, name)
		w.people.dump = func() (string, error) { return dumpFiles(namespace + "data") }
	}
	must(t, r.Err)
	files := w.openBucket(blob.Place{Key: namespace}, blob.Options{})
	w.elsewhere = namespace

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
		return without(names, ofPeople), err
	}
	w.write = func(path string) ([]string, error) {
		key := r.Put("dev", "stream", path, time.Now())
		r.CommitAt("dev", time.Now())
		return []string{live + key}, r.Err
	}
	w.logged = func(_ *entry, item retention.Item) []string {
		return []string{strings.TrimPrefix(string(item.ID), name)}
	}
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
	replaced := w.promise("gc", "deleted", 21)
	for days := 95; days > 0; days -= 20 {
		path := fmt.Sprint("landing/", days)
		w.add(days > 30, "/"+path)
		// The cleanup commit is young, so what it removes stays in storage.
		w.add(false, r.Put("main", path, path, daysAgo(days)))
		// A version of the table stays if it is tagged, or was current within the retention.
		version := r.Put("main", "table", path, daysAgo(days))
		isTagged := days == 75 && w.has(paced) // in the other trials the obligation can be met
		w.add(days > 35 && !isTagged, version)
		replaced.covers(days-20, version)
		w.hold.covers = append(w.hold.covers, version)
		head := r.CommitAt("main", daysAgo(days))
		if isTagged {
			r.Tag("report", head)
		}
		if days != 35 {
			continue
		}
		for _, branch := range []string{"ci-1", "ci-2", "dev"} {
			r.Branch(branch, head)
			w.add(branch != "dev", "@"+branch)
			w.add(false, r.Put(branch, "tmp", branch, daysAgo(34))) // a deleted branch can be restored for a week
			// Else the branch would pin what main replaces or removes.
			w.add(false, r.Put(branch, "table", branch, daysAgo(34)))
			r.Remove(branch, "landing/95", "landing/75", "landing/55", "landing/35")
			r.CommitAt(branch, daysAgo(34))
		}
	}
	w.add(false, "@main", "/table")
	w.hold.covers = append(w.hold.covers, "/landing/55")
	for i := 0; i < 5 && r.Err == nil; i++ {
		key := fmt.Sprint("data/orphans/lost", i)
		r.Err = r.Write(key, "never committed", daysAgo(50))
		w.add(true, key)
	}
}
