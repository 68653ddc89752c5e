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
	// Emitted is set once stdout has its JSON, so that an error does not add a second value.
	Emitted bool
	// Secrets are hidden in error messages. A command adds each one that it learns.
	Secrets config.Scrubber

	// unwritten is why a line did not get to stdout.
	unwritten error
	bar       progress
}

// New starts a run of a command.
func New(process Process, kinds []config.Kind) *App {
	return &App{Process: process, Kinds: kinds, Secrets: config.SecretsIn(process.Args)}
}
