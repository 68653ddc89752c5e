package dagster

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

const (
	eventsTable = "event_logs"
	tagsTable   = "asset_event_tags"
)

// eventLog is the table event_logs on a server, or in one file of a SQLite instance.
type eventLog struct {
	sqlrows.Table
	// file is empty on a server.
	file string
}

func logIn(db *sqlrows.DB, file string) eventLog {
	return eventLog{Table: sqlrows.Table{DB: db, Name: eventsTable, Key: "id"}, file: file}
}

func (l eventLog) tags() sqlrows.Table { return sqlrows.Table{DB: l.DB, Name: tagsTable, Key: "id"} }

// row is what a decision needs to know of a row of event_logs. It leaves out the payload.
type row struct {
	id  int64
	run string
	// typed is false for a user log entry, which has a level instead of a kind.
	typed bool
	kind  eventType
	level int
	// stamp is the timestamp column, zero if it cannot be read. at is when the event
	// happened: the same, unless the entry shows that the column is in a local time.
	stamp, at time.Time
	// exact is set once the entry has been read, so that at is certain.
	exact bool
	bytes int64
}

// name is what holds match, and what a plan lists.
func (r row) name() string { return runPrefix + r.run }

func (r row) names() retention.Names { return retention.Named(r.name(), r.at) }

func (r row) lacksLevel() bool { return !r.typed && r.level == unreadableLevel }
func (r row) lacksType() bool  { return !r.typed && r.level == frameworkLevel }

const runPrefix = "run/"

// plainEntry is how Dagster starts a user log entry. A usual level after it is read without fetching the entry.
const plainEntry = `{"__class__": "EventLogEntry", "dagster_event": null, "error_info": null, "level": `

// rowColumns takes the expression for the timestamp.
func (l eventLog) rowColumns(stamp string) string {
	return fmt.Sprintf("id, COALESCE(run_id, ''), dagster_event_type, %s, COALESCE(octet_length(event), 0), %s", stamp, l.levelColumn())
}

// levelColumn is the level of a user log entry that starts with plainEntry, a usual level and a comma. Any other has its entry read.
func (l eventLog) levelColumn() string {
	length := len(plainEntry + "10,")
	var bounds []string
	var cases string
	for level := 10; level <= 50; level += 10 {
		start := fmt.Sprintf("'%s%d,'", plainEntry, level)
		bounds = append(bounds, start, fmt.Sprintf("'%s%d-'", plainEntry, level))
		if l.Dialect == sqldb.Postgres {
			start = strconv.Itoa(len(bounds) - 1)
		}
		cases += fmt.Sprintf(" WHEN %s THEN %d", start, level)
	}
	subject := fmt.Sprintf("substr(event, 1, %d)", length)
	if l.Dialect == sqldb.Postgres {
		// Comparing bytes is quicker than counting characters. A hyphen is the byte after a comma, so the texts between a
		// pair of bounds are those that start with the first. A long entry is stored apart, and only its start is fetched.
		subject = fmt.Sprintf(`width_bucket(CASE WHEN octet_length(event) > 2000 THEN left(event, %d) ELSE event END COLLATE "C", ARRAY[%s])`,
			length, strings.Join(bounds, ", "))
	}
	return fmt.Sprintf("CASE CASE WHEN dagster_event_type IS NULL THEN %s END%s ELSE %d END", subject, cases, unreadableLevel)
}

// stampColumn reads a column of times in a form that no setting of the server changes, and no value can fail.
func stampColumn(dialect sqldb.Dialect, name string) string {
	if dialect == sqldb.Postgres {
		return fmt.Sprintf(`CASE WHEN %s BETWEEN '1970-01-01' AND '9999-01-01' THEN (date_part('epoch', %[1]s) * 1e6)::bigint END`, dialect.Quote(name))
	}
	return "CAST(" + name + " AS CHAR)"
}

// notAfter is the condition that the column timestamp is at or before a time.
func notAfter(dialect sqldb.Dialect, latest time.Time) string {
	bound := latest.UTC().Format("'2006-01-02 15:04:05.999999'")
	if dialect == sqldb.SQLite {
		return "julianday(timestamp) <= julianday(" + bound + ")"
	}
	return dialect.Quote("timestamp") + " <= " + bound
}

// stampValue scans what stampColumn gives.
type stampValue struct{ into *time.Time }

func (s stampValue) Scan(value any) error {
	var t time.Time
	switch v := value.(type) {
	case int64:
		t = time.UnixMicro(v).UTC()
	case []byte:
		t = parseStamp(string(v))
	case string:
		t = parseStamp(v)
	}
	*s.into = unlessPlaceholder(t)
	return nil
}

