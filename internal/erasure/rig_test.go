package erasure_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

var newYear = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// The stores of a small platform. An address leads to a user in accounts, and a user to threads in chats.
const (
	accounts = "accounts: {kind: folder, path: accounts, older_than: 10y, personal: [{find: {email: email}, learn: {user: id}}]}"
	chats    = "subject: {kind: folder, path: chats, older_than: 30d, archive: {to: cold}, personal: [{find: {user: user}, learn: {thread: opens}}, {find: {thread: in}}]}"
	invoices = "invoices: {kind: folder, path: invoices, older_than: 10y, personal: [{find: {user: buyer}, clear: [buyer, address]}]}"
)

// rig is a bench with the people ann (user-7) and bob (user-70) in those stores.
type rig struct {
	*storetest.Bench
	t *testing.T
	// at may be set at any time.
	at storetest.Interceptor
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{t: t}
	r.Bench = storetest.NewBench(t, storetest.Intercept(folder.Kind, func(step storetest.Step) error {
		if r.at == nil {
			return nil
		}
		return r.at(step)
	}))
	r.SetNow(newYear)
	for _, path := range []string{"accounts", "chats", "invoices"} {
		r.must(folder.Create(r.path(path), path))
	}
	for name, user := range map[string]string{"ann": "user-7", "bob": "user-70"} {
		thread := "thread-of-" + name
		r.put("accounts", user, 1, "email="+strings.ToUpper(name)+"@example.com id="+user)
		// The only record that leads to the thread is old, and so will be in the archive.
		r.put("chats", "opening-"+user, 100, "user="+user+" opens="+thread+" SECRET-"+name)
		r.put("chats", "old-"+thread, 90, "in="+thread+" SECRET-"+name)
		r.put("chats", "new-"+thread, 1, "in="+thread+" SECRET-"+name)
		r.put("invoices", name[:1]+"-invoice", 1, "buyer="+user+" address=SECRET-"+name+" total=5")
	}
	r.put("accounts", "blank", 1, "email= id=")
	return r.policy("", accounts, chats, invoices)
}

// annsValues are all the texts that must be gone with her.
var annsValues = []string{"ann@example.com", "ANN@example.com", "user-7 ", `user-7"`, "thread-of-ann", "SECRET-ann"}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.Dir, name) }

func (r *rig) put(store, name string, daysOld int, payload string) {
	r.t.Helper()
	r.must(folder.Put(r.path(store), name, newYear.AddDate(0, 0, -daysOld), payload+" "))
}

// policy takes more top-level keys, and then the stores.
func (r *rig) policy(more string, stores ...string) *rig {
	r.t.Helper()
	r.Load(fmt.Sprintf("version: 1\nengine: {stores_at_once: 1}\narchives: {cold: {url: cold, keep: 1y}}\n%s\nstores:\n  %s\n", more, strings.Join(stores, "\n  ")))
	return r
}

func (r *rig) apply() *engine.Report { return r.Try(engine.ApplyRequest{}) }

func (r *rig) wantFiles(store, want string) {
	r.t.Helper()
	files, err := folder.Read(r.path(store), "data")
	r.must(err)
	got := strings.Join(slices.Sorted(maps.Keys(files)), " ")
	if got != want {
		r.t.Errorf("%s has %q, and should have %q", store, got, want)
	}
}

func (r *rig) wantGone(texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		paths := r.FilesWith(text)
		if len(paths) > 0 {
			r.t.Errorf("%q is still in %v", text, paths)
		}
	}
}

// wantIn checks how many files under a folder have a text.
func (r *rig) wantIn(folder, text string, want int) {
	r.t.Helper()
	paths := slices.DeleteFunc(r.FilesWith(text), func(path string) bool { return !strings.HasPrefix(path, "/"+folder+"/") })
	if len(paths) != want {
		r.t.Errorf("%q is in %v, and should be in %d files of %s", text, paths, want, folder)
	}
}

// wantArchived checks that the archive has both of somebody's old records, once.
func (r *rig) wantArchived(name string) {
	r.t.Helper()
	r.wantIn("cold", "opens=thread-of-"+name, 1)
	r.wantIn("cold", "in=thread-of-"+name, 1)
}

func (r *rig) wantBobWhole() {
	r.t.Helper()
	found, _ := r.Find(false, "email=bob@example.com")
	var items int64
	for _, place := range found.Places {
		items += place.Items
	}
	if items != 5 {
		r.t.Errorf("bob has %d of his 5 items: %+v", items, found.Places)
	}
}

// wantPlaces compares the places that have any count, each as STORE/PLACE=ERASED,HELD,REMAINING.
func (r *rig) wantPlaces(report erasure.Report, want string) {
	r.t.Helper()
	var got []string
	for _, place := range report.Places {
		if place.Erased+place.Held+place.Remaining > 0 && !strings.HasPrefix(place.Store, "(") {
			got = append(got, fmt.Sprintf("%s/%s=%d,%d,%d", place.Store, place.Place.Place, place.Erased, place.Held, place.Remaining))
		}
	}
	if strings.Join(got, "; ") != want {
		r.t.Errorf("the places are\n%s\nand should be\n%s", strings.Join(got, "; "), want)
	}
}

func (r *rig) wantText(got, want string) {
	r.t.Helper()
	if !strings.Contains(got, want) {
		r.t.Errorf("%q lacks %q", got, want)
	}
}

// during runs do at the next such call of a stage.
func (r *rig) during(call storetest.Call, stage string, do func() error) {
	r.at = func(step storetest.Step) error {
		if step.Call != call || step.Stage != stage {
			return nil
		}
		r.at = nil
		return do()
	}
}
