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
  lake: {kind: lakefs, endpoint: %q, access_key_id: %s, secret_access_key: %s, repositories: [bench], storage: {%s}, gc: {default_retention: 21d, %s}}`

// endpointVariable lets one policy reach the server by two routes.
const endpointVariable = "KEEPTIL_BENCH_LAKEFS"

// realLake is a repository on the real server, whose commits are given their range files.
type realLake struct {
	*seed.Repository
	*lakeFiles
	*project
	endpoint string
}

func newRealLake(t *testing.T, name string, perLoad int, gcKeys string) realLake {
	server := testserver.LakeFS(t)
	client := api.New(server.Endpoint(), server.Key, server.Secret)
	t.Cleanup(client.Close)
	r := seed.Create(t.Context(), client, "bench", "local://bench")
	must(t, r.Err)
	t.Setenv(endpointVariable, server.Endpoint())
	p := newProject(t, name, lakePolicy, "${"+endpointVariable+"}", server.Key, server.Secret, fmt.Sprintf("local_root: %q", server.Root()), gcKeys)
	return realLake{r, newLakeFiles(t, filepath.Join(server.Root(), "bench"), perLoad), p, server.Endpoint()}
}

func (l realLake) commit(branch string, loads []int, at time.Time) (id string) {
	var made api.Commit
	l.Call(http.MethodPost, "/branches/"+branch+"/commits", url.Values{"source_metarange": {l.tree(loads)}},
		api.NewCommit{Message: "load", Date: at.Unix()}, &made)
	must(l.project.t, l.Err)
	return made.ID
}

func daysAgo(days int) time.Time { return time.Now().AddDate(0, 0, -days) }

// plan measures one `keeptil plan`, and returns the counts of its one rule.
func (p *project) plan(flags ...string) (cost, *engine.RuleReport) {
	var output bytes.Buffer
	cmd := p.command(append([]string{"plan", "--json"}, flags...)...)
	cmd.Stdout = &output
	c := measure(p.t, cmd)
	var report engine.Report
	must(p.t, json.Unmarshal(output.Bytes(), &report))
	return c, report.Rules[0]
}

const savedPlan = "saved.plan"

// requireDue compares the items of savedPlan with the given ones, which are in order.
func (p *project) requireDue(keys []string) {
	plan, err := engine.OpenPlan(filepath.Join(p.dir, savedPlan))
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

const markCommits, markBranches = 250, 100

func loadOfMark(t *testing.T) int { return max(scaled(t, 100_000)/markCommits, 1) }

// branchOut has each commit add one load. 99 branches start at even steps along main, and have one commit each.
func (l realLake) branchOut(at time.Time) (commits []string, onMain []int) {
	const mainCommits = markCommits - (markBranches - 1)
	for load := range mainCommits {
		onMain = append(onMain, load)
		l.store([]int{load}, true)
		commits = append(commits, l.commit("main", onMain, at))
		made := len(commits) - len(onMain)
		if made < (load+1)*(markBranches-1)/mainCommits {
			branch, own := fmt.Sprint("feature-", made), mainCommits+made
			l.Branch(branch, "main")
			l.store([]int{own}, true)
			commits = append(commits, l.commit(branch, append(slices.Clone(onMain), own), at))
		}
	}
	same(l.project.t, "commits", len(commits), markCommits)
	return commits, onMain
}

func TestLakeFS_mark(t *testing.T) {
	l := newRealLake(t, "lakefs-mark", loadOfMark(t), "")
	retained, _ := l.branchOut(daysAgo(10))
	var live map[string]bool
	baseline := timed(func() { live = l.listCommits(t, retained) })
	ours, rule := l.plan("--out", savedPlan)
	stored := l.stored()
	same(t, "files that the plan covers", int(rule.Covered), len(stored))
	l.requireDue(slices.DeleteFunc(stored, func(key string) bool { return live[key] }))
	printRow(fmt.Sprintf("lakeFS: mark %s committed objects, in %d commits on %d branches", count(len(live)), markCommits, markBranches),
		ours, baseline.of("Listing each retained commit through the API"), speed(ours, baseline, 20))
}

// listAndDelete reads each file's size and time, as any collector must.
const listAndDelete = `find data -type f -printf '%p %s %T@\n' >/dev/null && xargs rm --`

func TestLakeFS_gc(t *testing.T) {
	const loads = 100
	files := scaled(t, 1_000_000)
	l := newRealLake(t, "lakefs-gc", files/loads, "")
	live, expired := withATenthExpired(loads)
	l.commit("main", slices.Sorted(slices.Values(slices.Concat(live, expired))), daysAgo(100))
	l.commit("main", live, daysAgo(50))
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
	printRow(fmt.Sprintf("lakeFS: collect a tenth of %s files", count(files)), ours, baseline.of("`find`, and `rm` of the same files"), slowdown(ours, baseline, 2.5))
}
