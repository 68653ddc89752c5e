package sqldb

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/keeptil/keeptil/internal/config"
)

// PostgresConfig reads a postgres:// URL, with the PG* variables and the service and password files.
// pgx does most of it, and would send those of libpq's parameters that it does not know to the server.
func PostgresConfig(address config.URL) (*pgx.ConnConfig, error) {
	_, rest, _ := strings.Cut(address.Reveal(), "://")
	place, query, _ := strings.Cut(rest, "?")
	pairs := libpqPairs(query)
	parse := func(more ...string) (*pgx.ConnConfig, error) {
		parsed, err := pgx.ParseConfig("postgres://" + place + "?" + strings.Join(slices.Concat(pairs, more), "&"))
		if err != nil {
			return nil, errors.New("not a valid PostgreSQL URL: " + config.Scrubber(address.Secrets()).Scrub(causeOf(err)))
		}
		return parsed, nil
	}
	c, err := parse()
	if err != nil {
		return nil, err
	}
	addresses := c.RuntimeParams["hostaddr"]
	namesHost := hostInURL.MatchString(address.String())
	if !namesHost {
		addresses = cmp.Or(addresses, os.Getenv("PGHOSTADDR"))
	}
	isDefaultHost := strings.HasPrefix(c.Host, "/") || c.Host == "localhost" && !namesHost
	if addresses != "" && isDefaultHost {
		c, err = parse("host=" + escape(addresses))
	} else if addresses != "" {
		err = resolveTo(c, strings.Split(addresses, ","))
	}
	if err != nil {
		return nil, err
	}
	delete(c.RuntimeParams, "hostaddr")
	if c.RuntimeParams["client_encoding"] == "auto" {
		c.RuntimeParams["client_encoding"] = "UTF8"
	}
	return c, errors.Join(setKeepalives(c), setTLSVersions(c), checkUnsupported(c))
}

// causeOf leaves out the address, which pgx quotes.
func causeOf(err error) string {
	failure, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if ok {
		failure.ConnString = ""
		cause := strings.TrimPrefix(failure.Error(), "cannot parse ``: ")
		if !strings.HasPrefix(cause, "failed to parse") { // that one goes on to quote a part
			return cause
		}
	}
	return "each parameter must be NAME=VALUE, with any % in it written as %25"
}

var (
	hostInURL   = regexp.MustCompile(`^[^:]*://[^/?:]|[?&]host=`)
	hostAndPort = regexp.MustCompile(`^([\w.-]+)(?::|%3[Aa])(\d+)$`)
	// libpq refuses a bare = or space in a value, which SQLAlchemy and JDBC take.
	valueEscapes = strings.NewReplacer("=", "%3D", " ", "%20")
	// They also write a space as +, which can mean nothing else around an option's name.
	optionSpaces = strings.NewReplacer("+-c+", "%20-c%20", "-c+", "-c%20", "+-", "%20-")
)

// libpqPairs respells the parameters that only other clients take. One that libpq takes keeps its meaning.
func libpqPairs(query string) (pairs []string) {
	var hosts, ports []string
	for pair := range strings.SplitSeq(query, "&") {
		name, value, hasValue := strings.Cut(pair, "=")
		value = valueEscapes.Replace(strings.Trim(value, " "))
		switch {
		case pair == "":
			continue
		case !hasValue:
			pairs = append(pairs, pair)
			continue
		case name == "options":
			value = optionSpaces.Replace(value)
		case name == "requiressl" && value == "1":
			name, value = "sslmode", "require"
		case name == "ssl" && value == "false":
			name, value = "sslmode", "disable"
		case name == "ssl" && value != "true": // asyncpg's
			name = "sslmode"
		case name == "host":
			host, port := value, ""
			found := hostAndPort.FindStringSubmatch(value)
			if found != nil {
				host, port = found[1], found[2]
			}
			hosts = append(hosts, host)
			ports = append(ports, port)
		}
		pairs = append(pairs, name+"="+value)
	}
	if cmp.Or(ports...) != "" { // SQLAlchemy's ?host=a:5432&host=b:5433
		pairs = append(pairs, "host="+strings.Join(hosts, ","), "port="+strings.Join(ports, ","))
	}
	return pairs
}

// jdbcNames are libpq's names for the parameters of PostgreSQL's JDBC driver.
var jdbcNames = map[string]string{
	"currentSchema": "search_path", "ApplicationName": "application_name", "connectTimeout": "connect_timeout", "loginTimeout": "connect_timeout",
	"channelBinding": "channel_binding", "gssEncMode": "gssencmode", "targetServerType": "target_session_attrs",
}

