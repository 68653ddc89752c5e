// Package cmdkit has what all commands share: the policy and the engine, output, flags and exit codes.
package cmdkit

import (
	"io"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// Process is what a command gets from whoever runs it, apart from the environment and the working directory.
type Process struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Clock          retention.Clock
	// Width, if set, is where sentences are wrapped. Otherwise only a terminal's edge wraps them.
	Width int
}

// App is one run of one command.
type App struct {
	Process
	// Kinds are the stores that a policy can name.
	Kinds []config.Kind
	// File is the policy's path. FileGiven says that it came from --file, and is not the default.
	File      string
	FileGiven bool
	// JSON is set by --json.
	JSON bool
	// Verbose is set by --verbose.
	Verbose bool
	// ShowsNotes is set by a command whose notes are part of its answer, also without --verbose.
	ShowsNotes bool
	// Emitted is set once stdout has its JSON, so that an error does not add a second value.
	Emitted bool
	// Secrets are hidden in error messages. A command adds each one that it learns.
	Secrets config.Scrubber

	// unwritten is why a line did not get to stdout.
	unwritten error
	bar       progress
	// asked has what was shown before a question, and need not be shown again.
	asked map[string]bool
}

// New starts a run of a command.
func New(process Process, kinds []config.Kind) *App {
	return &App{Process: process, Kinds: kinds, Secrets: config.SecretsIn(process.Args)}
}
