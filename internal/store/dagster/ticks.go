package dagster

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// A tick is one evaluation of a schedule or a sensor, which Dagster calls an instigator.
const (
	ticksTable = "job_ticks"
	ticksFile  = "schedules.db"
	tickPrefix = "tick/"
)

var finishedTicks = []string{"SKIPPED", "SUCCESS", "FAILURE"}

// instigator is a schedule or a sensor. Ticks from before selectors have only the origin, which changes with the code's location.
type instigator struct{ selector, origin string }

// tick is what a decision needs to know of a row of job_ticks.
type tick struct {
	id     int64
	status string
	of     instigator
	// stamp is the timestamp column, zero if it cannot be read. at is the same, unless the body shows that the column is in a local time.
	stamp, at time.Time
	bytes     int64
	// newestOf is the name of the instigator, if this is its newest tick.
	newestOf string
}

func tickName(id int64) string { return fmt.Sprint(tickPrefix, id) }

func tickID(name string) (id int64, err error) {
	return strconv.ParseInt(strings.TrimPrefix(name, tickPrefix), 10, 64)
}

func tickRecordID(id int64, stamp time.Time) retention.ID {
	return retention.ID(fmt.Sprintf("%s@%d", tickName(id), stamp.UnixMicro()))
}

func (t tick) version() string { return t.status + "@" + t.stamp.Format(time.RFC3339Nano) }

// tickLog is the table job_ticks.
type tickLog struct{ sqlrows.Table }

func (s *store) ticksPath() string { return filepath.Join(s.Home, "schedules", ticksFile) }

var errNoTicks = errors.New("the ticks (the table job_ticks, or schedules/schedules.db) are not with the event log")

// withTicks runs work on the ticks. The failure of a SQLite instance's file is a fileError.
func (s *store) withTicks(ctx context.Context, work func(tickLog) error) error {
	on := func(db *sqlrows.DB) error {
		if found, err := db.Has(ctx, ticksTable); !found {
			return cmp.Or(err, errNoTicks)
		}
		return work(tickLog{sqlrows.Table{DB: db, Name: ticksTable, Key: "id"}})
	}
	if s.Home == "" {
		return on(s.central)
	}
	db, err := s.openFile(ctx, s.ticksPath())
	if err == nil && db == nil {
		return errNoTicks
	}
	if err == nil {
		err = checkLength(ctx, db, s.ticksPath())
		if err == nil {
			err = on(db)
		}
		err = errors.Join(err, db.Close())
	}
	if err == nil || isForeign(ctx, err) {
		return err
	}
	return fileError{ticksFile, s.ticksPath(), err}
}

// ticks returns those that the end of a query selects.
func (l tickLog) ticks(ctx context.Context, where string) ([]tick, error) {
	columns, err := l.Columns(ctx, ticksTable)
	if err != nil {
		return nil, err
	}
	selector := "''"
	if slices.Contains(columns, "selector_id") {
		selector = "COALESCE(selector_id, '')"
	}
	all, err := sqlrows.All(ctx, l.DB, func(t *tick) []any {
		return []any{&t.id, &t.status, &t.of.selector, &t.of.origin, stampValue{&t.stamp}, &t.bytes}
	}, fmt.Sprintf("SELECT id, COALESCE(status, ''), %s, COALESCE(job_origin_id, ''), %s, COALESCE(octet_length(tick_body), 0) FROM job_ticks WHERE %s",
		selector, stampColumn(l.Dialect, "timestamp"), where))
	if err != nil {
		return nil, fmt.Errorf("read job_ticks: %w", err)
	}
	for i := range all {
		all[i].at = all[i].stamp
		if all[i].of.selector != "" {
			all[i].of.origin = ""
		}
	}
	return all, nil
}

