package catalog

import (
	"database/sql"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// instant scans a time. SQLite's are text in the writer's own zone, so they are only ever compared once parsed.
type instant struct{ into *time.Time }

func (i instant) Scan(value any) error {
	t, isTime := value.(time.Time)
	if !isTime {
		var text sql.NullString
		err := text.Scan(value)
		if err == nil {
			t, err = retention.ParseTime(text.String)
		}
		if err != nil {
			return fmt.Errorf("unreadable time: %w", err)
		}
	}
	if t.Year() < 1971 || t.Year() > 9999 { // zero dates and infinities
		return fmt.Errorf("unreadable time: %s cannot be right", t)
	}
	*i.into = t.UTC()
	return nil
}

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
