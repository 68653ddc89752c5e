package redis

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/stall"
)

// schemes gives go-redis's name for each scheme. The last three are Celery's.
var schemes = map[string]string{
	"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss", "unix": "unix",
	"redis+socket": "unix", "socket": "unix", "sentinel": "redis",
}

// pythonTuning has the parameters that only tune redis-py's own pool, retries and decoding.
var pythonTuning = []string{
	"decode_responses", "encoding", "encoding_errors", "health_check_interval", "lib_name", "lib_version", "max_connections",
	"retry_on_error", "retry_on_timeout", "socket_keepalive", "socket_read_size", "timeout",
}

// honoured has the parameters that go-redis reads, and that keeptil then uses.
var honoured = []string{"db", "dial_timeout", "read_timeout", "write_timeout", "skip_verify"}

// parameters are those of a URL that are still to be read.
type parameters struct{ url.Values }

func (p parameters) take(name string) string {
	defer p.Del(name)
	return p.Get(name)
}

// readURL fills in what the policy's other keys leave out.
func (e *endpoint) readURL() error {
	u, err := parseURL(e.URL.first())
	if err != nil {
		return err
	}
	values, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return errors.New("has parameters that cannot be read: percent-encode % and ; in them")
	}
	query := parameters{values}
	if err := cmp.Or(e.readNodes(u, query), e.readTLS(u, query), query.translate()); err != nil {
		return err
	}
	username, password := e.readCredentials(u, query)
	e.unused = slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(name string) bool { return slices.Contains(honoured, name) })
	for _, name := range pythonTuning {
		query.Del(name)
	}
	u.User, u.RawQuery = nil, query.Encode()
	options, err := goredis.ParseURL(u.String())
	if err != nil {
		return errors.New(strings.NewReplacer("redis: unexpected option:", "has parameters that keeptil cannot honour:", "redis: ", "").Replace(err.Error()))
	}
	options.Username, options.Password = username, password
	options.DialTimeout = cmp.Or(options.DialTimeout, stall.AtMost(10*time.Second))
	options.ReadTimeout = cmp.Or(options.ReadTimeout, stall.AtMost(30*time.Second))
	e.options = *options
	return nil
}

// parseURL gives a URL the scheme and the port that go-redis needs. Its errors quote nothing.
func parseURL(address config.URL) (*url.URL, error) {
	scheme, known := schemes[address.Scheme()]
	if !known {
		return nil, errors.New("must start with redis://, rediss:// (TLS), unix:// or sentinel://")
	}
	authority, _, _ := strings.Cut(address.String()[len(address.Scheme()+"://"):], "/")
	if strings.Contains(authority, ",") {
		return nil, errors.New("takes one address; list the other sentinels or cluster nodes under `addresses`")
	}
	u, err := url.Parse(address.Reveal())
	switch {
	case err != nil:
		return nil, errors.New("is not a URL like redis://user:password@host:6379/0")
	case scheme == "unix" && u.Host != "":
		return nil, errors.New("needs three slashes before a socket's path, as in unix:///run/redis.sock")
	case u.Scheme == "sentinel":
		u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "26379"))
	}
	u.Scheme = scheme
	return u, nil
}

