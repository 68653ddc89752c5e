package ducklake

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/mod/semver"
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
	rows, err = reader.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("read the answer of %s: %w", s.program, err)
	}
	return rows, nil
}