var jdbcServerTypes = map[string]string{"master": "primary", "secondary": "standby", "preferSecondary": "prefer-standby"}

// jdbcURL reads what follows jdbc: for PostgreSQL. The server refuses, by its name, a parameter that is left as it was.
func jdbcURL(text string) (config.URL, error) {
	if _, err := config.ParseURL(text); err != nil {
		return config.URL{}, err
	}
	place, query, _ := strings.Cut(text, "?")
	values, err := url.ParseQuery(query)
	if err != nil {
		return config.URL{}, errQuery
	}
	if values.Has("ssl") && values.Get("ssl") != "false" { // to JDBC that asks for all checks, and to libpq for none
		values.Set("sslmode", cmp.Or(values.Get("sslmode"), "verify-full"))
		values.Del("ssl")
	}
	separator := "?"
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := values.Get(name)
		if name == "targetServerType" {
			value = cmp.Or(jdbcServerTypes[value], value)
		}
		place += separator + escape(cmp.Or(jdbcNames[name], name)) + "=" + escape(value)
		separator = "&"
	}
	return config.ParseURL(place)
}

// take removes a parameter from those that go to the server.
func take(c *pgx.ConnConfig, name string) string {
	defer delete(c.RuntimeParams, name)
	return c.RuntimeParams[name]
}

// resolveTo connects to hostaddr's addresses. The hosts' names are still those that a certificate must have.
func resolveTo(c *pgx.ConnConfig, addresses []string) error {
	hosts := []string{c.Host}
	for _, fallback := range c.Fallbacks {
		if !slices.Contains(hosts, fallback.Host) {
			hosts = append(hosts, fallback.Host)
		}
	}
	if len(hosts) != len(addresses) {
		return errors.New("hostaddr must have one address for each host")
	}
	lookup := c.LookupFunc
	c.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		return lookup(ctx, cmp.Or(addresses[slices.Index(hosts, host)], host))
	}
	return nil
}

func setKeepalives(c *pgx.ConnConfig) error {
	numbers := map[string]int{}
	for _, name := range []string{"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"} {
		text := take(c, name)
		if text == "" {
			continue
		}
		number, err := strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("%s must be a whole number", name)
		}
		numbers[name] = number
	}
	if len(numbers) == 0 {
		return nil
	}
	enabled, given := numbers["keepalives"]
	keepalives := net.KeepAliveConfig{
		Enable:   !given || enabled != 0,
		Idle:     time.Duration(numbers["keepalives_idle"]) * time.Second,
		Interval: time.Duration(numbers["keepalives_interval"]) * time.Second,
		Count:    numbers["keepalives_count"],
	}
	dialer := net.Dialer{Timeout: c.ConnectTimeout, KeepAlive: -1, KeepAliveConfig: keepalives}
	c.DialFunc = dialer.DialContext
	return nil
}

var tlsVersions = map[string]uint16{"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}

func setTLSVersions(c *pgx.ConnConfig) error {
	lowest, knowsLowest := tlsVersions[strings.ToLower(take(c, "ssl_min_protocol_version"))]
	highest, knowsHighest := tlsVersions[strings.ToLower(take(c, "ssl_max_protocol_version"))]
	if !knowsLowest || !knowsHighest {
		return errors.New("ssl_min_protocol_version and ssl_max_protocol_version take TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3")
	}
	for _, attempt := range append([]*pgconn.FallbackConfig{{TLSConfig: c.TLSConfig}}, c.Fallbacks...) {
		if attempt.TLSConfig != nil {
			attempt.TLSConfig.MinVersion = lowest
			attempt.TLSConfig.MaxVersion = highest
		}
	}
	return nil
}

// unsupported has libpq's parameters that pgx lacks, each with the values that ask for nothing that it does not do.
// Hosts are tried in their order, which is one that `random` may give.
var unsupported = map[string][]string{
	"gssencmode": {"disable", "prefer"}, "gssdelegation": {"0"}, "gsslib": nil, "sslcompression": {"0"}, "requiressl": {"0"},
	"load_balance_hosts": {"disable", "random"}, "sslcrl": nil, "sslcrldir": nil, "sslkeylogfile": nil, "requirepeer": nil, "replication": {"0", "false", "off", "no"},
}

func checkUnsupported(c *pgx.ConnConfig) error {
	for _, name := range slices.Sorted(maps.Keys(unsupported)) {
		value := take(c, name)
		if value != "" && !slices.Contains(unsupported[name], value) {
			return fmt.Errorf("keeptil's PostgreSQL driver cannot honour %s=%s, so leave it out", name, value)
		}
	}
	return nil
}
