package sqldb

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/tlsfiles"
)

var errQuery = errors.New("each parameter must be NAME=VALUE, with % written as %25 and ; as %3B")

// MySQLConfig reads a mysql:// URL. It takes go-sql-driver's parameters, and the usual ones of MySQL's own clients, Python's and JDBC.
// The driver sets any other as a system variable, so the server refuses by its name one that it does not have.
func MySQLConfig(address config.URL) (*mysql.Config, error) {
	u, err := url.Parse(address.Reveal())
	if err != nil || strings.Contains(u.Host, ",") { // its text quotes the password
		return nil, errors.New("not a valid MySQL URL: it must name one host, and at most one port")
	}
	c, err := mysqlConfigOf(u)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	if c.DBName == "" {
		return nil, fmt.Errorf("%s names no database", address)
	}
	return c, nil
}

// mysqlParameters are those of a URL that have not been read yet.
type mysqlParameters struct{ url.Values }

// take removes a parameter that has several spellings, and gives its value.
func (p mysqlParameters) take(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, p.Get(name))
		p.Del(name)
	}
	return value
}

// clientTuning is what only steers another client's own workings. Our session is always in UTC and UTF-8, and fetches the server's key itself.
var clientTuning = strings.Fields(`serverTimezone connectionTimeZone useLegacyDatetimeCode useUnicode use_unicode characterEncoding allowPublicKeyRetrieval
	get-server-public-key autoReconnect zeroDateTimeBehavior rewriteBatchedStatements cachePrepStmts useServerPrepStmts prepStmtCacheSize
	prepStmtCacheSqlLimit use_pure binary_prefix`)

var mysqlTimeouts = []struct {
	names []string
	unit  time.Duration
	// driver is go-sql-driver's name for it.
	driver string
}{
	{[]string{"connect_timeout", "connection_timeout"}, time.Second, "timeout"},
	{[]string{"connectTimeout", "connect-timeout"}, time.Millisecond, "timeout"},
	{[]string{"read_timeout"}, time.Second, "readTimeout"},
	{[]string{"socketTimeout"}, time.Millisecond, "readTimeout"},
	{[]string{"write_timeout"}, time.Second, "writeTimeout"},
}

func mysqlConfigOf(u *url.URL) (*mysql.Config, error) {
	values, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errQuery
	}
	p := mysqlParameters{values}
	p.take(clientTuning...)
	for _, timeout := range mysqlTimeouts {
		text := p.take(timeout.names...)
		count, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 32)
		if err != nil {
			return nil, fmt.Errorf("%s must be a whole number", timeout.names[0])
		}
		if count > 0 {
			p.Set(timeout.driver, (time.Duration(count) * timeout.unit).String())
		}
	}
	compression := strings.ToLower(p.take("compression", "useCompression"))
	if compression == "required" || compression == "true" {
		p.Set("compress", "true")
	}
	password, _ := u.User.Password()
	password = cmp.Or(p.take("password", "passwd"), password)
	user := cmp.Or(p.take("user"), u.User.Username())
	socket := p.take("socket", "unix_socket", "localSocket")
	security, err := p.takeTLS()
	if err != nil {
		return nil, err
	}
	for name := range p.Values {
		if strings.HasPrefix(strings.ToLower(name), "ssl") || strings.Contains(name, "KeyStore") || strings.HasPrefix(name, "read_default_") {
			return nil, fmt.Errorf("keeptil's MySQL driver cannot honour %s, so leave it out", name)
		}
	}

	c, err := mysql.ParseDSN("/?" + strings.ReplaceAll(p.Encode(), "%2C", ",")) // the driver does not decode its list of charsets
	if err != nil {
		return nil, err
	}
	c.User, c.Passwd = user, password
	c.DBName = strings.TrimPrefix(u.Path, "/")
	c.Net, c.Addr = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	if c.TLS != nil { // the driver has put in the name of its default host
		c.TLS.ServerName = u.Hostname()
	}
	if socket != "" {
		if !slices.Contains([]string{"", "localhost"}, u.Hostname()) {
			return nil, errors.New("it names both a host and a socket; with a socket, the host must be localhost")
		}
		c.Net, c.Addr = "unix", socket
	}
	return c, security.apply(c, u.Hostname())
}

