package redis

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/stall"
	"github.com/keeptil/keeptil/internal/tlsfiles"
)

// endpoint says how to reach the servers.
type endpoint struct {
	URL      config.URL    `json:"url" policy:"required"`
	Username string        `json:"username"`
	Password config.Secret `json:"password"`
	// Addresses are more sentinels or cluster nodes, for when the URL's is down.
	Addresses []string  `json:"addresses"`
	Sentinel  *sentinel `json:"sentinel"`
	TLS       *tlsKeys  `json:"tls"`

	options goredis.Options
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

var schemes = map[string]string{"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss", "unix": "unix"}

func (e *endpoint) check(s *config.Section) {
	if err := e.readURL(); err != nil {
		s.Failf("url", "%v", err)
	} else if e.TLS != nil && e.options.TLSConfig == nil {
		s.Failf("tls", "needs a url that starts with rediss://")
	}
	for i, address := range e.Addresses {
		if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" || strings.ContainsAny(address, "@/") {
			s.Failf(fmt.Sprintf("addresses.%d", i), "must be HOST:PORT")
		}
	}
	if e.TLS != nil {
		e.TLS.Check(s, "tls")
	}
}

func (e *endpoint) readURL() error {
	scheme, known := schemes[e.URL.Scheme()]
	if !known {
		return errors.New("must start with redis://, rediss:// (TLS) or unix://")
	}
	authority, _, _ := strings.Cut(e.URL.String()[len(e.URL.Scheme()+"://"):], "/")
	if strings.Contains(authority, ",") {
		return errors.New("takes one address; list the other sentinels or cluster nodes under `addresses`")
	}
	options, err := goredis.ParseURL(scheme + e.URL.Reveal()[len(e.URL.Scheme()):])
	if _, quotesURL := errors.AsType[*url.Error](err); quotesURL {
		return errors.New("is not a URL like redis://user:password@host:6379/0")
	} else if err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "redis: "))
	}
	options.Username, options.Password = cmp.Or(e.Username, options.Username), cmp.Or(e.Password.Reveal(), options.Password)
	options.DialTimeout = cmp.Or(options.DialTimeout, stall.AtMost(10*time.Second))
	options.ReadTimeout = cmp.Or(options.ReadTimeout, stall.AtMost(30*time.Second))
	e.options = *options
	return nil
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
	return files.ClusterDial(plain, e.options.TLSConfig, files.ServerName)
}
