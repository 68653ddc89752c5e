// Package dagster prunes Dagster's event log, runs and ticks on PostgreSQL, MySQL or a SQLite instance.
package dagster

import (
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// Kind is `kind: dagster`.
var Kind = config.Kind{Name: "dagster", Parse: parse, Personal: personalOf, Discover: discover, Memos: memoSorts}

// document is a store's part of the policy, as it is written.
type document struct {
	Address sqldb.Address `json:"url"`
	Home    string        `json:"home"`
	Logs    logKeys       `json:"logs"`
	Events  eventKeys     `json:"events"`
	// These three rules are off unless the policy has them.
	Observations *optionalRuleKeys `json:"observations"`
	Runs         *optionalRuleKeys `json:"runs"`
	Ticks        *optionalRuleKeys `json:"ticks"`
	// DefaultRules is false where the rules for logs and events are off too, unless the policy gives their windows.
	DefaultRules bool                  `json:"default_rules"`
	Protect      protections           `json:"protect"`
	Reclaim      sqlrows.ReclaimMethod `json:"reclaim"`
	Personal     personalEntries       `json:"personal"`
	// Archive is for every rule that names none of its own.
	Archive *config.ArchiveTo `json:"archive"`

	sqlrows.Pacing
	pastedKeys
}

type protections struct {
	UnfinishedRuns  bool `json:"unfinished_runs"`
	Retries         bool `json:"retries"`
	PartitionStatus bool `json:"partition_status"`
	RunKeys         bool `json:"run_keys"`
}

// Config is a Dagster store, with its windows chosen.
type Config struct {
	document
	// URL is unset for a SQLite instance.
	URL config.URL
	// rules are those for rows of the event log. runRule and tickRule are nil while they are off.
	rules             rules
	runRule, tickRule *rule
}

var defaults = document{
	DefaultRules: true,
	Protect:      protections{UnfinishedRuns: true, Retries: true, PartitionStatus: true, RunKeys: true},
	Pacing:       sqlrows.DefaultPacing,
}

func parse(s *config.Section) retention.Config {
	c := &Config{document: defaults}
	expandAddress(s)
	short := expandLevels(s)
	config.Decode(s, &c.document)
	c.readRules(s, short)

	switch {
	case s.Has("url") && s.Has("home"):
		s.Failf("home", "give url or home, not both")
	case s.Has("home"):
		c.Home = s.Abs(c.Home)
	case !s.Has("url") && c.pastedKeys == pastedKeys{}:
		s.Failf("url", "is required: postgres://... or mysql://..., or else home, the DAGSTER_HOME of a SQLite instance")
	}
	c.Personal.check(s)
	c.checkServers(s)
	return c
}

func (c *Config) checkServers(s *config.Section) {
	dialect := sqldb.SQLite
	if s.Has("url") {
		c.URL, dialect = c.Address.URL, c.Address.Dialect
	}
	if c.Address.File != "" {
		s.Failf("url", "must name a server, as in postgres://... or mysql://...; for a SQLite instance, give home instead")
	}
	if c.Reclaim == sqlrows.Repack && dialect != sqldb.Postgres && dialect != "" {
		s.Failf("reclaim", "repack runs pg_repack, which is for PostgreSQL; use vacuum")
	}
	c.Check(s, dialect)
}

func (c *Config) Location() string {
	if c.Home != "" {
		return c.Home
	}
	return c.URL.String()
}

func (c *Config) RuleNames() []string {
	var names []string
	for _, r := range c.allRules() {
		names = append(names, r.name)
	}
	return names
}
