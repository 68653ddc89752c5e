package ducklake

import (
	"database/sql"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/where"
	"github.com/keeptil/keeptil/internal/storekit"
)

// tableMinimums are the keep_at_least obligations that can keep a row of one table from an erasure.
type tableMinimums struct {
	// onHistory say how long time travel must reach a row, and onLiveRows how long the newest snapshot must have it.
	onHistory  retention.Minimums
	onLiveRows []liveMinimum
}

// liveMinimum covers the rows of a rule, or of a whole table. Without a time column, a row is as old as its snapshot.
type liveMinimum struct {
	retention.Minimum
	rule       RowRule
	timeColumn *catalog.Column
	// test is nil where all rows are covered.
	test *where.Test
}

func minimumsOn(run retention.Run, table catalog.Layout) (ms tableMinimums) {
	for _, m := range run.Minimums {
		rule, isOnRows := rowsOfMinimum(m)
		_, isOnLiveRows := liveRowsOf(m)
		switch {
		case isOnRows && !strings.EqualFold(rule.Table, table.Table.FullName()):
		case isOnLiveRows:
			ms.onLiveRows = append(ms.onLiveRows, newLiveMinimum(m, rule, table.Columns.At(catalog.Current-1)))
		default:
			ms.onHistory = append(ms.onHistory, m)
		}
	}
	return ms
}

// rowsOfMinimum is liveRowsOf for any clock.
func rowsOfMinimum(m retention.Minimum) (_ RowRule, found bool) {
	m.From = retention.FromCreated
	return liveRowsOf(m)
}

// newLiveMinimum does without what does not suit the table, which only keeps more.
func newLiveMinimum(m retention.Minimum, rule RowRule, columns catalog.Columns) liveMinimum {
	live := liveMinimum{Minimum: m, rule: rule}
	column, hasTime := columns.Named(rule.Time.Column)
	if hasTime && rule.Time.As.check(column) == nil {
		live.timeColumn = &column
	}
	test, err := rule.Where.Bind(columns)
	if err == nil {
		live.test = &test
	}
	return live
}

// columns are those that it takes to apply the minimums to a row.
func (ms tableMinimums) columns() (columns catalog.Columns) {
	for _, m := range ms.onLiveRows {
		if m.timeColumn != nil {
			columns = append(columns, *m.timeColumn)
		}
		if m.test != nil {
			columns = append(columns, m.test.Columns...)
		}
	}
	return columns
}

func (row cells) value(column catalog.Column) sql.NullString {
	texts := row[column.ID].texts
	if len(texts) == 0 {
		return sql.NullString{}
	}
	return sql.NullString{String: texts[0], Valid: true}
}

// keepers takes the latest time at which the row can have been written.
func (m liveMinimum) keepers(row cells, written, now time.Time) []retention.Keeper {
	if m.test != nil {
		holds, err := m.test.Holds(storekit.Map(m.test.Columns, row.value))
		if err == nil && !holds {
			return nil
		}
	}
	if m.timeColumn != nil {
		at, isTime := m.rule.Time.As.read(row.value(*m.timeColumn))
		if isTime {
			written = retention.Earliest(itemTime(at), retention.StillCurrent.AddDate(-1000, 0, 0)) // its end must fit in a record
		}
	}
	return retention.Minimums{m.Minimum}.Keepers(retention.Times{Created: written, LastActivity: written}, now)
}
