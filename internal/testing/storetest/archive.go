package storetest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/restore"
)

// Archives returns the policy's key for one archive, named cold, in a new directory. Append it to a Policy.
func Archives(t testing.TB) string {
	return fmt.Sprintf("archives:\n  cold: {url: %q, keep: 1y}\n", t.TempDir())
}

// Catalog lists the policy's archives.
func (b *Bench) Catalog() archive.Catalog {
	b.t.Helper()
	var archives []*archive.Archive
	for _, config := range b.Policy.Archives {
		a, err := b.OpenArchive(b.t.Context(), config)
		must(b.t, err)
		b.t.Cleanup(func() { _ = a.Close() })
		archives = append(archives, a)
	}
	catalog, err := b.Engine.Catalog(b.t.Context(), archives)
	must(b.t, err)
	return catalog
}

// Archived returns what `archive cat` would.
func (b *Bench) Archived(query archive.Query) (found []archive.Found, caveats archive.Caveats) {
	b.t.Helper()
	answer, err := b.Catalog().Search(b.t.Context(), query)
	must(b.t, err)
	defer answer.Close()
	must(b.t, answer.Each(b.t.Context(), func(f archive.Found) error {
		found = append(found, f)
		return nil
	}))
	return found, answer.Caveats
}

// MustRestore restores to the store that Policy names.
func (b *Bench) MustRestore(query archive.Query) *restore.Report {
	b.t.Helper()
	store, _ := b.Policy.Store(StoreName)
	report, err := b.Restore(b.t.Context(), restore.Request{Store: store, Catalog: b.Catalog(), Query: query})
	must(b.t, err)
	b.keep(report)
	return report
}

// copiesOnly picks the steps of a rule that changes nothing in the store. The rules about acting are not for them.
func copiesOnly(step Step) bool {
	return step.Call != Scan && strings.HasSuffix(step.Batch.Rule, ".archive")
}

// Spoiler changes a file on its way into an archive. It drops the file by returning neither content nor an error.
type Spoiler func(content []byte) ([]byte, error)

// Spoil makes the bench's archives spoil the files whose keys contain part. It counts them in fired.
func (b *Bench) Spoil(part string, spoil Spoiler) (fired *int) {
	fired = new(int)
	b.WrapArchive = func(inner blob.Bucket) blob.Bucket { return spoiling{inner, part, spoil, fired} }
	return fired
}

type spoiling struct {
	blob.Bucket
	part  string
	spoil Spoiler
	fired *int
}

func (s spoiling) Create(ctx context.Context, key string, content io.Reader) error {
	if !strings.Contains(key, s.part) {
		return s.Bucket.Create(ctx, key, content)
	}
	whole, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	*s.fired++
	whole, err = s.spoil(whole)
	if whole == nil {
		return err
	}
	return s.Bucket.Create(ctx, key, bytes.NewReader(whole))
}

var spoilers = map[string]Spoiler{
	"corrupted": func(content []byte) ([]byte, error) {
		content[len(content)/2] ^= 1
		return content, nil
	},
	"truncated": func(content []byte) ([]byte, error) { return content[:len(content)-1], nil },
	"dropped":   func([]byte) ([]byte, error) { return nil, nil },
	"refused":   func([]byte) ([]byte, error) { return nil, syscall.ENOSPC },
}

// RunArchive holds a kind to the rules of archives alone, for a case that is not the one given to Run.
// Every rule of the case that changes the store must have an archive.
func RunArchive(t *testing.T, kind config.Kind, build Build) {
	s := suite{kind, build}
	t.Run("no deletion before its archive is verified", s.archiveFirst)
	t.Run("damaged memos are repaired", s.damagedMemos)
	t.Run("a hold keeps all, and nothing else", s.keepsAllAndNothingElse)
}

func (s suite) archiveFirst(t *testing.T) {
	tr := s.start(t, 0)
	if len(tr.Policy.Stores[0].Archives) == 0 {
		t.Skip("the case has no archive")
	}
	for _, part := range []string{"/.probe-", ".jsonl.zst", ".manifest.json"} {
		for how, spoil := range spoilers {
			fired := tr.Spoil(part, spoil)
			when := fmt.Sprintf("with every %s file %s", part, how)
			report := tr.Try(engine.ApplyRequest{})
			if *fired == 0 || !strings.Contains(report.Stores[0].Error, "archive cold") {
				t.Fatalf("%s, %d were written and the run gave %+v", when, *fired, report.Stores[0])
			}
			tr.requireContents(when, tr.before)
		}
	}
	tr.WrapArchive = nil
	tr.MustApply()
	tr.requireContents("with a working archive", tr.Case.Want)
	check, err := tr.VerifyArchive(t.Context(), tr.Catalog())
	must(t, err)
	if check.Records == 0 || len(check.Damaged) > 0 || len(check.Gaps) > 0 {
		t.Errorf("the archive is %+v", check)
	}
	t.Run("a restore gives it all back", func(t *testing.T) {
		if !tr.Case.Restores {
			t.Skip("the case does not restore to the same place")
		}
		tr.reportTo(t)
		first := tr.MustRestore(archive.Query{})
		again := tr.MustRestore(archive.Query{})
		if first.Written == 0 || again.Written > 0 {
			t.Errorf("a restore gave %+v, and a second one %+v", first.Restored, again.Restored)
		}
		tr.requireContents("after a restore", tr.before)
	})
	tr.finish()
}
