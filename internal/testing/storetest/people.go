package storetest

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/people"
	"github.com/keeptil/keeptil/internal/retention"
)

// These are the commands that concern a person, who is given as IDENTIFIER=VALUE.

func (b *Bench) who(texts []string) (values []retention.Who) {
	b.t.Helper()
	for _, text := range texts {
		who, err := people.ParseWho(b.Policy, text)
		must(b.t, err)
		values = append(values, who)
	}
	return values
}

// Erase adds a request, which the next apply carries out.
func (b *Bench) Erase(name string, who ...string) erasure.Report {
	b.t.Helper()
	reports, err := erasure.Add(b.t.Context(), &b.Engine.Env, erasure.Adding{Drafts: []erasure.Draft{{Name: name, Who: b.who(who)}}})
	must(b.t, err)
	b.keep(reports)
	return reports[0]
}

// Request reports on a request as the last apply left it.
func (b *Bench) Request(name string) erasure.Report {
	b.t.Helper()
	report, err := erasure.Get(b.t.Context(), &b.Engine.Env, name)
	must(b.t, err)
	b.keep(report)
	return *report
}

// RequireStatus fails the test unless a request has the status.
func (b *Bench) RequireStatus(name string, want erasure.Status) erasure.Report {
	b.t.Helper()
	report := b.Request(name)
	if report.Status != want {
		b.t.Fatalf("request %s is %s, not %s: %s\n%+v", name, report.Status, want, report.Why(), report.Places)
	}
	return report
}

// Find counts a person's items, and returns them. With everywhere it searches all text too.
func (b *Bench) Find(everywhere bool, who ...string) (found *erasure.Found, records []erasure.Exported) {
	b.t.Helper()
	found, err := erasure.Find(b.t.Context(), &b.Engine.Env, erasure.Finding{Who: b.who(who), Everywhere: everywhere, Export: func(record erasure.Exported) error {
		record.Data = bytes.Clone(record.Data)
		records = append(records, record)
		return nil
	}})
	if found == nil || len(found.Failures) == 0 {
		must(b.t, err)
	}
	return found, records
}

// HoldPerson places a hold on a person.
func (b *Bench) HoldPerson(name string, who ...string) *legalhold.Report {
	b.t.Helper()
	report, err := legalhold.AddPerson(b.t.Context(), &b.Engine.Env, retention.Hold{Name: name, Owner: "legal", Reason: "a dispute"}, b.who(who))
	must(b.t, err)
	return report
}

// FilesWith lists the files under the bench's folder, which has the state, whose bytes have a text. It unpacks segments.
func (b *Bench) FilesWith(text string) (paths []string) {
	b.t.Helper()
	unpacker, err := zstd.NewReader(nil)
	must(b.t, err)
	defer unpacker.Close()
	must(b.t, filepath.WalkDir(b.Dir, func(path string, entry fs.DirEntry, err error) error {
		// Closing a file drops all of this process's locks on it, and SQLite locks this one.
		if err != nil || !entry.Type().IsRegular() || strings.HasSuffix(path, "-shm") {
			return err
		}
		content, err := os.ReadFile(path)
		if err == nil && strings.HasSuffix(path, ".zst") {
			content, err = unpacker.DecodeAll(content, nil)
		}
		if bytes.Contains(content, []byte(text)) {
			paths = append(paths, strings.TrimPrefix(path, b.Dir))
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return paths
}
