package server

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/store/mongodb"
	"github.com/keeptil/keeptil/internal/store/redis"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

var newYear = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

const (
	// everyFile is what a fixture's folder starts with. The numbered files are due, in two batches.
	everyFile  = "1 2 3 4 young"
	writeToken = "write-0123456789abcdef"
	readToken  = "read-0123456789abcdef"
	annWrites  = "{name: ann, access: write, token: " + writeToken + "}"
	bobReads   = "{name: bob, access: read, token: " + readToken + "}"
	storeA     = "stores: {a: {kind: folder, path: a, older_than: 30d}}\n"
	limitedA   = "stores: {a: {kind: folder, path: a, older_than: 30d, limits: {max_items: 2}}}\n"
	hourly     = "schedule: 1h\n"
	withToken  = "serve: {tokens: [" + annWrites + "]}\n"
	withHook   = "serve: {tokens: [" + annWrites + "], webhook: '${HOOK}'}\n"
)

// fixture is a policy, the folders a and b, a clock that moves only when told to, and a webhook's receiver.
type fixture struct {
	*testing.T
	dir   string
	clock atomic.Int64
	at    atomic.Pointer[storetest.Interceptor]
	hook  *httptest.Server

	lock     sync.Mutex
	log      strings.Builder
	received []delivery
	// answers are the webhook's next statuses.
	answers []int
}

type delivery struct {
	Text  string `json:"text"`
	Event event  `json:"keeptil"`
}

func newFixture(t *testing.T, text string) *fixture {
	t.Helper()
	t.Parallel()
	r := &fixture{T: t, dir: t.TempDir()}
	r.clock.Store(newYear.UnixNano())
	for _, store := range []string{"a", "b"} {
		r.must(folder.Create(r.path(store), store))
		r.putOld(store, "1", "2", "3", "4")
		r.must(folder.Put(r.path(store), "young", newYear.AddDate(0, 0, -10), "payload"))
	}
	r.hook = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.lock.Lock()
		defer r.lock.Unlock()
		var got delivery
		if err := json.NewDecoder(request.Body).Decode(&got); err != nil {
			t.Error(err)
		}
		r.received = append(r.received, got)
		if len(r.answers) > 0 {
			w.Header().Set("Retry-After", "30")
			w.WriteHeader(r.answers[0])
			r.answers = r.answers[1:]
		}
	}))
	t.Cleanup(r.hook.Close)
	t.Cleanup(func() {
		r.lock.Lock()
		defer r.lock.Unlock()
		if t.Failed() {
			t.Log("the server's log:\n" + r.log.String())
		}
	})
	r.policy(text)
	return r
}

// newRealFixture is on the wall clock, which a real server's must agree with. Its folder a has one young file.
func newRealFixture(t *testing.T) *fixture {
	r := newFixture(t, "")
	r.clock.Store(time.Now().UnixNano())
	r.must(os.RemoveAll(r.path("a")))
	r.must(folder.Create(r.path("a"), "a"))
	r.must(folder.Put(r.path("a"), "young", r.now().AddDate(0, 0, -10), "payload"))
	return r
}

func (r *fixture) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// onEachState runs a test with its policy's state in SQLite, and in PostgreSQL.
func onEachState(t *testing.T, text string, test func(*fixture)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(newFixture(t, text)) })
	t.Run("postgres", func(t *testing.T) {
		r := newFixture(t, "")
		r.policy(fmt.Sprintf("state: %q\n", testserver.Postgres(t).URL()) + text)
		test(r)
	})
}

// Write takes the log.
func (r *fixture) Write(line []byte) (int, error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.log.Write(line)
}

func (r *fixture) now() time.Time                    { return time.Unix(0, r.clock.Load()).UTC() }
func (r *fixture) pass(d time.Duration)              { r.clock.Add(int64(d)) }
func (r *fixture) path(name string) string           { return filepath.Join(r.dir, name) }
func (r *fixture) intercept(f storetest.Interceptor) { r.at.Store(&f) }

