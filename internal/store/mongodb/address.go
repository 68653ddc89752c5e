package mongodb

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/keeptil/keeptil/internal/config"
)

const (
	plainScheme = "mongodb"
	srvScheme   = "mongodb+srv"
)

// address is a connection string, in any form that mongosh or a driver takes. Reading one looks up no name.
type address struct {
	config.URL
	// forDriver is the same address as the Go driver spells it.
	forDriver config.Secret
	// database is the one in the path, if there is one.
	database string
}

var (
	// socketAsPath finds a socket whose slashes are not percent-encoded.
	socketAsPath = regexp.MustCompile(`^(?i:mongodb)://(?:[^/@]*@)?(/[^?@]*\.sock)(?:$|[/?])`)
	// passwordPlaceholder is what Atlas writes in the address that it offers for copying.
	passwordPlaceholder = regexp.MustCompile(`:<(db_)?password>@`)
)

func (a *address) UnmarshalText(text []byte) error {
	whole, err := withScheme(strings.TrimSpace(string(text)))
	if err != nil {
		return err
	}
	parsed, err := config.ParseURL(whole)
	switch {
	case err != nil:
		return err
	case parsed.Scheme() != plainScheme && parsed.Scheme() != srvScheme:
		return errors.New("must start with mongodb:// or mongodb+srv://")
	case passwordPlaceholder.MatchString(whole):
		return errors.New("has a placeholder in angle brackets where the password goes; put the password there")
	}
	_, rest, _ := strings.Cut(whole, "://")
	rest, query, _ := strings.Cut(rest, "?")
	authority, path, _ := strings.Cut(rest, "/")
	hosts := authority[strings.LastIndex(authority, "@")+1:]
	if parsed.Scheme() == srvScheme && strings.ContainsAny(hosts, ":,") {
		return errors.New("mongodb+srv:// takes one host and no port; for a list of hosts or a port, write mongodb://")
	}
	database, err := url.QueryUnescape(path)
	if err != nil {
		return errors.New("has a % in its database's name that starts no percent-encoding")
	}
	options, err := driverOptions(query)
	if err != nil {
		return err
	}
	forDriver := parsed.Scheme() + "://" + authority + "/" + path + "?" + strings.Join(options, "&")
	*a = address{URL: parsed, forDriver: config.Secret(forDriver), database: database}
	return nil
}

// withScheme turns HOST:PORT, HOST/DATABASE or a socket's path into a URL.
func withScheme(text string) (string, error) {
	if !strings.ContainsAny(text, ":./") { // mongosh reads a lone word as a database, and the drivers as a host
		return "", errors.New("could be a host or a database; write mongodb://HOST/DATABASE")
	}
	if !strings.Contains(text, "://") {
		text = plainScheme + "://" + text
	}
	at := socketAsPath.FindStringSubmatchIndex(text)
	if at == nil {
		return text, nil
	}
	start, end := at[2], at[3]
	return text[:start] + url.QueryEscape(text[start:end]) + text[end:], nil
}

// otherClientsOptions tune other drivers' pools, encodings and waits. They bear neither on where keeptil connects, nor on how safely.
var otherClientsOptions = []string{
	"autoreconnect", "fsync", "keepalive", "maxlifetimems", "poolsize", "safe", "serverselectiontryonce", "slaveok", "socketcheckintervalms",
	"tz_aware", "usenewurlparser", "useunifiedtopology", "uuidrepresentation", "waitqueuemultiple", "waitqueuetimeoutms", "wtimeout", "wtimeoutms",
}

// driverOptions refuses an option that the Go driver would pass over in silence, such as a proxy or a misspelt tls.
func driverOptions(query string) (options []string, err error) {
	pairs := strings.FieldsFunc(query, func(r rune) bool { return r == '&' || r == ';' })
	isInsecure := slices.ContainsFunc(pairs, turnsOffCertificateChecks)
	for _, pair := range pairs {
		name, setting, _ := strings.Cut(pair, "=")
		key := strings.ToLower(name)
		switch {
		case turnsOffCertificateChecks(pair):
			pair = "tlsInsecure=true"
		case allowsInvalid.MatchString(name) && (isInsecure || setting == "false"):
			continue
		case slices.Contains(otherClientsOptions, key), strings.HasPrefix(key, "3t."): // Studio 3T adds its own
			continue
		case key == "srvmaxhosts", key == "srvservicename": // the driver reads these only together with a lookup
		default:
			alone, err := connstring.Parse(plainScheme + "://host/?" + pair)
			if err != nil { // its words could quote a secret
				return nil, fmt.Errorf("has a value for the option %s that MongoDB's driver does not take", name)
			}
			if len(alone.UnknownOptions) > 0 {
				return nil, fmt.Errorf("has the option %s, which keeptil cannot honour; correct its name, or remove it", name)
			}
		}
		options = append(options, pair)
	}
	return options, nil
}

var (
	allowsInvalid = regexp.MustCompile(`(?i)^(tls|ssl)AllowInvalid(Certificates|Hostnames)$`)
	// turnsOffCertificateChecks matches mongosh's option, and the Go driver's name for it.
	turnsOffCertificateChecks = regexp.MustCompile(`(?i)^(tls|ssl)(AllowInvalidCertificates|Insecure)=true$`).MatchString
)

// defaultDatabase is empty where the path has none for users' data. A URL often names admin, only to log in there.
func (a address) defaultDatabase() databaseName {
	var name databaseName
	if err := name.UnmarshalText([]byte(a.database)); err != nil {
		return ""
	}
	return name
}
