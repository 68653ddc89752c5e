package jetstream

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/storekit"
)

// address is a server, or a list of them, as the nats command takes it with --server.
type address struct{ config.URL }

var schemes = []string{"nats", "tls", "ws", "wss"}

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *address) UnmarshalText(text []byte) error {
	servers := strings.Split(strings.Trim(string(text), ", \t\r\n"), ",")
	credentials, _, hasCredentials := strings.Cut(servers[0], "@")
	for i, server := range servers {
		// Other credentials after a comma may be the rest of a password, and ParseURL refuses them.
		repeatsCredentials := hasCredentials && strings.HasPrefix(strings.TrimSpace(server), credentials+"@")
		if !strings.Contains(server, "://") && (i == 0 || repeatsCredentials) {
			servers[i] = "nats://" + strings.TrimSpace(server)
		}
	}
	return a.URL.UnmarshalText([]byte(strings.Join(servers, ",")))
}

// check refuses what the client library would pass over.
func (a address) check() error {
	if !slices.Contains(schemes, a.Scheme()) {
		return errors.New("must be HOST:PORT, or start with nats://, tls://, ws:// or wss://")
	}
	isWebSocket := strings.HasPrefix(a.Scheme(), "ws")
	for _, server := range storekit.Map(strings.Split(a.Reveal(), ","), strings.TrimSpace) {
		if !strings.Contains(server, "://") {
			server = a.Scheme() + "://" + server
		}
		u, err := url.Parse(server)
		switch {
		case err != nil:
			return errors.New("is not a URL like nats://user:password@host:4222")
		case strings.HasPrefix(u.Scheme, "ws") != isWebSocket:
			return errors.New("cannot mix ws:// or wss:// with nats:// or tls://")
		case !isWebSocket && u.RawQuery != "":
			name, _, _ := strings.Cut(u.RawQuery, "=")
			return fmt.Errorf("has the parameter %s, and a NATS URL takes none; use the store's own keys, such as token or domain", name)
		case !isWebSocket && len(u.Path) > 1:
			return errors.New("has a path, and a NATS URL takes none; choose streams with the match of a rule")
		}
	}
	return nil
}