func (r *fixture) putOld(store string, names ...string) {
	for _, name := range names {
		r.must(folder.Put(r.path(store), name, newYear.AddDate(-1, 0, 0), "payload"))
	}
}

func (r *fixture) policy(text string) {
	r.must(os.WriteFile(r.path("keeptil.yaml"), []byte("version: 1\n"+text), 0o600))
}

func (r *fixture) load() (*policy.Policy, error) {
	kind := storetest.Intercept(folder.Kind, func(step storetest.Step) error {
		at := r.at.Load()
		if at != nil && *at != nil {
			return (*at)(step)
		}
		return nil
	})
	return policy.Load(r.path("keeptil.yaml"), []config.Kind{kind, jetstream.Kind, mongodb.Kind, redis.Kind}, func(name string) (string, bool) {
		return r.hook.URL + "/" + testserver.Password, name == "HOOK"
	})
}

// instance is one copy of the server, which works only when it is told to.
type instance struct {
	*fixture
	s *Server
}

func (r *fixture) options(name string) Options {
	r.Helper()
	p, err := r.load()
	r.must(err)
	db, err := state.OpenFor(r.Context(), p)
	r.must(err)
	r.Cleanup(func() { _ = db.Close() })
	return Options{
		Engine: &engine.Engine{Env: session.Env{Policy: p, State: db, Clock: r.now, Actor: name, Margins: session.DefaultMargins()}},
		Listen: p.Serve.Listen, Load: r.load, Log: slog.New(slog.NewTextHandler(r, nil)), Poll: 20 * time.Millisecond,
		ReadersBlock: func(policy.Store) bool { return false },
		Tables: func(_ context.Context, store policy.Store) ([]Table, error) {
			if store.Name != "a" {
				return nil, nil
			}
			return []Table{{"main.small", 1, 1 << 10}, {"main.<u>large</u>", 3, 5 << 20}}, nil
		},
	}
}

func (r *fixture) start(name string) instance {
	r.Helper()
	s, err := New(r.Context(), r.options(name))
	r.must(err)
	return instance{r, s}
}

func (i instance) tick() bool {
	i.Helper()
	started, err := i.s.tick(i.Context())
	i.must(err)
	return started
}

// settle does all that is due.
func (i instance) settle() instance {
	i.Helper()
	for turns := 0; i.tick(); turns++ {
		i.s.jobs.Wait()
		if turns > 50 {
			i.Fatalf("the work never ends:\n%s", i.log.String())
		}
	}
	return i
}

func (i instance) after(d time.Duration) instance {
	i.Helper()
	i.pass(d)
	return i.settle()
}

// reload changes the policy, and polls until that is noticed.
func (i instance) reload(text string) {
	i.policy(text)
	i.pass(time.Second)
	i.s.watchPolicy(i.Context())
	i.s.watchPolicy(i.Context())
}

func (i instance) records(sort audit.Type) []audit.Record {
	i.Helper()
	records, err := readRecords(i.Context(), i.s.Engine.State, 0, 1<<40)
	i.must(err)
	return slices.DeleteFunc(records, func(r audit.Record) bool { return r.Type != sort })
}

// wantRuns takes each run as STORE=STATUS@MINUTE, sorted. Repeats count too, whether the log has them yet or not.
func (i instance) wantRuns(want string) {
	i.Helper()
	var runs []string
	note := func(store, status string, at time.Time) {
		runs = append(runs, fmt.Sprintf("%s=%s@%d", store, status, int(at.Sub(newYear).Minutes())))
	}
	records, err := readRecords(i.Context(), i.s.Engine.State, 0, 1<<40)
	i.must(err)
	i.must(i.s.Engine.State.Read(i.Context(), func(tx state.Tx) error {
		waiting, err := audit.AllWaiting(i.Context(), tx, i.s.Engine.Log().PublicKey())
		records = append(records, waiting...)
		return err
	}))
	for _, r := range records {
		if r.Type == audit.Result {
			for store, status := range r.Facts {
				note(store, status, r.Time)
			}
		}
		if r.Type == audit.Repeat {
			for at := range r.Repeats.Times() {
				note(r.Store, r.Repeats.Status, at)
			}
		}
	}
	slices.SortStableFunc(runs, func(a, b string) int { return int(a[0]) - int(b[0]) })
	got := strings.Join(runs, " ")
	if got != want {
		i.Errorf("the runs are %q, not %q", got, want)
	}
}

