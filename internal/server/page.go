package server

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"html/template"
	"mime"
	"net/http"
	"path"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// The page is a fixed shell whose script fetches these parts with its token. Only html/template ever puts users' text in HTML.
//
//go:embed web
var web embed.FS

var parts = template.Must(template.New("").Funcs(template.FuncMap{
	"text": retention.Printable, "number": humanize.Comma, "size": size, "when": when, "share": share, "length": obligation.Length,
	"day": func(t time.Time) string { return t.UTC().Format("2 Jan") },
	// An attribute does not keep every character, and JSON does.
	"exactly": func(text string) (string, error) {
		quoted, err := json.Marshal(text)
		return string(quoted), err
	},
}).ParseFS(web, "web/parts.html"))

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func when(t time.Time) string {
	if t.IsZero() {
		return "–"
	}
	return t.UTC().Format("2006-01-02 15:04")
}

// share is the length of a bar. One for anything at all can be seen.
func share(part, whole int64) string {
	if part <= 0 {
		return "0"
	}
	return fmt.Sprintf("%.1f%%", max(float64(part)*100/float64(max(whole, part)), 1.5))
}

func serveFile(name string) func(http.ResponseWriter, call) error {
	return func(w http.ResponseWriter, _ call) error {
		body, err := web.ReadFile("web/" + name)
		if err != nil {
			return err
		}
		return write(w, mime.TypeByExtension(path.Ext(name)), body)
	}
}

func render[T any](w http.ResponseWriter, name string, data T) error {
	var html bytes.Buffer
	if err := parts.ExecuteTemplate(&html, name, data); err != nil {
		return err
	}
	return write(w, "text/html; charset=utf-8", html.Bytes())
}

// chartDays is how many days the chart of freed bytes shows.
const chartDays = 30

type overview struct {
	Status  status
	Plans   []planSummary
	Proof   proof
	Storage storage
	Holds   []state.Hold
	// Stated is the number of obligations in the policy.
	Stated, Met int
	Chart       chart
	// Coming is what the rules that remove data will find due by the last horizon.
	Coming   retention.Tally
	Horizons []int
	// Quiet are the rules under which nothing falls due.
	Quiet []string
}

type chart struct {
	Columns     []column
	First, Last time.Time
	Top, Sum    int64
}

type column struct {
	freedDay
	X int
}

func (s *Server) serveOverview(w http.ResponseWriter, c call) error {
	v, err := s.look(c.Context())
	if err != nil {
		return err
	}
	holds, err := s.listHolds(c, v)
	if err != nil {
		return err
	}
	o := overview{Status: v.status(), Plans: v.waiting(), Proof: v.proof(), Storage: v.storage(), Holds: holds.Holds, Stated: len(v.policy.Obligations), Horizons: horizons}
	if report := o.Proof.Report; report != nil {
		slices.SortStableFunc(report.Obligations, func(a, b obligation.Result) int {
			return slices.Index(obligation.Verdicts, b.Verdict) - slices.Index(obligation.Verdicts, a.Verdict)
		})
		for _, result := range report.Obligations {
			if result.Verdict == obligation.Met {
				o.Met++
			}
		}
	}
	days := o.Storage.Freed[freedDays-chartDays:]
	o.Chart = chart{First: days[0].Day, Last: days[chartDays-1].Day}
	for i, day := range days {
		o.Chart.Columns, o.Chart.Top, o.Chart.Sum = append(o.Chart.Columns, column{day, i * 10}), max(o.Chart.Top, day.Bytes), o.Chart.Sum+day.Bytes
	}
	for _, f := range o.Storage.Forecasts {
		for _, rule := range f.Rules {
			if rule.Furthest().Items == 0 {
				o.Quiet = append(o.Quiet, rule.Rule)
			} else if rule.Action == retention.Delete || rule.Action == retention.Unlink {
				o.Coming.Add(rule.Furthest())
			}
		}
	}
	return render(w, "overview", o)
}

// Furthest is all that falls due by the last horizon.
func (r ruleForecast) Furthest() retention.Tally { return r.Within[len(r.Within)-1].Due }

func (s *Server) serveAudit(w http.ResponseWriter, c call) error {
	found, err := viewing(s, s.searchAudit)(c)
	if err != nil {
		return err
	}
	return render(w, "audit", found)
}
