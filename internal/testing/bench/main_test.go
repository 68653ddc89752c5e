// Package bench runs the keeptil binary beside the tools in use. scripts/bench drives it; `go test` alone runs nothing.
//
// Each Test function is a job. It builds its data, times both sides, fails if they did not do the same, and prints its rows.
// A missed target is a result, and no failure.
package bench

import (
	"flag"
	"os"
	"runtime/pprof"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/cli"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

var (
	binary   = flag.String("keeptil", "", "the binary to measure")
	scale    = flag.Float64("scale", 1, "the fraction of each job's full size to run")
	profiles = flag.String("profile", "", "write a CPU profile of each keeptil run into this folder")
)

// profileVariable makes this program act as keeptil, which has no profiler of its own, and names the file to write.
const profileVariable = "KEEPTIL_BENCH_PROFILE"

func TestMain(m *testing.M) {
	path := os.Getenv(profileVariable)
	if path != "" {
		os.Exit(runProfiled(path))
	}
	flag.Parse()
	if *binary != "" {
		testserver.Main(m)
	}
}

func runProfiled(path string) int {
	file, err := os.Create(path)
	if err == nil {
		err = pprof.StartCPUProfile(file)
	}
	if err != nil {
		panic(err)
	}
	defer pprof.StopCPUProfile()
	return cli.Main(time.Now)
}

// scaled returns a job's size at the chosen scale, in whole hundreds so that its shares are exact.
func scaled(t *testing.T, full int) int {
	t.Helper()
	size := int(float64(full)**scale) / 100 * 100
	if size < 100 {
		t.Fatalf("a scale of %v leaves fewer than 100 of %d", *scale, full)
	}
	return size
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// same fails the job, since a time means nothing unless the work was done.
func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
