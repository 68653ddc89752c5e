package dagster

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// The tags of a run that Dagster's daemons and pages look it up by.
const (
	repositoryTag = ".dagster/repository"
	scheduleTag   = "dagster/schedule_name"
	scheduledTag  = ".dagster/scheduled_execution_time"
	sensorTag     = "dagster/sensor_name"
	runKeyTag     = "dagster/run_key"
	backfillTag   = "dagster/backfill"
	parentTag     = "dagster/parent_run_id"
	rootTag       = "dagster/root_run_id"
	willRetryTag  = "dagster/will_retry"
	retriedByTag  = "dagster/auto_retry_run_id"
)

var systemTags = []string{repositoryTag, scheduleTag, scheduledTag, sensorTag, runKeyTag, backfillTag, parentTag, rootTag, willRetryTag, retriedByTag}

// runRow is what a decision needs to know of a run's record.
type runRow struct {
	id                                     int64
	run                                    string
	status                                 runStatus
	job, partitionSet, partition, backfill string
	// updated is when the run ended or its record last changed, whichever is later. Each time is zero if it cannot be read.
	created, updated time.Time
	bytes            int64
	// parents are the runs that it is a retry or a re-execution of.
	parents []string
	// tags has those of the systemTags that are set.
	tags map[string]string
}

// version changes when Dagster changes the record. It sets update_timestamp along with a status or a tag.
func (r runRow) version() string { return string(r.status) + "@" + r.updated.Format(time.RFC3339Nano) }

// runColumns reads NULL for a column that an old Dagster lacks.
func (r runRecords) runColumns() string {
	dialect := r.db.Dialect
	ifPresent := func(column, expression string) string {
		if slices.Contains(r.columns, column) {
			return expression
		}
		return "NULL"
	}
	columns := []string{"id", "COALESCE(run_id, '')", "COALESCE(status, '')"}
	for _, text := range []string{"pipeline_name", "partition_set", "partition", "backfill_id"} {
		columns = append(columns, "COALESCE("+ifPresent(text, dialect.Quote(text))+", '')")
	}
	for _, stamp := range []string{"create_timestamp", "update_timestamp"} {
		columns = append(columns, ifPresent(stamp, stampColumn(dialect, stamp)))
	}
	withParent := "CASE WHEN " + hasText(dialect, "run_body", "parent_run_id") + " THEN run_body END"
	return strings.Join(append(columns, ifPresent("end_time", "end_time"), "COALESCE(octet_length(run_body), 0)", withParent), ", ")
}

// rows returns the runs that the end of a query selects, which must be at most MaxValues.
func (r runRecords) rows(ctx context.Context, where string, args ...any) (all []runRow, err error) {
	err = sqldb.Each(ctx, r, func(rows *sql.Rows) error {
		one := runRow{tags: map[string]string{}}
		var ended, body sql.NullString
		err := rows.Scan(&one.id, &one.run, &one.status, &one.job, &one.partitionSet, &one.partition, &one.backfill,
			stampValue{&one.created}, stampValue{&one.updated}, &ended, &one.bytes, &body)
		// The columns of times can be in the server's zone. end_time is not, and so no zone makes a run older than it is.
		one.updated = retention.Latest(one.updated, epochTime(ended.String))
		for _, match := range parentInBody.FindAllStringSubmatch(body.String, -1) {
			one.parents = append(one.parents, strings.Clone(match[1]))
		}
		all = append(all, one)
		return err
	}, "SELECT "+r.runColumns()+" FROM runs WHERE run_id <> '' AND "+where, args...)
	if err == nil && r.tagged && len(all) > 0 {
		err = r.addTags(ctx, all)
	}
	if err != nil {
		return nil, fmt.Errorf("read the run records: %w", err)
	}
	return all, nil
}

func (r runRecords) addTags(ctx context.Context, all []runRow) error {
	byRun := map[string]*runRow{}
	for i := range all {
		byRun[all[i].run] = &all[i]
	}
	list, args := r.db.List(storekit.Map(all, func(one runRow) string { return one.run })...)
	query := fmt.Sprintf("SELECT run_id, %s, value FROM run_tags WHERE run_id IN %s AND %[1]s IN ('%[3]s') AND value <> ''",
		r.db.Dialect.Quote("key"), list, strings.Join(systemTags, "', '"))
	return sqldb.Each(ctx, r, func(rows *sql.Rows) error {
		var run, key, value string
		err := rows.Scan(&run, &key, &value)
		one := byRun[run]
		switch {
		case one == nil: // MySQL compares without regard to case
		case key == parentTag || key == rootTag:
			one.parents = append(one.parents, value)
		case key == backfillTag:
			one.backfill = cmp.Or(one.backfill, value)
		default:
			one.tags[key] = value
		}
		return err
	}, query, args...)
}

// epochTime is zero for a text that is no number of seconds since 1970.
func epochTime(text string) time.Time {
	seconds, err := strconv.ParseFloat(text, 64)
	if err == nil && seconds > 0 && seconds < 1e12 {
		return time.UnixMicro(int64(math.Round(seconds * 1e6))).UTC()
	}
	return time.Time{}
}

// runsNamed returns the records of those of some runs that have one.
func (s *store) runsNamed(ctx context.Context, runs []string) (all []runRow, err error) {
	for chunk := range slices.Chunk(runs, sqlrows.MaxValues) {
		err := s.readRuns(ctx, func(records runRecords) error {
			list, args := s.runs.List(chunk...)
			found, err := records.rows(ctx, "run_id IN "+list, args...)
			all = append(all, storekit.Filter(found, func(r runRow) bool { return slices.Contains(chunk, r.run) })...)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// eachPageOfRuns visits the records of some runs. Unless they are listed, the newest come first, and so a retry before its parent.
func (s *store) eachPageOfRuns(ctx context.Context, runs selection, visit func([]runRow) error) error {
	if runs.listed {
		for chunk := range slices.Chunk(runs.ids, sqlrows.MaxValues) {
			page, err := s.runsNamed(ctx, chunk)
			if err == nil {
				err = visit(page)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	for where := "TRUE"; ; {
		var page []runRow
		err := s.readRuns(ctx, func(records runRecords) (err error) {
			page, err = records.rows(ctx, fmt.Sprintf("%s ORDER BY id DESC LIMIT %d", where, sqlrows.MaxValues))
			return err
		})
		if err == nil {
			err = visit(storekit.Filter(page, func(r runRow) bool { return runs.has(r.run) }))
		}
		if err != nil || len(page) < sqlrows.MaxValues {
			return err
		}
		where = fmt.Sprintf("id < %d", page[len(page)-1].id)
	}
}
