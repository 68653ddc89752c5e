// Package sample writes an instance in Dagster's layout, for the demo and for tests.
package sample

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Instance is a SQLite instance in Home, or else one on Server.
type Instance struct {
	Home   string
	Server *sqldb.DB
}

// Run is a run and its events. One with no Status has no record, as after it was deleted.
type Run struct {
	ID, Status, Parent string
	Events             []Event
	// Tags are written with the record.
	Tags map[string]string
	// Job is etl unless it is set.
	Job, Partition string
	// Time is when the record was made and last changed. Left out, it is that of the last event.
	Time time.Time
}

// Tick is one evaluation of a schedule or a sensor.
type Tick struct {
	Instigator, Status string
	Time               time.Time
}

// Event is a user log entry, or a framework event if it has a Type.
type Event struct {
	Time                            time.Time
	Level                           int
	Type, Asset, Partition, Message string
	// Text, if set, is stored in place of the entry's JSON.
	Text string
}

// The files of a SQLite instance that are not one run's, from its home.
const (
	RunsFile  = "history/runs.db"
	IndexFile = "history/runs/index.db"
	TicksFile = "schedules/schedules.db"
)

// FileOf returns the file with a run's events.
func FileOf(run string) string { return "history/runs/" + run + ".db" }

// Create makes the empty instance.
func (i Instance) Create(ctx context.Context) error {
	if err := i.write(ctx, IndexFile, func(w writer) error { return create(ctx, w, logSchema+";"+sharedSchema) }); err != nil {
		return err
	}
	if err := i.write(ctx, TicksFile, func(w writer) error { return create(ctx, w, tickSchema) }); err != nil {
		return err
	}
	return i.write(ctx, RunsFile, func(w writer) error {
		if err := create(ctx, w, runSchema); err != nil {
			return err
		}
		return w.insert(ctx, "instance_info", "run_storage_id", rand.Text())
	})
}

// Add stores a run, or more events of one.
func (i Instance) Add(ctx context.Context, run Run) error {
	if run.Status != "" {
		if err := i.write(ctx, RunsFile, func(w writer) error { return w.addRecord(ctx, run) }); err != nil {
			return err
		}
	}
	if i.Server == nil {
		_, missing := os.Stat(filepath.Join(i.Home, FileOf(run.ID)))
		err := i.write(ctx, FileOf(run.ID), func(w writer) error {
			if errors.Is(missing, fs.ErrNotExist) {
				if err := create(ctx, w, logSchema); err != nil {
					return err
				}
			}
			return w.addEvents(ctx, run, false)
		})
		if err != nil {
			return err
		}
		run.Events = slices.DeleteFunc(slices.Clone(run.Events), func(e Event) bool { return e.Asset == "" && !strings.HasPrefix(e.Type, "PIPELINE_") })
	}
	return i.write(ctx, IndexFile, func(w writer) error { return w.addEvents(ctx, run, true) })
}

