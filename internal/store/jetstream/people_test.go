package jetstream_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	byUser   = `personal: [{match: "s/s.{user}.*"}, {match: "s/s.mail.{email}"}]`
	byKey    = `personal: [{match: "KV_b/$KV.b.{user}"}]`
	archives = `match: "*", archive: {to: cold}`
)

// sendAs publishes one message of each user to stream s.
func (f *fixture) sendAs(users ...string) {
	f.t.Helper()
	for _, user := range users {
		f.send("s."+user+".e", nil, "secret-of-"+user+"!")
	}
}

func (f *fixture) requireSubjects(stream string, want ...string) {
	f.t.Helper()
	info, err := f.stream(stream).Info(f.t.Context(), js.WithSubjectFilter(">"))
	f.must(err)
	var got []string
	for subject, count := range info.State.Subjects {
		got = append(got, slices.Repeat([]string{subject}, int(count))...)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		f.t.Fatalf("stream %s has %q, want %q", stream, got, want)
	}
}

func (f *fixture) awaitMessages(stream string, want uint64) {
	f.t.Helper()
	f.eventually("stream "+stream+" has its copies", func() bool { return f.info(stream).State.Msgs == want })
}

func (f *fixture) blocksWith(text string) (paths []string) {
	f.t.Helper()
	f.must(filepath.WalkDir(f.server.StoreDir(), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".blk" {
			return err
		}
		content, err := os.ReadFile(path)
		if bytes.Contains(content, []byte(text)) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func (f *fixture) requireNoGap() {
	f.t.Helper()
	gaps := f.gaps()
	if len(gaps) > 0 {
		f.t.Fatalf("the archive has the gaps %v", gaps)
	}
}

func TestErasureOverwritesThePersonsMessagesAndTheirCopies(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 0)
	f.create(js.StreamConfig{Name: "other"}, 0)
	swap := []js.SubjectTransformConfig{{Source: "s.*.*", Destination: "s.{{wildcard(2)}}.{{wildcard(1)}}"}}
	f.create(js.StreamConfig{Name: "mirror", Mirror: &js.StreamSource{Name: "s"}}, 0)
	f.create(js.StreamConfig{Name: "swapped", Storage: js.MemoryStorage, Mirror: &js.StreamSource{Name: "s", SubjectTransforms: swap}}, 0)
	f.create(js.StreamConfig{Name: "all", Sources: []*js.StreamSource{{Name: "mirror"}, {Name: "other"}}}, 0)
	f.sendAs("u7x", "u7x0", "U7X")
	f.send("s.e.u7x", nil, "somebody else's")
	f.send("s.mail.Ann@example", nil, "secret-of-u7x!")
	f.send("other.u7x.e", nil, "somebody else's")
	f.awaitMessages("all", 6)
	f.awaitMessages("swapped", 5)
	f.rule(archives, byUser).MustApply()
	f.restore("s/*", "copy", time.Hour)
	// This one is erased before it is archived.
	f.sendAs("u7x", "u8")
	f.awaitMessages("all", 8)
	f.awaitMessages("swapped", 7)

	found, records := f.Find(true, "user=u7x")
	if len(records) != 13 || len(found.Mentions) == 0 || len(f.blocksWith("secret-of-u7x!")) == 0 {
		t.Fatalf("found %d records in %+v", len(records), found)
	}
	f.Erase("ticket", "user=u7x", "email=ann@example")
	f.MustApply()
	f.RequireStatus("ticket", erasure.Done)
	left := []string{"s.U7X.e", "s.e.u7x", "s.u7x0.e", "s.u8.e"}
	f.requireSubjects("s", left...)
	f.requireSubjects("mirror", left...)
	f.requireSubjects("copy", left[:3]...)
	f.requireSubjects("all", append([]string{"other.u7x.e"}, left...)...)
	f.requireSubjects("swapped", "s.e.U7X", "s.e.u7x0", "s.e.u8", "s.u7x.e")
	f.MustApply()
	f.requireNoGap()
	for _, stream := range []string{"s", "mirror", "swapped"} {
		seqs := f.archivedSeqs(stream + "/*")
		if !slices.Equal(seqs, []uint64{2, 3, 4, 7}) {
			t.Errorf("the archive has %v of stream %s", seqs, stream)
		}
	}
	files := append(f.blocksWith("secret-of-u7x!"), f.FilesWith("secret-of-u7x!")...)
	if len(files) > 0 {
		t.Errorf("the payload is still in %q", files)
	}
}

func TestErasureIsNoGapButALossBesideItIs(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 0)
	f.rule(archives, byUser).MustApply()
	f.sendAs("u7", "u8", "u7", "u9", "u7")
	f.must(f.stream("s").DeleteMsg(t.Context(), 2))
	f.Erase("ticket", "user=u7")
	f.applyFails("gap")
	f.RequireStatus("ticket", erasure.Done)
	gaps := f.gaps()
	if len(gaps) != 1 || gaps[0].FirstSeq != 2 || gaps[0].LastSeq != 2 {
		t.Errorf("the gaps are %v", gaps)
	}
}

func TestErasureTakesAKeysHistoryAsFarAsHoldsAllow(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	bucket, err := f.js.CreateKeyValue(t.Context(), js.KeyValueConfig{Bucket: "b", History: 10})
	f.must(err)
	for _, key := range []string{"u7", "u70", "u7", "u8", "u8"} {
		_, err := bucket.PutString(t.Context(), key, planted)
		f.must(err)
	}
	f.must(bucket.Delete(t.Context(), "u7"))
	f.Load(storetest.Policy("jetstream", "url: "+f.url+"\n"+byKey) + f.archives)
	f.HoldPerson("dispute", "user=u8")
	f.Erase("seven", "user=u7")
	f.Erase("eight", "user=u8")
	f.MustApply()
	report := f.RequireStatus("seven", erasure.Done)
	if report.Total().Erased != 3 || !strings.Contains(fmt.Sprint(report.Stays), "block files") {
		t.Errorf("the request is %+v", report)
	}
	f.RequireStatus("eight", erasure.Held)
	f.requireSubjects("KV_b", "$KV.b.u70", "$KV.b.u8", "$KV.b.u8")

	f.Release("dispute")
	f.MustApply()
	f.RequireStatus("eight", erasure.Done)
	f.requireSubjects("KV_b", "$KV.b.u70")
}

func TestWhatTheServerRefusesIsBlockedAndArchivedOnlyOnceTheRequestEnds(t *testing.T) {
	for reason, config := range map[string]js.StreamConfig{"deny_delete": {DenyDelete: true}, "sealed": {Sealed: true}} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.create(js.StreamConfig{Name: "s"}, 0)
			f.sendAs("u7", "u8")
			config.Name, config.Subjects = "s", []string{"s.>"}
			_, err := f.js.UpdateStream(t.Context(), config)
			f.must(err)
			f.rule(archives, byUser).Erase("ticket", "user=u7")
			requireBlocked(t, f.Try(engine.ApplyRequest{}), "erasure", reason, 1)
			f.RequireStatus("ticket", erasure.Open)
			f.requireMessages("s", 2)
			if !slices.Equal(f.archivedSeqs("*"), []uint64{2}) {
				t.Fatalf("the archive has %v", f.archivedSeqs("*"))
			}

			_, err = erasure.Cancel(t.Context(), &f.Engine.Env, "ticket", "withdrawn")
			f.must(err)
			f.MustApply()
			f.MustApply()
			if f.stored() != 2 {
				t.Errorf("the archive has %d records", f.stored())
			}
		})
	}
}

