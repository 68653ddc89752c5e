package archive_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const hoursArchived = 9

// hourly is a store that was archived once an hour on the first day. The segment of hour N has the files aN and bN, of users of those names.
type hourly struct {
	*storetest.Bench
	t *testing.T
}

func newHourly(t *testing.T, archiveKeys string) *hourly {
	h := &hourly{Bench: storetest.NewBench(t, folder.Kind), t: t}
	h.use(archiveKeys, "")
	return h.archiveFirstDay()
}

func (h *hourly) archiveFirstDay() *hourly {
	t := h.t
	must(t, folder.Create(filepath.Join(h.Dir, "files"), "one"))
	for hour := range hoursArchived {
		for _, name := range []string{fmt.Sprint("a", hour), fmt.Sprint("b", hour)} {
			must(t, folder.Put(filepath.Join(h.Dir, "files"), name, after(-31, hour), "user="+name))
		}
		h.at(0, hour).MustApply()
	}
	return h
}

func after(days, hours int) time.Time {
	return start.AddDate(0, 0, days).Add(time.Duration(hours) * time.Hour)
}

func (h *hourly) use(archiveKeys, otherKeys string) {
	if !strings.Contains(archiveKeys, "url:") {
		archiveKeys = "url: cold, " + archiveKeys
	}
	store := "path: files\nolder_than: 30d\narchive: {to: cold}\npersonal: [{find: {user: user}}]"
	h.Load(storetest.Policy("folder", store) + "archives: {cold: {" + archiveKeys + "}}\nschedule: 1h\n" + otherKeys)
}

func (h *hourly) at(days, hours int) *hourly {
	h.Clock = func() time.Time { return after(days, hours) }
	return h
}

// stored gives each record with its time of archiving, as often as the catalog has it.
func (h *hourly) stored() string {
	h.t.Helper()
	var records []string
	unread, err := h.Catalog().Each(h.t.Context(), func(_ archive.Listed, r retention.Record) {
		records = append(records, fmt.Sprintf("%s@%s %s %s", r.ID, r.ArchivedAt.Format("02T15"), r.Time, r.Data))
	})
	must(h.t, err)
	slices.Sort(records)
	return fmt.Sprintf("%d unread\n%s", unread, strings.Join(records, "\n"))
}

func (h *hourly) requireStored(want string) {
	h.t.Helper()
	got := h.stored()
	if got != want {
		h.t.Fatalf("the archive has %s\nand not %s", got, want)
	}
}

// requireSegments counts both the files and the state's rows, and that no merge is left open.
func (h *hourly) requireSegments(want int) {
	h.t.Helper()
	files, err := filepath.Glob(filepath.Join(h.Dir, "cold/*/*/*/*"))
	must(h.t, err)
	must(h.t, h.State.Read(h.t.Context(), func(tx state.Tx) error {
		rows, err := tx.SegmentNames(h.t.Context(), "cold")
		merges, mergesErr := tx.Merges(h.t.Context())
		if len(files) != 2*want || len(rows) != want || len(merges) > 0 {
			h.t.Errorf("there are %d files, %d rows and %d open merges for %d segments", len(files), len(rows), len(merges), want)
		}
		return errors.Join(err, mergesErr)
	}))
}

func ruleIn(report *engine.Report, name string) *engine.RuleReport {
	for _, rule := range report.Rules {
		if rule.Rule == "subject/"+name {
			return rule
		}
	}
	return &engine.RuleReport{Outcome: &retention.Outcome{}}
}

// watchedBucket calls before ahead of each read, and of each file that is written or deleted. An error stops the call.
type watchedBucket struct {
	blob.Bucket
	before func(call, key string) error
}

func (h *hourly) watch(before func(call, key string) error) {
	h.WrapArchive = func(inner blob.Bucket) blob.Bucket { return watchedBucket{inner, before} }
}

func (w watchedBucket) Read(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := w.before("read", key); err != nil {
		return nil, err
	}
	return w.Bucket.Read(ctx, key)
}

