package obligation

import (
	"embed"
	"fmt"
	"html/template"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

//go:embed *.html
var pageFiles embed.FS

var pages = template.Must(template.New("").Funcs(template.FuncMap{
	"time": retention.FormatTime, "length": Length, "timeline": RuleResult.Timeline, "text": retention.Printable,
}).ParseFS(pageFiles, "*.html"))

// Length is a term's length in words.
func Length(term retention.Term) string {
	if term.Open != "" {
		return string(term.Open)
	}
	return term.Length.String()
}

// Words gives a verdict without its underscore.
func (v Verdict) Words() string { return strings.ReplaceAll(string(v), "_", " ") }

// bar is a term's place on a timeline, in percent.
type bar struct {
	retention.Term
	X, Width float64
	Colour   string
}

// colours differ in lightness too, so that they print.
var colours = []string{"#2b6cb0", "#90b8e0", "#1f4468", "#5d95cc"}

// Timeline draws the finding's terms against its window, as SVG that needs no style sheet.
func (f RuleResult) Timeline() (template.HTML, error) {
	span := func(d retention.Duration) float64 { return float64(d.After(starts[0]).Sub(starts[0])) }
	known := span(sum(f.Terms))
	scale := 100 / (max(known, span(f.Window), float64(time.Second)) * 1.15)
	var bars []bar
	var open []bar
	x := 0.0
	for i, term := range f.Terms {
		if term.Open != "" {
			open = []bar{{term, known * scale, 100 - known*scale, "#c9ccd1"}}
			continue
		}
		bars = append(bars, bar{term, x, max(span(term.Length)*scale, 0.3), colours[i%len(colours)]})
		x += span(term.Length) * scale
	}
	var svg strings.Builder
	err := timeline.Execute(&svg, struct {
		Label    string
		Bars     []bar
		Deadline float64
	}{fmt.Sprint(strings.ReplaceAll(f.Promise, "_", " "), " ", f.Window), append(open, bars...), span(f.Window) * scale})
	return template.HTML(svg.String()), err //nolint:gosec // html/template made it
}

var timeline = template.Must(template.New("").Funcs(template.FuncMap{"length": Length}).Parse(
	`<svg class="timeline" width="100%" height="46" role="img" aria-label="{{range .Bars}}{{.What}}: {{length .Term}}. {{end}}Against {{.Label}}.">` +
		`{{range .Bars}}<rect x="{{printf "%.2f" .X}}%" y="22" width="{{printf "%.2f" .Width}}%" height="18" fill="{{.Colour}}"><title>{{.What}}: {{length .Term}}</title></rect>{{end}}` +
		`{{$x := printf "%.2f%%" .Deadline}}<line x1="{{$x}}" x2="{{$x}}" y1="2" y2="46" stroke="currentColor" stroke-width="2"/>` +
		`<text x="{{$x}}" y="14" font-size="13" fill="currentColor" {{if gt .Deadline 50.0}}dx="-6" text-anchor="end"{{else}}dx="6"{{end}}>{{.Label}}</text></svg>`))
