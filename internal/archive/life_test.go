package archive_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// world is a store of nine due files, a0 to c2, which go into segments three at a time.
type world struct {
	*storetest.Bench
	t    *testing.T
	path string
	at   storetest.Interceptor
}

func newWorld(t *testing.T, archiveKeys string) *world {
	w := &world{t: t, path: t.TempDir(), at: func(storetest.Step) error { return nil }}
	must(t, folder.Create(w.path, "one"))
	for i := range 9 {
		must(t, folder.Put(w.path, fmt.Sprintf("%c%d", 'a'+i/3, i%3), start.AddDate(-5, 0, i), "payload \xff"))
	}
	w.Bench = storetest.NewBench(t, storetest.Intercept(folder.Kind, func(step storetest.Step) error { return w.at(step) }))
	w.Load(policyWith(w.path, archiveKeys)).SetNow(start)
	return w
}

func (w *world) files() map[string]string {
	files, err := folder.Read(w.path, "data")
	must(w.t, err)
	return files
}

func (w *world) requireArchived(want string) {
	w.t.Helper()
	var names []string
	found, caveats := w.Archived(archive.Query{})
	for _, record := range found {
		names = append(names, string(record.Name))
	}
	got := strings.Join(names, " ")
	if got != want || len(caveats.Damaged) > 0 {
		w.t.Fatalf("the archive has %q, not %q, and the damage %v", got, want, caveats.Damaged)
	}
}

// applyAfter runs some days from the start, and returns the rule that expires segments.
func (w *world) applyAfter(days int) *engine.RuleReport {
	w.t.Helper()
	w.SetNow(start.AddDate(0, 0, days))
	rules := w.MustApply().Rules
	return rules[slices.IndexFunc(rules, func(r *engine.RuleReport) bool { return strings.HasSuffix(r.Rule, "/archives.cold") })]
}

func (w *world) applyFails(words string, left int) {
	w.t.Helper()
	store := w.Try(engine.ApplyRequest{}).Stores[0]
	if store.Status != engine.Failed || !strings.Contains(store.Error, words) || len(w.files()) != left {
		w.t.Fatalf("the run is %s with %q, and left %d files", store.Status, store.Error, len(w.files()))
	}
}

const everything = "a0 a1 a2 b0 b1 b2 c0 c1 c2"

func inBucket(name, endpoint string) string {
	return fmt.Sprintf("url: s3://%s/keeptil, s3_endpoint: %q, region: us-east-1, access_key_id: %s, secret_access_key: %s", name, endpoint, testserver.AccessKeyID, testserver.Password)
}

func TestFromArchivingToExpiry(t *testing.T) {
	for name, keys := range map[string]func(*testing.T) string{
		"directory": func(t *testing.T) string { return inFolder(filepath.Join(t.TempDir(), "not yet")) },
		"encrypted": func(t *testing.T) string {
			public, file := newKey(t)
			return fmt.Sprintf("%s, encrypt_to: %s, identity_file: %q", inFolder(t.TempDir()), public, file)
		},
		"s3": func(t *testing.T) string {
			bucket := testserver.S3(t)
			return inBucket(bucket.Name, bucket.Endpoint())
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, keys(t)+", keep: 100d")
			before := w.files()
			w.applyAfter(0)
			w.requireArchived(everything)
			a := w.Catalog()[0].Archive
			foreign := a.Place.Key + "subject/old/2020-01-01/notes.jsonl.zst"
			must(t, a.Bucket.Create(t.Context(), foreign, strings.NewReader("not keeptil's")))

			// A restore leaves what is there, even if it is newer.
			must(t, folder.Put(w.path, "a0", start.AddDate(9, 0, 0), "newer"))
			before["a0"] = w.files()["a0"]
			report := w.MustRestore(archive.Query{})
			if report.Written != 8 || report.Present != 1 || !cmp.Equal(before, w.files()) {
				t.Errorf("the restore gave %+v, and %v", report, w.files())
			}
			w.applyAfter(0)

			// The items are years old, and the keep counts from archiving. The restored ones go, and are not archived again.
			early := w.applyAfter(99)
			if early.Due.Items != 0 {
				t.Errorf("%d segments are due early", early.Due.Items)
			}
			w.Hold("case", "b0")
			rule := w.applyAfter(101)
			again := w.applyAfter(101)
			if rule.Done.Items != 3 || again.Done.Items != 0 || again.Held.Items != 1 {
				t.Errorf("%d segments went, then %d, and %d are held", rule.Done.Items, again.Done.Items, again.Held.Items)
			}
			w.requireArchived("b0")
			w.Release("case")
			w.applyAfter(102)
			for object, err := range a.Bucket.List(t.Context(), a.Place.Key) {
				if object.Key != foreign {
					t.Errorf("%s is left: %v", object.Key, err)
				}
			}
			_, err := a.Bucket.Stat(t.Context(), foreign)
			must(t, err)
			var logged int64
			for _, r := range w.Records() {
				if r.Done != nil && strings.HasSuffix(r.Rule, "/archives.cold") {
					logged += r.Done.Items
				}
			}
			if logged != 4 || len(w.Catalog()) > 0 {
				t.Errorf("the log has %d expired segments, and the catalog is %v", logged, w.Catalog())
			}
		})
	}
}

