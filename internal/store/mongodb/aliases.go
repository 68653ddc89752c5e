package mongodb

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// The server keeps a collection's UUID through a rename, and forgets the old name. Archives and people go on using it.
// So each apply remembers the names, in memos with the keys "collection/UUID/NAME".
const collectionMemos = "collection/"

// rememberCollections writes only the names that are new.
func rememberCollections(ctx context.Context, run retention.Run, catalog catalog) error {
	known, err := run.Memos.Load(ctx, collectionMemos)
	if err != nil {
		return err
	}
	memos := map[string]string{}
	for name, c := range catalog {
		key := collectionMemos + c.uuid() + "/" + string(name)
		if c.uuid() != "" && known[key] == "" {
			memos[key] = retention.FormatTime(run.Now)
		}
	}
	if len(memos) == 0 {
		return nil
	}
	return run.Memos.Save(ctx, memos)
}

// aliases are the names that collections have and have had.
type aliases struct {
	catalog catalog
	// byUUID has the names that still stand for each collection. A former name
	// does while no other collection has taken it, or while a hold has pinned it.
	byUUID map[string][]collectionName
	// bearers has the UUID of each collection that has ever had a name.
	bearers map[collectionName][]string
	// uuids has those of the catalog.
	uuids map[collectionName]string
}

// loadRemembered returns the keys of those memos.
func loadRemembered(ctx context.Context, run retention.Run) ([]string, error) {
	memos, err := run.Memos.Load(ctx, collectionMemos)
	return slices.Sorted(maps.Keys(memos)), err
}

func newAliases(catalog catalog, remembered []string) aliases {
	a := aliases{catalog: catalog, byUUID: map[string][]collectionName{}, bearers: map[collectionName][]string{}, uuids: map[collectionName]string{}}
	for name, c := range catalog {
		a.uuids[name] = c.uuid()
		a.add(c.uuid(), name)
	}
	for _, key := range remembered {
		uuid, text, _ := strings.Cut(strings.TrimPrefix(key, collectionMemos), "/")
		name := collectionName(text)
		a.bearers[name] = addNew(a.bearers[name], uuid)
		if _, inUse := catalog[name]; !inUse {
			a.add(uuid, name)
		}
	}
	return a
}

func (a aliases) add(uuid string, name collectionName) {
	if uuid != "" {
		a.byUUID[uuid] = addNew(a.byUUID[uuid], name)
		a.bearers[name] = addNew(a.bearers[name], uuid)
	}
}

// namesOf lists the names of the collection that a name stands for today, starting with that name.
func (a aliases) namesOf(name collectionName) []collectionName {
	uuid, exists := a.uuids[name]
	if !exists {
		return a.namesOfAnyBearer(name)
	}
	return addNew([]collectionName{name}, a.byUUID[uuid]...)
}

// namesOfAnyBearer is namesOf for a name that was written down at some time, when it may have been another collection's.
func (a aliases) namesOfAnyBearer(name collectionName) []collectionName {
	names := []collectionName{name}
	for _, uuid := range a.bearers[name] {
		names = addNew(names, a.byUUID[uuid]...)
	}
	return names
}

// storedAs lists the collections in the database that answer to a name.
func (a aliases) storedAs(name collectionName) []collectionName {
	return slices.DeleteFunc(a.catalog.stored(), func(stored collectionName) bool { return !slices.Contains(a.namesOf(stored), name) })
}

// knows reports whether a collection has the name, or was ever seen with it.
func (a aliases) knows(name collectionName) bool {
	_, exists := a.catalog[name]
	return exists || len(a.bearers[name]) > 0
}

// split is catalog.split for the former names too.
func (a aliases) split(name string) (collection collectionName, id string) {
	for i := len(name) - 1; i > 0; i-- {
		if name[i] == '/' && a.knows(collectionName(name[:i])) {
			return collectionName(name[:i]), name[i+1:]
		}
	}
	before, id, _ := strings.Cut(name, "/")
	return collectionName(before), id
}

// addNew appends the values that a short list lacks.
func addNew[T comparable](list []T, values ...T) []T {
	for _, v := range values {
		if !slices.Contains(list, v) {
			list = append(list, v)
		}
	}
	return list
}
