// Package testserver starts real servers for tests, from programs on PATH. Only tests import it.
package testserver

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/keeptil/keeptil/internal/localserver"
)

// Password is every test server's. Tests search their output for it.
const Password = "s3cret-Never-Shown"

var shared struct {
	sync.Mutex
	inMain   bool
	cleanups []func()
}

// Main is the TestMain of a package that uses servers. It stops the shared ones at the end.
func Main(m *testing.M) { os.Exit(Runner{m}.Run()) }

// Runner is Main for a TestMain that hands its tests to a library.
type Runner struct{ M *testing.M }

// Run runs the tests and returns their exit code.
func (r Runner) Run() int {
	// No cloud's client is to look for credentials at a metadata address.
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED":      "true",
		"GOOGLE_APPLICATION_CREDENTIALS": os.DevNull,
		"AZURE_TOKEN_CREDENTIALS":        "EnvironmentCredential",
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	shared.inMain = true
	defer func() {
		for _, cleanup := range slices.Backward(shared.cleanups) {
			cleanup()
		}
	}()
	return r.M.Run()
}

func atExit(cleanup func()) {
	shared.Lock()
	defer shared.Unlock()
	shared.cleanups = append(shared.cleanups, cleanup)
}

// Need finds a program that a package supplies. Without it the test is skipped, or fails when CI=true.
func Need(t testing.TB, program string) string {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("%s is not on PATH, and CI must have it", program)
	}
	return Optional(t, program)
}

// Optional finds a program that no package supplies. Without it the test is skipped, in CI too.
func Optional(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Skip(t, program+" is not on PATH")
	}
	return path
}

// Skip skips a test and says so even without -v, where go test shows a package's output.
func Skip(t testing.TB, why string) {
	t.Helper()
	if !testing.Verbose() {
		_, _ = os.Stderr.WriteString("skipped " + t.Name() + ": " + why + "\n")
	}
	t.Skip(why)
}

// Fixture returns a path under ../shared, beside the checkout. Where that is absent the test is skipped.
func Fixture(t testing.TB, name string) string {
	t.Helper()
	root, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	root = root[:max(strings.LastIndex(root+"/", "/internal/"), 0)]
	path := filepath.Join(root, "..", "shared", name)
	if _, err := os.Stat(path); err != nil {
		Skip(t, "../shared/"+name+" is absent")
	}
	return path
}

// Spare is a test that will crash its server. In place of the shared one it gets a second, and has that to itself until it ends.
type Spare struct {
	testing.TB
	// Server is the one that it got.
	Server *localserver.Server
}

// instance is what one call of a start function gave.
type instance[T any] struct {
	once    sync.Once
	value   T
	servers []*localserver.Server
	err     error
}

// Share returns a function that starts servers on its first call, and gives all of a package's tests the same ones.
// start gets an empty folder and the path of program.
func Share[T any](program string, start func(ctx context.Context, dir, path string) (T, []*localserver.Server, error)) func(testing.TB) T {
	var common, second instance[T]
	var secondInUse sync.Mutex
	return func(t testing.TB) T {
		t.Helper()
		if !shared.inMain {
			t.Fatal("this package needs: func TestMain(m *testing.M) { testserver.Main(m) }")
		}
		path := Need(t, program)
		one := &common
		spare, isSpare := t.(*Spare)
		if isSpare {
			one = &second
			secondInUse.Lock()
			t.Cleanup(secondInUse.Unlock)
		}
		one.once.Do(func() {
			var dir string
			dir, one.err = os.MkdirTemp("", "keeptil-test-")
			if one.err != nil {
				return
			}
			atExit(func() { _ = os.RemoveAll(dir) })
			one.value, one.servers, one.err = start(context.Background(), dir, path)
			for _, server := range one.servers {
				if server != nil {
					atExit(server.Stop)
				}
			}
		})
		if one.err != nil {
			t.Fatal(one.err)
		}
		if isSpare {
			spare.Server = one.servers[0]
		}
		return one.value
	}
}

// Name returns a fresh name that suits a database or a bucket.
func Name() string { return "t" + strings.ToLower(rand.Text()[:12]) }
