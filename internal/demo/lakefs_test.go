package demo

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestLakeFSSample(t *testing.T) {
	testserver.Optional(t, "lakefs")
	bench := storetest.NewBench(t, lakefs.Kind)
	s, err := lakefsSample(t.Context(), workspace{dir: bench.Dir, now: time.Now()})
	if err != nil {
		t.Fatal(err)
	}
	defer s.stop()
	var done []int64
	rules := bench.Load("version: 1\nstores:" + strings.ReplaceAll(s.store, "\n", "\n  ")).MustApply().Rules
	for _, rule := range rules {
		done = append(done, rule.Done.Items)
	}
	// Seven loads are over 90 days old. Of 13 tables, the tag keeps one, main's 28 days three, and a deleted branch one more.
	blocked := rules[1].Blocked.Items
	if !slices.Equal(done, []int64{7, 2, 8}) || blocked != 1 {
		t.Errorf("%v objects, branches and files went, and %d branches were blocked", done, blocked)
	}
}

func TestLakeFSIsLeftOutWithoutItsProgram(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := lakefsSample(t.Context(), workspace{dir: t.TempDir()})
	if _, leftOut := errors.AsType[leftOutError](err); !leftOut {
		t.Errorf("the error is %v", err)
	}
}
