// Package dagster prunes Dagster's event log on PostgreSQL, MySQL or a SQLite instance.
package dagster

import (
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// Kind is `kind: dagster`.
var Kind = config.Kind{Name: "dagster", Parse: parse, Personal: personalOf, Discover: discover}

// document is a store's part of the policy, as it is written.
type document struct {
	URL      config.URL            `json:"url"`
	Home     string                `json:"home"`
	Logs     logKeys               `json:"logs"`
	Events   eventKeys             `json:"events"`
	Protect  protections           `json:"protect"`
	Reclaim  sqlrows.ReclaimMethod `json:"reclaim"`
	Personal personalEntries       `json:"personal"`
	// Archive is for every rule that names none of its own.
	Archive *config.ArchiveTo `json:"archive"`

	sqlrows.Pacing

	// Runs is here to be refused with a reason.
	Runs *config.Node `json:"runs"`
}

type protections struct {
	UnfinishedRuns  bool `json:"unfinished_runs"`
	Retries         bool `json:"retries"`
	PartitionStatus bool `json:"partition_status"`
}

// Config is a Dagster store, with its windows chosen.
type Config struct {
	document
	rules rules
}

var defaults = document{
	Protect: protections{UnfinishedRuns: true, Retries: true, PartitionStatus: true},
	Pacing:  sqlrows.DefaultPacing,
}

func parse(s *config.Section) retention.Config {
	c := &Config{document: defaults}
	short := expandLevels(s)
	config.Decode(s, &c.document)
	c.rules = readRules(s, c.document, short)

	switch {
	case s.Has("url") && s.Has("home"):
		s.Failf("home", "give url or home, not both")
	case s.Has("home"):
		c.Home = s.Abs(c.Home)
	case !s.Has("url"):
		s.Failf("url", "is required: postgres://... or mysql://..., or else home, the DAGSTER_HOME of a SQLite instance")
	}
	if c.Runs != nil {
		s.Failf("runs", "run records are never pruned")
	}
	c.Personal.check(s)
	c.checkServers(s)
	return c
}

func (c *Config) checkServers(s *config.Section) {
	dialect := sqldb.SQLite
	if s.Has("url") {
		c.URL = withoutDriver(c.URL)
		var err error
		dialect, err = sqldb.DialectOf(c.URL)
		if err != nil {
			s.Failf("url", "%v; for a SQLite instance, give home instead", err)
		}
	}
	if c.Reclaim == sqlrows.Repack && dialect != sqldb.Postgres && dialect != "" {
		s.Failf("reclaim", "repack runs pg_repack, which is for PostgreSQL; use vacuum")
	}
	for i := range c.Replicas {
		c.Replicas[i] = withoutDriver(c.Replicas[i])
	}
	c.Check(s, dialect)
}

// withoutDriver reads a URL copied from dagster.yaml, where SQLAlchemy names its driver: mysql+mysqlconnector://.
func withoutDriver(address config.URL) config.URL {
	scheme, _, _ := strings.Cut(address.Scheme(), "+")
	_, rest, _ := strings.Cut(address.Reveal(), "://")
	plain, _ := config.ParseURL(scheme + "://" + rest) // this fails only for a URL whose variable is unset
	return plain
}

func (c *Config) Location() string {
	if c.Home != "" {
		return c.Home
	}
	return c.URL.String()
}

func (c *Config) RuleNames() []string {
	var names []string
	for _, r := range c.rules {
		names = append(names, r.name)
	}
	return names
}
