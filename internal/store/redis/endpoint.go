package redis

import (
	"cmp"
	"fmt"
	"net"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/tlsfiles"
)

// endpoint says how to reach the servers.
type endpoint struct {
	URL      address       `json:"url" policy:"required"`
	Username string        `json:"username"`
	Password config.Secret `json:"password"`
	// Addresses are more sentinels or cluster nodes, for when the URL's is down.
	Addresses []string  `json:"addresses"`
	Sentinel  *sentinel `json:"sentinel"`
	TLS       *tlsKeys  `json:"tls"`

	options goredis.Options
	// anyHostname is set where the server's certificate must be trusted, but may have any name.
	anyHostname bool
	// unused are the URL's parameters that only tune the application's own client.
	unused []string
}

type sentinel struct {
	Master   string        `json:"master" policy:"required"`
	Username string        `json:"username"`
	Password config.Secret `json:"password"`
}

type tlsKeys struct {
	tlsfiles.Files
	ServerName string `json:"server_name"`
}

func (e *endpoint) check(s *config.Section) {
	for i, address := range e.Addresses {
		if !isHostAndPort(address) {
			s.Failf(fmt.Sprintf("addresses.%d", i), "must be HOST:PORT")
		}
	}
	if err := e.readURL(); err != nil {
		s.Failf("url", "%v", err)
	} else if e.TLS != nil && e.options.TLSConfig == nil {
		s.Failf("tls", "needs a url that starts with rediss://")
	}
	// Only now is it known whether a lone word before the host is a password.
	s.Secrets = append(s.Secrets, e.options.Password)
	if e.TLS != nil {
		e.TLS.Check(s, "tls")
	}
}

func isHostAndPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	return err == nil && host != "" && port != "" && !strings.ContainsAny(address, "@/")
}

func (e *endpoint) Location() string {
	if e.Sentinel != nil {
		return e.URL.String() + " master " + e.Sentinel.Master
	}
	return e.URL.String()
}

// place is the location in one spelling.
func (e *endpoint) place() string {
	place := strings.Replace(strings.ToLower(e.options.Addr), "localhost:", "127.0.0.1:", 1)
	if e.Sentinel != nil {
		place += "/" + e.Sentinel.Master
	}
	return fmt.Sprintf("%s/%d", place, e.options.DB)
}

// dialer connects to any node: the one in the URL, or one that a sentinel, a cluster or a primary names.
func (e *endpoint) dialer() (tlsfiles.Dial, error) {
	plain := &net.Dialer{Timeout: max(e.options.DialTimeout, 0)}
	if e.options.TLSConfig == nil {
		return plain.DialContext, nil
	}
	files := cmp.Or(e.TLS, &tlsKeys{})
	secure := e.options.TLSConfig.Clone()
	if e.anyHostname && !secure.InsecureSkipVerify {
		if err := files.Load(secure); err != nil {
			return nil, err
		}
		tlsfiles.AcceptAnyName(secure)
	}
	return files.ClusterDial(plain, secure, files.ServerName)
}
