package everywhere

import (
	"context"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

var seeds = flag.Int("seeds", 1, "how many seeded platforms to erase people from")

// faultyRuns is how many runs meet faults and writers, before one that meets none.
const faultyRuns = 3

func TestErasingSomePeopleFromEveryKindLeavesAllOfTheOthers(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { eraseSome(t, seed) })
	}
}

// faults fails some of the stores' calls while it is on.
type faults struct {
	sync.Mutex
	random *rand.Rand
	isOn   bool
	fired  int
}

func (f *faults) at(step storetest.Step) error {
	f.Lock()
	defer f.Unlock()
	// Most calls only open a store, and failing those often would let no run get as far as erasing.
	if !f.isOn || step.Stage == "" || f.random.IntN(12) > 0 {
		return nil
	}
	f.fired++
	if step.Call == storetest.Act && f.random.IntN(2) == 0 {
		return storetest.ErrPretend
	}
	return errors.New("an injected fault")
}

func (f *faults) turn(on bool) {
	f.Lock()
	defer f.Unlock()
	f.isOn = on
}

// world is all the stores under one policy.
type world struct {
	*storetest.Bench
	t      *testing.T
	stores map[string]planted
	faults *faults
	// policy is the text that was loaded.
	policy string
}

func newWorld(t *testing.T, seed uint64, people []person) *world {
	w := &world{t: t, stores: map[string]planted{}, faults: &faults{random: rand.New(rand.NewPCG(seed, 1))}}
	text := "version: 1\nschedule: 1h\narchives: {cold: {url: cold, keep: 1y}}\nstores:\n"
	env := map[string]string{}
	var kinds []config.Kind
	for _, name := range slices.Sorted(maps.Keys(platforms)) {
		kind := platforms[name].kind
		store := platforms[name].plant(t, time.Now(), people)
		w.stores[name] = store
		kinds = append(kinds, storetest.Intercept(kind, w.faults.at))
		maps.Copy(env, store.env)
		text += fmt.Sprintf("  %s:\n    kind: %s\n    %s\n", name, kind.Name, strings.ReplaceAll(strings.TrimSpace(store.keys), "\n", "\n    "))
	}
	w.Bench = storetest.NewBench(t, kinds...)
	w.Env = env
	w.policy = text
	w.Load(text)
	return w
}

func eraseSome(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	var people, erased, others []person
	for _, n := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 17, 20, 21, 70, 71, 77, 100, 700} {
		one := personNumber(n)
		people = append(people, one)
		if n == 7 || n != 70 && random.IntN(3) == 0 {
			erased = append(erased, one)
		} else {
			others = append(others, one)
		}
	}
	w := newWorld(t, seed, people)
	w.MustApply()
	before := w.dumps()
	for place, dump := range before {
		if place != "state" && !strings.Contains(dump, erased[0].marker) {
			t.Fatalf("%s has nothing to erase", place)
		}
	}

	for i, one := range erased {
		w.Erase(fmt.Sprint("ticket-", i), "email="+strings.ToUpper(one.email))
	}
	w.faults.turn(true)
	for range faultyRuns {
		w.applyBesideWriters(others)
		w.requireNoneFalselyDone(erased)
	}
	w.faults.turn(false)
	w.MustApply()
	for i := range erased {
		w.RequireStatus(fmt.Sprint("ticket-", i), erasure.Done)
	}
	w.requireNoneFalselyDone(erased)
	after := w.dumps()
	for place, dump := range after {
		for _, one := range others {
			was := strings.Count(before[place], one.marker)
			is := strings.Count(dump, one.marker)
			if is < was {
				t.Errorf("%s had the marker of %s %d times, and has it %d times", place, one.user, was, is)
			}
		}
	}
	w.Records()
	t.Logf("erased %d of %d people from %d kinds, with %d faults", len(erased), len(people), len(platforms), w.faults.fired)
}

// applyBesideWriters has each store's application add records while a run goes on.
func (w *world) applyBesideWriters(people []person) {
	ctx, stop := context.WithCancel(w.t.Context())
	var writers errgroup.Group
	for _, store := range w.stores {
		writers.Go(func() error {
			for i := 0; store.write != nil && i < len(people) && ctx.Err() == nil; i++ {
				if err := store.write(people[i]); err != nil {
					return err
				}
				time.Sleep(50 * time.Millisecond)
			}
			return nil
		})
	}
	w.Try(engine.ApplyRequest{})
	stop()
	if err := writers.Wait(); err != nil {
		w.t.Errorf("a writer was refused: %v", err)
	}
}

// requireNoneFalselyDone searches every place for the people whose requests say that they are done.
func (w *world) requireNoneFalselyDone(erased []person) {
	w.t.Helper()
	dumps := sync.OnceValue(w.dumps)
	for i, one := range erased {
		if w.Request(fmt.Sprint("ticket-", i)).Status != erasure.Done {
			continue
		}
		for place, dump := range dumps() {
			if strings.Contains(dump, one.marker) {
				w.t.Errorf("the request for %s is done, and %s has their marker", one.user, place)
			}
		}
		identifiers := regexp.MustCompile(`(?i)[^[:alnum:]](` + regexp.QuoteMeta(one.email) + `)|[_./"](` + one.user + `|` + one.thread + `)[_./"]`)
		found := identifiers.FindString(printable.ReplaceAllString(dumps()["state"], " "))
		if found != "" {
			w.t.Errorf("the request for %s is done, and the state has %q", one.user, found)
		}
	}
}

// printable is for leaving out the state's hashes, in which any two letters turn up by chance.
var printable = regexp.MustCompile(`[^ -~]+[ -~]{0,5}[^ -~]+|[A-Za-z0-9+/]{40,}`)

// dumps has the decoded bytes of each store, of the archive, and of keeptil's state.
func (w *world) dumps() map[string]string {
	dumps := map[string]string{"archive": w.readFolder("cold"), "state": w.readFolder(".keeptil")}
	for name, store := range w.stores {
		dumps[name] = store.dump()
	}
	return dumps
}

var base64Text = regexp.MustCompile(`[A-Za-z0-9+/]{12,}={0,2}`)

// readFolder unpacks segments, and decodes whatever in them could be base64.
func (w *world) readFolder(name string) string {
	unpacker, err := zstd.NewReader(nil)
	if err != nil {
		w.t.Fatal(err)
	}
	defer unpacker.Close()
	var all strings.Builder
	err = filepath.WalkDir(filepath.Join(w.Dir, name), func(path string, entry fs.DirEntry, err error) error {
		// Closing a file drops all of this process's locks on it, and SQLite locks this one.
		if err != nil || !entry.Type().IsRegular() || strings.HasSuffix(path, "-shm") {
			return err
		}
		content, err := os.ReadFile(path)
		if err == nil && strings.HasSuffix(path, ".zst") {
			content, err = unpacker.DecodeAll(content, nil)
			for _, text := range base64Text.FindAllString(string(content), -1) {
				decoded, _ := base64.StdEncoding.DecodeString(text) // what is no base64 is in the dump as it stands
				all.Write(decoded)
			}
		}
		all.Write(content)
		return err
	})
	if err != nil {
		w.t.Fatal(err)
	}
	return all.String()
}
