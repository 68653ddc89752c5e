// Package mongodb expires documents, and conversations with their messages, in MongoDB and FerretDB.
// Its queries use only what both support. Only the way of deleting depends on the server.
package mongodb

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Kind is the store kind "mongodb".
var Kind = config.Kind{Name: "mongodb", Parse: parse, Personal: personalOf, Discover: discover, Memos: memoSorts}

// Config is a store's section of the policy.
type Config struct {
	URL      address         `json:"url" policy:"required"`
	Database databaseName    `json:"database"`
	Rules    []*rule         `json:"collections"`
	Personal []personalEntry `json:"personal"`
}

// configOf finds a store's Config behind whatever wraps it.
type configOf interface{ config() *Config }

func (c *Config) config() *Config { return c }

func parse(section *config.Section) retention.Config {
	c := &Config{}
	config.Decode(section, c)
	if !section.Has("database") {
		c.Database = c.URL.defaultDatabase()
		if c.Database == "" && !c.URL.IsZero() {
			section.Failf("database", "is required, unless url ends in /DATABASE")
		}
	}
	names := config.Names{Section: section, Taken: []string{copiesRule}}
	for i := range c.Rules {
		if c.Rules[i] == nil { // Decode has said what is wrong with it
			c.Rules[i] = &rule{}
		}
		r := c.Rules[i]
		r.path = fmt.Sprintf("collections.%d", i)
		r.Name = names.Claim(r.path, r.Name)
		r.archive = section.UseArchive(r.key("archive"), r.Archive)
		r.filter = parseFilter(section, r.key("filter"), r.Filter)
		r.validate(section)
		r.follow(section, c.Rules[:i])
	}
	for i := range c.Personal {
		c.Personal[i].parse(section, fmt.Sprintf("personal.%d", i))
	}
	return c
}

func (r *rule) validate(section *config.Section) {
	if r.OlderThan.IsZero() {
		section.Failf(r.key("older_than"), "must be longer than zero")
	}
	if r.OrphansOf != nil && len(r.Children) > 0 {
		section.Failf(r.key("orphans_of"), "a rule has children or orphans_of, not both")
	}
	if r.OrphansOf != nil && r.OrphansOf.Collection == r.Collection {
		section.Failf(r.key("orphans_of.collection"), "must name the parents' collection, not the rule's own")
	}
	taken := []collectionName{r.Collection}
	for i, child := range r.Children {
		if slices.Contains(taken, child.Collection) {
			section.Failf(fmt.Sprintf("%s.children.%d.collection", r.path, i),
				"%q is already part of this rule; a document can belong to only one conversation", child.Collection)
		}
		taken = append(taken, child.Collection)
	}
}

// follow leaves to earlier rules the documents that their filters select.
func (r *rule) follow(section *config.Section, earlier []*rule) {
	for _, other := range earlier {
		switch {
		case other.Collection != r.Collection || other.OrphansOf != nil:
		case other.Filter == nil:
			section.Failf(r.key("collection"), "rule %s already takes all of %q, since a document belongs to the first rule that selects it; "+
				"put the narrower rule first", other.Name, r.Collection)
		default:
			r.taken = append(r.taken, other.filter)
		}
	}
}

func (c *Config) Location() string { return fmt.Sprintf("%s, database %s", c.URL, c.Database) }

func (c *Config) RuleNames() []string {
	return storekit.Map(c.Rules, func(r *rule) string { return r.Name })
}

// rulesOn lists the rules that delete from a collection.
func (c *Config) rulesOn(name collectionName) []*rule {
	return storekit.Filter(c.Rules, func(r *rule) bool { return slices.Contains(r.deletesFrom(), name) })
}

// timeFieldOf returns the first time field that the policy declares for a collection. Without one, no document has a time.
func (c *Config) timeFieldOf(name collectionName) timeField {
	rules := c.rulesOn(name)
	if len(rules) == 0 {
		return timeField{}
	}
	return rules[0].timeIn(name)
}

// timesDiffer reports whether a document's time depends on which of the rules on its collection covers it.
func (c *Config) timesDiffer(name collectionName) bool {
	first := c.timeFieldOf(name)
	return slices.ContainsFunc(c.rulesOn(name), func(r *rule) bool { return r.timeIn(name) != first })
}

// links lists every way in which the policy ties children to parents.
func (c *Config) links() []link {
	var links []link
	for _, r := range c.Rules {
		links = addNew(links, r.links()...)
	}
	return links
}

// conversationLinks are the links of children, by which a rule keeps or deletes a conversation whole.
func (c *Config) conversationLinks() (links []link) {
	for _, r := range c.Rules {
		if r.OrphansOf == nil {
			links = addNew(links, r.links()...)
		}
	}
	return links
}

type databaseName string

func (n *databaseName) UnmarshalText(text []byte) error {
	*n = databaseName(text)
	switch {
	case strings.ContainsAny(string(text), "/\\. \"$\x00") || len(text) > 63:
		return fmt.Errorf(`%q is not a database name: one has at most 63 bytes, and no space or any of / \ . " $`, text)
	case slices.Contains([]databaseName{"admin", "config", "local"}, *n):
		return fmt.Errorf("%q is one of the server's own databases", text)
	}
	return nil
}

type collectionName string

func (n *collectionName) UnmarshalText(text []byte) error {
	*n = collectionName(text)
	switch {
	case strings.ContainsAny(string(text), "$*\x00"):
		return fmt.Errorf("%q is not a collection's name; name one collection, with no $ or *", text)
	case n.internal():
		return fmt.Errorf("%q belongs to the server or to keeptil", text)
	}
	return nil
}

func (n collectionName) internal() bool {
	return n == metaCollection || n == undoCollection || n == copiesCollection || strings.HasPrefix(string(n), "system.")
}