// readNodes takes the other sentinels or cluster nodes, from go-redis's addr parameters or from Celery's list.
func (e *endpoint) readNodes(first *url.URL, query parameters) error {
	if slices.ContainsFunc(query.Values["addr"], func(node string) bool { return !isHostAndPort(node) }) {
		return errors.New("needs HOST:PORT in its addr parameter")
	}
	e.Addresses = append(e.Addresses, query.Values["addr"]...)
	query.Del("addr")
	isCelery := e.URL.first().Scheme() == "sentinel"
	for _, other := range e.URL.urls[1:] {
		u, err := parseURL(other)
		switch {
		case err != nil:
			return err
		case !isCelery || other.Scheme() != "sentinel":
			return errors.New("lists several servers, and only sentinel:// URLs can go together; give each server a store of its own")
		case u.User != nil && u.User.String() != first.User.String(), len(u.Path) > 1 && u.Path != first.Path, u.RawQuery != "" && u.RawQuery != first.RawQuery:
			return errors.New("lists sentinels that differ in password, database or parameters; give those in the first one")
		}
		e.Addresses = append(e.Addresses, u.Host)
	}
	master := query.take("master_name")
	switch {
	case master == "" && isCelery && e.Sentinel == nil:
		return errors.New("does not say which primary the sentinels watch; add ?master_name=NAME, or `sentinel: {master: NAME}`")
	case master == "":
		return nil
	case e.Sentinel == nil:
		e.Sentinel = &sentinel{Master: master}
	case e.Sentinel.Master != master:
		return errors.New("has another master_name than sentinel.master")
	}
	// To go-redis, the user before the host of such a URL is the sentinels'. To Celery it is the primary's.
	if !isCelery {
		password, _ := first.User.Password()
		e.Sentinel.Username = cmp.Or(e.Sentinel.Username, first.User.Username())
		e.Sentinel.Password = cmp.Or(e.Sentinel.Password, config.Secret(password))
		first.User = nil
	}
	return nil
}

// readCredentials prefers the policy's keys, then what is before the host, and then the parameters.
func (e *endpoint) readCredentials(u *url.URL, query parameters) (username, password string) {
	username = u.User.Username()
	password, hasColon := u.User.Password()
	password = cmp.Or(e.Password.Reveal(), password, query.take("password"))
	if !hasColon && password == "" { // redis-cli reads redis://secret@host in this way
		username, password = "", username
	}
	return cmp.Or(e.Username, username, query.take("username")), password
}

// readTLS takes redis-py's parameters.
func (e *endpoint) readTLS(u *url.URL, query parameters) error {
	given := slices.DeleteFunc(slices.Sorted(maps.Keys(query.Values)), func(name string) bool { return !strings.HasPrefix(name, "ssl_") })
	if len(given) == 0 {
		return nil
	}
	if u.Scheme != "rediss" {
		return fmt.Errorf("has %s, so it must start with rediss://", given[0])
	}
	e.TLS = cmp.Or(e.TLS, &tlsKeys{})
	certificate := query.take("ssl_certfile")
	e.TLS.CAFile = cmp.Or(e.TLS.CAFile, query.take("ssl_ca_certs"))
	e.TLS.CertFile = cmp.Or(e.TLS.CertFile, certificate)
	e.TLS.KeyFile = cmp.Or(e.TLS.KeyFile, query.take("ssl_keyfile"), certificate) // one file may have both
	e.anyHostname = slices.Contains([]string{"0", "f", "false", "n", "no"}, strings.ToLower(query.take("ssl_check_hostname")))
	switch strings.TrimPrefix(strings.ToLower(query.take("ssl_cert_reqs")), "cert_") {
	case "", "required", "optional": // to a client, Python takes optional for required
	case "none":
		query.Set("skip_verify", "true")
	default:
		return errors.New("needs required, optional or none in ssl_cert_reqs")
	}
	return nil
}

// translate gives redis-py's and Celery's parameters the names that go-redis has for them.
func (p parameters) translate() error {
	if p.Has("virtual_host") {
		p.Set("db", p.take("virtual_host"))
	}
	for _, names := range [][2]string{{"socket_connect_timeout", "dial_timeout"}, {"socket_timeout", "read_timeout"}} {
		if !p.Has(names[0]) {
			continue
		}
		seconds, err := strconv.ParseFloat(p.take(names[0]), 64)
		if err != nil {
			return fmt.Errorf("needs a number of seconds in %s", names[0])
		}
		p.Set(names[1], strconv.FormatFloat(seconds, 'f', -1, 64)+"s")
	}
	return nil
}
