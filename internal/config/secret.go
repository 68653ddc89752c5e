package config

import (
	"regexp"
	"slices"
	"strconv"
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

// Scrubber lists known secrets. It is the last defence against a library that quotes one in an error.
type Scrubber []string

// Scrub returns text without the secrets.
func (s Scrubber) Scrub(text string) string {
	var pairs []string
	for _, secret := range slices.SortedFunc(slices.Values(s), func(a, b string) int { return len(b) - len(a) }) {
		// Hiding every "a" would give that password away, and garble the message.
		if len(secret) > 3 {
			quoted := strconv.Quote(secret) // as %q writes it
			pairs = append(pairs, secret, hidden, quoted[1:len(quoted)-1], hidden)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// passwordInAddress captures from a password to the end, in the forms of SQL address that are no URL.
var passwordInAddress = regexp.MustCompile(`(?is)(?:password|passwd)\s*=\s*(.+)|mysql:[^/:]*:(.+)@`)

// SecretsIn finds the passwords in a command line, whose arguments an error may quote before anything has read them.
func SecretsIn(args []string) Scrubber {
	var secrets Scrubber
	for _, arg := range args {
		found := passwordInAddress.FindStringSubmatch(arg)
		if found != nil {
			secrets = append(secrets, found[1]+found[2])
		}
		if strings.HasPrefix(arg, "-") {
			_, arg, _ = strings.Cut(arg, "=")
		}
		_, rest, isURL := strings.Cut(arg, "://")
		address, err := ParseURL(arg)
		switch {
		case err == nil:
			secrets = append(secrets, address.Secrets()...)
		case isURL: // any part of it may be the password
			secrets = append(secrets, rest)
		}
	}
	return secrets
}
