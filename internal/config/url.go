package config

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// URL is a server's address, which may carry credentials. It need not be a net/url one:
// MongoDB and NATS list several hosts.
type URL struct{ raw string }

// These errors quote nothing, since any part of a bad address may be part of its password.
var (
	errNoScheme  = errors.New("not a URL: it must start with a scheme, like postgres://")
	errAmbiguous = errors.New("not a valid URL: it is ambiguous where its user name and password end; " +
		"percent-encode @ / ? # % , and spaces in them (@ is %40), and any @ after the host")
	errBadHost = errors.New("it is not a URL like SCHEME://USER:PASSWORD@HOST:PORT; " +
		"percent-encode @ / ? # % , and spaces in the user name and password")
	errSecretParameter = errors.New("not a valid URL: percent-encode & and ; in a parameter that has a password")
)

var (
	schemePattern    = regexp.MustCompile(`^[A-Za-z][\w+.-]*$`)
	hostPattern      = regexp.MustCompile(`^(\[[^\[\]\s]+\]|[^\[\]:\s]*)(:\d{0,5})?$`)
	parameterPattern = regexp.MustCompile(`^[\w.%-]+=`)
)

// ParseURL checks an address without ever quoting it.
//
// Client libraries split an address in different ways. In postgres://u:A@B@host, pgx ends the password at the first @ and
// looks up "B@host", while net/url ends it at the last. NATS first cuts the text at each comma. So only an address
// that they all read in one way is accepted.
func ParseURL(text string) (URL, error) {
	u := URL{raw: strings.TrimSpace(text)}
	if !strings.Contains(u.raw, "://") || !schemePattern.MatchString(u.Scheme()) {
		return URL{}, errNoScheme
	}
	for _, server := range u.servers() {
		if err := server.check(u.Scheme()); err != nil {
			return URL{}, err
		}
	}
	return u, nil
}

// urlParts is SCHEME://CREDENTIALS@HOSTS/PATH?QUERY taken apart. Nothing in it is decoded.
type urlParts struct {
	// start runs through the ://. In a list of NATS servers, only the first must have one.
	start          string
	credentials    string
	hasCredentials bool
	hosts          string
	path           string
	parameters     []string
}

func isNATS(scheme string) bool { return slices.Contains([]string{"nats", "tls", "ws", "wss"}, scheme) }

// servers takes the address apart. Only NATS takes a list of whole URLs.
func (u URL) servers() []urlParts {
	if !isNATS(u.Scheme()) {
		return []urlParts{splitURL(u.raw)}
	}
	var servers []urlParts
	for text := range strings.SplitSeq(u.raw, ",") {
		servers = append(servers, splitURL(text))
	}
	return servers
}

func splitURL(text string) urlParts {
	var p urlParts
	if scheme, rest, found := strings.Cut(text, "://"); found {
		p.start, text = scheme+"://", rest
	}
	end := strings.IndexAny(text, "/?#")
	if end < 0 {
		end = len(text)
	}
	at := strings.LastIndex(text[:end], "@")
	p.credentials = text[:max(at, 0)]
	p.hasCredentials = at >= 0
	p.hosts = text[at+1 : end]
	path, query, _ := strings.Cut(text[end:], "?")
	p.path = path
	p.parameters = strings.FieldsFunc(query, func(r rune) bool {
		return r == '&' || r == ';' && strings.HasPrefix(strings.ToLower(p.start), "mongodb")
	})
	return p
}

func (p urlParts) check(scheme string) error {
	// In nats://user:4222,secret@host, what follows the comma is no server of its own.
	ownScheme := isNATS(strings.ToLower(strings.TrimSuffix(strings.TrimSpace(p.start), "://")))
	if isNATS(scheme) && !ownScheme && (p.hasCredentials || p.start != "") {
		return errAmbiguous
	}
	if !p.credentialsAreEncoded(scheme) || p.hasLaterAt(scheme) {
		return errAmbiguous
	}
	// In postgres://user:secret, what stands where the port should is a password.
	for host := range strings.SplitSeq(p.hosts, ",") {
		_, badEscape := url.PathUnescape(host)
		if badEscape != nil || !hostPattern.MatchString(strings.TrimSpace(host)) {
			return errBadHost
		}
	}
	// In ?password=first&second, the second half would be printed as a parameter.
	secret := slices.IndexFunc(p.parameters, isSecretParameter)
	for _, pair := range p.parameters[secret+1:] {
		if secret >= 0 && !parameterPattern.MatchString(pair) {
			return errSecretParameter
		}
	}
	return nil
}