// AddTicks stores ticks.
func (i Instance) AddTicks(ctx context.Context, ticks ...Tick) error {
	return i.write(ctx, TicksFile, func(w writer) error {
		for _, t := range ticks {
			body := fmt.Sprintf(`{"__class__": "TickData", "job_name": %s, "timestamp": %d.0}`, quote(t.Instigator), t.Time.Unix())
			err := w.insert(ctx, "job_ticks", "job_origin_id selector_id status type timestamp tick_body",
				"origin-"+t.Instigator, "selector-"+t.Instigator, t.Status, "SENSOR", stampOf(t.Time), body)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// stampOf is empty for the zero time.
func stampOf(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02 15:04:05.000000")
}

// In runs work on the server, or on one file, which it creates if need be.
func (i Instance) In(ctx context.Context, file string, work func(*sqldb.DB) error) error {
	if i.Server != nil {
		return work(i.Server)
	}
	path := filepath.Join(i.Home, file)
	if _, err := os.Stat(path); err != nil {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, nil, 0o600)); err != nil {
			return err
		}
	}
	db, err := sqldb.OpenSQLite(ctx, path, true, "synchronous(0)", "journal_mode(wal)")
	if err != nil {
		return err
	}
	return errors.Join(work(db), db.Close())
}

type writer struct {
	*sql.Tx
	dialect sqldb.Dialect
}

func (i Instance) write(ctx context.Context, file string, work func(writer) error) error {
	return i.In(ctx, file, func(db *sqldb.DB) error {
		return db.InTx(ctx, nil, func(tx *sql.Tx) error { return work(writer{tx, db.Dialect}) })
	})
}

// insert takes the columns separated by spaces, and stores an empty value as NULL.
func (w writer) insert(ctx context.Context, table, columns string, values ...string) error {
	args := sqldb.Args{Dialect: w.dialect}
	names := strings.Fields(columns)
	marks := make([]string, len(values))
	for i, value := range values {
		names[i] = w.dialect.Quote(names[i])
		marks[i] = args.Add(sql.NullString{String: value, Valid: value != ""})
	}
	_, err := w.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", table, strings.Join(names, ", "), strings.Join(marks, ", ")), args.Values...)
	return err
}

func (w writer) addRecord(ctx context.Context, run Run) error {
	body := fmt.Sprintf(`{"__class__": "PipelineRun", "parent_run_id": %s, "pipeline_name": "etl", "run_id": %s}`, quote(run.Parent), quote(run.ID))
	if run.Time.IsZero() && len(run.Events) > 0 {
		run.Time = run.Events[len(run.Events)-1].Time
	}
	err := w.insert(ctx, "runs", "run_id pipeline_name status run_body partition create_timestamp update_timestamp",
		run.ID, cmp.Or(run.Job, "etl"), run.Status, body, run.Partition, stampOf(run.Time), stampOf(run.Time))
	if err != nil {
		return err
	}
	for key, value := range run.Tags {
		if err := w.insert(ctx, "run_tags", "run_id key value", run.ID, key, value); err != nil {
			return err
		}
	}
	return nil
}

func (w writer) addEvents(ctx context.Context, run Run, withTags bool) error {
	for _, e := range run.Events {
		stamp, asset := e.Time.UTC().Format("2006-01-02 15:04:05.000000"), ""
		if e.Asset != "" {
			asset = "[" + quote(e.Asset) + "]"
		}
		err := w.insert(ctx, "event_logs", "run_id event dagster_event_type timestamp asset_key partition", run.ID, e.JSON(run.ID), e.Type, stamp, asset, e.Partition)
		if err == nil && withTags && asset != "" {
			var id string
			err = w.QueryRowContext(ctx, "SELECT max(id) FROM event_logs").Scan(&id)
			if err == nil {
				err = w.insert(ctx, "asset_event_tags", "event_id asset_key key value event_timestamp", id, asset, "dagster/code_version", "1", stamp)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// JSON returns what event_logs.event holds for the event.
func (e Event) JSON(run string) string {
	if e.Text != "" {
		return e.Text
	}
	inner := "null"
	if e.Type != "" {
		inner = fmt.Sprintf(`{"__class__": "DagsterEvent", "event_type_value": %q, "message": %s, "pipeline_name": "etl"}`, e.Type, quote(e.Message))
	}
	return fmt.Sprintf(`{"__class__": "EventLogEntry", "dagster_event": %s, "error_info": null, "level": %d, "message": "", "pipeline_name": "etl", `+
		`"run_id": %s, "step_key": null, "timestamp": %d.%06d, "user_message": %s}`,
		inner, e.Level, quote(run), e.Time.Unix(), e.Time.Nanosecond()/1000, quote(e.Message))
}

func quote(text string) string {
	quoted, err := json.Marshal(text)
	if text == "" || err != nil {
		return "null"
	}
	return string(quoted)
}
