package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/cli"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
)

const daysInWeek = 7

// lakeWeek is the repository of lakefs-mark, in use from one Monday to the next.
type lakeWeek struct {
	realLake
	t *testing.T
	// monday is the noon of day 0.
	monday time.Time
	// retained are the commits that outlast the week, and expiring has one for each of days 1 to 7.
	retained, expiring []string
	onMain             []int
	// staged has the keys of the staged files, by branch and then by path.
	staged map[string]map[string]string
}

func (w *lakeWeek) noon(day int) time.Time { return w.monday.AddDate(0, 0, day) }

func newLakeWeek(t *testing.T, name, gcKeys string) *lakeWeek {
	const week = daysInWeek * retention.Day
	w := &lakeWeek{t: t, monday: time.Now().UTC().Truncate(week).Add(week + 12*time.Hour), staged: map[string]map[string]string{}}
	w.realLake = newRealLake(t, name, loadOfMark(t), gcKeys)
	w.Write = seed.WriteIn(w.folder)
	// Each has a load that no other has. It expires 21 days after the next is made, in the morning before that day's run.
	made := func(day int) time.Time { return w.noon(day - 21).Add(-time.Hour) }
	for day := range daysInWeek {
		load := []int{markCommits + daysInWeek + day}
		w.store(load, true)
		w.expiring = append(w.expiring, w.commit("main", load, made(day)))
	}
	w.retained, w.onMain = w.branchOut(made(daysInWeek))

	// A job that ran twice has left an upload that no diff shows.
	w.Branch("rerun", "main")
	w.Put("rerun", "output", "the same", w.noon(-40))
	w.retained = append(w.retained, w.CommitAt("rerun", made(daysInWeek)))
	w.staged["rerun"] = map[string]string{"output": w.Put("rerun", "output", "the same", w.noon(-39))}
	return w
}

// work commits a load to main, stages as many files on a branch, and drops those that were staged two days before.
func (w *lakeWeek) work(day int) {
	if day > 0 {
		w.onMain = append(w.onMain, markCommits+day-1)
		w.store(w.onMain[len(w.onMain)-1:], false)
		w.retained = append(w.retained, w.commit("main", w.onMain, w.noon(day).Add(-time.Hour)))
	}
	branch := func(day int) string { return fmt.Sprint("feature-", 10*(day+2)) }
	w.staged[branch(day)] = map[string]string{}
	for n := range w.perLoad {
		path := fmt.Sprintf("scratch/part-%05d", n)
		w.staged[branch(day)][path] = w.Put(branch(day), path, "draft", w.noon(day).Add(-time.Hour))
	}
	w.Remove(branch(day-2), slices.Collect(maps.Keys(w.staged[branch(day-2)]))...)
	delete(w.staged, branch(day-2))
	must(w.t, w.Err)
}

// applyOn runs `keeptil apply` in this process, since the binary's clock cannot be set. A proxy makes the server's clock agree.
func (w *lakeWeek) applyOn(day int) (c cost, done int) {
	shift := time.Until(w.noon(day))
	clock := func() time.Time { return time.Now().Add(shift) }
	server, err := url.Parse(w.endpoint)
	must(w.t, err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: api.Parallel}
	proxy.ModifyResponse = func(reply *http.Response) error {
		reply.Header.Set("Date", clock().UTC().Format(http.TimeFormat))
		return nil
	}
	front := httptest.NewServer(proxy)
	defer front.Close()
	w.t.Setenv(endpointVariable, front.URL)
	defer w.t.Setenv(endpointVariable, w.endpoint)

	var output, messages bytes.Buffer
	args := []string{"apply", "--yes", "--json", "-f", filepath.Join(w.dir, "keeptil.yaml")}
	c = timed(func() {
		if cli.Run(w.t.Context(), cli.Process{Args: args, Stdin: strings.NewReader(""), Stdout: &output, Stderr: &messages, Clock: clock}) != 0 {
			w.t.Fatalf("apply on day %d: %s%s", day, &messages, &output)
		}
	})
	var report engine.Report
	must(w.t, json.Unmarshal(output.Bytes(), &report))
	return c, int(report.Rules[0].Done.Items)
}

// run has an untimed run on day 0, which stands for the week before, and then seven that are timed.
func (w *lakeWeek) run(job string) {
	var marks, runs, baseline cost
	var deleted, left int
	w.work(0)
	w.applyOn(0)
	for day := 1; day <= daysInWeek; day++ {
		w.work(day)
		var live map[string]bool
		baseline.wall += timed(func() { live = w.listCommits(w.t, slices.Concat(w.retained, w.expiring[day:])) }).wall
		for _, keys := range w.staged {
			for _, key := range keys {
				live[key] = true
			}
		}
		mark, rule := w.plan("--as-of", w.noon(day).Format(time.RFC3339))
		marks = cost{wall: marks.wall + mark.wall, cpu: marks.cpu + mark.cpu, peak: max(marks.peak, mark.peak)}
		run, done := w.applyOn(day)
		runs.wall += run.wall
		deleted += done
		w.t.Logf("day %d: the mark took %s (%s CPU), and the run %s to delete %d files", day, lasting(mark.wall), lasting(mark.cpu), lasting(run.wall), done)

		stored := w.stored()
		left = len(slices.DeleteFunc(slices.Clone(stored), func(key string) bool { return live[key] }))
		same(w.t, fmt.Sprintf("live files in storage on day %d", day), len(stored)-left, len(live))
		same(w.t, fmt.Sprintf("files that the mark of day %d found due", day), int(rule.Due.Items), done)
	}
	same(w.t, "unused files left at the end of the week", left, 0)
	same(w.t, "files deleted in the week", deleted, (2*daysInWeek-1)*w.perLoad)
	w.verifyLog()
	printRow(job, marks, baseline.of("Listing each retained commit through the API, each day"), speed(marks, baseline, 10),
		fmt.Sprintf("the seven whole runs, which mark again and delete, %s: %.2fx its speed", lasting(runs.wall), ratio(baseline.wall, runs.wall)))
}

func TestLakeFS_week(t *testing.T) {
	newLakeWeek(t, "lakefs-week", "").run("lakeFS: seven daily marks, with staged and abandoned files and commits that expire")
}

func TestLakeFS_week_every(t *testing.T) {
	newLakeWeek(t, "lakefs-week-every", "every: 7d").run("lakeFS: the same week with `every: 7d`")
}
