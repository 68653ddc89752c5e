package policy

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// DefaultListen is where serve listens unless it is told otherwise.
const DefaultListen = "127.0.0.1:8737"

// Serve holds the settings of `keeptil serve`.
type Serve struct {
	Listen        ListenAddress      `json:"listen"`
	Tokens        []Token            `json:"tokens"`
	Webhook       WebhookURL         `json:"webhook"`
	ArchiveEvery  retention.Duration `json:"archive_every"`
	ProbeEvery    retention.Duration `json:"probe_every"`
	ProveEvery    retention.Duration `json:"prove_every"`
	ForecastEvery retention.Duration `json:"forecast_every"`
	// ApproveChanges makes a plan wait for approval when a changed policy would delete more than the one before.
	ApproveChanges bool `json:"approve_changes"`
	// Unset are its missing variables, which no other command needs.
	Unset config.Problems `json:"-"`
}

// Token lets someone use the API. Its name is what the audit log calls them.
type Token struct {
	Name   string        `json:"name" policy:"required"`
	Access Access        `json:"access" policy:"required"`
	Token  config.Secret `json:"token" policy:"required"`
}

// Access is what a token allows.
type Access string

// Write includes Read.
const (
	Read  Access = "read"
	Write Access = "write"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Access) UnmarshalText(text []byte) error { return retention.OneOf(a, text, Read, Write) }

// ListenAddress is HOST:PORT.
type ListenAddress string

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *ListenAddress) UnmarshalText(text []byte) error {
	*l = ListenAddress(strings.TrimSpace(string(text)))
	_, port, _ := net.SplitHostPort(string(*l)) // a bad address has no port
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("%q is not HOST:PORT, such as %s, or :8737 for every address", text, DefaultListen)
	}
	return nil
}

// IsLoopback reports whether only this machine can reach the address.
func (l ListenAddress) IsLoopback() bool {
	host, _, _ := net.SplitHostPort(string(l))
	return IsLoopbackHost(host)
}

// IsLoopbackHost asks no resolver, whose answer could change.
func IsLoopbackHost(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// WebhookURL is secret as a whole, since Slack's has its key in the path.
type WebhookURL struct{ config.Secret }

// UnmarshalText never quotes the text.
func (w *WebhookURL) UnmarshalText(text []byte) error {
	w.Secret = config.Secret(strings.TrimSpace(string(text)))
	if u, err := url.Parse(w.Reveal()); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("expected an http:// or https:// URL")
	}
	_, err := config.ParseURL(w.Reveal())
	return err
}

// tokenPattern is what a header carries unchanged, at a length that cannot be guessed.
var tokenPattern = regexp.MustCompile(`^[!-~]{16,512}$`)

func (p *Policy) readServe(source config.Source, node *config.Node) config.Problems {
	p.Serve = Serve{
		Listen: DefaultListen, ArchiveEvery: retention.Span(time.Minute), ProveEvery: retention.Span(time.Hour), ForecastEvery: retention.Span(retention.Day),
		ProbeEvery: retention.Span(30 * time.Second), ApproveChanges: true,
	}
	if node == nil {
		return nil
	}
	s := config.NewSection(source, "serve", node)
	config.Decode(s, &p.Serve)
	for key, every := range map[string]retention.Duration{
		"archive_every": p.Serve.ArchiveEvery, "probe_every": p.Serve.ProbeEvery, "prove_every": p.Serve.ProveEvery, "forecast_every": p.Serve.ForecastEvery,
	} {
		if every.IsZero() {
			s.Failf(key, "is no time at all")
		}
	}
	var names, secrets []string
	for i, token := range p.Serve.Tokens {
		// A variable that was filled from a file ends in a newline.
		path := fmt.Sprint("tokens.", i)
		secret := strings.TrimSpace(token.Token.Reveal())
		p.Serve.Tokens[i].Token = config.Secret(secret)
		if slices.Contains(names, token.Name) {
			s.Failf(path+".name", "duplicate name %q", token.Name)
		}
		if !tokenPattern.MatchString(secret) {
			s.Failf(path+".token", "must be 16 to 512 ASCII characters without spaces; `openssl rand -hex 24` makes one")
		} else if slices.Contains(secrets, secret) {
			s.Failf(path+".token", "is the same as another token; each needs its own")
		}
		names = append(names, token.Name)
		secrets = append(secrets, secret)
	}
	if !p.Serve.Listen.IsLoopback() && !s.Has("tokens") {
		s.Failf("listen", "other machines can reach this address, so it needs serve.tokens")
	}
	p.Serve.Unset = s.Unset
	p.Secrets = slices.Concat(p.Secrets, s.Secrets, secrets)
	return s.Problems
}
