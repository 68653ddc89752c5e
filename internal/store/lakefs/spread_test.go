package lakefs

import (
	"bytes"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/storekit/spill"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// spreadLake has live, expired and stray files, a stray one directly in data/, and another repository's namespace.
type spreadLake struct {
	*storetest.Bench
	*seed.Repository
	folder, scratch, expiredCommit string
	live, expired, strays          []string
}

func newSpreadLake(t *testing.T) *spreadLake {
	root, long := t.TempDir(), time.Now().AddDate(-1, 0, 0)
	server := httptest.NewServer(standin.New(root, testserver.AccessKeyID, testserver.Password, time.Now))
	t.Cleanup(server.Close)
	l := &spreadLake{folder: filepath.Join(root, "lake"), strays: []string{"data/loose", "data/a/one", "data/z/two"}}
	l.Repository = seed.Create(t.Context(), api.New(server.URL, testserver.AccessKeyID, testserver.Password), "lake", "local://lake")
	l.Write = seed.WriteIn(l.folder)
	for round, keys := range []*[]string{&l.expired, &l.live} {
		for i := range 7 {
			*keys = append(*keys, l.Put("main", fmt.Sprint("file", i), fmt.Sprint(round, i), long))
		}
		commit := l.CommitAt("main", long.AddDate(0, round, 0))
		if round == 0 {
			l.expiredCommit = commit
		}
	}
	l.live = append(l.live, "data/nested/dummy", "data/nested/data/a/theirs")
	for _, key := range slices.Concat(l.strays, l.live[7:]) {
		if err := l.Write(key, "x", long); err != nil || l.Err != nil {
			t.Fatal(err, l.Err)
		}
	}
	l.Bench = storetest.NewBench(t, Kind).Load(storetest.Policy("lakefs", fmt.Sprintf(
		"endpoint: %s\naccess_key_id: %s\nsecret_access_key: %s\nrepositories: [lake]\nstorage: {local_root: %q}\ngc: {default_retention: 7d}",
		server.URL, testserver.AccessKeyID, testserver.Password, root)))
	return l
}

// damageMark damages the piece of the published mark that has a live file's claim.
func (l *spreadLake) damageMark(t *testing.T, damage func(path string) error) {
	files, _ := filepath.Glob(filepath.Join(l.scratch, "*"))
	for _, file := range files {
		if text, _ := os.ReadFile(file); bytes.Contains(text, []byte(l.live[3])) {
			if err := damage(file); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestWorkersShareOneMark(t *testing.T) {
	usual := spill.PieceRecords
	spill.PieceRecords = 2
	defer func() { spill.PieceRecords = usual }()
	empty := func(path string) error { return os.Truncate(path, 0) }
	for name, c := range map[string]struct {
		// meanwhile comes after the mark of the job, and before the first task that uses it.
		job          string
		meanwhile    func(*testing.T, *spreadLake)
		failure      string
		expiredStays bool
	}{
		"undisturbed":       {},
		"a piece is lost":   {"scan", func(t *testing.T, l *spreadLake) { l.damageMark(t, os.Remove) }, "engine.plans", true},
		"a piece is cut":    {"scan", func(t *testing.T, l *spreadLake) { l.damageMark(t, empty) }, "cut short", true},
		"a tag comes later": {"gc", func(_ *testing.T, l *spreadLake) { l.Tag("late", l.expiredCommit) }, "", true},
		"a hold comes":      {"gc", func(_ *testing.T, l *spreadLake) { l.Hold("case", "lake/file*") }, "", true},
	} {
		t.Run(name, func(t *testing.T) {
			l := newSpreadLake(t)
			partitions := 0
			l.scratch = l.OnWorkers(func(job jobs.Job, path []int) {
				if len(path) == 2 && strings.HasSuffix(job.Title, " scan") {
					partitions++
				}
				if slices.Equal(path, []int{0, 0}) && strings.HasSuffix(job.Title, " "+c.job) {
					c.meanwhile(t, l)
				}
			})
			store := l.Try(engine.ApplyRequest{}).Stores[0]
			if (store.Error == "") != (c.failure == "") || !strings.Contains(store.Error, c.failure) || partitions < 3 {
				t.Errorf("after %d partitions the store is %+v", partitions, store)
			}
			want := func(keys []string, stay bool) {
				for _, key := range keys {
					if _, err := os.Stat(filepath.Join(l.folder, key)); (err == nil) != stay {
						t.Errorf("%s should stay: %v; %v", key, stay, err)
					}
				}
			}
			want(l.live, true)
			want(l.expired, c.expiredStays)
			want(l.strays, c.failure != "" || name == "a hold comes")
			if left, _ := os.ReadDir(l.scratch); len(left) > 0 {
				t.Errorf("the scratch still has %v", left)
			}
		})
	}
}
