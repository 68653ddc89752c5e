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

func fixedClock() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }

// startingFiles is what a workdir's folder starts with. The numbered files are due, in two batches.
const startingFiles = "1 2 3 4 young"

// workdir is a working directory with a policy and the folder stores a and b.
type workdir struct{ *testing.T }

func newWorkdir(t *testing.T) workdir {
	d := workdir{t}
	t.Chdir(t.TempDir())
	t.Setenv("KEEPTIL_ACTOR", "ann")
	t.Cleanup(func() { folderFault = nil })
	for _, path := range []string{"a", "b"} {
		d.must(folder.Create(path, path))
		for day := 1; day <= 4; day++ {
			d.must(folder.Put(path, fmt.Sprint(day), time.Date(2029, 1, day, 12, 0, 0, 0, time.UTC), "payload"))
		}
		d.must(folder.Put(path, "young", fixedClock(), "payload"))
	}
	d.policy("a: path: a")
	return d
}

func (d workdir) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d workdir) write(name, text string) { d.must(os.WriteFile(name, []byte(text), 0o600)) }

func (d workdir) read(name string) string {
	text, err := os.ReadFile(name)
	d.must(err)
	return string(text)
}

// policy writes keeptil.yaml. Each store is "NAME: KEYS".
func (d workdir) policy(stores ...string) {
	text := "version: 1\nstores:\n"
	for _, store := range stores {
		name, keys, _ := strings.Cut(store, ": ")
		text += fmt.Sprintf("  %s: {kind: folder, older_than: 30d, %s}\n", name, keys)
	}
	d.write("keeptil.yaml", text)
}

// printed is the output of a command.
type printed struct {
	workdir
	stdout, stderr string
}

// run runs the words of line, and then args as they are, and checks the exit code.
func (d workdir) run(code int, line string, args ...string) printed {
	d.Helper()
	var stdout, stderr bytes.Buffer
	args = append(strings.Fields(line), args...)
	got := Run(d.Context(), Process{Args: args, Stdin: strings.NewReader("y\n"), Stdout: &stdout, Stderr: &stderr, Clock: fixedClock})
	if got != code {
		d.Errorf("%q exits with %d, not %d:\n%s%s", args, got, code, &stdout, &stderr)
	}
	return printed{d, stdout.String(), stderr.String()}
}

func (d workdir) wantIn(text string, parts ...string) {
	d.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			d.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func (s printed) out(parts ...string) printed {
	s.Helper()
	s.wantIn(s.stdout, parts...)
	return s
}

func (s printed) err(parts ...string) printed {
	s.Helper()
	s.wantIn(s.stderr, parts...)
	return s
}

// json checks that stdout is one JSON value, with these parts.
func (s printed) json(parts ...string) printed {
	s.Helper()
	if !json.Valid([]byte(s.stdout)) {
		s.Errorf("stdout is not one JSON value:\n%s", s.stdout)
	}
	return s.out(parts...)
}

func (d workdir) wantFiles(path, want string) {
	d.Helper()
	files, err := folder.Read(path, "data")
	got := strings.Join(slices.Sorted(maps.Keys(files)), " ")
	if got != want || err != nil {
		d.Errorf("%s has %q, not %q (%v)", path, got, want, err)
	}
}