func (w watchedBucket) Create(ctx context.Context, key string, content io.Reader) error {
	if err := w.before("create", key); err != nil {
		return err
	}
	return w.Bucket.Create(ctx, key, content)
}

func (w watchedBucket) Delete(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if _, err := w.Stat(ctx, key); err != nil {
			continue
		}
		if err := w.before("delete", key); err != nil {
			return err
		}
		if err := w.Bucket.Delete(ctx, []string{key}); err != nil {
			return err
		}
	}
	return nil
}

func isWrite(call, key string) bool { return call != "read" && !strings.Contains(key, ".probe") }

// another is a second process on the same state and archive.
func (h *hourly) another() *hourly {
	other := &hourly{Bench: storetest.BenchOn(h.t, h.Dir), t: h.t}
	other.Policy = h.Policy
	other.Clock = h.Clock
	return other
}

func TestADaysSegmentsBecomeOne(t *testing.T) {
	h := newHourly(t, "keep: 10d")
	want := h.stored()
	h.at(1, 0).MustApply()
	h.requireSegments(hoursArchived)

	merged := ruleIn(h.at(1, 1).MustApply(), "archives.cold.merge")
	if merged.Action != retention.Rewrite || merged.Done.Items != hoursArchived {
		t.Errorf("the merge is reported as %+v", merged)
	}
	h.requireSegments(1)
	h.requireStored(want)
	check, err := h.VerifyArchive(t.Context(), h.Catalog())
	must(t, err)
	if check.Records != 2*hoursArchived || len(check.Damaged) > 0 {
		t.Errorf("verify gives %+v", check)
	}
	var archived int64
	var last audit.Record
	for _, r := range h.Records() {
		if r.Type == audit.Segment && r.Items != nil {
			archived += r.Items.Items
		} else if r.Type == audit.Segment {
			last = r
		}
	}
	if archived != 2*hoursArchived || last.Facts["sha256"] != h.Catalog()[0].Manifest.SHA256 || last.Facts["merges"] != fmt.Sprint(hoursArchived) {
		t.Errorf("the log counts %d records as archived, and has the merge as %v", archived, last.Facts)
	}
	story, err := h.Explain(t.Context(), h.Policy.Stores[0], "a3")
	must(t, err)
	if len(story.Archived) != 1 || !story.Archived[0].Until.Equal(after(10, 3)) {
		t.Errorf("explain has the copies %+v", story.Archived)
	}
}

// The archive that is never merged is the model.
func TestMergingChangesNoRecordsFateAndNoVerdict(t *testing.T) {
	cases := map[string]struct{ obligation, hold string }{
		"plain":    {obligation: "gone_within: 986h"},
		"held":     {obligation: "gone_within: 986h", hold: "[ab]1"},
		"one held": {obligation: "gone_within: 986h", hold: "a2"},
		"obliged":  {obligation: "keep_at_least: 987h"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			merged, model := newHourly(t, "keep: 10d"), newHourly(t, "keep: 10d")
			merged.use("keep: 10d", storetest.Promise("", c.obligation))
			model.use("keep: 10d, merge: false", storetest.Promise("", c.obligation))
			both := func(what string, do func(*hourly) string) {
				t.Helper()
				got, want := do(merged), do(model)
				if got != want {
					t.Fatalf("%s: merged gives %s\nand unmerged %s", what, got, want)
				}
			}
			for _, h := range []*hourly{merged, model} {
				if c.hold != "" {
					h.Hold("case", c.hold)
				}
				h.at(2, 0).MustApply()
			}
			merged.requireSegments(1)
			model.requireSegments(hoursArchived)
			for _, hour := range []int{0, 1, 3, 7, 9, 13} {
				both(fmt.Sprint("hour ", hour), func(h *hourly) string {
					before := h.at(10, hour).verdict()
					done := ruleIn(h.MustApply(), "archives.cold").Done.Items
					return fmt.Sprintln(before, done, h.verdict(), h.stored())
				})
			}
			if c.hold != "" {
				merged.Release("case")
			}
			merged.at(10, 14).MustApply()
			merged.requireSegments(0)
		})
	}
}