func (p urlParts) credentialsAreEncoded(scheme string) bool {
	_, badEscape := url.PathUnescape(p.credentials)
	if badEscape != nil || strings.Contains(p.credentials, "@") || strings.ContainsFunc(p.credentials, unicode.IsSpace) {
		return false
	}
	if strings.HasPrefix(scheme, "postgres") || strings.HasPrefix(scheme, "mongodb") {
		return true
	}
	// The other clients use net/url, which refuses more characters, and then quotes the whole address.
	_, err := url.Parse("x://" + p.credentials + "@host")
	return err == nil
}

// hasLaterAt reports whether an @ after the host could be the end of a password with a / ? or # in it.
func (p urlParts) hasLaterAt(scheme string) bool {
	// Some webhooks have an @ in their path. With no colon before it, it ends no password.
	whole := p.hosts + p.path + strings.Join(p.parameters, "&")
	beforeAt := whole[:max(strings.LastIndex(whole, "@"), 0)]
	isWeb := scheme == "http" || scheme == "https"
	if isWeb && !p.hasCredentials && strings.Contains(p.hosts, ".") && !strings.Contains(beforeAt, ":") {
		return false
	}
	if strings.Contains(p.path, "@") {
		return true
	}
	return slices.ContainsFunc(p.parameters, func(pair string) bool {
		// With no path, pgx looks for the end of the credentials in the query too.
		return strings.Contains(pair, "@") && (!strings.HasPrefix(p.path, "/") || !mayHaveAt(pair))
	})
}

// mayHaveAt knows the parameters whose values often have an @: names, files and passwords.
func mayHaveAt(pair string) bool {
	name := parameterName(pair)
	names := []string{"user", "username", "host", "application_name", "appname", "client_name", "sslcert", "sslkey", "sslrootcert", "tlscafile", "tlscertificatekeyfile"}
	return parameterPattern.MatchString(pair) && (slices.Contains(names, name) || isSecretParameter(pair))
}

func parameterName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	decoded, err := url.PathUnescape(name)
	if err == nil {
		name = decoded
	}
	return strings.ToLower(name)
}

func isSecretParameter(pair string) bool {
	name := parameterName(pair)
	return name == "sig" || slices.ContainsFunc([]string{"pass", "pwd", "secret", "token", "authmechanismproperties"},
		func(word string) bool { return strings.Contains(name, word) })
}

// Reveal returns the whole address, for the client library that needs it.
func (u URL) Reveal() string { return u.raw }

// Scheme returns the part before ://, in lower case.
func (u URL) Scheme() string {
	scheme, _, _ := strings.Cut(u.raw, "://")
	return strings.ToLower(scheme)
}

// IsZero reports whether no address was given.
func (u URL) IsZero() bool { return u.raw == "" }

// String returns the address without its credentials.
func (u URL) String() string {
	var public []string
	for _, p := range u.servers() {
		text := p.start + p.hosts + p.path
		kept := slices.DeleteFunc(p.parameters, isSecretParameter)
		if len(kept) > 0 {
			text += "?" + strings.Join(kept, "&")
		}
		public = append(public, text)
	}
	return strings.Join(public, ",")
}

// GoString keeps the credentials out of %#v.
func (u URL) GoString() string { return u.String() }

// Secrets implements Sensitive. It gives each one as it is written, and decoded.
func (u URL) Secrets() []string {
	var secrets []string
	for _, p := range u.servers() {
		user, password, both := strings.Cut(p.credentials, ":")
		if both {
			secrets = append(secrets, password)
		} else if p.hasCredentials && isNATS(u.Scheme()) { // to NATS a lone user name is a token
			secrets = append(secrets, user)
		}
		for _, pair := range p.parameters {
			if isSecretParameter(pair) {
				_, value, _ := strings.Cut(pair, "=")
				secrets = append(secrets, value)
			}
		}
	}
	for _, secret := range secrets {
		plain, err := url.PathUnescape(secret)
		if err == nil && plain != secret {
			secrets = append(secrets, plain)
		}
	}
	return secrets
}

// MarshalText leaves the credentials out.
func (u URL) MarshalText() ([]byte, error) { return []byte(u.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *URL) UnmarshalText(text []byte) (err error) {
	*u, err = ParseURL(string(text))
	return err
}

var credentialsPattern = regexp.MustCompile(`(?s)^[^/]*:.*@`)

// HasCredentials reports whether text that should be a path is more like USER:PASSWORD@HOST, or a URL with a slash missing.
// As a file's name, it would put its password on the disk and in messages.
func HasCredentials(path string) bool { return credentialsPattern.MatchString(path) }
