// Package sql deletes old rows, or clears their columns, in any table of PostgreSQL, MySQL or SQLite.
// What it knows of tables in general is in storekit/sqlrows.
package sql

import (
	"errors"
	"fmt"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// Kind is `kind: sql`.
var Kind = config.Kind{Name: "sql", Parse: parse, Personal: personalOf, Discover: discover}

// Config is a store's section of the policy.
type Config struct {
	URL      sqldb.Address  `json:"url" policy:"required"`
	Tables   []ruleKeys     `json:"tables"`
	Personal []personalKeys `json:"personal"`
	sqlrows.Pacing
}

// ruleKeys is a rule as it is written.
type ruleKeys struct {
	Name      string              `json:"name"`
	Table     sqlrows.TableName   `json:"table" policy:"required"`
	Time      sqlrows.TimeKeys    `json:"time" policy:"required"`
	OlderThan retention.Duration  `json:"older_than" policy:"required"`
	Where     string              `json:"where"`
	Clear     []string            `json:"clear"`
	Children  []sqlrows.TableName `json:"children"`
	Archive   *config.ArchiveTo   `json:"archive"`
	Limits    retention.Limits    `json:"limits"`

	path, archive string
}

var errNoDialect = errors.New("must be postgres://..., mysql://... or sqlite:FILE")

func parse(s *config.Section) retention.Config {
	c := &Config{Pacing: sqlrows.DefaultPacing}
	config.Decode(s, c)
	c.URL = c.URL.From(s.Dir)
	if c.URL.Dialect == sqldb.DuckDB {
		s.Failf("url", "%v", errNoDialect)
	}
	c.Check(s, c.URL.Dialect)
	for i, entry := range c.Personal {
		entry.Check(s, fmt.Sprint("personal.", i))
	}
	names := config.Names{Section: s, Taken: []string{retention.ErasureRule}}
	for i := range c.Tables {
		r := &c.Tables[i]
		r.path = fmt.Sprint("tables.", i)
		r.Name = names.Claim(r.path, r.Name)
		names.Claim(r.path, r.Name+partitionsSuffix)
		r.archive = s.UseArchive(r.path+".archive", r.Archive)
		if r.OlderThan.IsZero() {
			s.Failf(r.path+".older_than", "must be longer than zero")
		}
		if r.Clear != nil && r.Children != nil {
			s.Failf(r.path+".children", "a rule that clears columns keeps its rows, so it takes no children")
		}
		if _, err := sqlrows.Enclose(c.URL.Dialect, r.Where); err != nil && c.URL.Dialect != "" {
			s.Failf(r.path+".where", "%v", err)
		}
		for _, earlier := range c.Tables[:i] {
			if earlier.Table == r.Table && earlier.Where == "" && earlier.Clear == nil && r.Clear == nil {
				s.Failf(r.path+".table", "%v", errShadowed(earlier.Name))
			}
		}
	}
	return c
}

func errShadowed(earlier string) error {
	return fmt.Errorf("rule %s already takes all of this table, since a row belongs to the first rule that selects it; put the narrower rule first", earlier)
}

func (c *Config) Location() string { return c.URL.String() }

func (c *Config) RuleNames() []string {
	return storekit.Map(c.Tables, func(r ruleKeys) string { return r.Name })
}
