// Package jetstream keeps NATS JetStream streams at their limits, and archives their messages before the server drops them.
package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/tlsfiles"
)

// Kind is the jetstream kind of store.
var Kind = config.Kind{Name: "jetstream", Parse: parse, Personal: personalOf, Discover: discover, Memos: memoSorts}

// Config is a jetstream store in the policy.
type Config struct {
	URL             address          `json:"url" policy:"required"`
	User            string           `json:"user"`
	Password        config.Secret    `json:"password"`
	Token           config.Secret    `json:"token"`
	CredentialsFile string           `json:"credentials_file"`
	NKeyFile        string           `json:"nkey_file"`
	TLS             *tlsKeys         `json:"tls"`
	Domain          string           `json:"domain"`
	InboxPrefix     string           `json:"inbox_prefix"`
	Streams         []*rule          `json:"streams"`
	Personal        personal.Matches `json:"personal"`

	names []string
}

type tlsKeys struct {
	tlsfiles.Files
	HandshakeFirst bool `json:"handshake_first"`
}

// rule gives a plan up to three lines: NAME for the messages that a lower limit deletes,
// NAME.limits for the streams whose limits change, and NAME.archive for the messages to copy.
type rule struct {
	Name        string              `json:"name"`
	Match       retention.Globs     `json:"match" policy:"required"`
	MaxAge      *retention.Duration `json:"max_age"`
	MaxMessages *int64              `json:"max_messages" policy:"window"`
	MaxBytes    *retention.ByteSize `json:"max_bytes" policy:"window"`
	Archive     *archiveKeys        `json:"archive"`
	Limits      retention.Limits    `json:"limits"`

	want limits
	// path is where the rule is in its store's section.
	path string
}

type archiveKeys struct {
	config.ArchiveTo
	Subjects subjectFilters `json:"subjects"`
}

func (r *rule) limitsName() string  { return r.Name + ".limits" }
func (r *rule) archiveName() string { return r.Name + ".archive" }

// lines are the rule's names in a plan. An obligation can name any of them.
func (r *rule) lines() []string {
	switch {
	case r.path == "":
		return []string{""}
	case r.archived():
		return []string{r.Name, r.limitsName(), r.archiveName()}
	}
	return []string{r.Name, r.limitsName()}
}

// orZero gives a stream that no rule covers one that leaves its limits as they are.
func (r *rule) orZero() *rule { return cmp.Or(r, &rule{}) }

func parse(s *config.Section) retention.Config {
	c := &Config{}
	config.Decode(s, c)
	c.checkConnection(s)
	c.checkPersonal(s)
	c.Streams = slices.DeleteFunc(c.Streams, func(r *rule) bool { return r == nil })
	names := config.Names{Section: s}
	for i, r := range c.Streams {
		path := fmt.Sprintf("streams.%d", i)
		r.Name, r.path = names.Claim(path, r.Name), path
		names.Claim(path, r.limitsName())
		r.check(s, path)
		if r.Archive != nil {
			s.UseArchive(path+".archive", &r.Archive.ArchiveTo)
			names.Claim(path, r.archiveName())
		}
	}
	c.names = names.Taken
	return c
}

func (c *Config) checkConnection(s *config.Section) {
	if err := c.URL.check(); err != nil {
		s.Failf("url", "%v", err)
	}
	if strings.ContainsAny(c.Domain, ".*> \t\r\n") {
		s.Failf("domain", "must be one word, without . * or >")
	}
	if c.CredentialsFile != "" && c.NKeyFile != "" {
		s.Failf("nkey_file", "cannot go with credentials_file, which has its own key")
	}
	if c.Password != "" && !s.Has("user") {
		s.Failf("password", "needs user")
	}
	if c.TLS != nil {
		c.TLS.Check(s, "tls")
	}
	s.KeyFile("credentials_file", &c.CredentialsFile)
	s.KeyFile("nkey_file", &c.NKeyFile)
}

const minMaxAge = 100 * time.Millisecond

func (r *rule) check(s *config.Section, path string) {
	if r.MaxAge != nil {
		r.want.MaxAge = storekit.Longest(*r.MaxAge)
		if r.want.MaxAge < minMaxAge {
			s.Failf(path+".max_age", "must be at least 100ms; leave it out to keep the stream's own")
		}
	}
	const zero = "cannot be 0, which NATS reads as no limit; leave it out to keep the stream's own"
	if r.MaxMessages != nil {
		r.want.MaxMessages = *r.MaxMessages
		if r.want.MaxMessages == 0 {
			s.Failf(path+".max_messages", zero)
		}
	}
	if r.MaxBytes != nil {
		r.want.MaxBytes = int64(*r.MaxBytes)
		if r.want.MaxBytes == 0 {
			s.Failf(path+".max_bytes", zero)
		}
	}
	if r.MaxAge == nil && r.MaxMessages == nil && r.MaxBytes == nil && r.Archive == nil {
		s.Failf(path, "needs max_age, max_messages, max_bytes or archive")
	}
	for _, glob := range r.Match {
		if strings.ContainsAny(glob.String(), ".>") {
			s.Failf(path+".match", "%q can match no stream: it takes names of streams, which have no . or >, and not subjects", glob)
		}
	}
}

func (c *Config) Location() string {
	if c.Domain != "" {
		return c.URL.String() + " domain " + c.Domain
	}
	return c.URL.String()
}

func (c *Config) RuleNames() []string { return c.names }

// isBucket is true for the streams behind key-value and object stores, where a limit would remove live values.
func isBucket(stream string) bool {
	return strings.HasPrefix(stream, "KV_") || strings.HasPrefix(stream, "OBJ_")
}

// isServerOwned is true for the streams in which the server keeps MQTT's sessions, retained values and messages in flight.
// They are the only ones that it makes for itself.
func isServerOwned(stream string) bool { return strings.HasPrefix(stream, "$MQTT_") }

func (r *rule) covers(stream string) bool {
	return storekit.SpellsOut(r.Match, stream) || r.Match.Match(stream) && !isBucket(stream) && !isServerOwned(stream)
}

// ruleFor returns the first rule that covers a stream, or nil.
func (c *Config) ruleFor(stream string) *rule {
	return storekit.First(c.Streams, func(r *rule) bool { return r.covers(stream) })
}

// setsLimits reports whether there is a rule, and it has a limit.
func (r *rule) setsLimits() bool { return r != nil && r.want != limits{} }

// archived reports whether there is a rule, and it has an archive.
func (r *rule) archived() bool { return r != nil && r.Archive != nil }
