package retention

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const hidden = "[hidden]"

// Secret is text that must never be printed or saved.
type Secret string

// Reveal returns the text, for the client library that needs it.
func (s Secret) Reveal() string { return string(s) }

func (Secret) String() string { return hidden }

// GoString keeps the text out of %#v.
func (Secret) GoString() string { return hidden }

// MarshalText keeps the text out of JSON and logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// Secrets implements Sensitive.
func (s Secret) Secrets() []string { return []string{string(s)} }

// Sensitive is a policy value with secrets in it. Its String method leaves them out.
type Sensitive interface {
	String() string
	Secrets() []string
}

// URL is a server's address, which may carry credentials. It need not be a net/url one:
// MongoDB and NATS list several hosts.
type URL struct{ raw string }

// ParseURL checks an address without ever quoting it.
func ParseURL(text string) (URL, error) {
	text = strings.TrimSpace(text)
	scheme, rest, found := strings.Cut(text, "://")
	if !found || scheme == "" || strings.ContainsAny(scheme, ":@/ ") {
		return URL{}, errors.New("not a URL: it must start with a scheme, like postgres://")
	}
	addresses := splitAddresses(rest)
	for i, address := range addresses {
		authority, tail := cutAuthority(address)
		// In user:pass?a=b@host, what stands where the port should is the start of a password.
		cutShort := !strings.Contains(authority, "@") && wordAsPort.MatchString(authority) && strings.Contains(strings.Join(addresses[i:], ""), "@")
		path, query, _ := strings.Cut(tail, "?")
		_, badEscape := url.PathUnescape(authority)
		// An @ in the query is a password's only when the text before it is not a plain value.
		beforeAt, _, atInQuery := strings.Cut(query, "@")
		if badEscape != nil || cutShort || strings.Contains(path, "@") || atInQuery && !strings.Contains(beforeAt, "=") {
			return URL{}, errors.New("not a valid URL: percent-encode / ? # and % in its user name and password")
		}
	}
	return URL{raw: text}, nil
}

var wordAsPort = regexp.MustCompile(`(^|,)[^\[:,]*:\d*[^\d,]`)

// splitAddresses parts a list of whole URLs, such as nats://a,nats://b, whose first scheme is cut off.
func splitAddresses(rest string) []string { return strings.Split(rest, "://") }

func cutAuthority(address string) (authority, tail string) {
	if i := strings.IndexAny(address, "/?#"); i >= 0 {
		return address[:i], address[i:]
	}
	return address, ""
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
	public, _ := u.split()
	return public
}

// GoString keeps the credentials out of %#v.
func (u URL) GoString() string { return u.String() }

// Secrets implements Sensitive.
func (u URL) Secrets() []string {
	_, secrets := u.split()
	for _, secret := range secrets {
		if plain, err := url.PathUnescape(secret); err == nil && plain != secret {
			secrets = append(secrets, plain)
		}
	}
	return secrets
}

func (u URL) split() (public string, secrets []string) {
	parts := splitAddresses(u.raw)
	for i := 1; i < len(parts); i++ {
		authority, tail := cutAuthority(parts[i])
		if at := strings.LastIndex(authority, "@"); at >= 0 {
			user, password, both := strings.Cut(authority[:at], ":")
			if both {
				secrets = append(secrets, password)
			} else if slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme()) { // to NATS a lone user name is a token
				secrets = append(secrets, user)
			}
			authority = authority[at+1:]
		}
		path, query, _ := strings.Cut(tail, "?")
		kept := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
			key, value, _ := strings.Cut(pair, "=")
			if isSecretParameter(key) {
				secrets = append(secrets, value)
			}
			return pair == "" || isSecretParameter(key)
		})
		parts[i] = authority + path
		if len(kept) > 0 {
			parts[i] += "?" + strings.Join(kept, "&")
		}
	}
	return strings.Join(parts, "://"), secrets
}

func isSecretParameter(key string) bool {
	key = strings.ToLower(key)
	return key == "sig" || slices.ContainsFunc([]string{"pass", "pwd", "secret", "token", "authmechanismproperties"},
		func(word string) bool { return strings.Contains(key, word) })
}

// MarshalText leaves the credentials out.
func (u URL) MarshalText() ([]byte, error) { return []byte(u.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *URL) UnmarshalText(text []byte) (err error) {
	*u, err = ParseURL(string(text))
	return err
}

// Scrubber lists known secrets. It is the last defence against a library that quotes one in an error.
type Scrubber []string

// Scrub returns text without the secrets.
func (s Scrubber) Scrub(text string) string {
	var pairs []string
	for _, secret := range slices.SortedFunc(slices.Values(s), func(a, b string) int { return len(b) - len(a) }) {
		// Hiding every "a" would give that password away, and garble the message.
		if len(secret) > 3 {
			pairs = append(pairs, secret, hidden)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
