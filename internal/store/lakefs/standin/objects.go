package standin

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
)

// entry is an object. Its address is a key in the namespace, or a full local:// one.
type entry struct {
	address, checksum string
	mtime, size       int64
}

type tree map[string]entry

func (c *call) fresh() string {
	c.server.serial++
	return fmt.Sprintf("%020d", c.server.serial)
}

func (c *call) freshKey() string { return "data/partition/" + c.fresh() }

func (c *call) file(e entry) string {
	if path, full := strings.CutPrefix(e.address, "local://"); full {
		return path
	}
	return filepath.Join(c.folder, e.address)
}

// showEntry puts the root before a full address that has it already, as the real server does.
func (c *call) showEntry(path string, e entry) object {
	file := c.file(e)
	if strings.HasPrefix(e.address, "local://") {
		file = c.server.root + file
	}
	return object{"path": path, "path_type": "object", "physical_address": "local://" + file, "mtime": e.mtime, "size_bytes": e.size}
}

func showChange(path, change string) object {
	return object{"path": path, "path_type": "object", "type": change}
}

func onRef(handler func(*call, tree) reply) func(*call) reply {
	return func(c *call) reply {
		if found, contents := c.resolve(c.PathValue("ref")); found != nil {
			return handler(c, contents)
		}
		return notFound
	}
}

func onEntry(handler func(*call, entry) reply) func(*call) reply {
	return onRef(func(c *call, contents tree) reply {
		if e, found := contents[c.query("path")]; found {
			return handler(c, e)
		}
		return notFound
	})
}

var objectRoutes = map[string]func(*call) reply{
	"GET /refs/{ref}/objects/ls":   onRef(func(c *call, contents tree) reply { return page(c, contents, c.showEntry) }),
	"GET /refs/{ref}/objects/stat": onEntry(func(c *call, e entry) reply { return ok(c.showEntry(c.query("path"), e)) }),
	"GET /refs/{ref}/objects": onEntry(func(c *call, e entry) reply {
		content, err := os.ReadFile(c.file(e))
		if err != nil {
			return refuse(http.StatusGone, "No data")
		}
		return ok(string(content))
	}),
	"GET /refs/{ref}/diff/{to}": onRef(func(c *call, from tree) reply {
		_, to := c.resolve(c.PathValue("to"))
		return page(c, diff(from, to), showChange)
	}),
	"GET /branches/{branch}/diff": onBranch(func(c *call, b *branch) reply { return page(c, b.changes(), showChange) }),
	"GET /branches/{branch}/staging/backing": func(c *call) reply {
		return ok(object{"physical_address": "local://" + filepath.Join(c.folder, c.freshKey())})
	},
	"PUT /branches/{branch}/staging/backing": onBranch(link),
	"PUT /branches/{branch}/objects":         onBranch(link),
	"POST /branches/{branch}/objects/copy":   onBranch(copyObject),
	"POST /branches/{branch}/objects/delete": deleteObjects,
}

func link(c *call, b *branch) reply {
	request := body[struct {
		api.Object
		Staging  api.Object `json:"staging"`
		Checksum string     `json:"checksum"`
	}](c)
	if c.protects(c.PathValue("branch")) {
		return refuse(http.StatusForbidden, "cannot write to protected branch")
	}
	e := entry{
		address: strings.TrimPrefix(cmp.Or(request.Staging.Address, request.Address), c.namespace+"/"), checksum: request.Checksum,
		size: request.Size, mtime: cmp.Or(request.Mtime, c.server.clock().Unix()),
	}
	b.staged[c.query("path")] = e
	return ok(c.showEntry(c.query("path"), e))
}

func copyObject(c *call, b *branch) reply {
	request := body[map[string]string](c)
	_, contents := c.resolve(request["src_ref"])
	e := contents[request["src_path"]]
	content, err := os.ReadFile(c.file(e))
	if err != nil {
		return notFound
	}
	e.address, e.mtime = c.freshKey(), c.server.clock().Unix()
	c.store(e.address, content)
	b.staged[c.query("dest_path")] = e
	return created(c.showEntry(c.query("dest_path"), e))
}

func deleteObjects(c *call) reply {
	paths := body[map[string][]string](c)["paths"]
	if len(paths) > api.MaxPage {
		return refuse(http.StatusBadRequest, "request size exceeded")
	}
	failures := []object{}
	for _, path := range paths {
		name := c.PathValue("branch")
		if c.protects(name) {
			failures = append(failures, object{"path": path, "status_code": http.StatusForbidden, "message": "cannot write to protected branch"})
		} else if b, exists := c.branches[name]; exists {
			b.staged[path] = entry{}
		}
	}
	return ok(object{"errors": failures})
}
