package cmdkit

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/fatih/color"
	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/keeptil/keeptil/internal/retention"
)

// Paragraph writes sentences. For a reader they are wrapped between words, and in a log or a pipe they stay one line.
func (a *App) Paragraph(to io.Writer, style color.Attribute, text string) {
	for _, line := range wrap(retention.Printable(text), a.widthOf(to)) {
		a.Line(to, style, line)
	}
}

// Sentence is Say for a line that may be long.
func (a *App) Sentence(format string, args ...any) {
	a.Paragraph(a.Stdout, Plain, fmt.Sprintf(format, args...))
}

// FirstFew writes some lines after a prefix, and leaves the rest of many to --verbose.
func (a *App) FirstFew(to io.Writer, prefix string, lines []string) {
	const few = 5
	for i, line := range lines {
		if i == few && !a.Verbose {
			a.Line(to, color.Faint, fmt.Sprintf("%sand %d more, which --verbose lists", prefix, len(lines)-few))
			return
		}
		a.Paragraph(to, Plain, prefix+line)
	}
}

func (a *App) widthOf(to io.Writer) int {
	file, isFile := to.(*os.File)
	if a.Width > 0 || !isFile {
		return a.Width
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return width
}

// word takes a command in backquotes as one word, so that it can be copied. It includes the spaces before it.
var word = regexp.MustCompile(" *(?:`[^`]*`|[^ ])+")

// wrap indents the lines after the first. A width of 0 leaves the text whole.
func wrap(text string, width int) []string {
	if width <= 0 {
		return []string{text}
	}
	indent := strings.Repeat(" ", len(text)-len(strings.TrimLeft(text, " "))+2)
	var lines []string
	var line string
	for _, next := range word.FindAllString(text, -1) {
		if line != "" && runewidth.StringWidth(line+next) > width {
			lines = append(lines, line)
			line = indent
			next = strings.TrimLeft(next, " ")
		}
		line += next
	}
	return append(lines, line)
}
