package lakefs_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// There is a staged file between every two committed paths, so one that fell between two stretches would be deleted.
func TestStretchesOfABranchLeaveNoGap(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		var kept []string
		for i := range 90 {
			kept = append(kept, l.Put("main", fmt.Sprintf("é/%02d", i), "committed", l.ago(9)))
		}
		l.CommitAt("main", l.ago(9))
		kept = append(kept, l.Put("main", "a", "before all", l.ago(9)), l.Put("main", "ü", "after all", l.ago(9)))
		for i := range 90 {
			kept = append(kept, l.Put("main", fmt.Sprintf("é/%02d ", i), "staged", l.ago(9)))
		}
		l.orphan(9)

		var open atomic.Int64
		var overlapped atomic.Bool
		l.hook.Store(new(hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
			if strings.HasSuffix(r.URL.Path, "/objects/ls") {
				overlapped.CompareAndSwap(false, open.Add(1) > 1)
				time.Sleep(20 * time.Millisecond)
				open.Add(-1)
			}
			next(w)
		})))
		l.use(tenDays).MustApply()
		l.requireFiles(kept...)
		equal(t, "whether two pages were read at once", overlapped.Load(), true)
	})
}

// The branches' listings are alike but for one address each, which no diff shows.
func TestBranchesThatSharePagesKeepTheirOwnUploads(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		var kept []string
		for i := range 12 {
			kept = append(kept, l.Put("main", fmt.Sprintf("%02d", i), "same", l.ago(9)))
		}
		l.CommitAt("main", l.ago(9))
		for i := range 12 {
			branch := fmt.Sprint("rerun-", i)
			l.Branch(branch, "main")
			kept = append(kept, l.Put(branch, fmt.Sprintf("%02d", i), "same", l.ago(9)))
		}
		l.orphan(9)
		l.use(tenDays).MustApply()
		l.requireFiles(kept...)
	})
}
