package redis

import (
	"errors"
	"regexp"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/storekit"
)

// address is a url as Redis's clients take it. It has one URL, or one for each sentinel of a Celery list.
type address struct{ urls []config.URL }

var (
	// hostAndPort is an address with no scheme. It must have a port, or a password in the wrong place would pass for a host.
	hostAndPort = regexp.MustCompile(`^[^/]+:\d+([/?]|$)`)
	// nextURL is where a Celery list goes on.
	nextURL = regexp.MustCompile(`;\s*[\w+]+://`)
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *address) UnmarshalText(text []byte) error {
	rest := strings.TrimSpace(string(text))
	switch {
	case strings.Contains(rest, "://"):
	case strings.HasPrefix(rest, "/") || strings.HasPrefix(rest, "unix:/"):
		rest = "unix://" + strings.TrimPrefix(rest, "unix:")
	case hostAndPort.MatchString(rest):
		rest = "redis://" + rest
	default:
		return errors.New("must be a URL such as redis://localhost:6379/0, or HOST:PORT, or the full path of a socket")
	}
	a.urls = nil
	for rest != "" {
		end := len(rest)
		next := nextURL.FindStringIndex(rest)
		if next != nil {
			end = next[0]
		}
		url, err := config.ParseURL(strings.TrimSuffix(rest[:end], ";"))
		if err != nil {
			return err
		}
		a.urls = append(a.urls, url)
		rest = strings.TrimPrefix(rest[end:], ";")
	}
	return nil
}

// first is the zero URL where there is none.
func (a address) first() config.URL {
	if len(a.urls) == 0 {
		return config.URL{}
	}
	return a.urls[0]
}

// String leaves the credentials out.
func (a address) String() string { return strings.Join(storekit.Map(a.urls, config.URL.String), ";") }

// MarshalText leaves the credentials out.
func (a address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// GoString keeps the credentials out of %#v.
func (a address) GoString() string { return a.String() }

// Secrets implements config.Sensitive.
func (a address) Secrets() (secrets []string) {
	for _, url := range a.urls {
		secrets = append(secrets, url.Secrets()...)
	}
	return secrets
}
