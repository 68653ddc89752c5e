package server

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"html/template"
	"mime"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

// The page is a fixed shell, whose script fetches one screen at a time with its token. Only html/template ever puts users' text in HTML.
//
//go:embed web
var web embed.FS

// pageFiles hold no data, so anyone may have them.
var pageFiles = []string{"page.css", "page.js", "api.js", "dialogs.js", "patch.js", "icon.svg"}

var screens = template.Must(template.New("").Funcs(template.FuncMap{
	"text": retention.Printable, "number": humanize.Comma, "size": size, "when": when, "day": day, "iso": retention.FormatTime,
	"bar": bar, "length": obligation.Length, "totals": describeTotals, "tally": describeTally,
	"link": link, "storeOf": storeOf, "join": strings.Join, "exactly": exactly[string], "exactList": exactly[[]string],
}).ParseFS(web, "web/screens/*.html"))

// exactly is for a value that the script needs unchanged. HTML changes some characters in an attribute, so it goes in as JSON.
func exactly[T string | []string](value T) (string, error) {
	quoted, err := json.Marshal(value)
	return string(quoted), err
}

// link is the address of one thing on the page. It is a fragment, so the page works under any prefix of a proxy's.
func link(section, name string) string {
	return "#/" + section + "/" + strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
}

// storeOf returns the store of a rule.
func storeOf(rule string) string {
	store, _, _ := strings.Cut(rule, "/")
	return store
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

// htmlReply is a huma output that is sent as it is.
type htmlReply struct {
	ContentType string `header:"Content-Type"`
	Body        []byte
}

// addScreens adds a route for each template in web/screens. They are the page's own, and no part of the API.
func (s *Server) addScreens(api router) {
	screen(api, "overview", s.overviewScreen)
	screen(api, "stores", s.storesScreen)
	screen(api, "store", s.storeScreen)
	screen(api, "runs", s.runsScreen)
	screen(api, "run", s.runScreen)
	screen(api, "obligations", s.obligationsScreen)
	screen(api, "obligation", s.obligationScreen)
	screen(api, "holds", s.holdsScreen)
	screen(api, "hold", s.holdScreen, readsStores)
	screen(api, "requests", s.requestsScreen)
	screen(api, "request", s.requestScreen)
	screen(api, "audit", s.logScreen)
	screen(api, "explain", s.explainScreen, readsStores)
}

func screen[In, Data any](api router, name string, load func(context.Context, *In) (Data, error), options ...func(*huma.Operation)) {
	operation := huma.Operation{Method: http.MethodGet, Path: "/page/" + name, Hidden: true}
	for _, option := range options {
		option(&operation)
	}
	huma.Register(api.API, operation, func(ctx context.Context, in *In) (*htmlReply, error) {
		var html bytes.Buffer
		data, err := load(ctx, in)
		if err == nil {
			err = screens.ExecuteTemplate(&html, name, data)
		}
		if err != nil {
			return nil, api.server.replyFor(err)
		}
		return &htmlReply{htmlType, html.Bytes()}, nil
	})
}

// byName is the input of a screen about one thing. The name is no part of the path, which cannot carry every name.
type byName struct {
	Name string `query:"name" required:"true"`
}
