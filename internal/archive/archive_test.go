package archive_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func policyWith(path, archiveKeys string) string {
	return storetest.Policy("folder", fmt.Sprintf("path: %q\nolder_than: 30d\narchive: {to: cold}", path)) + "archives:\n  cold: {" + archiveKeys + "}\n"
}

func inFolder(dir string) string { return fmt.Sprintf("url: %q", dir) }

func open(t *testing.T, keys string) *archive.Archive {
	t.Helper()
	a, err := archive.Open(t.Context(), storetest.NewBench(t, folder.Kind).Load(policyWith(".", keys)).Policy.Archives[0])
	must(t, err)
	t.Cleanup(func() { _ = a.Close() })
	return a
}

// record has a time some minutes after the start.
func record(name string, minute int, data string) retention.Record {
	return retention.Record{ID: retention.ID(name), Name: retention.ID(name), Time: start.Add(time.Duration(minute) * time.Minute), Data: json.RawMessage(data)}
}

func write(t *testing.T, a *archive.Archive, records ...retention.Record) archive.Manifest {
	t.Helper()
	m, err := a.Write(t.Context(), archive.Origin{Store: "s", Kind: "k", Rule: "r"}, start, func(to retention.Segment) (err error) {
		for _, r := range records {
			err = errors.Join(err, to.Add(r))
		}
		return err
	})
	must(t, err)
	return *m
}

func search(t *testing.T, a *archive.Archive, query archive.Query) (records []retention.Record, caveats archive.Caveats) {
	t.Helper()
	catalog, err := a.Catalog(t.Context())
	must(t, err)
	answer, err := catalog.Search(t.Context(), query)
	must(t, err)
	defer answer.Close()
	must(t, answer.Each(t.Context(), func(found archive.Found) error {
		if !strings.Contains(found.Segment, "/"+found.ArchivedBy+"/"+found.ArchivedAt.Format(time.DateOnly)+"/") {
			t.Errorf("a record of %s was archived by %q at %v", found.Segment, found.ArchivedBy, found.ArchivedAt)
		}
		// These come from the segment, and not from the line that was written.
		found.ArchivedAt = time.Time{}
		found.ArchivedBy = ""
		records = append(records, found.Record)
		return nil
	}))
	return records, answer.Caveats
}

func glob(t *testing.T, pattern string) retention.Glob {
	t.Helper()
	g, err := retention.ParseGlob(pattern)
	must(t, err)
	return g
}

// newKey returns an age public key, and the file with its private one.
func newKey(t *testing.T) (public, file string) {
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	file = filepath.Join(t.TempDir(), "key.txt")
	must(t, os.WriteFile(file, []byte("\ufeff# created by a test\r\n"+identity.String()+"\r\n"), 0o600))
	return identity.Recipient().String(), file
}

func TestReadersSeeEachVersionOnceAndInOrder(t *testing.T) {
	a := open(t, inFolder(t.TempDir()))
	first, second, changed, third := record("a/1", 1, `{"v":1}`), record("a/\xff", 2, `{"v":"<&>"}`), record("a/1", 1, `{"v":2}`), record("b/3", 3, `{}`)
	third.Parent = "a/1"
	write(t, a, third, first)
	write(t, a, second, first, third) // as a retry does
	write(t, a, changed)
	for name, c := range map[string]struct {
		query archive.Query
		want  []retention.Record
	}{
		"all":       {archive.Query{}, []retention.Record{first, changed, second, third}},
		"newest":    {archive.Query{Newest: true}, []retention.Record{changed, second, third}},
		"by parent": {archive.Query{Match: glob(t, "a/1")}, []retention.Record{first, changed, third}},
		"by time":   {archive.Query{From: second.Time, To: second.Time}, []retention.Record{second}},
		"none":      {archive.Query{From: third.Time.Add(1)}, nil},
	} {
		if got, _ := search(t, a, c.query); !cmp.Equal(c.want, got) {
			t.Errorf("%s (-want +got):\n%s", name, cmp.Diff(c.want, got))
		}
	}
}

