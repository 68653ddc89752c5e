// Package lakefs expires objects and branches in lakeFS, and collects the storage that nothing reaches any more.
package lakefs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// Kind is the lakefs kind of store.
var Kind = config.Kind{Name: "lakefs", Parse: parse, Personal: personalOf, Footprints: footprints, Discover: discover, Memos: memoSorts}

// Config is a lakeFS server, some of its repositories, and their rules.
type Config struct {
	Endpoint        config.URL       `json:"endpoint" policy:"required"`
	AccessKeyID     config.Secret    `json:"access_key_id" policy:"required"`
	SecretAccessKey config.Secret    `json:"secret_access_key" policy:"required"`
	Repositories    retention.Globs  `json:"repositories" policy:"required"`
	Storage         Storage          `json:"storage"`
	Objects         []objectRule     `json:"objects"`
	Branches        []branchRule     `json:"branches"`
	GC              *GC              `json:"gc"`
	Personal        personal.Matches `json:"personal"`
	// IgnoreReferencesFrom are repositories that gc does not read for addresses in the store's: NAME, or STORE/NAME on another store's server.
	IgnoreReferencesFrom retention.Globs `json:"ignore_references_from"`

	// Restore is set by the command of that name, never by a policy.
	Restore *Restore `json:"-"`
	// forVerb is set by Only.
	forVerb bool
}

// Storage says how to reach the files under the repositories.
type Storage struct {
	// LocalRoot is where this machine sees the server's blockstore.local.path.
	LocalRoot string `json:"local_root"`
	blob.Options
}

// Scope holds the keys that all rules have.
type Scope struct {
	// Repositories narrows the store's.
	Repositories retention.Globs  `json:"repositories"`
	Limits       retention.Limits `json:"limits"`
}

func (s Scope) covers(repository string) bool {
	return s.Repositories == nil || s.Repositories.Match(repository)
}

// describe ends a rule's summary.
func (s Scope) describe() string {
	if s.Repositories == nil {
		return ""
	}
	return ", in " + storekit.Patterns(s.Repositories)
}

func parse(section *config.Section) retention.Config {
	c := &Config{}
	config.Decode(section, c)
	if err := CheckEndpoint(c.Endpoint); err != nil {
		section.Failf("endpoint", "%v", err)
	}
	takeURIs(section, "repositories", c.Repositories)
	takeURIs(section, "ignore_references_from", c.IgnoreReferencesFrom)
	if c.Storage.LocalRoot != "" {
		c.Storage.LocalRoot = section.Abs(c.Storage.LocalRoot)
	}
	if (c.Storage.AccessKeyID == "") != (c.Storage.SecretAccessKey == "") {
		section.Failf("storage", "needs both access_key_id and secret_access_key, or neither")
	}
	names := config.Names{Section: section, Taken: []string{gcStage}}
	for i := range c.Objects {
		rule, path := &c.Objects[i], fmt.Sprint("objects.", i)
		rule.Name = names.Claim(path, rule.Name)
		c.checkScope(section, path, rule.Scope)
		checkBranchPatterns(section, path+".branches", rule.Branches)
		refuseURIAsPrefix(section, path+".prefix", rule.Prefix)
	}
	for i := range c.Branches {
		rule, path := &c.Branches[i], fmt.Sprint("branches.", i)
		rule.Name = names.Claim(path, rule.Name)
		c.checkScope(section, path, rule.Scope)
		checkBranchPatterns(section, path+".match", rule.Match)
		if rule.MaxAge == nil && rule.MaxIdle == nil {
			section.Failf(path, "needs max_age, max_idle or both")
		}
	}
	if c.GC != nil {
		c.checkScope(section, "gc", c.GC.Scope)
		c.GC.parseBranches(section)
	}
	c.checkPersonal(section)
	return c
}

func (c *Config) checkScope(section *config.Section, path string, scope Scope) {
	takeURIs(section, path+".repositories", scope.Repositories)
	if slices.ContainsFunc(c.Repositories, retention.Glob.IsZero) || c.Repositories == nil {
		return // they have a problem of their own, or come from a variable that is not set
	}
	for i, g := range scope.Repositories {
		if g.IsLiteral() && !c.Repositories.Match(g.Prefix()) {
			section.Failf(fmt.Sprint(path, ".repositories.", i), "%q is not among the store's repositories", g)
		}
	}
}

// checkBranchPatterns catches the habits of Git, in which a name can have slashes and dots.
func checkBranchPatterns(section *config.Section, path string, globs retention.Globs) {
	for _, g := range globs {
		if strings.ContainsAny(g.String(), "/.@, ") {
			section.Failf(path, "%q can match no branch: lakeFS allows only letters, digits, _ and - in a branch's name", g)
		}
	}
}

// Only returns the settings for a command on one repository. Of the rules it keeps gc, if that covers the repository.
func (c *Config) Only(repository retention.Glob) *Config {
	only := *c
	only.Repositories = retention.Globs{repository}
	only.Objects, only.Branches = nil, nil
	only.Personal = nil
	only.forVerb = true
	if c.GC != nil && !c.GC.covers(repository.Prefix()) {
		only.GC = nil
	}
	return &only
}

// Location implements retention.Config.
func (c *Config) Location() string { return readEndpoint(c.Endpoint).server }

// RuleNames implements retention.Config.
func (c *Config) RuleNames() []string {
	var names []string
	for _, stage := range (&store{config: c}).Stages() {
		for _, rule := range stage.Info().Rules {
			if !stage.Info().Erases {
				names = append(names, rule.Name)
			}
		}
	}
	return names
}

// namedRule is a rule of any stage. With neither objects nor branches, it is about every file in its scope.
type namedRule struct {
	Scope
	objects  *objectRule
	branches *branchRule
}

// rule finds a rule by its name. The empty name gives the zero rule, which has every repository.
func (c *Config) rule(name string) namedRule {
	for i, rule := range c.Objects {
		if rule.Name == name {
			return namedRule{Scope: rule.Scope, objects: &c.Objects[i]}
		}
	}
	for i, rule := range c.Branches {
		if rule.Name == name {
			return namedRule{Scope: rule.Scope, branches: &c.Branches[i]}
		}
	}
	if name == gcStage {
		return namedRule{Scope: c.gc().Scope}
	}
	return namedRule{}
}

const (
	// linkWindow is how long lakeFS lets an upload be linked to a path.
	linkWindow           = 24 * time.Hour
	defaultGrace         = linkWindow + time.Hour
	defaultRestoreWindow = 7 * retention.Day
)

// gc returns the settings that also bear on deleted branches when there is no gc stage.
func (c *Config) gc() *GC { return cmp.Or(c.GC, &GC{}) }

// collects reports whether gc covers a repository.
func (c *Config) collects(r *repository) bool { return c.GC != nil && c.GC.covers(r.Name) }
