package sqldb

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
)

// keywordSyntax is one client's way to write KEY=VALUE pairs.
// They are turned into a URL here, since the drivers' parsers mix in the environment and do not say which text was the password.
type keywordSyntax struct {
	// pair captures the key, then a quoted value or a bare one.
	pair *regexp.Regexp
	// bareEscapes says whether a backslash also escapes outside quotes.
	bareEscapes bool
	foldsCase   bool
	known       []string
	aliases     map[string]string
	// quoting and unknown are advice for errors.
	quoting, unknown string
}

var libpqSyntax = keywordSyntax{
	pair:        regexp.MustCompile(`(?s)^(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^'\s\\]|\\.)(?:[^\s\\]|\\.)*)(?:\s|$)|$)\s*`),
	bareEscapes: true,
	known: strings.Fields(`host hostaddr port dbname user password passfile require_auth channel_binding connect_timeout client_encoding options
		application_name fallback_application_name keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout gssencmode
		sslmode requiressl sslnegotiation sslcompression sslcert sslkey sslpassword sslcertmode sslrootcert sslcrl sslcrldir sslsni requirepeer
		ssl_min_protocol_version ssl_max_protocol_version min_protocol_version max_protocol_version krbsrvname gsslib gssdelegation
		service servicefile target_session_attrs load_balance_hosts search_path`),
	aliases: map[string]string{"database": "dbname"},
	quoting: "put a value that is empty or has spaces in single quotes",
	unknown: "is no keyword of libpq's that keeptil takes; MySQL's keywords need mysql: in front",
}

// mysqlSyntax is that of DuckDB's mysql extension.
var mysqlSyntax = keywordSyntax{
	pair:      regexp.MustCompile(`(?s)^(\w+)=\s*(?:"((?:[^"\\]|\\["\\])*)"|([^"\s=][^\s=]*)(?:\s|$))\s*`),
	foldsCase: true,
	known: strings.Fields(`host port dbname user password socket compress compression connect_timeout
		ssl_mode ssl_ca ssl_capath ssl_cert ssl_cipher ssl_crl ssl_crlpath ssl_key`),
	aliases: map[string]string{"db": "dbname", "database": "dbname", "passwd": "password", "unix_socket": "socket"},
	quoting: "put a value that is empty or has a space or an = in double quotes",
	unknown: "is no keyword of DuckDB's for MySQL, such as host, port, db, user, password or socket",
}

var backslashed = regexp.MustCompile(`(?s)\\(.)`)

// read gives the values by their keys. The last of two counts.
func (s keywordSyntax) read(text string) (map[string]string, error) {
	settings := map[string]string{}
	afterPassword := false
	text = strings.TrimSpace(text)
	for text != "" {
		found := s.pair.FindStringSubmatch(text)
		if found == nil {
			return nil, errors.New("it is neither a URL nor KEY=VALUE pairs with spaces between them; " + s.quoting)
		}
		text = text[len(found[0]):]
		key, value := found[1], found[2]+found[3]
		if s.foldsCase {
			key = strings.ToLower(key)
		}
		key = cmp.Or(s.aliases[key], key)
		if s.bareEscapes || found[2] != "" {
			value = backslashed.ReplaceAllString(value, "$1")
		}
		isPassword := strings.HasSuffix(key, "password")
		switch {
		case !slices.Contains(s.known, key) && afterPassword: // it may be the rest of the password
			return nil, fmt.Errorf("a key after the password %s; %s", s.unknown, s.quoting)
		case !slices.Contains(s.known, key):
			return nil, fmt.Errorf("%s %s", key, s.unknown)
		case !isPassword && (secretWords.MatchString(value) || strings.Contains(value, "://")):
			return nil, fmt.Errorf("the value of %s has another keyword or a URL in it; %s", key, s.quoting)
		}
		afterPassword = afterPassword || isPassword
		settings[key] = value
	}
	return settings, nil
}

// libpqURL reads `host=db dbname=lake`. What it leaves out is later taken from the service file and the PG* variables.
func libpqURL(text string) (config.URL, error) {
	settings, err := libpqSyntax.read(text)
	if err != nil {
		return config.URL{}, err
	}
	return urlOf(Postgres, settings)
}

// mysqlVariables are those from which DuckDB takes the keywords that are left out.
var mysqlVariables = map[string]string{
	"host": "MYSQL_HOST", "port": "MYSQL_TCP_PORT", "socket": "MYSQL_UNIX_PORT", "dbname": "MYSQL_DATABASE", "user": "MYSQL_USER", "password": "MYSQL_PWD",
}

// mysqlURL reads `host=db db=lake`.
func mysqlURL(text string) (config.URL, error) {
	settings, err := mysqlSyntax.read(text)
	if err != nil {
		return config.URL{}, err
	}
	for key, variable := range mysqlVariables {
		_, given := settings[key]
		if !given && os.Getenv(variable) != "" {
			settings[key] = os.Getenv(variable)
		}
	}
	settings["host"] = cmp.Or(settings["host"], "localhost")
	if settings["host"] != "localhost" { // MySQL's client uses a socket for that name alone
		delete(settings, "socket")
	}
	if settings["port"] == "0" { // DuckDB's word for the default
		delete(settings, "port")
	}
	return urlOf(MySQL, settings)
}

var (
	portList = regexp.MustCompile(`^\d{0,5}(,\d{0,5})*$`)
	hostList = regexp.MustCompile(`^[^@\[\]]*$`)
)

// urlOf writes settings as the URL that a user would have written, so that both spellings are shown alike. It empties them.
func urlOf(dialect Dialect, settings map[string]string) (config.URL, error) {
	take := func(key string) string {
		defer delete(settings, key)
		return settings[key]
	}
	if !portList.MatchString(settings["port"]) || !hostList.MatchString(settings["host"]) {
		return config.URL{}, errors.New("host takes only names, addresses and folders, and port only numbers")
	}
	text := string(dialect) + "://"
	user, password := take("user"), take("password")
	if password != "" {
		text += escape(user) + ":" + escape(password) + "@"
	} else if user != "" {
		text += escape(user) + "@"
	}
	hosts := strings.Split(settings["host"], ",")
	isOneSocket := len(hosts) == 1 && strings.HasPrefix(hosts[0], "/")
	if settings["host"] != "" && !isOneSocket {
		delete(settings, "host")
		servers, err := joinServers(hosts, strings.Split(take("port"), ","))
		if err != nil {
			return config.URL{}, err
		}
		text += servers
	}
	text += "/" + escape(take("dbname"))
	separator := "?"
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		text += separator + escape(key) + "=" + strings.ReplaceAll(escape(settings[key]), "%2F", "/")
		separator = "&"
	}
	return config.ParseURL(text)
}

// joinServers gives one port to all hosts, or one to each.
func joinServers(hosts, ports []string) (string, error) {
	if len(ports) != 1 && len(ports) != len(hosts) {
		return "", fmt.Errorf("it has %d ports for %d hosts; give one port, or one for each host", len(ports), len(hosts))
	}
	var servers []string
	for i, host := range hosts {
		server := escape(host)
		if strings.Count(host, ":") > 1 && !strings.HasPrefix(host, "/") { // IPv6
			server = "[" + strings.ReplaceAll(server, "%3A", ":") + "]"
		}
		port := ports[i%len(ports)]
		if port != "" {
			server += ":" + port
		}
		servers = append(servers, server)
	}
	return strings.Join(servers, ","), nil
}

// escape suits any part of a URL. To libpq a + is no space.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
