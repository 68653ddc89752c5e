package cli

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/fatih/color"
	"github.com/pkg/browser"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/demo"
	"github.com/keeptil/keeptil/internal/policy"
)

// serveDemo serves the samples until it is stopped. Its write token lives only as long, and is in no file.
func (a *app) serveDemo(ctx context.Context, d *demo.Demo, listen policy.ListenAddress, result demoJSON) error {
	token := rand.Text()
	a.File, a.FileGiven = d.Policy, true
	return a.serve(ctx, serveOptions{
		listen: cmp.Or(listen, "127.0.0.1:0"), tokens: []policy.Token{{Name: "demo", Access: policy.Write, Token: config.Secret(token)}},
		announce: func(url string) error {
			result.URL = url + "#token=" + token
			if a.JSON {
				return a.Emit(result)
			}
			a.Say("")
			a.Line(a.Stdout, color.Bold, "Open "+result.URL)
			a.Say("A plan waits there for your approval. Ctrl-C ends the demo.")
			if cmdkit.IsTerminal(a.Stdout) {
				browser.Stdout, browser.Stderr = nil, nil
				go func() { _ = browser.OpenURL(result.URL) }() // where there is no browser, the link will do
			}
			return nil
		},
	})
}
