package lakefs_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
)

var histories = flag.Uint64("histories", 2, "how many seeded histories TestBesideAWriter runs on each server")

// TestBesideAWriter applies again and again while someone uploads, commits, branches, tags and rewrites expired objects.
func TestBesideAWriter(t *testing.T) {
	t.Parallel()
	for _, b := range []backend{standIn, realDisk, realS3} {
		for seed := range *histories {
			t.Run(fmt.Sprintf("%s/seed %d", b, seed), func(t *testing.T) { besideAWriter(t, newModel(newLake(t, b), 100+seed, 50)) })
		}
	}
}

func besideAWriter(t *testing.T, m *model) {
	// With the clock stopped, all that the writer adds is inside the grace period, on S3 too.
	m.use(m.rules())
	stopped, old := time.Now(), m.files()
	m.Clock = func() time.Time { return stopped }
	if m.backend == realS3 {
		time.Sleep(time.Second)
	}
	stop, written := make(chan bool), make(chan map[string]string)
	go func() { written <- m.keepWriting(stop) }()
	for range 3 {
		store := m.Try(engine.ApplyRequest{}).Stores[0]
		if store.Status != engine.OK && !strings.Contains(store.Error, "kept changing") {
			t.Errorf("beside the writer: %s", store.Error)
		}
	}
	close(stop)
	onMain := <-written
	check(t, m.Err)
	m.MustApply()

	for _, record := range m.outcomes("branches") {
		if record.Done.Items > 0 {
			m.restorable = append(m.restorable, record.Facts["head"])
		}
	}
	s := m.snapshot()
	for path, key := range onMain {
		equal(t, "what the writer last put at "+path, s.entries["main"][path].Address, key)
	}
	for path, o := range s.entries["main"] {
		if strings.HasPrefix(path, "landing/") && !m.within(30, o.Mtime) {
			t.Errorf("%s has expired and is still on main", path)
		}
	}
	type location struct{ ref, path string }
	where, needed, retained := map[string]location{}, map[string]bool{}, m.retained(s)
	for ref, entries := range s.entries {
		for path, o := range entries {
			where[o.Address], needed[o.Address] = location{ref, path}, needed[o.Address] || retained[ref]
		}
	}
	counts := map[bool]int{}
	for key, at := range where {
		file, seeded := old[key]
		want := !needed[key] && seeded && (m.grace == 0 || !m.within(m.grace, file.Modified.Unix()))
		got := must(m.Collected(t.Context(), at.ref, at.path))
		if got != want {
			t.Errorf("%s at %s (%s): reading it gives 410: %v, and should: %v", at.path, at.ref, key, got, want)
		}
		counts[want]++
	}
	t.Logf("%d objects read 200, %d read 410, %d commits", counts[false], counts[true], len(s.commits))
	if counts[true] == 0 || len(onMain) == 0 {
		t.Error("nothing was collected, or the writer never ran")
	}
}

// keepWriting returns the key that it last committed at each path of main.
func (m *model) keepWriting(stop <-chan bool) map[string]string {
	onMain := map[string]string{}
	for n := 0; m.Err == nil; n++ {
		now, path := time.Now(), fmt.Sprint(pick(m, []string{"landing/", "tables/"}), m.random.IntN(6))
		onMain[path] = m.put("main", path, now)
		m.commit("main", now)
		branch := fmt.Sprint("ci-new-", n)
		m.Branch(branch, "main")
		m.put(branch, "tmp/new", now)
		switch m.random.IntN(8) {
		case 0: // it stays, with a staged object
		case 1:
			m.Tag(fmt.Sprint("w", n), m.commit(branch, now))
		default:
			m.commit(branch, now)
			m.Drop(branch)
		}
		select {
		case <-stop:
			return onMain
		case <-time.After(time.Duration(m.random.IntN(80)) * time.Millisecond):
		}
	}
	<-stop
	return onMain
}