func TestDamagedSegmentGivesNoRecordsAndIsNamed(t *testing.T) {
	edit := func(ending string, change func(string) string) func(string) error {
		return func(path string) error {
			content, err := os.ReadFile(path + ending)
			return errors.Join(err, os.WriteFile(path+ending, []byte(change(string(content))), 0o600))
		}
	}
	inManifest := func(was, is string) func(string) error {
		return edit(".manifest.json", func(s string) string { return strings.Replace(s, was, is, 1) })
	}
	for says, spoil := range map[string]func(string) error{
		"does not match its SHA-256": edit(".jsonl.zst", func(s string) string { return s[:20] + string([]byte{s[20] ^ 1}) + s[21:] }),
		"has 20 bytes":               edit(".jsonl.zst", func(s string) string { return s[:20] }),
		"bytes, not":                 edit(".jsonl.zst", func(s string) string { return s + s }),
		"file is missing":            func(path string) error { return os.Remove(path + ".jsonl.zst") },
		"manifest cannot be read":    edit(".manifest.json", func(s string) string { return s[:len(s)/2] }),
		"another segment":            inManifest(`"segment":"s`, `"segment":"t`),
		"count":                      inManifest(`"records":2`, `"records":1`),
		"times":                      inManifest(`"to":"2030`, `"to":"2031`),
	} {
		dir := t.TempDir()
		a, good := open(t, inFolder(dir)), record("good", 0, `{}`)
		bad := write(t, a, record("x", 1, `{}`), record("y", 2, `{}`))
		write(t, a, good)
		must(t, spoil(filepath.Join(dir, bad.Segment)))
		got, caveats := search(t, a, archive.Query{})
		if !cmp.Equal(got, []retention.Record{good}) || len(caveats.Damaged) != 1 || caveats.Damaged[0].Segment != bad.Segment || !strings.Contains(caveats.Damaged[0].Problem, says) {
			t.Errorf("%s: got %v, and %+v", says, got, caveats)
		}
	}
}

func TestFailedOrEmptyFillLeavesNoFile(t *testing.T) {
	a, broken := open(t, inFolder(t.TempDir())), errors.New("the store broke")
	for want, fill := range map[error]func(retention.Segment) error{
		nil:    func(retention.Segment) error { return nil },
		broken: func(to retention.Segment) error { return errors.Join(to.Add(record("x", 0, `{}`)), broken) },
	} {
		m, err := a.Write(t.Context(), archive.Origin{Store: "s", Rule: "r"}, start, fill)
		if _, blamed := errors.AsType[archive.WriteError](err); m != nil || !errors.Is(err, want) || blamed {
			t.Errorf("got %v and %v, not %v", m, err, want)
		}
	}
	m, err := a.Write(t.Context(), archive.Origin{Store: "s", Rule: "r"}, start, func(to retention.Segment) error {
		_, _ = to.Add(record("x", 0, `{}`)), to.Add(record("y", 0, `not JSON`))
		return nil
	})
	if m != nil || err == nil {
		t.Errorf("a store that drops an error got %v and %v", m, err)
	}
	for object, err := range a.Bucket.List(t.Context(), a.Place.Key) {
		t.Errorf("%s was left: %v", object.Key, err)
	}
}

func TestEncryption(t *testing.T) {
	dir := t.TempDir()
	one, oneFile := newKey(t)
	two, twoFile := newKey(t)
	_, otherFile := newKey(t)
	secret := record("planted-name", 0, `{"v":"planted-payload"}`)
	keyless := open(t, fmt.Sprintf("%s, encrypt_to: [%s, %s]", inFolder(dir), one, two))
	m := write(t, keyless, secret)
	for _, file := range []string{m.File(), m.Segment + ".manifest.json"} {
		if content, err := os.ReadFile(filepath.Join(dir, file)); err != nil || strings.Contains(string(content), "planted") {
			t.Errorf("%s is %q: %v", file, content, err)
		}
	}
	withKey := func(file string) *archive.Archive {
		return open(t, fmt.Sprintf("%s, identity_file: %q", inFolder(dir), file))
	}
	for _, file := range []string{oneFile, twoFile} {
		if got, _ := search(t, withKey(file), archive.Query{}); !cmp.Equal(got, []retention.Record{secret}) {
			t.Errorf("got %v", got)
		}
	}
	for _, a := range []*archive.Archive{keyless, withKey(otherFile)} {
		must(t, a.Check(t.Context(), m))
		if err := a.Read(t.Context(), m, func(retention.Record) error { return nil }); !errors.Is(err, archive.ErrNoKey) {
			t.Errorf("without the key, reading gave %v", err)
		}
	}
}

func TestBadPolicies(t *testing.T) {
	const private = "AGE-SECRET-KEY-1NOTAREALONE"
	b := storetest.NewBench(t, folder.Kind)
	for keys, want := range map[string]string{
		"keep: 1y":                          "url: is required",
		"url: a, keep: 0s":                  "would delete every segment",
		"url: ~/a":                          "${HOME}",
		`url: "s3://b/a?region=x"`:          "s3_endpoint",
		"url: a}\n  warm: {url: a/b":        "overlaps archive cold",
		"url: a, encrypt_to: " + private:    "age public key",
		"url: a, identity_file: " + private: "path of a file",
	} {
		if _, err := b.Parse(policyWith(".", keys)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), private) {
			t.Errorf("{%s} gives %v, and should say %q", keys, err, want)
		}
	}
}
