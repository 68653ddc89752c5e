package cli

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// onTerminal runs a command on a pseudo-terminal, and returns all that it showed.
// If until is given, the stores' Act waits for that text to show.
func (d workdir) onTerminal(code int, line, typed, until string) string {
	d.Helper()
	keyboard, terminal, err := pty.Open()
	d.must(err)
	defer keyboard.Close()
	_, err = io.WriteString(keyboard, typed)
	d.must(err)
	shown, screen := make(chan struct{}), make(chan string)
	go func() {
		var text strings.Builder
		for chunk, waiting := make([]byte, 4096), true; ; {
			n, err := keyboard.Read(chunk)
			text.Write(chunk[:n])
			if waiting && strings.Contains(text.String(), until) {
				waiting = false
				close(shown)
			}
			if err != nil {
				screen <- text.String()
				return
			}
		}
	}()
	folderFault = func(step storetest.Step) error {
		if step.Call == storetest.Act && until != "" {
			select {
			case <-shown:
			case <-time.After(time.Minute):
				d.Errorf("%q never showed", until)
			}
		}
		return nil
	}
	got := Run(d.Context(), Process{Args: strings.Fields(line), Stdin: terminal, Stdout: terminal, Stderr: terminal, Clock: fixedClock})
	d.must(terminal.Close())
	text := <-screen
	if got != code {
		d.Errorf("%q exits with %d, not %d:\n%s", line, got, code, text)
	}
	return text
}

func TestApplyAsksFirst(t *testing.T) {
	d := newWorkdir(t)
	for _, typed := range []string{"\n", "no\n", "yes please\n", "\x04"} {
		d.wantIn(d.onTerminal(1, "apply", typed, ""), "Plan: 4 deletions (112 B)", "[y/N]", "nothing was changed")
	}
	d.wantFiles("a", startingFiles)
	screen := d.onTerminal(0, "apply", " Y\n", "")
	d.wantIn(screen, "4 deletions (112 B) done")
	if strings.Count(screen, "a/old") != 1 {
		t.Errorf("a rule that went as planned should be shown once:\n%s", screen)
	}
	d.wantFiles("a", "young")
}

func TestSlowBatchShowsABar(t *testing.T) {
	d := newWorkdir(t)
	d.wantIn(d.onTerminal(0, "apply --yes", "", "applying a files"), "4 deletions (112 B) done")
}

func TestColourHonoursNoColor(t *testing.T) {
	d := newWorkdir(t)
	t.Setenv("TERM", "xterm")
	for _, noColor := range []string{"", "1"} {
		t.Setenv("NO_COLOR", noColor)
		screen := d.onTerminal(0, "plan", "", "")
		if strings.Contains(screen, "\x1b[1m") != (noColor == "") {
			t.Errorf("with NO_COLOR=%s: %q", noColor, screen)
		}
	}
}