var year9999 = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// unlessPlaceholder gives the zero time for a value that only stands in for a time.
func unlessPlaceholder(t time.Time) time.Time {
	if t.Unix() <= 0 || !t.Before(year9999) {
		return time.Time{}
	}
	return t
}

func parseStamp(text string) time.Time {
	t, err := time.Parse(time.DateTime, text)
	if err != nil {
		t, _ = retention.ParseTime(text) // zero is what an unreadable time should give
	}
	return t
}

// rows returns the rows that meet a condition, in id order. expect is about how many there are.
func (l eventLog) rows(ctx context.Context, expect int, where string, args ...any) ([]row, error) {
	return l.rowsInto(ctx, make([]row, 0, expect), where, args...)
}

// rowsInto is rows in the memory of an empty slice.
func (l eventLog) rowsInto(ctx context.Context, room []row, where string, args ...any) (all []row, err error) {
	if l.Dialect == sqldb.Postgres {
		return l.binaryRows(ctx, room, where, args...)
	}
	err = l.Read(ctx, func(q sqldb.Querier) error {
		all, err = l.rowsIn(ctx, q, room, where, args...)
		return err
	})
	return all, err
}

// rowsIn is rowsInto for a transaction that is open already.
func (l eventLog) rowsIn(ctx context.Context, q sqldb.Querier, all []row, where string, args ...any) ([]row, error) {
	var r row
	var kind sql.NullString
	fields := []any{&r.id, &r.run, &kind, stampValue{&r.stamp}, &r.bytes, &r.level}
	err := sqldb.Each(ctx, q, func(rows *sql.Rows) error {
		err := rows.Scan(fields...)
		r.typed, r.kind, r.at = kind.Valid, eventType(kind.String), r.stamp
		all = append(all, r)
		return err
	}, "SELECT "+l.rowColumns(stampColumn(l.Dialect, "timestamp"))+" FROM event_logs WHERE "+where, args...)
	if err != nil {
		return nil, fmt.Errorf("read event_logs: %w", err)
	}
	return inOrder(all), nil
}

// binaryRows is rowsInto on PostgreSQL.
func (l eventLog) binaryRows(ctx context.Context, all []row, where string, args ...any) ([]row, error) {
	const stamp = `COALESCE("timestamp", NULL::timestamp)` // a column of any other type fails here, and is not misread
	texts := map[string]string{}
	var run string
	shared := func(value sqlrows.Binary) string {
		text, known := texts[string(value)]
		if !known {
			text = string(value)
			texts[text] = text
		}
		return text
	}
	err := l.EachBinary(ctx, func(v []sqlrows.Binary) {
		if run != string(v[1]) {
			run = shared(v[1])
		}
		at := unlessPlaceholder(v[3].Time())
		all = append(all, row{
			id: v[0].Int(), run: run, typed: v[2] != nil, kind: eventType(shared(v[2])),
			stamp: at, at: at, bytes: v[4].Int(), level: int(v[5].Int()),
		})
	}, "SELECT "+l.rowColumns(stamp)+" FROM event_logs WHERE "+where, args...)
	if err != nil {
		return nil, fmt.Errorf("read event_logs: %w", err)
	}
	return inOrder(all), nil
}

func inOrder(rows []row) []row {
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.id, b.id) })
	return rows
}

// find returns the row with an id, from rows in id order.
func find(rows []row, id int64) *row {
	i, found := slices.BinarySearchFunc(rows, id, func(r row, id int64) int { return cmp.Compare(r.id, id) })
	if !found {
		return nil
	}
	return &rows[i]
}

// readEntries fetches the payload of the rows that are in doubt, to settle their level and time.
func (l eventLog) readEntries(ctx context.Context, rows []row, inDoubt func(row) bool) error {
	var ids []int64
	for _, r := range rows {
		if inDoubt(r) {
			ids = append(ids, r.id)
		}
	}
	read := func(result *sql.Rows) error {
		var id int64
		var text sql.RawBytes
		if err := result.Scan(&id, &text); err != nil {
			return err
		}
		r, e := find(rows, id), readEntry(text)
		r.level, r.at, r.exact = e.level, e.trueTime(r.stamp), true
		return nil
	}
	for page := range slices.Chunk(ids, sqlrows.RangeSize) {
		if err := l.Each(ctx, read, "SELECT id, event FROM event_logs WHERE "+l.Among(page)); err != nil {
			return err
		}
	}
	return nil
}

func filter(rows []row, keep func(row) bool) []row {
	var kept []row
	for _, r := range rows {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}
