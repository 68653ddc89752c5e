package dagster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

const (
	// inFlightWindow is how many ids behind the last a transaction that is still in flight is looked for.
	inFlightWindow = 10_000
	// sentinelRuns is how many of the newest held runs leave a sentinel in a watermark.
	sentinelRuns = 16
)

// watermark says which held rows of one log have been copied: those that Holds cover, up to the first sentinel, but for the Missing.
type watermark struct {
	// Holds are ids, in order.
	Holds []string `json:"holds"`
	// Sentinels are the log's last row, and then the last copied rows of a few runs, newest first. Ids are given out again after a
	// backup is restored, and in SQLite after the last rows are deleted. So the watermark holds only up to a row that is still there.
	Sentinels []landmark `json:"sentinels,omitempty"`
	// Missing are ids that had no row. One may belong to a transaction that had not committed yet.
	Missing sqlrows.IDs `json:"gaps,omitempty"`
	// Stamp is a SQLite file's size and time of change.
	Stamp string `json:"stamp,omitempty"`
}

// landmark is a sentinel that says whether its row was copied. No rule deletes such a row, so it lasts.
type landmark struct {
	sentinel
	Copied bool `json:"copied,omitempty"`
}

// confirmedIn drops the sentinels that are gone, and with them what the watermark said of the ids after the others.
func (w watermark) confirmedIn(ctx context.Context, log eventLog) (watermark, error) {
	if len(w.Sentinels) == 0 {
		return watermark{}, nil
	}
	rows, err := log.rows(ctx, 0, log.Dialect.Among("id", storekit.Map(w.Sentinels, func(s landmark) int64 { return s.ID })))
	w.Sentinels = storekit.Filter(w.Sentinels, func(s landmark) bool { return s.isIn(rows) })
	if err != nil || len(w.Sentinels) == 0 {
		return watermark{}, err
	}
	w.Missing = storekit.Filter(w.Missing, func(id int64) bool { return id < w.Sentinels[0].ID })
	return w, nil
}

// ofCopiedRows leaves out the log's last row, which the next pass replaces, unless it was copied.
func (w watermark) ofCopiedRows() []landmark {
	return storekit.Filter(w.Sentinels, func(s landmark) bool { return s.Copied })
}

// passed reports whether an earlier pass has seen the row with an id.
func (w watermark) passed(id int64) bool {
	return len(w.Sentinels) > 0 && id <= w.Sentinels[0].ID && !w.Missing.Has(id)
}

// ahead is the condition on ids that selects the rows that have not been passed.
func (w watermark) ahead(log eventLog) string {
	if len(w.Sentinels) == 0 {
		return "TRUE"
	}
	condition := fmt.Sprintf("id > %d", w.Sentinels[0].ID)
	if len(w.Missing) > 0 {
		condition += " OR " + log.Dialect.Among("id", w.Missing)
	}
	return condition
}

// missingUpTo lists the ids near the log's end that have no row and have not been passed. SQLite has one writer, and so no such ids.
func (w watermark) missingUpTo(ctx context.Context, log eventLog, last int64) (missing sqlrows.IDs, err error) {
	if log.file != "" {
		return nil, nil
	}
	first := max(last-inFlightWindow, 0) + 1
	present, err := sqlrows.Column[int64](ctx, log.DB, fmt.Sprintf("SELECT id FROM event_logs WHERE id BETWEEN %d AND %d AND (%s) ORDER BY id", first, last, w.ahead(log)))
	for id := first; id < last; id++ {
		if !w.passed(id) && !sqlrows.IDs(present).Has(id) {
			missing = append(missing, id)
		}
	}
	return missing, err
}

// newestSentinels keeps the few with the highest ids, and the first of two with one id.
func newestSentinels(all []landmark) []landmark {
	slices.SortStableFunc(all, func(a, b landmark) int { return cmp.Compare(b.ID, a.ID) })
	all = slices.CompactFunc(all, func(a, b landmark) bool { return a.ID == b.ID })
	return all[:min(len(all), sentinelRuns)]
}