func (h *hourly) verdict() string {
	h.t.Helper()
	report, err := h.Prove(h.t.Context(), time.Time{}, time.Time{})
	must(h.t, err)
	return string(report.Obligations[0].Verdict)
}

func TestAReaderSeesEachRecordOnceAtEveryStepOfAMerge(t *testing.T) {
	h := newHourly(t, "keep: 10d").at(2, 0)
	want := h.stored()
	reader := h.another()
	steps := 0
	h.watch(func(call, key string) error {
		if isWrite(call, key) {
			steps++
			got := reader.stored()
			if got != want {
				t.Errorf("before the %s of %s, the archive has %s", call, key, got)
			}
		}
		return nil
	})
	h.MustApply()
	if steps != 2+2*hoursArchived {
		t.Errorf("the merge took %d steps", steps)
	}
}

// failFrom makes the archive fail from its nth change on, so that nothing can be cleaned up either.
func (h *hourly) failFrom(n int) {
	var changes atomic.Int64
	h.watch(func(call, key string) error {
		if isWrite(call, key) && changes.Add(1) > int64(n) {
			return errors.New("killed")
		}
		return nil
	})
	if !h.Try(engine.ApplyRequest{}).Any(engine.Failed) {
		h.t.Errorf("the run that was cut off at change %d did not fail", n)
	}
	h.WrapArchive = nil
}

func TestAMergeThatIsCutOffIsFinishedByTheNextRun(t *testing.T) {
	for _, step := range []int{0, 1, 2, 3, 2 + hoursArchived, 1 + 2*hoursArchived} {
		h := newHourly(t, "keep: 10d").at(2, 0)
		want := h.stored()
		h.failFrom(step)
		h.requireStored(want)
		h.MustApply()
		h.requireStored(want)
		h.requireSegments(1)
	}
}

func TestATrimThatIsCutOffLeavesNoSecondCopy(t *testing.T) {
	for step := range 4 {
		h := newHourly(t, "keep: 10d")
		h.at(2, 0).MustApply()
		h.at(10, 2).failFrom(step)
		h.at(10, 4).MustApply()
		h.requireSegments(1)
		got := h.stored()
		if strings.Count(got, "@") != 2*(hoursArchived-4) || !strings.Contains(got, "a4@") {
			t.Errorf("after step %d, the archive has %s", step, got)
		}
	}
}

func TestARewriteThatIsCutOffLeavesNoSecondCopy(t *testing.T) {
	for step := range 3 {
		h := newHourly(t, "keep: 10d, merge: false")
		h.Hold("case", "a0")
		h.at(10, 1).failFrom(step)
		h.at(11, 0).MustApply()
		h.requireSegments(1)
	}
}

func TestAFileThatAKilledRewriteHadHalfWrittenIsDeleted(t *testing.T) {
	h := newHourly(t, "keep: 10d, merge: false")
	h.Hold("case", "a0")
	h.watch(func(call, key string) error {
		if !isWrite(call, key) {
			return nil
		}
		if call == "create" {
			must(t, os.WriteFile(filepath.Join(filepath.Dir(key), blob.PartialName(key)+"7"), []byte("half"), 0o600))
		}
		return errors.New("killed")
	})
	h.at(10, 1).Try(engine.ApplyRequest{})
	h.WrapArchive = nil
	h.MustApply()
	left, err := filepath.Glob(filepath.Join(h.Dir, "cold/*/*/*/.partial-*"))
	if err != nil || len(left) > 0 {
		t.Errorf("these are left: %v (%v)", left, err)
	}
}

