package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/fatih/color"
	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/keeptil/keeptil/internal/retention"
)

// plain is the style of most text.
const plain = color.Reset

func isTerminal[T any](stream T) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// paint is the only way by which text gets to the user, so that none of it can steer a terminal.
func paint(to io.Writer, style color.Attribute, text string) string {
	text = retention.Printable(text)
	if style == plain || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" || !isTerminal(to) {
		return text
	}
	pen := color.New(style)
	pen.EnableColor()
	return pen.Sprint(text)
}

func (a *app) line(to io.Writer, style color.Attribute, text string) {
	a.bar.clear()
	if _, err := fmt.Fprintln(to, paint(to, style, text)); err != nil && to == a.Stdout {
		a.unwritten = fmt.Errorf("write the output: %w", err)
	}
}

// say writes one line of a command's result.
func (a *app) say(format string, args ...any) { a.line(a.Stdout, plain, fmt.Sprintf(format, args...)) }

// log writes one line that is not the result.
func (a *app) log(format string, args ...any) { a.line(a.Stderr, plain, fmt.Sprintf(format, args...)) }

func (a *app) warn(format string, args ...any) {
	a.line(a.Stderr, color.FgYellow, "warning: "+fmt.Sprintf(format, args...))
}

// notes writes notes, each after a prefix.
func (a *app) notes(to io.Writer, prefix string, notes []retention.Note) {
	for _, note := range notes {
		switch note.Level {
		case retention.Info:
			a.line(to, plain, prefix+"note: "+note.Text)
		case retention.Warning:
			a.line(to, color.FgYellow, prefix+"warning: "+note.Text)
		case retention.Failure: // it is in the store's error
		}
	}
}

// emit writes one JSON value on one line.
func (a *app) emit(value any) error {
	a.bar.clear()
	a.emitted = true
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(a.Stdout, rawControls.ReplaceAllStringFunc(text.String(), func(control string) string {
		return fmt.Sprintf(`\u%04x`, []rune(control)[0])
	}))
	return err
}

// rawControls are the characters that JSON may leave as they are, and a terminal would obey.
var rawControls = regexp.MustCompile(`[\x7f-\x9f\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

// emitRows writes a list as JSON, or as a table with one row of cells for each element.
func emitRows[T any](a *app, rows []T, header []string, cells func(T) []string) error {
	if a.json {
		return a.emit(append([]T{}, rows...))
	}
	lines := [][]string{header}
	for _, row := range rows {
		lines = append(lines, cells(row))
	}
	if len(rows) > 0 {
		a.table(a.Stdout, "", lines)
	}
	return nil
}

// table lines up cells under a header. A column whose header starts with > is set to the right.
func (a *app) table(to io.Writer, indent string, rows [][]string) {
	a.bar.clear()
	widths := make([]int, len(rows[0]))
	text := func(row, column int) string {
		if row == 0 {
			return strings.TrimPrefix(rows[0][column], ">")
		}
		return retention.Printable(rows[row][column])
	}
	for row := range rows {
		for column := range widths {
			widths[column] = max(widths[column], runewidth.StringWidth(text(row, column)))
		}
	}
	for row := range rows {
		cells := make([]string, len(widths))
		for column, width := range widths {
			if strings.HasPrefix(rows[0][column], ">") {
				cells[column] = runewidth.FillLeft(text(row, column), width)
			} else {
				cells[column] = runewidth.FillRight(text(row, column), width)
			}
		}
		style := plain
		if row == 0 {
			style = color.Bold
		}
		a.line(to, style, strings.TrimRight(indent+strings.Join(cells, "  "), " "))
	}
}

func number(n int64) string { return humanize.Comma(n) }

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

var shellWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// commandLine spells a keeptil command so that a shell gives it these very arguments.
func commandLine(args ...string) string {
	line := "keeptil"
	for _, arg := range args {
		if !shellWord.MatchString(arg) {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		line += " " + arg
	}
	return line
}

// again is commandLine for a command on the same policy as this one.
func (a *app) again(args ...string) string {
	if a.fileGiven {
		args = append(args, "-f", a.file)
	}
	return commandLine(args...)
}

func when(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return retention.FormatTime(t)
}
