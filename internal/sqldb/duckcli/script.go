// Package duckcli runs SQL in the duckdb program, and knows how that reads intervals, addresses and rows in text.
package duckcli

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// answerMark parts our results from whatever the user's start-up file prints.
const answerMark = "keeptil-answer"

// Script is one run of the program.
type Script struct {
	Program, Dir string
	// Limit is how long it may take. Zero means no limit.
	Limit time.Duration
	// The rows of the Queries are the answer, and those of the Setup are dropped.
	Setup, Queries []string
	// Columns is how many each query gives.
	Columns int

	// secrets are by the names of the variables that carry them.
	secrets map[string]string
}

// ErrTimeLimit is for a run that was stopped.
var ErrTimeLimit = errors.New("it was stopped at its time limit")

// pass returns an expression for a secret. That goes by the environment, since DuckDB quotes a statement that fails, and anyone can read a command line.
func (s *Script) pass(variable string, secret config.Secret) string {
	if s.secrets == nil {
		s.secrets = map[string]string{}
	}
	s.secrets[variable] = secret.Reveal()
	return "getenv('" + variable + "')"
}

// hide takes the secrets out of what the program said, which can quote a server's answer.
func (s Script) hide(text string) string {
	for _, secret := range s.secrets {
		if secret != "" {
			text = strings.NewReplacer(secret, "[hidden]", url.QueryEscape(secret), "[hidden]").Replace(text)
		}
	}
	return text
}

// Run asks for CSV, since the shell of DuckDB 1.5.1 writes an empty answer as broken JSON.
func (s Script) Run(ctx context.Context) (rows [][]string, err error) {
	if s.Limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, s.Limit, ErrTimeLimit)
		defer cancel()
	}
	cmd := exec.CommandContext(ctx, s.Program, "-bail", "-batch")
	var stdout, stderr bytes.Buffer
	cmd.Dir = s.Dir
	cmd.Env = os.Environ()
	for variable, secret := range s.secrets {
		cmd.Env = append(cmd.Env, variable+"="+secret)
	}
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must let it finish
	// The program can be a wrapper, so its whole group is stopped.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	cmd.Stdin = strings.NewReader(fmt.Sprintf("%s;\n.mode csv\n.headers off\n.timer off\n.echo off\n.print %s\n%s;\n",
		strings.Join(s.Setup, ";\n"), answerMark, strings.Join(s.Queries, ";\n")))
	err = cmd.Run()
	if err != nil && errors.Is(context.Cause(ctx), ErrTimeLimit) {
		return nil, fmt.Errorf("%s: %w of %s", s.Program, ErrTimeLimit, retention.Span(s.Limit))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", s.Program, err, strings.Join(strings.Fields(s.hide(stderr.String())), " "))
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
