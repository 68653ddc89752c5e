package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const lakePolicy = `stores:
  lake: {kind: lakefs, endpoint: %q, access_key_id: %s, secret_access_key: %s, repositories: [bench], storage: {%s}, gc: {default_retention: 21d}}`

// realLake is a repository on the real server, whose commits are given their range files.
type realLake struct {
	*seed.Repository
	*lakeFiles
	*project
}

func newRealLake(t *testing.T, name string, perLoad int) realLake {
	server := testserver.LakeFS(t)
	client := api.New(server.Endpoint(), server.Key, server.Secret)
	t.Cleanup(client.Close)
	r := seed.Create(t.Context(), client, "bench", "local://bench")
	must(t, r.Err)
	return realLake{r, newLakeFiles(t, filepath.Join(server.Root(), "bench"), perLoad),
		newProject(t, name, lakePolicy, server.Endpoint(), server.Key, server.Secret, fmt.Sprintf("local_root: %q", server.Root()))}
}

func (l realLake) commit(branch string, loads []int, daysAgo int) (id string) {
	var made api.Commit
	l.Call(http.MethodPost, "/branches/"+branch+"/commits", url.Values{"source_metarange": {l.tree(loads)}},
		api.NewCommit{Message: "load", Date: time.Now().AddDate(0, 0, -daysAgo).Unix()}, &made)
	must(l.project.t, l.Err)
	return made.ID
}

// plan measures one `keeptil plan`, and returns the counts of its one rule.
func (p *project) plan() (cost, *engine.RuleReport) {
	var output bytes.Buffer
	cmd := p.command("plan", "--json", "--out", "saved.plan")
	cmd.Stdout = &output
	c := measure(p.t, cmd)
	var report engine.Report
	must(p.t, json.Unmarshal(output.Bytes(), &report))
	return c, report.Rules[0]
}

// requireDue compares the items of the last plan with the given ones, which are in order.
func (p *project) requireDue(keys []string) {
	plan, err := engine.OpenPlan(filepath.Join(p.dir, "saved.plan"))
	must(p.t, err)
	defer plan.Close()
	var due []string
	must(p.t, plan.Each(func(e engine.Entry) error {
		due = append(due, string(e.ID)+e.Reason)
		return nil
	}))
	same(p.t, fmt.Sprintf("whether the plan's %d files are the %d unused ones", len(due), len(keys)), slices.Equal(due, keys), true)
}

// listCommits gathers the keys of the commits' files through the API, with as many requests at once as keeptil makes.
func (l realLake) listCommits(t *testing.T, commits []string) map[string]bool {
	live := map[string]bool{}
	var lock sync.Mutex
	var group errgroup.Group
	group.SetLimit(api.Parallel)
	for _, commit := range commits {
		group.Go(func() error {
			for o, err := range l.Objects(t.Context(), commit, "") {
				if err != nil {
					return err
				}
				lock.Lock()
				live[o.Address[strings.LastIndex(o.Address, "/data/")+1:]] = true
				lock.Unlock()
			}
			return nil
		})
	}
	must(t, group.Wait())
	return live
}

// stored lists the keys under data/, in order.
func (l *lakeFiles) stored() (keys []string) {
	must(l.t, fs.WalkDir(os.DirFS(l.folder), "data", func(key string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			keys = append(keys, key)
		}
		return err
	}))
	return keys
}

// TestLakeFS_mark has each commit add one load. 99 branches start at even steps along main, and have one commit each.
func TestLakeFS_mark(t *testing.T) {
	const commits, branches, onMain = 250, 100, 151
	perLoad := max(scaled(t, 100_000)/commits, 1)
	l := newRealLake(t, "lakefs-mark", perLoad)
	var loads []int
	var retained []string
	for load := range onMain {
		loads = append(loads, load)
		retained = append(retained, l.commit("main", loads, 10))
		made := len(retained) - len(loads)
		if made < (load+1)*(branches-1)/onMain {
			branch := fmt.Sprint("feature-", made)
			l.Branch(branch, "main")
			retained = append(retained, l.commit(branch, append(slices.Clone(loads), onMain+made), 10))
		}
	}
	same(t, "commits", len(retained), commits)
	for load := onMain; load < commits; load++ {
		loads = append(loads, load)
	}
	l.store(loads, true)

	var live map[string]bool
	baseline := timed(func() { live = l.listCommits(t, retained) })
	row := func(job string, result func(cost) string) {
		ours, rule := l.plan()
		stored := l.stored()
		same(t, "files that the plan covers", int(rule.Covered), len(stored))
		l.requireDue(slices.DeleteFunc(stored, func(key string) bool { return live[key] }))
		printRow(job, ours, baseline.of("Listing each retained commit through the API"), result(ours))
	}
	row(fmt.Sprintf("lakeFS: mark %s committed objects, in %d commits on %d branches", count(len(live)), commits, branches),
		func(ours cost) string { return speed(ours, baseline, 20) })
	l.store([]int{commits}, true)
	row(fmt.Sprintf("lakeFS: the same with %s files that no commit has, so that each branch is listed too", count(perLoad)),
		func(ours cost) string {
			return fmt.Sprintf("%.2fx its speed (no target: the baseline reads nothing staged)", ratio(baseline.wall, ours.wall))
		})
}

// listAndDelete reads each file's size and time, as any collector must.
const listAndDelete = `find data -type f -printf '%p %s %T@\n' >/dev/null && xargs rm --`

func TestLakeFS_gc(t *testing.T) {
	const loads = 100
	files := scaled(t, 1_000_000)
	l := newRealLake(t, "lakefs-gc", files/loads)
	live, expired := withATenthExpired(loads)
	l.commit("main", slices.Sorted(slices.Values(slices.Concat(live, expired))), 100)
	l.commit("main", live, 50)
	l.store(live, false)
	onGarbage := func(work func()) {
		l.store(expired, true)
		work()
		same(t, "whether just the live files are left", slices.Equal(l.stored(), l.keys(live)), true)
	}
	var baseline, ours cost
	onGarbage(func() {
		cmd := exec.CommandContext(t.Context(), "bash", "-c", listAndDelete)
		cmd.Dir, cmd.Stdin = l.folder, strings.NewReader(strings.Join(l.keys(expired), "\n"))
		baseline = measure(t, cmd)
	})
	onGarbage(func() {
		var done int
		ours, done = l.apply()
		same(t, "files reported as deleted", done, files/10)
	})
	l.verifyLog()
	printRow(fmt.Sprintf("lakeFS: collect a tenth of %s files", count(files)), ours, baseline.of("`find`, and `rm` of the same files"), slowdown(ours, baseline, 2))
}
