package lakefs

import (
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
)

// fileSeparator stands between a repository and the key of a file that has no path.
const fileSeparator = ", file "

// objectName is the name of a version that was current until a time.
func (r *repository) objectName(o api.Object, until time.Time) retention.Name {
	return retention.Name{Text: r.Name + "/" + o.Path, Time: o.Time(), Until: until}
}

// refName is the name of a branch or tag. With an object's times, it is one of that object's names.
func (r *repository) refName(ref string, from, until time.Time) retention.Name {
	return retention.Name{Text: r.Name + "@" + ref, Time: from, Until: until}
}

// branchName is a branch's own name. lakeFS does not date a branch, so it may have been there since its fork point, or else all along.
func (r *repository) branchName(branch string, forked, until time.Time) retention.Name {
	return r.refName(branch, retention.Latest(forked, time.Unix(0, 0).UTC()), until)
}

// fileNames are for a file whose path is not known. The second name lets a hold on every path reach it.
func fileNames(repository, key string, at time.Time) retention.Names {
	return retention.Names{{Text: repository + fileSeparator + key, Time: at}, {Text: repository + "/", Time: at}}
}

// itemName is a name taken apart. It has one of path, ref and file.
type itemName struct{ repository, path, ref, file string }

func (s *store) parseName(name string, departed []place) (item itemName, err error) {
	cut := strings.IndexAny(name, "/@,")
	item.repository = name[:max(cut, 0)]
	rest := name[len(item.repository):]
	switch {
	case cut <= 0, strings.HasPrefix(name, "lakefs://"):
	case strings.HasPrefix(rest, fileSeparator):
		item.file = strings.TrimPrefix(rest, fileSeparator)
	case rest[0] == '/':
		item.path = rest[1:]
	case rest[0] == '@' && !strings.Contains(rest, "/"):
		item.ref = rest[1:]
	}
	if item.path+item.ref+item.file == "" {
		return item, retention.Usagef("an item in lakeFS is REPO/PATH or REPO@BRANCH, with no lakefs:// before it and no branch in the path")
	}

	names := storekit.Map(s.selected, func(r *repository) string { return r.Name })
	if slices.Contains(names, item.repository) {
		return item, nil
	}
	for _, p := range departed {
		if p.Repository == item.repository && item.file != "" {
			return item, nil
		}
		if p.Repository == item.repository {
			return item, retention.Usagef("the store has no repository %q any more, so it cannot be told which of the files under %s had that name", p.Repository, p.namespace)
		}
	}
	return item, retention.Usagef("the store has no repository %q%s", item.repository, retention.Suggest(item.repository, names))
}

// rulesOver returns the rules that would cover an item of that name.
func (c *Config) rulesOver(r *repository, item itemName) (rules []string) {
	if item.ref != "" {
		return ruleNames(c.ruleFor(r, item.ref))
	}
	for _, rule := range c.Objects {
		if item.path != "" && rule.covers(r.Name) && rule.reaches(item.path) {
			rules = append(rules, rule.Name)
		}
	}
	if c.collects(r) {
		rules = append(rules, gcStage)
	}
	return rules
}
