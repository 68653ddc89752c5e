// Package duckcli runs SQL in the duckdb program, and knows how that reads intervals, addresses and rows in text.
package duckcli

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// answerMark parts our results from whatever the user's start-up file prints.
const answerMark = "keeptil-answer"

// Script is one run of the program.
type Script struct {
	Program, Dir string
	// Env is where secrets go, since DuckDB quotes a statement that fails.
	Env []string
	// The rows of the Queries are the answer, and those of the Setup are dropped.
	Setup, Queries []string
	// Columns is how many each query gives.
	Columns int
}

// Run asks for CSV, since the shell of DuckDB 1.5.1 writes an empty answer as broken JSON.
func (s Script) Run(ctx context.Context) (rows [][]string, err error) {
	cmd := exec.CommandContext(ctx, s.Program, "-bail", "-batch")
	var stdout, stderr bytes.Buffer
	cmd.Dir = s.Dir
	cmd.Env = append(os.Environ(), s.Env...)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must let it finish
	cmd.Stdin = strings.NewReader(fmt.Sprintf("%s;\n.mode csv\n.headers off\n.timer off\n.echo off\n.print %s\n%s;\n",
		strings.Join(s.Setup, ";\n"), answerMark, strings.Join(s.Queries, ";\n")))
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("%s: %w: %s", s.Program, err, strings.Join(strings.Fields(stderr.String()), " "))
	}
	_, answer, found := strings.Cut(stdout.String(), answerMark+"\n")
	if !found {
		return nil, fmt.Errorf("%s did not answer as DuckDB does", s.Program)
	}
	reader := csv.NewReader(strings.NewReader(answer))
	reader.FieldsPerRecord = s.Columns
	rows, err = reader.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("read the answer of %s: %w", s.Program, err)
	}
	return rows, nil
}
