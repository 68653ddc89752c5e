package ducklake

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// folders tells this lake's folders from those of a lake, or anything else, that someone keeps inside its data path.
type folders struct {
	root string
	// known are the folders of schemas and tables, and all above them.
	known, schemas map[string]bool
	// foreign are unknown folders with something in them that this lake would not have left there.
	foreign map[string]bool
}

func (inv *inventory) readFolders(ctx context.Context) (*folders, error) {
	schemas, err := catalog.Get(ctx, inv.catalog, catalog.Tx.Schemas)
	if err != nil {
		return nil, err
	}
	f := &folders{root: inv.storage.root.Key, known: map[string]bool{}, schemas: map[string]bool{}, foreign: map[string]bool{}}
	know := func(dir catalog.Path) string {
		place, _ := inv.storage.locate(dir) // a folder out of reach is not under the data path
		for i, char := range place.Key {
			if char == '/' {
				f.known[place.Key[:i+1]] = true
			}
		}
		return place.Key
	}
	for _, schema := range schemas {
		if schema.Dir.Text != "" {
			f.schemas[know(schema.Dir)] = true
		}
	}
	for _, table := range inv.tables {
		know(table.Dir)
	}
	for _, object := range inv.strays {
		// One level under a schema is where a table that never committed, or is long gone, left its files.
		top, rest := f.split(object.Key)
		tableLike := rest == "" && f.schemas[strings.TrimSuffix(top, path.Base(top)+"/")]
		if top != "" && (!mayBeOrphan(object) || byDuckLake(object.Key) && !tableLike) {
			f.foreign[top] = true
		}
	}
	return f, nil
}

// inSchema reports whether a file is in the folder of one of the lake's schemas. The data path itself does not count as one.
func (f *folders) inSchema(key string) bool {
	for end := strings.LastIndex(key, "/"); end >= len(f.root); end = strings.LastIndex(key[:end], "/") {
		if f.schemas[key[:end+1]] {
			return true
		}
	}
	return false
}

// split returns the first folder on the way to a file that is not known, and the folders below it. Partition folders do not count.
func (f *folders) split(key string) (top, rest string) {
	names := strings.SplitAfter(strings.TrimPrefix(key, f.root), "/")
	names = names[:len(names)-1]
	for len(names) > 0 && strings.Contains(names[len(names)-1], "=") {
		names = names[:len(names)-1]
	}
	top = f.root
	for i, name := range names {
		top += name
		if !f.known[top] {
			return top, strings.Join(names[i+1:], "")
		}
	}
	return "", ""
}

func (f *folders) keepers(key string) []retention.Keeper {
	top, _ := f.split(key)
	if !f.foreign[top] {
		return nil
	}
	return []retention.Keeper{retention.Doubt(fmt.Sprintf("folder %q is no table's, and looks like another lake or other data", strings.TrimPrefix(top, f.root)))}
}
