package cmdkit

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/fatih/color"
	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/keeptil/keeptil/internal/retention"
)

// Plain is the style of most text.
const Plain = color.Reset

// IsTerminal reports whether a reader or a writer is a terminal.
func IsTerminal[T any](stream T) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// paint styles a text, and escapes its control characters. All text goes through it, so that no item's name can steer a terminal.
func paint(to io.Writer, style color.Attribute, text string) string {
	text = retention.Printable(text)
	if style == Plain || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" || !IsTerminal(to) {
		return text
	}
	pen := color.New(style)
	pen.EnableColor()
	return pen.Sprint(text)
}

// Line writes one line in a style.
func (a *App) Line(to io.Writer, style color.Attribute, text string) {
	a.bar.clear()
	if _, err := fmt.Fprintln(to, paint(to, style, text)); err != nil && to == a.Stdout {
		a.unwritten = fmt.Errorf("write the output: %w", err)
	}
}

// Say writes one line of a command's result.
func (a *App) Say(format string, args ...any) { a.Line(a.Stdout, Plain, fmt.Sprintf(format, args...)) }

// Log writes one line that is not the result.
func (a *App) Log(format string, args ...any) { a.Line(a.Stderr, Plain, fmt.Sprintf(format, args...)) }

// Warn writes a warning to stderr.
func (a *App) Warn(format string, args ...any) {
	a.Paragraph(a.Stderr, color.FgYellow, "warning: "+OneLine(fmt.Sprintf(format, args...)))
}

// Notes writes notes and warnings. about is a store's name and a colon, or empty.
func (a *App) Notes(to io.Writer, about string, notes []retention.Note) {
	for _, note := range notes {
		switch note.Level {
		case retention.Info:
			a.Paragraph(to, Plain, "note: "+about+note.Text)
		case retention.Warning:
			a.Paragraph(to, color.FgYellow, "warning: "+about+OneLine(note.Text))
		case retention.Failure: // it is in the store's error
		}
	}
}

// StoreNotes is Notes for those of a plan or a run. Those that need no action are for --verbose.
func (a *App) StoreNotes(to io.Writer, about string, notes []retention.Note) {
	for _, note := range notes {
		isWanted := note.Level != retention.Info || a.Verbose || a.ShowsNotes
		if isWanted && !a.asked[about+note.Text] {
			a.Notes(to, about, []retention.Note{note})
		}
	}
}

// Emit writes one JSON value on one line.
func (a *App) Emit(value any) error {
	a.bar.clear()
	a.Emitted = true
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

// EmitRows writes a list as JSON, or as a table with one row of cells for each element.
func EmitRows[T any](a *App, rows []T, header []string, cells func(T) []string) error {
	if a.JSON {
		return a.Emit(append([]T{}, rows...))
	}
	lines := [][]string{header}
	for _, row := range rows {
		lines = append(lines, cells(row))
	}
	if len(rows) > 0 {
		a.Table(a.Stdout, "", lines)
	}
	return nil
}

// Table lines up cells under a header. A column whose header starts with > is set to the right.
func (a *App) Table(to io.Writer, indent string, rows [][]string) {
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
		style := Plain
		if row == 0 {
			style = color.Bold
		}
		a.Line(to, style, strings.TrimRight(indent+strings.Join(cells, "  "), " "))
	}
}

// SparseTable is Table without the columns that have nothing under their header. With no rows it writes nothing.
func (a *App) SparseTable(to io.Writer, indent string, rows [][]string) {
	kept := make([][]string, len(rows))
	for column := range rows[0] {
		if slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			for i, row := range rows {
				kept[i] = append(kept[i], row[column])
			}
		}
	}
	if len(kept[0]) > 0 {
		a.Table(to, indent, kept)
	}
}

// NumberOrBlank is Number, but leaves a cell empty for 0.
func NumberOrBlank(n int64) string {
	if n == 0 {
		return ""
	}
	return Number(n)
}

// OneLine joins the lines of an error's text. A driver repeats a line for each try, so each is given once.
func OneLine(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.ReplaceAll(strings.Join(lines, "; "), ":; ", ": ")
}

// Number spells a count with commas.
func Number(n int64) string { return humanize.Comma(n) }

// Size spells bytes in binary units.
func Size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// Plural spells a count with its noun.
func Plural(n int64, noun string) string {
	return Number(n) + " " + english.PluralWord(int(n), noun, "")
}

var shellWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// CommandLine spells a keeptil command so that a shell gives it these very arguments.
func CommandLine(args ...string) string {
	line := "keeptil"
	for _, arg := range args {
		if !shellWord.MatchString(arg) {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		line += " " + arg
	}
	return line
}

// Again is CommandLine for a command on the same policy as this one.
func (a *App) Again(args ...string) string {
	if a.FileGiven {
		args = append(args, "-f", a.File)
	}
	return CommandLine(args...)
}

// When spells a time, or a dash for none.
func When(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return retention.FormatTime(t)
}

// OrDash spells a value, or a dash for none.
func OrDash[T any](value *T, text func(T) string) string {
	if value == nil {
		return "-"
	}
	return text(*value)
}
