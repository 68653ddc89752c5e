package everywhere

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/keeptil/keeptil/internal/cluster"
	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// afterThePlan is a queue that does something before any job that acts.
type afterThePlan struct {
	jobs.Queue
	do func()
}

func (q afterThePlan) Run(ctx context.Context, job jobs.Job) error {
	if !strings.HasSuffix(job.Title, " scan") {
		q.do()
	}
	return q.Queue.Run(ctx, job)
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// startWorker polls Temporal from this process, until the test ends.
func (w *world) startWorker() *cluster.Cluster {
	queue := cluster.New(w.Policy.Engine)
	worker := cluster.Worker{
		Cluster: queue, Engine: &engine.Engine{Env: w.Engine.Env}, Tasks: 4, OnReady: func() {},
		Reload: func() (*policy.Policy, error) { return w.Policy, nil },
	}
	stopped := make(chan error)
	go func() { stopped <- worker.Serve(w.t.Context()) }()
	w.t.Cleanup(func() {
		w.must(<-stopped)
		queue.Close()
	})
	return queue
}

func TestWorkersEraseFromEveryKindOnlyThoseWhoMayBeErased(t *testing.T) {
	erased, held, cancelled := personNumber(7), personNumber(70), personNumber(71)
	many := []person{personNumber(1), personNumber(2), personNumber(3)}
	kept := append([]person{held, cancelled}, many...)
	w := newWorld(t, 0, append([]person{erased}, kept...))
	w.policy += fmt.Sprintf("state: %s\nengine: {temporal: '%s', task_queue: %s, plans: shared}\n", testserver.Postgres(t).URL(), testserver.Temporal(t), testserver.Name())
	db, err := state.OpenFor(t.Context(), w.Load(w.policy).Policy)
	w.must(err)
	t.Cleanup(func() { _ = db.Close() })
	w.State = db
	w.MustApply()
	before := w.dumps()

	items := w.Erase("ticket-0", "email="+erased.email).Total().Remaining
	w.Load(w.policy + fmt.Sprintf("erasure: {limits: {max_items: %d}}\n", items*5/2))
	w.HoldPerson("case", "email="+held.email)
	w.Erase("held", "email="+held.email)
	w.Erase("cancelled", "email="+cancelled.email)
	w.Erase("too-large", "email="+many[0].email, "email="+many[1].email, "email="+many[2].email)
	w.Workers = jobs.Workers{Queue: afterThePlan{w.startWorker(), sync.OnceFunc(func() {
		if _, err := erasure.Cancel(t.Context(), &w.Engine.Env, "cancelled", "a mistake"); err != nil {
			t.Error(err)
		}
	})}}
	w.MustApply()

	w.RequireStatus("ticket-0", erasure.Done)
	w.requireNoneFalselyDone([]person{erased})
	w.RequireStatus("held", erasure.Held)
	if w.Request("too-large").Waiting == "" {
		t.Error("the request for three people does not wait")
	}
	for place, dump := range w.dumps() {
		for _, one := range kept {
			if strings.Count(dump, one.marker) < strings.Count(before[place], one.marker) {
				t.Errorf("%s has lost records of %s", place, one.user)
			}
		}
	}
}
