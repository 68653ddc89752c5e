package redis

import (
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// rule is one entry under keys.
type rule struct {
	Name    string              `json:"name"`
	Match   retention.Globs     `json:"match" policy:"required"`
	TTL     retention.Duration  `json:"ttl" policy:"required"`
	Sliding sliding             `json:"sliding"`
	Margin  *retention.Duration `json:"margin"`
	Limits  retention.Limits    `json:"limits"`
	Archive *archiveKeys        `json:"archive"`

	// path is where the rule is in its store's section.
	path string
}

type archiveKeys struct {
	config.ArchiveTo
	// Before is how long before its expiry a key is copied.
	Before *retention.Duration `json:"before"`
}

// sliding says who restarts a key's window.
type sliding string

const (
	fixed         sliding = "false"
	byIdleTime    sliding = "true"
	byApplication sliding = "app"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *sliding) UnmarshalText(text []byte) error {
	switch strings.ToLower(strings.TrimSpace(string(text))) {
	case "yes", "on":
		text = []byte(byIdleTime)
	case "no", "off":
		text = []byte(fixed)
	}
	return retention.OneOf(s, text, byIdleTime, fixed, byApplication)
}

// longestSlide stays clear of the 194 days after which the server's idle time wraps round to zero.
const longestSlide = 190 * retention.Day

const useAppSliding = "use `sliding: app`, where the application reads with GETEX and keeptil only caps the TTL"

func (r *rule) check(s *config.Section, path string, names *config.Names, earlier []*rule) {
	r.Name, r.path = names.Claim(path, r.Name), path
	if r.Sliding == "" {
		r.Sliding = fixed
	}
	for _, part := range r.parts()[1:] {
		if config.CheckName(r.Name) == nil {
			names.Claim(path, r.line(part))
		}
	}
	if r.Archive != nil {
		r.checkArchive(s, path)
	}
	if r.TTL.AtMost() < time.Second {
		s.Failf(path+".ttl", "must be at least 1s")
	}
	if r.Sliding == byIdleTime && r.TTL.AtMost() > longestSlide {
		s.Failf(path+".ttl", "is too long for `sliding: true`, which reaches %s since the server's idle time wraps round soon after; %s",
			retention.Span(longestSlide), useAppSliding)
	}
	switch {
	case r.Margin == nil:
	case r.Sliding != byIdleTime:
		s.Failf(path+".sliding", "must be true in a rule with a margin")
	case r.Margin.AtMost() < time.Second:
		s.Failf(path+".margin", "must be at least 1s")
	}
	for _, pattern := range r.Match {
		for _, other := range earlier {
			if storekit.Shadows(other.Match, pattern) {
				s.Failf(path+".match", "%q would never apply: a key takes the first rule that matches it, and %s takes all of these; put the narrower rule first",
					pattern, other.Name)
			}
		}
	}
}

func (r *rule) checkArchive(s *config.Section, path string) {
	s.UseArchive(path+".archive", &r.Archive.ArchiveTo)
	if r.Archive.Before != nil && r.Archive.Before.IsZero() {
		s.Failf(path+".archive.before", "must be more than no time at all")
	}
}

func (r *rule) end(t time.Time) time.Time { return storekit.WindowEnd(r.TTL, t) }

// window returns the TTL, in milliseconds, of a key whose window starts at t.
func (r *rule) window(t time.Time) int64 { return r.end(t).Sub(t).Milliseconds() }

// fewRuns returns a time that the policy gives, or else three schedule intervals and at least an hour.
func fewRuns(given *retention.Duration, interval time.Duration) time.Duration {
	if given != nil {
		return given.AtMost()
	}
	return max(3*interval, time.Hour)
}
