package sample

import (
	"context"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// The tables and columns that retention touches, as Dagster 1.x has them. (n) is the prefix that MySQL indexes.
const (
	logSchema = `
CREATE TABLE event_logs (id ID, run_id varchar(255), event LONG NOT NULL, dagster_event_type text, "timestamp" STAMP,
	step_key text, asset_key text, "partition" text);
CREATE INDEX idx_step_key ON event_logs (step_key(n));
CREATE INDEX idx_event_type ON event_logs (dagster_event_type(n), id);
CREATE INDEX idx_events_by_run_id ON event_logs (run_id(n), id);
CREATE INDEX idx_events_by_asset ON event_logs (asset_key(n), dagster_event_type(n), id) OF_ASSETS;
CREATE INDEX idx_events_by_asset_partition ON event_logs (asset_key(n), dagster_event_type(n), "partition"(n), id) OF_PARTITIONS;
CREATE TABLE asset_event_tags (id ID, event_id bigint, asset_key text NOT NULL, "key" text NOT NULL, value text, event_timestamp STAMP);
CREATE INDEX idx_asset_event_tags_event_id ON asset_event_tags (event_id)`

	// sharedSchema is what only the log that all runs share has rows in.
	sharedSchema = `
CREATE TABLE asset_check_executions (id ID, asset_key text, check_name text, "partition" text, run_id varchar(255), execution_status varchar(255),
	evaluation_event text, evaluation_event_timestamp STAMP);
CREATE TABLE concurrency_slots (id ID, concurrency_key text NOT NULL, run_id text, step_key text);
CREATE TABLE pending_steps (id ID, concurrency_key text NOT NULL, run_id text, step_key text)`

	tickSchema = `
CREATE TABLE job_ticks (id ID, job_origin_id varchar(255), selector_id varchar(255), status varchar(63), type varchar(63), "timestamp" STAMP, tick_body LONG);
CREATE INDEX idx_tick_selector_timestamp ON job_ticks (selector_id, "timestamp")`

	runSchema = `
CREATE TABLE runs (id ID, run_id varchar(255) UNIQUE, pipeline_name text, status varchar(63), run_body text, "partition" text, partition_set text,
	create_timestamp STAMP, update_timestamp STAMP, end_time double precision);
CREATE TABLE bulk_actions (id ID, "key" varchar(32) NOT NULL, status varchar(255) NOT NULL);
CREATE TABLE run_tags (id ID, run_id varchar(255), "key" text, value text);
CREATE TABLE instance_info (id ID, run_storage_id text);
CREATE TABLE kvs (id ID, "key" text NOT NULL, value text)`
)

const (
	ofAssets     = "WHERE asset_key IS NOT NULL"
	ofPartitions = ofAssets + ` AND "partition" IS NOT NULL`
)

var spellings = map[sqldb.Dialect]*strings.Replacer{
	sqldb.Postgres: strings.NewReplacer("ID", "bigserial PRIMARY KEY", "LONG", "text", "STAMP", "timestamp", "(n)", "",
		"OF_ASSETS", ofAssets, "OF_PARTITIONS", ofPartitions),
	sqldb.SQLite: strings.NewReplacer("ID", "integer PRIMARY KEY", "LONG", "text", "STAMP", "timestamp", "(n)", "",
		"OF_ASSETS", "", "OF_PARTITIONS", ""),
	sqldb.MySQL: strings.NewReplacer("ID", "bigint AUTO_INCREMENT PRIMARY KEY", "LONG", "longtext", "STAMP", "timestamp(6) NULL", "(n)", "(64)",
		"OF_ASSETS", "", "OF_PARTITIONS", "", `"`, "`"),
}

func create(ctx context.Context, w writer, schema string) error {
	for statement := range strings.SplitSeq(spellings[w.dialect].Replace(schema), ";") {
		if _, err := w.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
