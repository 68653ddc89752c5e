package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/fatih/color"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

// exitCode, as an error, ends a command that has already said what went wrong.
type exitCode int

const (
	exitFailed   exitCode = 1
	exitUsage    exitCode = 2
	exitLimited  exitCode = 3
	exitEvidence exitCode = 4
)

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// outcome is the error for a report that has been shown.
func outcome(report *engine.Report) error {
	switch {
	case report.Any(engine.Failed):
		return exitFailed
	case report.Any(engine.Limited):
		return exitLimited
	}
	return nil
}

type errorJSON struct {
	Error    string          `json:"error"`
	Problems config.Problems `json:"problems,omitempty"`
}

// exit reports a command's error, and returns its exit code.
func (a *app) exit(err error) int {
	if err == nil {
		return 0
	}
	if code, said := errors.AsType[exitCode](err); said && err.Error() == code.Error() {
		return int(code)
	}
	message := strings.ReplaceAll(a.secrets.Scrub(err.Error()), "\n", "; ")
	problems, badPolicy := errors.AsType[config.Problems](err)
	for _, problem := range problems {
		a.log("%s", problem)
	}
	if badPolicy {
		message = "the policy has " + plural(int64(len(problems)), "problem")
	}
	a.line(a.Stderr, color.FgRed, "keeptil: "+message)
	if a.json && !a.emitted {
		_ = a.emit(errorJSON{message, problems}) // stderr has it too
	}
	_, usage := errors.AsType[retention.UsageError](err)
	_, unverified := errors.AsType[audit.VerifyError](err)
	switch {
	case badPolicy || usage:
		return int(exitUsage)
	case unverified:
		return int(exitEvidence)
	}
	return int(exitFailed)
}