func TestMinimumKeepsYoungMessagesFromAnErasureWhichIsNoLoss(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 0)
	f.sendAs("u7", "u8", "u7", "u8")
	text := f.policy("match: s, max_age: 2y", byUser) + "schedule: 1h\n"
	obliged := text + storetest.Promise("r", "keep_at_least: 1y")
	f.Load(obliged).Erase("ticket", "user=u7")
	f.MustApply()
	f.RequireStatus("ticket", erasure.Held)
	f.requireMessages("s", 4)

	f.Load(text).MustApply()
	f.RequireStatus("ticket", erasure.Done)
	f.requireSubjects("s", "s.u8.e", "s.u8.e")
	f.Load(obliged).MustApply()
	f.WantProof(obligation.Met, "")
}

func TestHoldOnAPersonKeepsTheirCopiesAndLaterMessages(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 0)
	f.create(js.StreamConfig{Name: "mirror", Mirror: &js.StreamSource{Name: "s"}}, 0)
	f.sendAs("u7", "u8")
	f.rule("match: mirror, archive: {to: cold}", byUser).HoldPerson("dispute", "user=u7", "email=two words")
	f.sendAs("u7")
	f.awaitMessages("mirror", 3)
	f.MustApply()
	f.Erase("seven", "user=u7")
	f.Erase("eight", "user=u8")
	f.MustApply()
	f.RequireStatus("seven", erasure.Held)
	f.RequireStatus("eight", erasure.Done)
	for _, stream := range []string{"s", "mirror"} {
		f.requireSubjects(stream, "s.u7.e", "s.u7.e")
		if !slices.Equal(f.archivedSeqs(stream+"/*"), []uint64{1, 3}) {
			t.Errorf("the archive has %v of stream %s", f.archivedSeqs(stream+"/*"), stream)
		}
	}
}

func TestErasureThatFailsIsFinishedByTheNextRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var fault error
	f.Bench = storetest.NewBench(t, storetest.Intercept(jetstream.Kind, func(step storetest.Step) error {
		if step.Call == storetest.Act && step.Stage == "erasure" {
			return fault
		}
		return nil
	}))
	f.create(js.StreamConfig{Name: "s"}, 0)
	f.sendAs("u7marker", "u8", "u7marker")
	f.rule(archives, byUser).Erase("ticket", "user=u7marker")
	for _, fault = range []error{errors.New("refused"), storetest.ErrPretend} {
		f.applyFails("")
		f.RequireStatus("ticket", erasure.Open)
	}
	fault = nil
	f.MustApply()
	f.RequireStatus("ticket", erasure.Done)
	f.requireNoGap()
	files := append(f.FilesWith("u7marker"), f.blocksWith("u7marker")...)
	if len(files) > 0 || f.stored() != 1 {
		t.Errorf("the archive has %d records, and the person is in %q", f.stored(), files)
	}
}

func TestPersonalEntryThatCanFindNothingIsAnError(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, match := range []string{"s.{user}.*", "s/s.{user}.>", "/s.{user}"} {
		_, err := f.Parse(f.policy(archives, fmt.Sprintf("personal: [{match: %q}]", match)))
		if err == nil {
			t.Errorf("%q is accepted", match)
		}
	}
	found, _ := f.rule(archives, byUser).Find(false, "user=u7")
	if !strings.Contains(fmt.Sprint(found.Failures), "stream s, which does not exist") {
		t.Errorf("the search gives %+v", found)
	}
}
