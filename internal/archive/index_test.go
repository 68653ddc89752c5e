package archive_test

import (
	"database/sql"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// requireOpens counts the files of the archive that some work reads.
func (h *hourly) requireOpens(what string, want int64, work func()) {
	h.t.Helper()
	var opened atomic.Int64
	h.watch(func(string, string) error {
		opened.Add(1)
		return nil
	})
	work()
	h.WrapArchive = nil
	if opened.Load() != want {
		h.t.Errorf("%s opened %d files, not %d", what, opened.Load(), want)
	}
}

func (h *hourly) cat(query archive.Query) int64 {
	a, err := h.OpenArchive(h.t.Context(), h.Policy.Archives[0])
	must(h.t, err)
	defer a.Close()
	catalog, err := h.CatalogFor(h.t.Context(), []*archive.Archive{a}, session.FocusOn(query))
	must(h.t, err)
	answer, err := catalog.Search(h.t.Context(), query)
	must(h.t, err)
	defer answer.Close()
	return answer.Records
}

func TestReadersOpenOnlyWhatCanMatter(t *testing.T) {
	h := newHourly(t, "keep: 10d")
	h.use("keep: 10d", storetest.Promise("", "gone_within: 50d, keep_at_least: 35d"))
	match, err := retention.ParseGlob("b4")
	must(t, err)
	var got []any
	h.requireOpens("prove", 0, func() { got = append(got, h.verdict()) })
	h.requireOpens("cat by time", 2, func() { got = append(got, h.cat(archive.Query{From: after(-31, hoursArchived-1)})) })
	h.requireOpens("cat by name", 2, func() { got = append(got, h.cat(archive.Query{Match: match})) })
	h.requireOpens("explain", 1, func() {
		story, err := h.Explain(t.Context(), h.Policy.Stores[0], "b4")
		must(t, err)
		got = append(got, len(story.Archived))
	})
	if fmt.Sprint(got...) != fmt.Sprint("met", 2, 1, 1) {
		t.Errorf("the answers are %v", got)
	}
}

func TestTheIndexHidesNoFileThatTheStateDoesNotKnow(t *testing.T) {
	h := newHourly(t, "keep: 10d")
	h.use("keep: 10d", storetest.Promise("", "gone_within: 50d"))
	known := h.Catalog()[0]
	_, err := known.Archive.Write(t.Context(), known.Manifest.Origin, start, func(to retention.Segment) error {
		return to.Add(record("stray", -100*24*60, `{}`))
	})
	must(t, err)
	story, err := h.Explain(t.Context(), h.Policy.Stores[0], "stray")
	must(t, err)
	if h.verdict() != "breached" || len(story.Archived) != 1 {
		t.Errorf("with a stray segment the verdict is %s, and explain has %v", h.verdict(), story.Archived)
	}
}

func TestASegmentOfAnotherSizeIsNotTakenFromTheIndex(t *testing.T) {
	h := newHourly(t, "keep: 10d")
	h.use("keep: 10d", storetest.Promise("", "gone_within: 50d"))
	must(t, os.WriteFile(filepath.Join(h.Dir, "cold", h.Catalog()[0].Segment+".manifest.json"), []byte("damaged"), 0o600))
	if h.verdict() != "unknown" {
		t.Errorf("the verdict is %s", h.verdict())
	}
}

func TestSegmentsFromBeforeTheIndexAreIndexedAndThenMerged(t *testing.T) {
	h := newHourly(t, "keep: 10d").at(2, 0)
	want := h.stored()
	db, err := sql.Open("sqlite", h.Policy.State)
	must(t, err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), `UPDATE segments SET bytes = 0, summary = '', names = NULL`)
	must(t, err)
	h.requireOpens("cat", hoursArchived+1, func() { h.cat(archive.Query{From: after(-31, hoursArchived-1)}) })
	h.MustApply()
	h.MustApply()
	h.requireSegments(1)
	h.requireStored(want)
}

func TestANameFilterHasEveryNameAndFewOthers(t *testing.T) {
	var records []retention.Record
	for i := range 5000 {
		r := record(fmt.Sprint("thread-", i), 0, `{}`)
		r.Parent = retention.ID(fmt.Sprint("parent-", i/10))
		records = append(records, r)
	}
	filter := write(t, open(t, inFolder(t.TempDir())), records...).Names
	others := 0
	for _, r := range records {
		if !filter.MayHave(string(r.Name)) || !filter.MayHave(string(r.Parent)) {
			t.Fatalf("the filter lacks %s or its parent", r.Name)
		}
		if filter.MayHave(string(r.Name) + "x") {
			others++
		}
	}
	if others > 15 {
		t.Errorf("%d of %d other names pass", others, len(records))
	}
}

func TestAStoredNameFilterKeepsItsMeaning(t *testing.T) {
	const stored = "0800050007100000040004"
	filter := write(t, open(t, inFolder(t.TempDir())), record("thread-7", 0, `{}`)).Names
	if hex.EncodeToString(filter) != stored {
		t.Errorf("the filter is now %x", filter)
	}
}