func TestARateDoesNotCutAMergeIntoPieces(t *testing.T) {
	h := newHourly(t, "keep: 10d")
	h.Load(storetest.Policy("folder", "path: files\nolder_than: 30d\narchive: {to: cold}\nrate: 5/s") + "archives: {cold: {url: cold, keep: 10d}}\n")
	h.at(2, 0).MustApply()
	h.requireSegments(1)
}

func TestARunThatWasPausedCannotRecordAnAbandonedMerge(t *testing.T) {
	h := newHourly(t, "keep: 10d").at(2, 0)
	want := h.stored()
	identity := h.Catalog()[0].Manifest.Identity
	h.watch(func(call, key string) error {
		if call != "create" || !strings.HasSuffix(key, ".manifest.json") {
			return nil
		}
		return h.State.Write(t.Context(), func(tx state.Tx) error { return tx.AbandonMerges(t.Context(), identity) })
	})
	h.Try(engine.ApplyRequest{})
	h.requireSegments(hoursArchived)
	h.requireStored(want)
}

func TestTheSourcesStayIfTheMergedSegmentIsLostBeforeTheyGo(t *testing.T) {
	h := newHourly(t, "keep: 10d").at(2, 0)
	h.failFrom(2)
	must(t, os.Remove(filepath.Join(h.Dir, "cold", h.Catalog()[0].File)))
	h.MustApply()
	found, caveats := h.Archived(archive.Query{})
	if len(found) != 2*hoursArchived || len(caveats.Damaged) != 1 {
		t.Errorf("%d records are left, and the damage is %v", len(found), caveats.Damaged)
	}
}

func TestADamagedSegmentIsLeftOutOfAMerge(t *testing.T) {
	h := newHourly(t, "keep: 10d")
	must(t, os.WriteFile(filepath.Join(h.Dir, "cold", h.Catalog()[0].File), []byte("damaged"), 0o600))
	want := h.stored()
	h.at(2, 0).MustApply()
	h.requireSegments(2)
	h.requireStored(want)
}

func TestNothingIsMergedWhereDeletesAreRefused(t *testing.T) {
	h := newHourly(t, "")
	h.watch(func(call, key string) error {
		if call == "delete" {
			return os.ErrPermission
		}
		return nil
	})
	h.at(2, 0).MustApply()
	h.requireSegments(hoursArchived)
}

func TestOnlyABucketThatFreesDeletedFilesIsMerged(t *testing.T) {
	for protection, want := range map[testserver.Protection]int{testserver.Plain: 1, testserver.Versioned: hoursArchived, testserver.ObjectLock: hoursArchived} {
		bucket := testserver.MinIO(t, protection)
		h := newHourly(t, inBucket(bucket.Name, bucket.Endpoint())+", keep: 10d")
		records := h.stored()
		h.at(2, 0).MustApply()
		h.requireStored(records)
		if len(h.Catalog()) != want {
			t.Errorf("a bucket with protection %v has %d segments", protection, len(h.Catalog()))
		}
	}
}

func TestEncryptedSegmentsAreMergedAndTrimmedOnlyWithTheKey(t *testing.T) {
	key, err := age.GenerateX25519Identity()
	must(t, err)
	withoutKey := "keep: 10d, encrypt_to: [" + key.Recipient().String() + "]"
	h := newHourly(t, withoutKey)
	h.at(2, 0).MustApply()
	h.requireSegments(hoursArchived)

	must(t, os.WriteFile(filepath.Join(h.Dir, "key"), []byte(key.String()), 0o600))
	h.use(withoutKey+", identity_file: key", "")
	want := h.stored()
	h.MustApply()
	h.requireSegments(1)
	h.requireStored(want)

	h.use(withoutKey, storetest.Promise("", "gone_within: 986h"))
	if ruleIn(h.at(10, 5).MustApply(), "archives.cold").Blocked.Items == 0 || h.verdict() != "breached" || !h.Catalog()[0].Encrypted() {
		t.Errorf("a segment that cannot be trimmed is %s", h.verdict())
	}
	h.at(10, hoursArchived).MustApply()
	h.requireSegments(0)
}

