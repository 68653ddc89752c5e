package archive_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
)

// Version 1, as it lies in users' buckets. These texts must never change.
const (
	segmentV1 = "events/workflows.archive/2030-01-01/20300101T000000.000000Z-abcdefgh"
	linesV1   = `{"id":"s/7","name":"s/a.b","time":"2029-12-01T00:00:00.000000001Z","seq":7,"data":{"payload":"<é>"}}
{"id":"base64:/w==","name":"events/1","parent":"threads/1","data":{}}
`
	manifestV1 = `{"keeptil_archive":1,"segment":"%s","archived_at":"2030-01-01T00:00:00Z",` +
		`"store":"events","kind":"jetstream","identity":"server/a","rule":"workflows.archive","scope":"s","run":"run1",` +
		`"encrypted":false,"bytes":%d,"sha256":"%x","records":2,"from":"2029-12-01T00:00:00.000000001Z","to":"2029-12-01T00:00:00.000000001Z",` +
		`"untimed":1,"first_seq":7,"last_seq":7,"filter":"only subjects a.*",` +
		`"gaps":[{"reason":"purged","count":2,"first_seq":5,"last_seq":6,"to":"2029-12-01T00:00:00.000000001Z"}]}` + "\n"
)

var (
	timeV1    = time.Date(2029, 12, 1, 0, 0, 0, 1, time.UTC)
	gapV1     = retention.Gap{Reason: "purged", Count: 2, FirstSeq: 5, LastSeq: 6, To: timeV1}
	recordsV1 = []retention.Record{
		{ID: "s/7", Name: "s/a.b", Time: timeV1, Seq: 7, Data: json.RawMessage(`{"payload":"<é>"}`)},
		{ID: "\xff", Name: "events/1", Parent: "threads/1", Data: json.RawMessage(`{}`)},
	}
)

// literalArchive is made without keeptil's writer.
func literalArchive(t *testing.T, lines, manifest string) *archive.Archive {
	dir := t.TempDir()
	path := filepath.Join(dir, segmentV1)
	// One zstd frame with one raw block.
	block := len(lines)<<3 | 1
	file := append([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, 0, byte(block), byte(block >> 8), 0}, lines...)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path+".jsonl.zst", file, 0o600))
	must(t, os.WriteFile(path+".manifest.json", fmt.Appendf(nil, manifest, segmentV1, len(file), sha256.Sum256(file)), 0o600))
	return open(t, inFolder(dir))
}

func TestVersion1StillOpens(t *testing.T) {
	for _, added := range []string{"", `"later":[1],`} {
		extend := func(text string) string { return strings.Replace(text, "{", "{"+added, 1) }
		got, caveats := search(t, literalArchive(t, extend(linesV1), extend(manifestV1)), archive.Query{})
		want := archive.Caveats{
			Gaps:    []archive.ScopeGap{{Store: "events", Scope: "s", Gap: gapV1}},
			Filters: []archive.ScopeFilter{{Store: "events", Scope: "s", Filter: "only subjects a.*", From: timeV1, To: timeV1}},
			Damaged: []archive.DamageError{},
		}
		diff := cmp.Diff(recordsV1, got) + cmp.Diff(want, caveats)
		if diff != "" {
			t.Errorf("with %q (-want +got):\n%s", added, diff)
		}
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	a := literalArchive(t, linesV1, strings.Replace(manifestV1, `"keeptil_archive":1`, `"keeptil_archive":2`, 1))
	if _, err := a.Catalog(t.Context()); !errors.Is(err, archive.ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
}

func TestVersion1IsWhatIsWritten(t *testing.T) {
	dir := t.TempDir()
	origin := archive.Origin{Store: "events", Kind: "jetstream", Identity: "server/a", Rule: "workflows.archive", Scope: "s", Run: "run1"}
	m, err := open(t, inFolder(dir)).Write(t.Context(), origin, start, func(to retention.Segment) error {
		to.Gap(gapV1)
		to.Filter("only subjects a.*")
		return errors.Join(to.Add(recordsV1[0]), to.Add(recordsV1[1]))
	})
	must(t, err)
	name := regexp.MustCompile(`[a-z2-7]{8}$`).ReplaceAllString(m.Segment, "abcdefgh")
	if name != segmentV1 {
		t.Errorf("the segment is %s", m.Segment)
	}
	file, err := os.ReadFile(filepath.Join(dir, m.Segment+".jsonl.zst"))
	must(t, err)
	manifest, err := os.ReadFile(filepath.Join(dir, m.Segment+".manifest.json"))
	must(t, err)
	lines, err := zstd.DecodeTo(nil, file)
	must(t, err)
	diff := cmp.Diff(linesV1+fmt.Sprintf(manifestV1, m.Segment, len(file), sha256.Sum256(file)), string(lines)+string(manifest))
	if diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