func TestNothingGoesWhileTheArchiveIsDown(t *testing.T) {
	t.Run("directory", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "a file")
		must(t, os.WriteFile(file, nil, 0o600))
		newWorld(t, inFolder(file)).applyFails("archive cold", 9)
	})
	t.Run("s3", func(t *testing.T) {
		bucket := testserver.S3(t)
		newWorld(t, inBucket(bucket.Name, bucket.Endpoint())+"-wrong").applyFails("archive cold", 9)
	})
}

func TestArchiveFillsUpInMidRun(t *testing.T) {
	w := newWorld(t, inFolder(t.TempDir()))
	var written int
	w.Spoil(".jsonl.zst", func(content []byte) ([]byte, error) {
		written++
		if written == 2 {
			return nil, syscall.ENOSPC
		}
		return content, nil
	})
	w.applyFails("no space left", 6)
	w.requireArchived("a0 a1 a2")
	w.MustApply()
	w.requireArchived(everything)
}

func TestRetryAfterAHalfFinishedDeleteReplacesNothing(t *testing.T) {
	w := newWorld(t, inFolder(t.TempDir()))
	working := w.at
	w.at = func(step storetest.Step) error {
		if step.Call == storetest.Act && step.Batch.Items[0].ID == "a0" {
			return errors.Join(os.Remove(filepath.Join(w.path, "data", "a0")), errors.New("cut off"))
		}
		return nil
	}
	w.Try(engine.ApplyRequest{})
	if w.files()["a1"] == "" || w.files()["a0"] != "" {
		t.Fatalf("the delete was not cut off: %v", w.files())
	}
	first := *w.Catalog()[0].Manifest
	w.at = working
	w.MustApply()
	w.requireArchived(everything)
	diff := cmp.Diff(first, *w.Catalog()[0].Manifest)
	if diff != "" || len(w.files()) > 0 {
		t.Errorf("%d files are left (-want +got):\n%s", len(w.files()), diff)
	}
}

func TestDoubtKeepsASegmentUnderAHold(t *testing.T) {
	public, _ := newKey(t)
	for name, c := range map[string]struct {
		keys    string
		cut     bool
		blocked int64
	}{"no key": {keys: ", encrypt_to: " + public, blocked: 3}, "damaged": {cut: true, blocked: 1}} {
		dir := t.TempDir()
		w := newWorld(t, inFolder(dir)+", keep: 1d"+c.keys)
		w.applyAfter(0)
		if c.cut {
			must(t, os.Truncate(filepath.Join(dir, w.Catalog()[0].File), 10))
		}
		w.Hold("case", "something else")
		rule := w.applyAfter(2)
		if rule.Blocked.Items != c.blocked || rule.Done.Items != 3-c.blocked {
			t.Errorf("%s: %d are blocked, and %d went", name, rule.Blocked.Items, rule.Done.Items)
		}
		w.Release("case")
		w.applyAfter(3)
		if len(w.Catalog()) > 0 {
			t.Errorf("%s: %d segments outlive the hold", name, len(w.Catalog()))
		}
	}
}

func TestVerifyKnowsWhatWasWritten(t *testing.T) {
	dir := t.TempDir()
	w := newWorld(t, inFolder(dir))
	w.MustApply()
	catalog := w.Catalog()
	path := func(i int, ending string) string { return filepath.Join(dir, catalog[i].Segment+ending) }
	must(t, errors.Join(os.Remove(path(0, ".jsonl.zst")), os.Remove(path(0, ".manifest.json")), os.Remove(path(1, ".manifest.json"))))
	// The third is replaced by one that agrees with its manifest.
	other := write(t, open(t, inFolder(dir)), record("x", 0, `{}`))
	manifest, err := os.ReadFile(filepath.Join(dir, other.Segment+".manifest.json"))
	must(t, err)
	must(t, os.WriteFile(path(2, ".manifest.json"), []byte(strings.Replace(string(manifest), other.Segment, catalog[2].Segment, 1)), 0o600))
	must(t, os.Link(filepath.Join(dir, other.File()), path(2, ".new")))
	must(t, os.Rename(path(2, ".new"), path(2, ".jsonl.zst")))
	must(t, os.Remove(filepath.Join(dir, other.Segment+".manifest.json")))

	check, err := w.VerifyArchive(t.Context(), w.Catalog())
	must(t, err)
	var problems []string
	for _, damage := range check.Damaged {
		problems = append(problems, damage.Problem)
	}
	want := []string{"it is missing, and keeptil did not expire it", "its manifest is missing", "its SHA-256 is not the one in the audit log"}
	if !cmp.Equal(want, problems) || check.Segments != 0 || check.Unfinished != 1 {
		t.Errorf("got %+v", check)
	}
}

func TestSegmentsFollowARenamedStore(t *testing.T) {
	keys := inFolder(t.TempDir()) + ", keep: 1d"
	w := newWorld(t, keys)
	w.applyAfter(0)
	w.Load(strings.Replace(policyWith(w.path, keys), storetest.StoreName+":", "renamed:", 1))
	byIdentity := w.Catalog().Of(w.Policy, "renamed", w.Catalog()[0].Manifest.Identity)
	w.applyAfter(0)
	byName := w.Catalog().Of(w.Policy, "renamed", "")
	if len(byIdentity) != 3 || len(byName) != 3 {
		t.Errorf("the store has %d segments by its identity, and %d by its name", len(byIdentity), len(byName))
	}
	rule := w.applyAfter(2)
	if rule.Done.Items != 3 {
		t.Errorf("%d segments went", rule.Done.Items)
	}
}