func TestAPersonIsErasedFromAMergedSegmentAndFromAMergeThatWasCutOff(t *testing.T) {
	for _, step := range []int{-1, 1, 3} {
		h := newHourly(t, "keep: 10d").at(2, 0)
		others := slices.DeleteFunc(strings.Split(h.stored(), "\n"), func(line string) bool { return strings.HasPrefix(line, "b8@") })
		if step < 0 {
			h.MustApply()
		} else {
			h.failFrom(step)
		}
		h.Erase("ticket", "user=b8")
		h.MustApply()
		h.RequireStatus("ticket", erasure.Done)
		h.requireStored(strings.Join(others, "\n"))
		if len(h.FilesWith("user=b8")) > 0 || len(h.FilesWith("user=a8")) == 0 {
			t.Errorf("after step %d, the person is in %v", step, h.FilesWith("user=b8"))
		}
	}
}

func TestARestoredRecordIsArchivedAgainOnlyIfItsMergedSegmentIsLost(t *testing.T) {
	for _, isLost := range []bool{false, true} {
		h := newHourly(t, "keep: 1y")
		match, err := retention.ParseGlob("a3")
		must(t, err)
		h.MustRestore(archive.Query{Match: match})
		h.at(2, 0).MustApply()
		h.requireSegments(1)
		if isLost {
			must(t, os.Remove(filepath.Join(h.Dir, "cold", h.Catalog()[0].File)))
		}
		h.at(9, 0).MustApply()
		if strings.Contains(h.stored(), "a3@10") != isLost {
			t.Errorf("where the segment is lost (%v), the archive has %s", isLost, h.stored())
		}
	}
}

func TestTheNewestVersionIsFoundAmongMergedSegments(t *testing.T) {
	a := open(t, inFolder(t.TempDir()))
	for hour, rule := range []string{"merged", "other", "merged"} {
		id := []string{"x", "x", "y"}[hour]
		_, err := a.Write(t.Context(), archive.Origin{Store: "s", Rule: rule}, after(0, hour), func(to retention.Segment) error {
			return to.Add(record(id, 0, fmt.Sprintf(`{"hour":%d}`, hour)))
		})
		must(t, err)
	}
	catalog, err := a.Catalog(t.Context())
	must(t, err)
	sources := archive.Catalog{catalog[0], catalog[2]}
	_, err = sources.Merge(t.Context(), sources.MergedName(), "run")
	must(t, errors.Join(err, a.Delete(t.Context(), []string{catalog[0].Segment, catalog[2].Segment})))
	records, _ := search(t, a, archive.Query{Newest: true})
	if len(records) != 2 || string(records[0].Data) != `{"hour":1}` {
		t.Errorf("the newest versions are %+v", records)
	}
}

func TestAPostgreSQLStateMergesIndexesAndTrims(t *testing.T) {
	h := &hourly{Bench: storetest.NewBench(t, folder.Kind), t: t}
	h.use("keep: 10d", "state: "+testserver.Postgres(t).URL())
	db, err := state.OpenFor(t.Context(), h.Policy)
	must(t, err)
	defer db.Close()
	h.State = db
	h.archiveFirstDay()
	match, err := retention.ParseGlob("b4")
	must(t, err)
	h.MustRestore(archive.Query{Match: match})
	h.at(2, 0).failFrom(3)
	h.MustApply()
	h.requireSegments(1)
	h.at(10, 2).MustApply()
	if h.cat(archive.Query{}) != 2*(hoursArchived-2) || h.cat(archive.Query{Match: match}) != 1 {
		t.Errorf("the archive has %s", h.stored())
	}
	must(t, db.Read(t.Context(), func(tx state.Tx) error {
		rows, err := tx.SegmentsWithSeqs(t.Context(), "cold", h.Catalog()[0].Manifest.Identity, "", 0, math.MaxUint64)
		if len(rows) != 1 {
			t.Errorf("the segments of all sequences are %v", rows)
		}
		return err
	}))
}
