package catalog

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// TimeValue is a time as a statement's argument, in the shape that the extension writes.
func TimeValue(dialect sqldb.Dialect, t time.Time) any {
	if dialect == sqldb.SQLite {
		return t.UTC().Format("2006-01-02 15:04:05.999999-07")
	}
	return t.UTC().Truncate(time.Microsecond)
}

// Current is the End of a row that the newest snapshot has.
const Current = math.MaxInt64

// Span is the snapshots in which a row exists: from Begin up to, but without, End.
type Span struct{ Begin, End int64 }

// spanColumns scans into a Span.
var spanColumns = fmt.Sprintf("begin_snapshot, coalesce(end_snapshot, %d)", int64(Current))

// Has reports whether the row exists in a snapshot.
func (s Span) Has(snapshot int64) bool { return s.Begin <= snapshot && snapshot < s.End }

// HasAny reports whether the row exists in any of the snapshots, which are in order.
func (s Span) HasAny(snapshots []int64) bool {
	i, _ := slices.BinarySearch(snapshots, s.Begin)
	return i < len(snapshots) && snapshots[i] < s.End
}

// LastOf returns the last of the snapshots, which are in order, in which the row exists.
func (s Span) LastOf(snapshots []int64) (id int64, found bool) {
	i, _ := slices.BinarySearch(snapshots, s.End)
	if i == 0 || snapshots[i-1] < s.Begin {
		return 0, false
	}
	return snapshots[i-1], true
}

// idsAtOnce keeps a statement short enough for every database.
const idsAtOnce = 10_000
