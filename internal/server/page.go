package server

import (
	"bytes"
	"context"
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
)

// The page is a fixed shell whose script fetches these parts with its token. Only html/template ever puts users' text in HTML.
//
//go:embed web
var web embed.FS

var parts = template.Must(template.New("").Funcs(template.FuncMap{
	"text": retention.Printable, "number": humanize.Comma, "size": size, "when": when, "share": share, "length": obligation.Length,
	"day": func(t time.Time) string { return t.UTC().Format("2 Jan") },
	// The script needs some names exactly. HTML changes some characters in an attribute, so they go in as JSON.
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

// share is the length of a bar. Any part above zero gets enough to be seen.
func share(part, whole int64) string {
	if part <= 0 {
		return "0"
	}
	return fmt.Sprintf("%.1f%%", max(float64(part)*100/float64(max(whole, part)), 1.5))
}

func serveFile(name string) handler {
	return func(w http.ResponseWriter, _ *http.Request) error {
		body, err := web.ReadFile("web/" + name)
		if err != nil {
			return err
		}
		return write(w, mime.TypeByExtension(path.Ext(name)), body)
	}
}

func render[T any](name string, data T) ([]byte, error) {
	var html bytes.Buffer
	err := parts.ExecuteTemplate(&html, name, data)
	return html.Bytes(), err
}

// chartDays is how many days the chart of freed bytes shows.
const chartDays = 30

type overview struct {
	Status   status
	Plans    []planSummary
	Proof    proof
	Storage  storage
	Holds    []holdRow
	Erasures erasuresPart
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

func (s *Server) serveOverview(w http.ResponseWriter, r *http.Request) error {
	v, err := s.readView(r.Context())
	if err != nil {
		return err
	}
	holds, err := s.holdRows(r.Context())
	if err != nil {
		return err
	}
	o := overview{Status: v.status(), Plans: shownTo(r.Context(), v.waiting()), Proof: v.proof(), Storage: v.storage(), Holds: holds, Stated: len(v.policy.Obligations), Horizons: horizons}
	o.Erasures, err = s.erasuresPart(r.Context(), v)
	if err != nil {
		return err
	}
	report := o.Proof.Report
	if report != nil {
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
		o.Chart.Columns = append(o.Chart.Columns, column{day, i * 10})
		o.Chart.Top = max(o.Chart.Top, day.Bytes)
		o.Chart.Sum += day.Bytes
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
	html, err := render("overview", o)
	if err != nil {
		return err
	}
	return write(w, htmlType, html)
}

// Furthest is all that falls due by the last horizon.
func (r ruleForecast) Furthest() retention.Tally { return r.Within[len(r.Within)-1].Due }

// htmlReply is a huma output that is sent as it is.
type htmlReply struct {
	ContentType string `header:"Content-Type"`
	Body        []byte
}

func (s *Server) auditPart(ctx context.Context, query *auditQuery) (*htmlReply, error) {
	found, err := s.searchAudit(ctx, query)
	if err != nil {
		return nil, s.replyFor(err)
	}
	html, err := render("audit", found)
	if err != nil {
		return nil, s.replyFor(err)
	}
	return &htmlReply{htmlType, html}, nil
}
