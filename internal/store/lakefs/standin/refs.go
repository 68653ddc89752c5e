package standin

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
)

type commit struct {
	api.Commit
	tree    tree
	parents []*commit
	// order rises with each commit that is made.
	order int
}

type branch struct {
	head   *commit
	hidden bool
	// staged has the zero entry for a deletion.
	staged tree
}

func newBranch(head *commit, hidden bool) *branch {
	return &branch{head: head, hidden: hidden, staged: tree{}}
}

func (b *branch) contents() tree {
	all := maps.Clone(b.head.tree)
	maps.Copy(all, b.staged)
	maps.DeleteFunc(all, func(_ string, e entry) bool { return e == entry{} })
	return all
}

func (b *branch) changes() map[string]string { return diff(b.head.tree, b.contents()) }

func (c *call) addCommit(request api.NewCommit, contents tree, parents ...*commit) *commit {
	made := &commit{tree: contents, parents: parents, Commit: api.Commit{
		ID: hash(c.fresh()), Date: cmp.Or(request.Date, c.server.clock().Unix()), MetaRange: c.writeTree(contents),
		Metadata: map[string]string{}, Parents: []string{}, Version: 1,
	}}
	maps.Copy(made.Metadata, request.Metadata)
	for _, parent := range parents {
		made.Parents = append(made.Parents, parent.ID)
	}
	made.order, c.commits[made.ID] = c.server.serial, made
	return made
}

// resolve returns a ref's commit, nil if there is none, and what listing the ref shows.
func (r *repository) resolve(ref string) (*commit, tree) {
	if b, isBranch := r.branches[strings.TrimSuffix(ref, "$")]; isBranch {
		return b.head, b.contents()
	}
	found := r.commits[cmp.Or(r.tags[ref], ref)]
	if b, isBranch := r.branches[strings.TrimSuffix(ref, "@")]; isBranch {
		found = b.head
	} else if child, isCommit := r.commits[strings.TrimSuffix(ref, "~1")]; found == nil && isCommit {
		found = child.parents[0]
	}
	if found == nil {
		return nil, nil
	}
	return found, found.tree
}

var notFound = refuse(http.StatusNotFound, "not found")

func onBranch(handler func(*call, *branch) reply) func(*call) reply {
	return func(c *call) reply {
		b := c.branches[c.PathValue("branch")]
		if b != nil {
			return handler(c, b)
		}
		return refuse(http.StatusNotFound, "branch not found")
	}
}

func showRef(name, commit string) object { return object{"id": name, "commit_id": commit} }

func (c *commit) show() object {
	return object{"id": c.ID, "creation_date": c.Date, "meta_range_id": c.MetaRange, "metadata": c.Metadata, "parents": c.Parents, "version": c.Version}
}

var branchName = regexp.MustCompile(`^\w[-\w]*$`)

var refRoutes = map[string]func(*call) reply{
	"GET /branches": func(c *call) reply {
		shown := maps.Clone(c.branches)
		maps.DeleteFunc(shown, func(_ string, b *branch) bool { return b.hidden && c.query("show_hidden") != "true" })
		return page(c, shown, func(name string, b *branch) object { return showRef(name, b.head.ID) })
	},
	"POST /branches": func(c *call) reply {
		request := body[api.NewBranch](c)
		source, _ := c.resolve(request.Source)
		switch {
		case !branchName.MatchString(request.Name):
			return refuse(http.StatusBadRequest, "invalid value")
		case source == nil:
			return notFound
		case c.branches[request.Name] != nil:
			return refuse(http.StatusConflict, "branch already exists")
		}
		c.branches[request.Name] = newBranch(source, request.Hidden)
		return created(source.ID)
	},
	"GET /branches/{branch}": onBranch(func(c *call, b *branch) reply { return ok(showRef(c.PathValue("branch"), b.head.ID)) }),
	"DELETE /branches/{branch}": onBranch(func(c *call, _ *branch) reply {
		if c.PathValue("branch") == "main" {
			return refuse(http.StatusForbidden, "cannot delete repository default branch")
		}
		delete(c.branches, c.PathValue("branch"))
		return noContent
	}),
	"PUT /branches/{branch}/hard_reset": onBranch(func(c *call, b *branch) reply {
		b.head, _ = c.resolve(c.query("ref"))
		return noContent
	}),
	"GET /tags": func(c *call) reply { return page(c, c.tags, showRef) },
	"POST /tags": func(c *call) reply {
		request := body[map[string]string](c)
		target, _ := c.resolve(request["ref"])
		c.tags[request["id"]] = target.ID
		return created(showRef(request["id"], target.ID))
	},
	"GET /commits/{id}": func(c *call) reply {
		if found, _ := c.resolve(c.PathValue("id")); found != nil {
			return ok(found.show())
		}
		return refuse(http.StatusNotFound, "commit not found")
	},
	"GET /refs/{ref}/commits": func(c *call) reply {
		at, _ := c.resolve(c.PathValue("ref"))
		if at == nil {
			return notFound
		}
		ids := []string{at.ID}
		for len(at.parents) > 0 {
			at = at.parents[0]
			ids = append(ids, at.ID)
		}
		return pageOf(c, ids[slices.Index(ids, c.query("after"))+1:], func(id string) object { return c.commits[id].show() })
	},
	"POST /branches/{branch}/commits": onBranch(commitStaged),
	"POST /refs/{ref}/merge/{branch}": onBranch(merge),
}
