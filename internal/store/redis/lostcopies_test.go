package redis_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestKeysOfADamagedSegmentAreCopiedAgain(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(string) error{"removed": os.Remove, "cut": func(file string) error { return os.Truncate(file, 5) }} {
		t.Run(name, func(t *testing.T) {
			s, b := startArchived(t, archivedRule)
			s.put("run_lost", 2*time.Hour, 0)
			b.MustApply()
			file := filepath.Join(b.Policy.Archives[0].Place.String(), b.Catalog()[0].File)
			s.put("run_safe", 2*time.Hour, 0)
			b.MustApply()
			if err := damage(file); err != nil {
				t.Fatal(err)
			}
			wantDone(t, b.MustApply(), map[string]int64{"runs.archive": 1})
			wantText(t, strings.Join(archived(b), "\n"), "run_lost")
			if line(t, b.MustApply(), "runs.archive").Due.Items != 0 {
				t.Error("a key is copied a third time")
			}
		})
	}
}

func TestAValueTooLargeToArchiveIsBlockedInEveryRun(t *testing.T) {
	t.Parallel()
	s, b := startArchived(t, archivedRule)
	b.Margins.LargestRecord = 1000
	s.put("run_small", 2*time.Hour, 0)
	s.do("set", "run_large", strings.Repeat("x", 2000), "ex", 7200)
	for _, done := range []int64{1, 0} {
		rule := line(t, b.MustApply(), "runs.archive")
		if rule.Done.Items != done || rule.Blocked.Items != 1 {
			t.Errorf("%+v should have %d done and 1 blocked", rule, done)
		}
	}
	wantText(t, b.Output.String(), "run_large", "an archive takes at most 1000 B")
}
