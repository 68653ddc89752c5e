package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// onWallClock is for stores with clocks of their own.
func (d workdir) onWallClock(line string) []byte {
	d.Helper()
	var stdout, stderr bytes.Buffer
	args := strings.Fields(strings.ReplaceAll(line, "'", ""))
	code := Run(d.Context(), Process{Args: args, Stdin: &bytes.Buffer{}, Stdout: &stdout, Stderr: &stderr, Clock: time.Now})
	if code != 0 {
		d.Fatalf("%s exits with %d:\n%s%s", line, code, &stdout, &stderr)
	}
	return stdout.Bytes()
}

func TestTheDemoAndEachCommandThatItSuggests(t *testing.T) {
	testserver.Need(t, "nats-server")
	d := newWorkdir(t)
	var shown demoJSON
	d.must(json.Unmarshal(d.onWallClock("demo --json"), &shown))
	last := shown.Steps[len(shown.Steps)-1]
	d.wantIn(last.Command+string(last.Output), "keeptil prove", `"name":"replaced-data","verdict":"met"`, `"name":"time-travel","verdict":"met"`)
	d.wantIn(string(d.onWallClock("audit list --json -f "+shown.Policy)), `"rule":"warehouse/files"`, `"rule":"pipelines/logs.debug"`, `"type":"segment"`)

	var before, after int
	const remark = "At snapshot 24, of three months ago, the lake's table orders reads %d rows, and %s are hers."
	_, beforeErr := fmt.Sscanf(shown.Steps[3].Remark, strings.Replace(remark, "%s", "5", 1), &before)
	_, afterErr := fmt.Sscanf(shown.Steps[4].Remark, strings.Replace(remark, "%s", "0", 1), &after)
	if beforeErr != nil || afterErr != nil || after != before-5 || after == 0 {
		t.Errorf("the old snapshot should lose her rows and no others:\n%s\n%s", shown.Steps[3].Remark, shown.Steps[4].Remark)
	}
	d.wantIn(string(shown.Steps[5].Output), `"status":"done"`, `{"store":"shop","place":"archive cold","erased":4,`, `{"store":"shop","place":"table main.users","erased":1,`)
	d.wantIn(string(shown.Steps[5].Output), `{"store":"events","place":"archive cold","erased":4,`)

	bytesDue := func() (bytes int64) {
		var plan engine.Report
		d.must(json.Unmarshal(d.onWallClock("plan --json -f "+shown.Policy), &plan))
		for _, rule := range plan.Rules {
			if rule.Action == retention.Delete {
				bytes += rule.Due.Bytes
			}
		}
		return bytes
	}
	if bytesDue() == 0 {
		t.Error("nothing is left to try")
	}
	for _, line := range shown.Try {
		if len(d.onWallClock(strings.TrimPrefix(line, "keeptil "))) == 0 {
			t.Errorf("%s prints nothing", line)
		}
	}
	left := bytesDue()
	if left != 0 {
		t.Errorf("%d bytes are still due after the suggested apply", left)
	}
	d.run(2, "demo", shown.Dir).err("overwrites nothing")
}

func TestTheDemoFitsTwoScreensWithNoServer(t *testing.T) {
	d := newWorkdir(t)
	t.Setenv("PATH", "")
	var screen strings.Builder
	code := Run(t.Context(), Process{Args: []string{"demo"}, Stdin: &bytes.Buffer{}, Stdout: &screen, Stderr: &screen, Clock: time.Now})
	lines := slices.Collect(strings.Lines(screen.String()))
	// A folder's path is one word, and is as long as the test's own.
	isTooWide := func(line string) bool {
		return len(strings.TrimSuffix(line, "\n")) > 110 && !strings.Contains(line, os.TempDir())
	}
	if code != 0 || len(lines) > 90 || slices.ContainsFunc(lines, isTooWide) || strings.Contains(screen.String(), " 0 B") {
		t.Errorf("the demo exits with %d, after %d lines:\n%s", code, len(lines), &screen)
	}
	d.wantIn(strings.Join(strings.Fields(screen.String()), " "), "shop archive cold 4", "Erasure ticket-4711 is done.", "The archives verify: 1 segment")
	d.wantIn(screen.String(), "\nObligations: 2 met")
}

func TestInitOnTheDemosStores(t *testing.T) {
	d := newWorkdir(t)
	t.Setenv("PATH", "") // so that only the stores without a server of their own are built
	d.onWallClock("demo here")
	catalog := "here/warehouse.ducklake"
	if !sqldb.HasDuckDB() {
		catalog = "sqlite:here/warehouse.sqlite"
	}
	d.wantIn(string(d.onWallClock("init -f first.yaml "+catalog+" here/dagster_home")), "Wrote first.yaml")
	d.wantIn(d.read("first.yaml"), "kind: ducklake", "kind: dagster", config.Guess)
	d.onWallClock("plan -f first.yaml")
}
