package engine_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
)

func format1File(f *testing.F, name string) []byte {
	text, err := os.ReadFile(filepath.Join("testdata", "format1", name))
	if err != nil {
		f.Fatal(err)
	}
	return text
}

// Whatever verifies under the key is the log that was signed.
func FuzzAuditExport(f *testing.F) {
	text := format1File(f, "audit.json")
	signed, err := audit.ReadExport(bytes.NewReader(text))
	if err != nil {
		f.Fatal(err)
	}
	want, err := signed.Verify(signed.PublicKey, nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(text)
	f.Add([]byte(signed.Checkpoint))
	f.Fuzz(func(t *testing.T, text []byte) {
		export, err := audit.ReadExport(bytes.NewReader(text))
		if err != nil {
			return
		}
		if got, err := export.Verify(signed.PublicKey, nil); err == nil && (got.Records != want.Records || got.Root != want.Root) {
			t.Errorf("another log verifies: %+v", got)
		}
	})
}

// FuzzSavedPlan seals its input, as a script that edits plans would, and reads all of it.
func FuzzSavedPlan(f *testing.F) {
	text := format1File(f, "saved.plan")
	body := text[:bytes.LastIndexByte(bytes.TrimSpace(text), '\n')]
	f.Add(body)
	header, _, _ := bytes.Cut(body, []byte("\n"))
	for _, stores := range []string{`null`, `{}`, `{"report":{},"rules":[null]}`} {
		f.Add(fmt.Appendf(nil, "%s\n{\"stores\":[%s]}", header, stores))
	}
	path := filepath.Join(f.TempDir(), "fuzzed.plan")
	f.Fuzz(func(t *testing.T, input []byte) {
		sealed := fmt.Appendf(nil, "%s\n", input)
		if err := os.WriteFile(path, fmt.Appendf(sealed, "{\"sha256\":\"%x\"}\n", sha256.Sum256(sealed)), 0o600); err != nil {
			t.Fatal(err)
		}
		plan, err := engine.OpenPlan(path)
		if err == nil {
			defer plan.Close()
			for _, store := range plan.Report().Stores {
				if store == nil {
					t.Fatal("a store has no report")
				}
			}
			err = plan.Each(func(engine.Entry) error { return nil })
		}
		if err != nil && bytes.Equal(input, body) {
			t.Errorf("the plan as it was saved: %v", err)
		}
	})
}
