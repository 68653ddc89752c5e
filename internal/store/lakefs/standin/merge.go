package standin

import (
	"cmp"
	"maps"
	"net/http"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
)

// commitStaged keeps the old entry where an upload has the same content.
func commitStaged(c *call, b *branch) reply {
	changes := b.changes()
	if c.protects(c.PathValue("branch")) {
		return refuse(http.StatusForbidden, "cannot commit to protected branch")
	} else if len(changes) == 0 {
		return refuse(http.StatusBadRequest, "commit: no changes")
	}
	*b = *newBranch(c.addCommit(body[api.NewCommit](c), b.head.tree.with(changes, b.staged), b.head), b.hidden)
	return created(b.head.show())
}

// with returns the tree after taking the changed paths from another.
func (t tree) with(changes map[string]string, from tree) tree {
	result := maps.Clone(t)
	for path, change := range changes {
		result[path] = from[path]
		if change == api.Removed {
			delete(result, path)
		}
	}
	return result
}

func merge(c *call, target *branch) reply {
	request := body[struct {
		api.NewCommit
		Strategy string `json:"strategy"`
	}](c)
	source, _ := c.resolve(c.PathValue("ref"))
	if source == nil {
		return notFound
	} else if len(target.changes()) > 0 {
		return refuse(http.StatusBadRequest, "uncommitted changes (dirty branch)")
	}
	base := mergeBase(source, target.head)
	changes := diff(base.tree, source.tree)
	if len(changes) == 0 {
		return refuse(http.StatusBadRequest, "no changes")
	}
	for path := range diff(base.tree, target.head.tree) {
		if _, both := changes[path]; both && request.Strategy == "" && source.tree[path].checksum != target.head.tree[path].checksum {
			return reply{http.StatusConflict, object{"reference": ""}}
		}
		delete(changes, path)
	}
	parents := []*commit{target.head, source}
	if request.Squash {
		parents = parents[:1]
	}
	*target = *newBranch(c.addCommit(request.NewCommit, target.head.tree.with(changes, source.tree), parents...), target.hidden)
	target.head.Metadata[".lakefs.merge.strategy"] = cmp.Or(request.Strategy, "default")
	return ok(object{"reference": target.head.ID})
}

// mergeBase returns the newest common ancestor.
func mergeBase(a, b *commit) (base *commit) {
	ofA := a.ancestors(map[*commit]bool{})
	for c := range b.ancestors(map[*commit]bool{}) {
		if ofA[c] && (base == nil || c.order > base.order) {
			base = c
		}
	}
	return base
}

func (c *commit) ancestors(found map[*commit]bool) map[*commit]bool {
	if !found[c] {
		found[c] = true
		for _, parent := range c.parents {
			parent.ancestors(found)
		}
	}
	return found
}

// diff compares content, and is blind to addresses and times.
func diff(from, to tree) map[string]string {
	changes := map[string]string{}
	for path := range from {
		changes[path] = api.Removed
	}
	for path, e := range to {
		switch old, existed := from[path]; {
		case !existed:
			changes[path] = "added"
		case old.checksum != e.checksum:
			changes[path] = "changed"
		default:
			delete(changes, path)
		}
	}
	return changes
}