// mysqlTLS is what a URL says of TLS, in the terms of MySQL's --ssl-mode.
type mysqlTLS struct{ mode, ca, cert, key string }

// mariaDBModes are the names that MariaDB's JDBC driver has for the modes.
var mariaDBModes = map[string]string{"disable": "disabled", "trust": "required", "verify_full": "verify_identity"}

// tlsSwitches are the older ways to choose a mode. A later one overrides an earlier one.
var tlsSwitches = []struct {
	names []string
	mode  string
}{
	{[]string{"requireSSL"}, "required"},
	{[]string{"verifyServerCertificate", "ssl_verify_cert"}, "verify_ca"},
	{[]string{"ssl_verify_identity", "ssl_check_hostname"}, "verify_identity"},
	{[]string{"ssl_disabled"}, "disabled"},
}

func (p mysqlParameters) takeTLS() (mysqlTLS, error) {
	t := mysqlTLS{ca: p.take("ssl-ca", "ssl_ca"), cert: p.take("ssl-cert", "ssl_cert"), key: p.take("ssl-key", "ssl_key")}
	switch {
	case t.ca != "": // as in MySQL's client
		t.mode = "verify_ca"
	case t.cert != "":
		t.mode = "required"
	}
	useTLS := p.take("useSSL", "ssl")
	isOn, err := strconv.ParseBool(cmp.Or(useTLS, "false"))
	if err != nil {
		return t, errors.New("useSSL and ssl take true or false")
	}
	if isOn {
		t.mode = cmp.Or(t.mode, "required")
	}
	for _, option := range tlsSwitches {
		isOn, err := strconv.ParseBool(cmp.Or(p.take(option.names...), "false"))
		if err != nil {
			return t, fmt.Errorf("%s takes true or false", strings.Join(option.names, " or "))
		}
		if isOn && (option.mode != "required" || t.mode == "") {
			t.mode = option.mode
		}
	}
	if useTLS != "" && !isOn {
		t.mode = "disabled"
	}
	named := strings.ReplaceAll(strings.ToLower(p.take("ssl-mode", "ssl_mode", "sslMode", "sslmode")), "-", "_")
	t.mode = cmp.Or(mariaDBModes[named], named, t.mode)
	if t.mode != "" && p.Has("tls") {
		return t, errors.New("give either tls or MySQL's own ssl parameters, not both")
	}
	return t, nil
}

func (t mysqlTLS) apply(c *mysql.Config, host string) error {
	secure := &tls.Config{ServerName: host, InsecureSkipVerify: t.mode != "verify_identity"}
	switch t.mode {
	case "", "disabled":
		return nil
	case "preferred":
		c.AllowFallbackToPlaintext = true
	case "required", "verify_identity":
	case "verify_ca":
		tlsfiles.AcceptAnyName(secure)
	default:
		return errors.New("ssl-mode takes DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
	}
	if t.ca != "" {
		pem, err := os.ReadFile(t.ca)
		if err != nil {
			return fmt.Errorf("ssl-ca: %w", err)
		}
		secure.RootCAs = x509.NewCertPool()
		if !secure.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("ssl-ca: %s holds no PEM certificate", t.ca)
		}
	}
	if t.cert != "" || t.key != "" {
		pair, err := tls.LoadX509KeyPair(t.cert, cmp.Or(t.key, t.cert))
		if err != nil {
			return fmt.Errorf("ssl-cert and ssl-key: %w", err)
		}
		secure.Certificates = []tls.Certificate{pair}
	}
	c.TLS = secure
	return nil
}