// eachPage visits the ticks that are there when it starts, in id order.
func (l tickLog) eachPage(ctx context.Context, visit func([]tick) error) error {
	end, err := l.LastID(ctx)
	if err != nil {
		return err
	}
	for after := int64(-1); ; {
		page, err := l.ticks(ctx, fmt.Sprintf("id > %d AND id <= %d ORDER BY id LIMIT %d", after, end, sqlrows.RangeSize))
		if err != nil || len(page) == 0 {
			return err
		}
		if err := visit(page); err != nil {
			return err
		}
		after = page[len(page)-1].id
	}
}

// newestTimes returns the time of the newest tick of each of some ticks' instigators. It is zero where that cannot be told.
func (l tickLog) newestTimes(ctx context.Context, ticks []tick) (map[instigator]time.Time, error) {
	times := map[instigator]time.Time{}
	stamp := ticksTable + "." + l.Dialect.Quote("timestamp")
	return times, l.Read(ctx, func(q sqldb.Querier) error {
		for _, t := range ticks {
			_, err := storekit.Cached(times, t.of, func() (newest time.Time, err error) {
				column, id := "selector_id", t.of.selector
				if id == "" {
					column, id = "job_origin_id", t.of.origin
				}
				list, args := l.List(id)
				query := fmt.Sprintf("SELECT %s FROM job_ticks WHERE %s IN %s AND %s IS NOT NULL ORDER BY %[4]s DESC LIMIT 1", stampColumn(l.Dialect, "timestamp"), column, list, stamp)
				err = sqldb.Each(ctx, q, func(rows *sql.Rows) error { return rows.Scan(stampValue{&newest}) }, query, args...)
				return newest, err
			})
			if err != nil {
				return fmt.Errorf("read the newest ticks: %w", err)
			}
		}
		return nil
	})
}

// complete marks each instigator's newest tick. It reads the bodies of those, and of the ticks whose time is in doubt.
//
// The scheduler goes on from its newest tick, and would otherwise launch old runs again. A sensor resumes or retries its newest.
func (l tickLog) complete(ctx context.Context, ticks []tick, inDoubt func(tick) bool) error {
	newest, err := l.newestTimes(ctx, ticks)
	if err != nil {
		return err
	}
	wanted := map[int64]*tick{}
	for i, t := range ticks {
		if !t.stamp.Before(newest[t.of]) {
			ticks[i].newestOf = cmp.Or(t.of.selector, t.of.origin, "unknown")
		}
		if ticks[i].newestOf != "" || inDoubt(t) {
			wanted[t.id] = &ticks[i]
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	return l.Each(ctx, func(rows *sql.Rows) error {
		var id int64
		var body sql.RawBytes
		if err := rows.Scan(&id, &body); err != nil {
			return err
		}
		t := wanted[id]
		t.at = readEntry(body).trueTime(t.stamp)
		if t.newestOf != "" {
			t.newestOf = cmp.Or(instigatorName(body), t.newestOf)
		}
		return nil
	}, "SELECT id, tick_body FROM job_ticks WHERE "+l.Dialect.Among("id", slices.Sorted(maps.Keys(wanted))))
}

// instigatorName is empty if a tick's body does not tell it.
func instigatorName(body []byte) string {
	for key, value := range members(body) {
		var name string
		if string(key) == "job_name" && json.NewDecoder(bytes.NewReader(value)).Decode(&name) == nil {
			return name
		}
	}
	return ""
}

// archivedTick is the Record.Data of a row of job_ticks.
type archivedTick struct {
	Tick sqlrows.Row `json:"tick"`
}

// eachRecord visits some ticks as an archive has them.
func (l tickLog) eachRecord(ctx context.Context, ids sqlrows.IDs, visit func(retention.Record) error) error {
	if len(ids) == 0 {
		return nil
	}
	return l.EachRow(ctx, "id", ids, isTime, func(id int64, whole sqlrows.Row) error {
		stamp := parseStamp(whole.Text("timestamp"))
		return foreign(visit(retention.Record{
			ID: tickRecordID(id, stamp), Name: retention.ID(tickName(id)), Seq: uint64(max(id, 0)),
			Time: readEntry([]byte(whole.Text("tick_body"))).trueTime(stamp), Data: storekit.Encode(archivedTick{whole}),
		}))
	})
}
