package cmdkit

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

var errDeclined = errors.New("not confirmed, so nothing was changed")

// Confirmation returns an ApplyRequest's Confirm, or refuses a run that could not ask.
func (a *App) Confirmation(ctx context.Context, yes bool) (func(*engine.Plan) error, error) {
	if yes {
		return func(*engine.Plan) error { return nil }, nil
	}
	if err := a.CheckCanAsk(); err != nil {
		return nil, err
	}
	return func(plan *engine.Plan) error {
		report := plan.Report()
		if !slices.ContainsFunc(report.Rules, func(r *engine.RuleReport) bool { return r.Due.Items > 0 }) {
			return nil
		}
		a.printReport(a.Stderr, report)
		if IsTerminal(a.Stdout) { // otherwise the result goes to a file or a pipe, and must be whole
			a.rememberShown(report)
		}
		return a.Ask(ctx, "Go ahead? This cannot be undone.")
	}, nil
}

// Ask puts a question to the terminal.
func (a *App) Ask(ctx context.Context, question string) error {
	a.bar.clear()
	fmt.Fprint(a.Stderr, retention.Printable(question)+" [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.Stdin).ReadString('\n') // the end of input is a no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errDeclined
}

// CheckCanAsk refuses a command that was not given --yes, and has nobody to ask.
func (a *App) CheckCanAsk() error {
	if !IsTerminal(a.Stdin) {
		return retention.Usagef("there is no terminal to ask on; add --yes to go ahead")
	}
	return nil
}
