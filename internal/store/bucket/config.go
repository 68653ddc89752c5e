// Package bucket expires the files of a directory, S3, GCS or Azure, with their old versions and unfinished uploads.
package bucket

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/keep"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// Kind is `kind: bucket`.
var Kind = config.Kind{Name: "bucket", Parse: parse, Personal: personalOf, Footprints: footprints, Discover: discover}

// The stages. The last two are also the names of their one rule.
const (
	objectsStage  = "objects"
	versionsStage = "versions"
	uploadsStage  = "uploads"
)

const versionsSetting = "versions.older_than"

// Config is a folder or a bucket's prefix, and its rules. The name of an object is its key after that prefix.
type Config struct {
	URL      string           `json:"url" policy:"required"`
	Storage  blob.Options     `json:"storage"`
	Objects  []*rule          `json:"objects"`
	Versions *age             `json:"versions"`
	Uploads  *age             `json:"uploads"`
	Personal personal.Matches `json:"personal"`

	root blob.Place
}

type age struct {
	OlderThan retention.Duration `json:"older_than" policy:"required"`
	Limits    retention.Limits   `json:"limits"`
}

type rule struct {
	Name  string         `json:"name"`
	Match retention.Glob `json:"match" policy:"required"`
	age
	keep.Counts
}

func parse(s *config.Section) retention.Config {
	c := &Config{}
	config.Decode(s, c)
	if c.URL != "" {
		c.locate(s)
	}
	if c.Storage.Versions.OlderThan != nil {
		s.Failf("storage.versions", "in a bucket store, write versions beside storage, not under it")
	}
	names := config.Names{Section: s, Taken: []string{versionsStage, uploadsStage}}
	for i, r := range c.Objects {
		if r == nil { // it could not be read, which is reported already
			return &Config{}
		}
		path := fmt.Sprint("objects.", i)
		r.Name = names.Claim(path, r.Name)
		if err := c.checkName(r.Match.Prefix()); err != nil {
			s.Failf(path+".match", "%v", err)
		}
		for _, earlier := range c.Objects[:i] {
			if storekit.Shadows(retention.Globs{earlier.Match}, r.Match) {
				s.Failf(path+".match", "rule %s comes first and takes all of these objects; put this rule before it", earlier.Name)
			}
		}
	}
	for i, entry := range c.Personal {
		if err := c.checkName(entry.Match.String()); err != nil {
			s.Failf(fmt.Sprint("personal.", i, ".match"), "%v", err)
		}
	}
	return c
}

func (c *Config) locate(s *config.Section) {
	var err error
	c.root, err = blob.LocateFolder(c.URL, s.Dir)
	if err != nil {
		s.Failf("url", "%v", err)
		return
	}
	if err := cmp.Or(c.Storage.Check(c.root), c.Storage.CheckEndpoint(c.URL)); err != nil && len(s.Unset) == 0 {
		s.Failf("storage", "%v", err)
	}
	if c.Uploads != nil && c.root.Scheme != "s3" {
		s.Failf("uploads", "only S3 lists its unfinished uploads; remove it")
	}
	if c.Versions != nil && c.root.IsLocal() {
		s.Failf("versions", "a directory has no versions; remove it")
	}
}

// checkName catches a whole address, or a path, in place of a name.
func (c *Config) checkName(name string) error {
	isPath := strings.HasPrefix(name, "/") || strings.HasPrefix(name, "./") || strings.Contains("/"+name, "/../")
	if bucketURL.MatchString(name) || isPath && c.root.IsLocal() {
		return retention.Usagef("an object's name starts after %s, as in db/monday.sql.gz", c.root)
	}
	return nil
}

// ruleFor returns the first rule that matches a name, or nil. No later rule can then take what its keep_* keys spare.
func (c *Config) ruleFor(name string) *rule {
	return storekit.First(c.Objects, func(r *rule) bool { return r.Match.Match(name) })
}

// Location implements retention.Config.
func (c *Config) Location() string { return c.addressOf(c.root) }

func (c *Config) addressOf(root blob.Place) string {
	if c.Storage.S3Endpoint.IsZero() {
		return root.String()
	}
	return root.String() + " on " + strings.TrimRight(c.Storage.S3Endpoint.String(), "/")
}

// RuleNames implements retention.Config.
func (c *Config) RuleNames() (names []string) {
	for _, stage := range (&store{Config: c}).Stages()[1:] { // the first is the erasure
		for _, r := range stage.Info().Rules {
			names = append(names, r.Name)
		}
	}
	return names
}

func footprints(_ context.Context, given retention.Config, _ bool) []retention.Footprint {
	c, isBucket := given.(*Config)
	if !isBucket || c.root == (blob.Place{}) {
		return nil
	}
	return []retention.Footprint{{Address: c.root.String(), Plain: true, Server: c.Storage.S3Endpoint.String()}}
}
