package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// folderFault, if set, stands in front of every folder store.
var folderFault storetest.Interceptor

func init() {
	kinds = append(kinds, storetest.Intercept(folder.Kind, func(step storetest.Step) error {
		if folderFault == nil {
			return nil
		}
		return folderFault(step)
	}))
}

func deskClock() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }

// deskFiles is what a desk's folder starts with. The numbered files are due, in two batches.
const deskFiles = "1 2 3 4 young"

// desk is a working directory with a policy and the folder stores a and b.
type desk struct{ *testing.T }

func newDesk(t *testing.T) desk {
	d := desk{t}
	t.Chdir(t.TempDir())
	t.Setenv("KEEPTIL_ACTOR", "ann")
	t.Cleanup(func() { folderFault = nil })
	for _, path := range []string{"a", "b"} {
		d.must(folder.Create(path, path))
		for day := 1; day <= 4; day++ {
			d.must(folder.Put(path, fmt.Sprint(day), time.Date(2029, 1, day, 12, 0, 0, 0, time.UTC), "payload"))
		}
		d.must(folder.Put(path, "young", deskClock(), "payload"))
	}
	d.policy("a: path: a")
	return d
}

func (d desk) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d desk) write(name, text string) { d.must(os.WriteFile(name, []byte(text), 0o600)) }

func (d desk) read(name string) string {
	text, err := os.ReadFile(name)
	d.must(err)
	return string(text)
}

// policy writes keeptil.yaml. Each store is "NAME: KEYS".
func (d desk) policy(stores ...string) {
	text := "version: 1\nstores:\n"
	for _, store := range stores {
		name, keys, _ := strings.Cut(store, ": ")
		text += fmt.Sprintf("  %s: {kind: folder, older_than: 30d, %s}\n", name, keys)
	}
	d.write("keeptil.yaml", text)
}

// said is what a command wrote.
type said struct {
	desk
	stdout, stderr string
}

// run runs the words of line, and then args as they are, and checks the exit code.
func (d desk) run(code int, line string, args ...string) said {
	d.Helper()
	var stdout, stderr bytes.Buffer
	args = append(strings.Fields(line), args...)
	if got := Run(d.Context(), Process{Args: args, Stdin: strings.NewReader("y\n"), Stdout: &stdout, Stderr: &stderr, Clock: deskClock}); got != code {
		d.Errorf("%q exits with %d, not %d:\n%s%s", args, got, code, &stdout, &stderr)
	}
	return said{d, stdout.String(), stderr.String()}
}

func (d desk) wantIn(text string, parts ...string) {
	d.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			d.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func (s said) out(parts ...string) said {
	s.Helper()
	s.wantIn(s.stdout, parts...)
	return s
}

func (s said) err(parts ...string) said {
	s.Helper()
	s.wantIn(s.stderr, parts...)
	return s
}

// json checks that stdout is one JSON value, with these parts.
func (s said) json(parts ...string) said {
	s.Helper()
	if !json.Valid([]byte(s.stdout)) {
		s.Errorf("stdout is not one JSON value:\n%s", s.stdout)
	}
	return s.out(parts...)
}

func (d desk) wantFiles(path, want string) {
	d.Helper()
	files, err := folder.Read(path, "data")
	if got := strings.Join(slices.Sorted(maps.Keys(files)), " "); got != want || err != nil {
		d.Errorf("%s has %q, not %q (%v)", path, got, want, err)
	}
}
