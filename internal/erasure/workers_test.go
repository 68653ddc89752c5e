package erasure_test

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func doNothing(jobs.Job, []int) {}

// leaveBehind writes a file of a job whose run was killed just now.
func (r *rig) leaveBehind(name, content string) (bucket blob.Bucket, key string) {
	plans := r.Policy.Engine.PlansAt
	bucket, err := blob.Open(r.t.Context(), plans, r.Policy.Engine.Options)
	r.must(err)
	r.t.Cleanup(func() { _ = bucket.Close() })
	key = plans.Key + "keeptil-jobs/" + name
	r.must(bucket.Create(r.t.Context(), key, strings.NewReader(content)))
	return bucket, key
}

func TestWhatAKilledRunLeftInThePlansGoesBeforeARequestIsDone(t *testing.T) {
	r := newRig(t)
	r.OnWorkers(doNothing)
	r.leaveBehind(r.NewID()+".0.result", "old-thread-of-ann")
	r.leaveBehind(".partial-123", "old-thread-of-ann")
	r.Erase("ticket-1", ann)
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantGone(annsValues...)
	r.wantBobWhole()
}

func (r *rig) onWorkersThrough(server testserver.Bucket) {
	r.OnWorkers(doNothing)
	r.Policy.Engine.PlansAt = server.Place("ops/")
	r.Policy.Engine.Options = server.Options()
}

func TestAVersionedBucketKeepsNoneOfTheJobsFiles(t *testing.T) {
	r := newRig(t)
	r.onWorkersThrough(testserver.MinIO(t, testserver.Versioned))
	bucket, key := r.leaveBehind(r.NewID()+".spec", "old-thread-of-ann")
	r.must(bucket.Delete(t.Context(), []string{key}))
	r.Erase("ticket-1", ann)
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.SetNow(newYear.Add(time.Hour))
	r.MustApply()
	for history, err := range bucket.ListVersions(t.Context(), "ops/") {
		r.must(err)
		t.Fatalf("the bucket still has %s", history.Key)
	}
}

func TestALockedFileInThePlansKeepsTheRequestOpen(t *testing.T) {
	r := newRig(t)
	server := testserver.MinIO(t, testserver.ObjectLock)
	server.LockByDefault(t, 1)
	r.policy("", accounts).onWorkersThrough(server)
	r.Erase("ticket-1", ann)
	r.MustApply()
	r.wantText(r.RequireStatus("ticket-1", erasure.Open).Why(), "engine.plans")
}

// Another run that began before the erasure can still hand the person's names to its workers.
func TestARequestWaitsForAnOlderRunOnWorkers(t *testing.T) {
	r := newRig(t)
	r.must(folder.Create(r.path("other"), "other"))
	r.put("other", "old", 100, "")
	r.policy("", accounts, chats, invoices, "other: {kind: folder, path: other, older_than: 30d}")
	r.Erase("ticket-1", ann)
	r.OnWorkers(doNothing)
	_, err := r.Apply(t.Context(), engine.ApplyRequest{Stores: r.Policy.Stores[3:], Confirm: func(*engine.Plan) error {
		storetest.RequireOK(t, r.Try(engine.ApplyRequest{Stores: r.Policy.Stores[:3]}))
		r.wantText(r.RequireStatus("ticket-1", erasure.Open).Why(), "engine.plans")
		return nil
	}})
	r.must(err)
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantGone(annsValues...)
}

// givenUp is a queue on which the run stops waiting while a task is at work.
type givenUp struct {
	jobs.Queue
	begun chan struct{}
	tasks *sync.WaitGroup
}

func (q givenUp) Run(ctx context.Context, job jobs.Job) error {
	q.tasks.Go(func() { _ = q.Queue.Run(ctx, job) })
	<-q.begun
	return io.ErrUnexpectedEOF
}

func TestAScanThatOutlivesItsJobLeavesNothingInThePlans(t *testing.T) {
	r := newRig(t).policy("", chats)
	scratch := r.OnWorkers(doNothing)
	queue := givenUp{Queue: r.Workers.(jobs.Workers).Queue, begun: make(chan struct{}), tasks: &sync.WaitGroup{}}
	r.Workers = jobs.Workers{Queue: queue}
	ended := make(chan struct{})
	wait := sync.OnceFunc(func() {
		close(queue.begun)
		<-ended
	})
	r.at = func(step storetest.Step) error {
		if step.Call == storetest.Scan {
			wait()
		}
		return nil
	}
	r.apply()
	close(ended)
	queue.tasks.Wait()
	left, err := filepath.Glob(filepath.Join(scratch, "*"))
	if len(left) > 0 || err != nil {
		t.Errorf("left behind are %v (%v)", left, err)
	}
}

// The plan counts a segment's records and does not name them, so only the list of requests keeps a worker to it.
func TestAWorkerErasesForNoRequestThatItsRunDidNotHave(t *testing.T) {
	r := newRig(t)
	r.MustApply()
	r.Erase("ticket-1", ann)
	r.OnWorkers(func(job jobs.Job, _ []int) {
		if strings.HasSuffix(job.Title, "subject erasure.archives") {
			_, err := erasure.Cancel(t.Context(), &r.Engine.Env, "ticket-1", "the wrong person")
			r.must(err)
			r.Erase("ticket-2", "email=bob@example.com")
		}
	})
	r.MustApply()
	r.wantArchived("ann")
	r.wantArchived("bob")
}

// withManySegments archives one more of each person's records in each of many runs.
func (r *rig) withManySegments() {
	r.MustApply()
	for i := range 12 {
		for _, name := range []string{"ann", "bob"} {
			r.put("chats", fmt.Sprint("more-", name, i), 90, "in=thread-of-"+name+" MORE-"+name)
		}
		r.MustApply()
	}
}

func TestWorkersShareTheSegmentsThatAnErasureRewrites(t *testing.T) {
	r := newRig(t)
	r.withManySegments()
	r.Erase("ticket-1", ann)
	tasks := 0
	r.OnWorkers(func(job jobs.Job, _ []int) {
		if strings.HasSuffix(job.Title, "subject erasure.archives") {
			tasks++
		}
	})
	r.MustApply()
	r.RequireStatus("ticket-1", erasure.Done)
	r.wantGone("MORE-ann")
	r.wantIn("cold", "MORE-bob", 12)
	if tasks < 2 {
		t.Errorf("the segments were rewritten by %d tasks", tasks)
	}
}
