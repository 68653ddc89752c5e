package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/store/dagster"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/store/redis"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	// workerVariable makes the test program a worker, on the policy that it names.
	workerVariable = "KEEPTIL_TEST_WORKER"
	// killsVariable lists, as KIND/STAGE, where one worker each is killed. tasksVariable is how many tasks a worker does at once.
	killsVariable = "KEEPTIL_TEST_KILLS"
	tasksVariable = "KEEPTIL_TEST_TASKS"
)

var kinds = []config.Kind{dagster.Kind, redis.Kind, jetstream.Kind, lakefs.Kind, ducklake.Kind}

func TestMain(m *testing.M) {
	file := os.Getenv(workerVariable)
	if file == "" {
		testserver.Main(m)
	} else if err := beWorker(file); err != nil {
		panic(err)
	}
}

// withFaults kills the first worker that has acted in a chosen stage, before it has looked or recorded the outcome.
// The first to check an erasure in Redis panics, with a key's name.
func withFaults(kind config.Kind, file string) config.Kind {
	isFirst := func(event string) bool { return os.Mkdir(file+"."+kind.Name+"."+event, 0o700) == nil }
	return storetest.Intercept(kind, func(step storetest.Step) error {
		isChosen := slices.Contains(strings.Split(os.Getenv(killsVariable), ","), kind.Name+"/"+step.Stage)
		if step.Call == storetest.Look && isChosen && isFirst(step.Stage) {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
		if step.Call == storetest.Check && kind.Name == redis.Kind.Name && step.Stage == retention.ErasureRule && isFirst("panicked") {
			panic(personal)
		}
		return nil
	})
}

func beWorker(file string) error {
	faulty := storekit.Map(kinds, func(kind config.Kind) config.Kind { return withFaults(kind, file) })
	load := func() (*policy.Policy, error) { return policy.Load(file, faulty, os.LookupEnv) }
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	p, err := load()
	if err != nil {
		return err
	}
	db, err := state.OpenFor(ctx, p)
	if err != nil {
		return err
	}
	tasks, err := strconv.Atoi(os.Getenv(tasksVariable))
	if err != nil {
		return err
	}
	e := &engine.Engine{Env: session.Env{Policy: p, State: db, Clock: time.Now, Actor: fmt.Sprint("worker", os.Getpid()), Margins: session.DefaultMargins()}}
	return Worker{Cluster: quick(p), Engine: e, Reload: load, Tasks: tasks, OnReady: func() { _ = os.Mkdir("ready", 0o700) }}.Serve(ctx)
}

func quick(p *policy.Policy) *Cluster {
	c := New(p.Engine)
	c.Silence, c.TasksPerHistory = 6*time.Second, 3
	return c
}

// world is a bench on one store of each kind that can be spread.
type world struct {
	*storetest.Bench
	sites map[string]site
	text  string
}

// newWorld takes the makers of its stores, in the order of their names here.
func newWorld(t *testing.T, now time.Time, makers ...func(*testing.T, time.Time) site) world {
	w := world{Bench: storetest.NewBench(t, kinds...), sites: map[string]site{}, text: "version: 1\nschedule: 1h\narchives: {cold: {url: cold}}\nstores:\n"}
	for i, fill := range makers {
		name := []string{storetest.StoreName, "memory", "events", "lake", "warehouse"}[i]
		w.sites[name] = fill(t, now)
		w.text += fmt.Sprintf("  %s: {%s}\n", name, w.sites[name].keys)
	}
	w.Load(w.text)
	return w
}

// onTemporal gives the bench a PostgreSQL state and a task queue of its own, and returns its policy file.
// Stores take turns, so that a worker is killed at the step that a test chose, and in no other store's batch.
func onTemporal(t *testing.T, b *storetest.Bench, text, address string) (*Cluster, string) {
	file := filepath.Join(b.Dir, "keeptil.yaml")
	text += fmt.Sprintf("state: %s\nengine: {temporal: '%s', task_queue: %s, plans: shared, stores_at_once: 1}\n", testserver.Postgres(t).URL(), address, testserver.Name())
	must(t, os.WriteFile(file, []byte(text), 0o600))
	db, err := state.OpenFor(t.Context(), b.Load(text).Policy)
	must(t, err)
	c := quick(b.Policy)
	t.Cleanup(func() {
		c.Close()
		_ = db.Close()
	})
	b.State, b.Workers = db, jobs.Workers{Queue: c}
	return c, file
}

// startWorkers starts two processes, and one more for each of the kills.
func startWorkers(t *testing.T, file, kills string, tasks int) {
	program, err := os.Executable()
	must(t, err)
	env := []string{workerVariable + "=" + file, killsVariable + "=" + kills, tasksVariable + "=" + strconv.Itoa(tasks)}
	for range 2 + len(strings.Split(kills, ",")) {
		dir := t.TempDir()
		worker, err := localserver.Start(t.Context(), localserver.Spec{Program: program, Dir: dir, Env: env, Ready: func(context.Context) error {
			_, err := os.Stat(filepath.Join(dir, "ready"))
			return err
		}})
		must(t, err)
		t.Cleanup(worker.Stop)
	}
}

// applyAndCompare returns the reports of one process and of the workers.
func applyAndCompare(t *testing.T, alone, spread world, c *Cluster, options ...cmp.Option) (want, got *engine.Report) {
	want, got = alone.MustApply(), spread.MustApply()
	diff := cmp.Diff(want.Rules, got.Rules, options...)
	if diff != "" {
		t.Errorf("the reports differ (-one process +workers):\n%s", diff)
	}
	for name, site := range alone.sites {
		var done int64
		for _, rule := range want.RulesOf(name) {
			done += rule.Done.Items
		}
		diff := cmp.Diff(site.left(), spread.sites[name].left())
		if diff != "" || done == 0 {
			t.Errorf("%s had %d items done, and differs (-one process +workers):\n%s", name, done, diff)
		}
	}
	checkLog(t, spread.Records(), got)
	checkHistories(t, c)
	if left, err := os.ReadDir(filepath.Join(spread.Dir, "shared", "keeptil-jobs")); len(left) > 0 || err != nil {
		t.Errorf("left behind are %v (%v)", left, err)
	}
	return want, got
}

func TestThreeWorkersOfWhichOneIsKilledDoWhatOneProcessDoes(t *testing.T) {
	address, now := testserver.Temporal(t), time.Now()
	alone := newWorld(t, now, dagsterSite, redisSite, jetstreamSite, lakefsSite)
	spread := newWorld(t, now, dagsterSite, redisSite, jetstreamSite, lakefsSite)
	c, file := onTemporal(t, spread.Bench, spread.text, address)
	startWorkers(t, file, "dagster/event_logs", 2)
	alone.Hold("case", "run/"+personal+"1")
	spread.Hold("case", "run/"+personal+"1")

	want, got := applyAndCompare(t, alone, spread, c)
	censuses := func(w world, report *engine.Report) map[string]string {
		memos, err := w.State.Memos(report.Stores[1].Identity).Load(t.Context(), "census/")
		must(t, err)
		return memos
	}
	wholeCount := censuses(alone, want)
	if len(wholeCount) == 0 || !cmp.Equal(wholeCount, censuses(spread, got)) {
		t.Error("the nodes' censuses do not add up to the cluster's")
	}
	if !strings.Contains(spread.Output.String(), `"topic":"reclaimed"`) {
		t.Error("no space was given back")
	}
}

// checkLog takes records that have verified.
func checkLog(t *testing.T, records []audit.Record, report *engine.Report) {
	open, workers, done, settled := map[int64]bool{}, map[string]bool{}, map[string]int64{}, 0
	for _, r := range records {
		if r.Run != report.Run {
			continue
		}
		if r.Type == audit.Intent {
			open[r.Seq], workers[r.Facts["worker"]] = true, true
		}
		if r.Type == audit.Outcome {
			done[r.Rule] += r.Done.Items
			if r.Intent != nil {
				delete(open, *r.Intent)
			}
			if r.Settled && r.Done.Items > 0 {
				settled++
			}
		}
	}
	if len(open) > 0 || len(workers) < 2 || workers[""] || settled == 0 {
		t.Errorf("the log has the open intents %v, the workers %v and %d settled batches", open, workers, settled)
	}
	for _, rule := range report.Rules {
		if done[rule.Rule] != rule.Done.Items {
			t.Errorf("the log has %d done by %s, and the report %d", done[rule.Rule], rule.Rule, rule.Done.Items)
		}
	}
}

func checkHistories(t *testing.T, c *Cluster) {
	list, err := c.client.ListWorkflow(t.Context(), &workflowservice.ListWorkflowExecutionsRequest{Query: "TaskQueue = '" + c.Config.TaskQueue + "'"})
	must(t, err)
	seen := map[enums.EventType]int{}
	for _, run := range list.Executions {
		tasks := 0
		for history := c.client.GetWorkflowHistory(t.Context(), run.Execution.WorkflowId, run.Execution.RunId, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); history.HasNext(); {
			event, err := history.Next()
			must(t, err)
			raw, err := event.Marshal()
			must(t, err)
			text := string(raw)
			if strings.Contains(text, personal) || strings.Contains(text, testserver.Password) || len(text) > 2000 {
				t.Errorf("a history has %v", event)
			}
			seen[event.EventType]++
			if event.EventType == enums.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED {
				tasks++
			}
		}
		if tasks > c.TasksPerHistory {
			t.Errorf("%s has %d tasks", run.Execution.WorkflowId, tasks)
		}
	}
	if seen[enums.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW] == 0 || seen[enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_COMPLETED] == 0 {
		t.Errorf("the histories have %v", seen)
	}
}

func TestWithNoWorkerOrNoServerNothingIsDeleted(t *testing.T) {
	for address, want := range map[string]string{testserver.Temporal(t): "no worker has polled", localserver.Host + ":" + testserver.FreePort(t): "the Temporal server at"} {
		site, b := dagsterSite(t, time.Now()), storetest.NewBench(t, kinds...)
		before := site.left()
		c, _ := onTemporal(t, b, "version: 1\nstores: {logs: {"+site.keys+"}}\n", address)
		c.Patience = 2 * time.Second
		store := b.Try(engine.ApplyRequest{}).Stores[0]
		if !strings.Contains(store.Error, want) || !cmp.Equal(before, site.left()) {
			t.Errorf("the store is %+v", store)
		}
	}
}

func TestThePolicyNamesWhatTemporalLacks(t *testing.T) {
	const postgres = "state: postgres://127.0.0.1/x\n"
	for keys, want := range map[string]string{
		"engine: {temporal: 'h:1', plans: p}":                                "must be a postgres:// URL",
		postgres + "engine: {temporal: 'h:1'}":                               "engine.plans: is required",
		postgres + "engine: {temporal: 'http://h:1', plans: p}":              "HOST:PORT",
		postgres + "engine: {plans: p}":                                      "engine.temporal: is required",
		postgres + "engine: {temporal: 'h:1', plans: p, tls: {key_file: k}}": "cert_file and key_file go together",
		postgres + "engine: {temporal: 'h:1', plans: p, tls: {cert_file: c, key_file: '-----BEGIN PRIVATE KEY-----'}}": "not what is in it",
		"engine: {stores_at_once: 0}": "at least 1",
	} {
		_, err := storetest.NewBench(t, kinds...).Parse("version: 1\nstores: {s: {kind: dagster, home: h}}\n" + keys)
		if problems, _ := errors.AsType[config.Problems](err); len(problems) != 1 || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", keys, err)
		}
	}
}
