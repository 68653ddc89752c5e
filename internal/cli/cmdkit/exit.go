package cmdkit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fatih/color"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// ExitCode, as an error, ends a command that has already said what went wrong.
type ExitCode int

const (
	ExitFailed   ExitCode = 1
	ExitUsage    ExitCode = 2
	ExitLimited  ExitCode = 3
	ExitEvidence ExitCode = 4
)

func (c ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Outcome returns the exit code for a report that has been shown, or nil if all went well.
func Outcome(report *engine.Report) error {
	switch {
	case report.Any(engine.Failed) || slices.ContainsFunc(report.Erasures, func(e engine.ErasureReport) bool { return e.HasFailed }):
		return ExitFailed
	case report.Any(engine.Limited) || slices.ContainsFunc(report.Erasures, func(e engine.ErasureReport) bool { return e.NeedsApproval }):
		return ExitLimited
	}
	return nil
}

type errorJSON struct {
	Error    string          `json:"error"`
	Problems config.Problems `json:"problems,omitempty"`
}

// Exit reports a command's error, and returns its exit code.
func (a *App) Exit(err error) int {
	err = cmp.Or(err, a.unwritten)
	if err == nil {
		return 0
	}
	if code, said := errors.AsType[ExitCode](err); said && err.Error() == code.Error() {
		return int(code)
	}
	message := OneLine(a.Secrets.Scrub(err.Error()))
	if from, ok := errors.AsType[session.StoreError](err); ok && !strings.Contains(message, "store "+from.Store+" ") {
		message = "store " + from.Store + ": " + message
	}
	problems, badPolicy := errors.AsType[config.Problems](err)
	for _, problem := range problems {
		a.Log("%s", problem)
	}
	if badPolicy {
		message = "the policy has " + Plural(int64(len(problems)), "problem")
	}
	a.Line(a.Stderr, color.FgRed, "keeptil: "+message)
	if a.JSON && !a.Emitted {
		_ = a.Emit(errorJSON{message, problems}) // stderr has it too
	}
	_, usage := errors.AsType[retention.UsageError](err)
	_, unverified := errors.AsType[audit.VerifyError](err)
	switch {
	case badPolicy || usage:
		return int(ExitUsage)
	case unverified:
		return int(ExitEvidence)
	}
	return int(ExitFailed)
}