func (r *fixture) files(store string) string {
	r.Helper()
	files, err := folder.Read(r.path(store), "data")
	r.must(err)
	return strings.Join(slices.Sorted(maps.Keys(files)), " ")
}

func (r *fixture) wantFiles(store, want string) {
	r.Helper()
	got := r.files(store)
	if got != want {
		r.Errorf("%s has %q, not %q", store, got, want)
	}
}

// wantEvents checks the types of what the webhook got since the last call, and returns it.
func (r *fixture) wantEvents(want string) []delivery {
	r.Helper()
	r.lock.Lock()
	defer r.lock.Unlock()
	var types []string
	for _, d := range r.received {
		types = append(types, string(d.Event.Type))
	}
	got := strings.Join(types, " ")
	if got != want {
		r.Fatalf("the webhook got %q, not %q: %v", got, want, r.received)
	}
	received := r.received
	r.received = nil
	return received
}

func (r *fixture) wantIn(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// send makes a request such as "GET /metrics" on localhost. Headers come in pairs.
func (i instance) send(line, body string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(line, " ")
	request := httptest.NewRequestWithContext(i.Context(), method, "http://localhost:8737"+path, strings.NewReader(body))
	request.Header.Set("Content-Type", jsonType)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
		if pair[0] == "Host" {
			request.Host = pair[1]
		}
	}
	response := httptest.NewRecorder()
	i.s.Handler().ServeHTTP(response, request)
	return response
}

// call sends a request, checks its status and returns its body.
func (i instance) call(status int, line, body string, headers ...string) string {
	i.Helper()
	response := i.send(line, body, headers...)
	if response.Code != status {
		i.Errorf("%s %v gives %d, not %d: %s", line, headers, response.Code, status, response.Body)
	}
	return response.Body.String()
}

func (i instance) get(path string) string {
	i.Helper()
	return i.call(http.StatusOK, "GET "+path, "")
}

func (i instance) change(status int, path, body string) string {
	i.Helper()
	return i.call(status, "POST /api/v1"+path, body, "Authorization", "Bearer "+writeToken)
}

func decoded[T any](r *fixture, text string) (value T) {
	r.Helper()
	r.must(json.Unmarshal([]byte(text), &value))
	return value
}

func (i instance) pending() planSummary {
	i.Helper()
	waiting := decoded[planList](i.fixture, i.get("/api/v1/plans")).Plans
	if len(waiting) != 1 {
		i.Fatalf("%d plans wait, not one", len(waiting))
	}
	return waiting[0]
}

// pauseAt stops the next such call of a folder store. reached is closed once it is there.
func (r *fixture) pauseAt(call storetest.Call) (reached chan struct{}, resume func()) {
	reached, resumed := make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	r.intercept(func(step storetest.Step) error {
		if step.Call == call && !taken.Swap(true) {
			close(reached)
			<-resumed
		}
		return nil
	})
	resume = sync.OnceFunc(func() { close(resumed) })
	r.Cleanup(resume)
	return reached, resume
}

// pauseInRun starts the first run, and stops it in its first batch.
func (i instance) pauseInRun() (resume func()) {
	reached, resume := i.pauseAt(storetest.Act)
	i.tick() // notes when the store was first seen
	i.s.jobs.Wait()
	i.tick()
	<-reached
	return resume
}
