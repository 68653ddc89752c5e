package ducklake

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/mod/semver"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/duckfile"
)

// answerMark parts our results from whatever the user's start-up file prints.
const answerMark = "keeptil-answer"

// FindDuckDB returns the version of a duckdb program that has the DuckLake extension, or says what to install.
func FindDuckDB(ctx context.Context, program string) (string, error) {
	const advice = "install the DuckDB command line (duckdb.org/install), run `duckdb -c 'INSTALL ducklake'`, and put it on PATH or name it with --duckdb or the policy's duckdb key"
	rows, err := askDuckDB(ctx, script{program: program, setup: []string{"LOAD ducklake"}, queries: []string{"SELECT version() AS version"}})
	switch {
	case err != nil:
		return "", fmt.Errorf("writing Parquet needs DuckDB with its DuckLake extension (%w); %s", err, advice)
	case len(rows) != 1 || semver.Compare(semver.MajorMinor(rows[0][0]), "v1.4") < 0:
		return "", fmt.Errorf("%s is not DuckDB 1.4 or later, and older ones migrate a catalog unasked; %s", program, advice)
	}
	return rows[0][0], nil
}

// script is one run of the duckdb program. Secrets go in env: DuckDB quotes a statement that fails.
type script struct {
	program, dir   string
	env            []string
	setup, queries []string
	// columns is how many each query gives.
	columns int
}

// askDuckDB asks for CSV, since the shell of DuckDB 1.5.1 writes an empty answer as broken JSON.
func askDuckDB(ctx context.Context, s script) (rows [][]string, err error) {
	cmd := exec.CommandContext(ctx, s.program, "-bail", "-batch")
	var stdout, stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.dir, append(os.Environ(), s.env...), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must let it finish
	cmd.Stdin = strings.NewReader(fmt.Sprintf("%s;\n.mode csv\n.headers off\n.timer off\n.echo off\n.print %s\n%s;\n",
		strings.Join(s.setup, ";\n"), answerMark, strings.Join(s.queries, ";\n")))
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("%s: %w: %s", s.program, err, strings.Join(strings.Fields(stderr.String()), " "))
	}
	_, answer, found := strings.Cut(stdout.String(), answerMark+"\n")
	if !found {
		return nil, fmt.Errorf("%s did not answer as DuckDB does", s.program)
	}
	reader := csv.NewReader(strings.NewReader(answer))
	reader.FieldsPerRecord = s.columns
	if rows, err = reader.ReadAll(); err != nil {
		return nil, fmt.Errorf("read the answer of %s: %w", s.program, err)
	}
	return rows, nil
}

// compacted reads a row of the five columns that each query gives.
func compacted(row []string) Compacted {
	count := func(column int) *int64 {
		if n, err := strconv.ParseInt(row[column], 10, 64); err == nil {
			return &n
		}
		return nil
	}
	return Compacted{Schema: row[0], Table: row[1], FilesProcessed: count(2), FilesCreated: count(3), RowsFlushed: count(4)}
}

// delegate has DuckDB compact one table.
func (s compactStage) delegate(ctx context.Context, run retention.Run, table catalog.Table) (results []Compacted, err error) {
	version, err := FindDuckDB(ctx, s.config.DuckDB)
	if err != nil {
		return nil, err
	}
	// DuckDB would write into a wrong data path as readily as into the right one.
	if !s.placeVerified {
		c, err := s.takeCensus(ctx, run.Now)
		if err == nil {
			err = c.verify(ctx, run.Now)
		}
		if s.census = nil; err != nil { // it is out of date once DuckDB has run
			return nil, err
		}
		s.placeVerified = true
	}
	job, err := s.attach(version)
	if err != nil {
		return nil, err
	}
	job.queries, job.columns = s.job.Compact.queries(table), 5
	err = s.catalog.Lend(ctx, func() error {
		rows, err := askDuckDB(ctx, job)
		for _, row := range rows {
			results = append(results, compacted(row))
		}
		return err
	})
	return results, err
}

func (c Compaction) queries(table catalog.Table) (queries []string) {
	schema, name := duckfile.Literal(table.Schema), duckfile.Literal(table.Name)
	call := func(columns, function string) {
		queries = append(queries, "SELECT schema_name, table_name, "+columns+" FROM "+function)
	}
	const files = "files_processed, files_created, NULL"
	if c.Flush {
		call("NULL, NULL, rows_flushed", fmt.Sprintf("ducklake_flush_inlined_data('lake', schema_name => %s, table_name => %s)", schema, name))
	}
	if c.Rewrite != nil {
		var threshold string
		if c.Rewrite.Threshold != nil {
			threshold = fmt.Sprint(", delete_threshold => ", *c.Rewrite.Threshold)
		}
		call(files, fmt.Sprintf("ducklake_rewrite_data_files('lake', %s, schema => %s%s)", name, schema, threshold))
	}
	if m := c.Merge; m != nil {
		var sizes string
		for i, n := range []int64{m.MaxCompactedFiles, m.MinFileSize, m.MaxFileSize} {
			if n > 0 {
				sizes += fmt.Sprintf(", %s => %d", []string{"max_compacted_files", "min_file_size", "max_file_size"}[i], n)
			}
		}
		call(files, fmt.Sprintf("ducklake_merge_adjacent_files('lake', %s, schema => %s%s)", name, schema, sizes))
	}
	return queries
}
