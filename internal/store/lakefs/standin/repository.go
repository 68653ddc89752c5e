package standin

import (
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
)

type repository struct {
	name, namespace, folder string
	created                 int64
	readOnly                bool

	commits  map[string]*commit
	branches map[string]*branch
	tags     map[string]string
	// pulls maps each open pull request to its source.
	pulls      map[string]string
	metadata   map[string]string
	protection []map[string]string
	rules      *api.GCRules
}

func (r *repository) show() object {
	return object{"id": r.name, "creation_date": r.created, "default_branch": "main", "read_only": r.readOnly, "storage_namespace": r.namespace}
}

func (r *repository) protects(branch string) bool {
	return slices.ContainsFunc(r.protection, func(rule map[string]string) bool {
		matched, _ := path.Match(rule["pattern"], branch)
		return matched
	})
}

func (s *Server) listRepositories(c *call) reply {
	return page(c, s.repositories, func(_ string, r *repository) object { return r.show() })
}

func (s *Server) createRepository(c *call) reply {
	request := body[struct {
		Name      string `json:"name"`
		Namespace string `json:"storage_namespace"`
		ReadOnly  bool   `json:"read_only"`
	}](c)
	c.repository = &repository{
		name: request.Name, namespace: request.Namespace, readOnly: request.ReadOnly, created: s.clock().Unix(),
		folder:  filepath.Join(s.root, strings.TrimPrefix(request.Namespace, "local://")),
		commits: map[string]*commit{}, tags: map[string]string{}, pulls: map[string]string{}, metadata: map[string]string{},
		protection: []map[string]string{},
	}
	c.store("_lakefs/dummy", nil)
	c.branches = map[string]*branch{"main": newBranch(c.addCommit(api.NewCommit{}, tree{}), false)}
	s.repositories[c.name] = c.repository
	return created(c.show())
}

var settingRoutes = map[string]func(*call) reply{
	"GET ": func(c *call) reply { return ok(c.show()) },
	// Like the real server, it leaves the namespace's files where they are.
	"DELETE ": func(c *call) reply {
		delete(c.server.repositories, c.name)
		return noContent
	},
	"GET /settings/gc_rules": func(c *call) reply {
		if c.rules == nil {
			return refuse(http.StatusNotFound, "not found")
		}
		return ok(c.rules)
	},
	"PUT /settings/gc_rules": func(c *call) reply {
		c.rules = body[*api.GCRules](c)
		return noContent
	},
	"GET /settings/branch_protection": func(c *call) reply { return ok(c.protection) },
	"PUT /settings/branch_protection": func(c *call) reply {
		c.protection = body[[]map[string]string](c)
		return noContent
	},
	"GET /metadata": func(c *call) reply { return ok(c.metadata) },
	"POST /metadata": func(c *call) reply {
		maps.Copy(c.metadata, body[map[string]map[string]string](c)["metadata"])
		return noContent
	},
	"DELETE /metadata": func(c *call) reply {
		for _, key := range body[map[string][]string](c)["keys"] {
			delete(c.metadata, key)
		}
		return noContent
	},
	"GET /pulls": func(c *call) reply {
		return page(c, c.pulls, func(id, source string) object { return object{"id": id, "status": "open", "source_branch": source} })
	},
	"POST /pulls": func(c *call) reply {
		id := c.fresh()
		c.pulls[id] = body[map[string]string](c)["source_branch"]
		return created(object{"id": id})
	},
	"POST /dump": func(c *call) reply { return reply{http.StatusAccepted, object{"id": c.dumpCommits()}} },
	"GET /dump": func(c *call) reply {
		return ok(object{"id": c.query("task_id"), "done": true, "refs": object{"commits_meta_range_id": c.query("task_id")}})
	},
	"GET /metadata/meta_range/{id}": func(c *call) reply { return ok(object{"location": "_lakefs/" + c.PathValue("id")}) },
	"GET /metadata/object/{kind}/{id}": func(c *call) reply {
		file, err := os.ReadFile(filepath.Join(c.folder, "_lakefs", filepath.Base(c.PathValue("id"))))
		if err != nil {
			return refuse(http.StatusGone, "No data")
		}
		return ok(string(file))
	},
}
