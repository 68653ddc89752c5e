package lakefs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// references are the files of the store's repositories that other repositories have by their full address, as after an import.
// lakeFS keeps no list of them, so every repository that keeptil knows of is read: once for a plan, and once for an apply.
type references struct {
	store *store
	peers []retention.Peer

	read bool
	err  error
	// sources are the repositories that were read.
	sources []source
	// files has, for each of the store's repositories, the keys that others have. A value starts with an index into sources.
	files map[*repository]*spill.Set
	// byFolder finds the store's repositories by the last part of their namespace, which all spellings of an address share.
	byFolder map[string][]*repository
}

// source is a repository that may point into another's storage.
type source struct {
	api.Repository
	// label is its name, or STORE/NAME on another store's server.
	label   string
	storage Storage
	// err is why it could not be read.
	err error
}

// sameRepository also recognises one that is reached by two routes.
func sameRepository(a, b api.Repository) bool {
	return a.Name == b.Name && a.Created == b.Created && a.Namespace == b.Namespace
}

// referenceMemory is less than a set's usual share, since each repository has one.
const referenceMemory = 1 << 20

// load reads the repositories, the first time. It fails unless all that could point into r were read.
func (x *references) load(ctx context.Context, r *repository) error {
	if !x.read {
		x.read = true
		x.err = x.readAll(ctx)
	}
	err := x.err
	for _, other := range x.sources {
		if err == nil && other.err != nil && !sameRepository(other.Repository, r.Repository) {
			err = fmt.Errorf("repository %s: %w", other.label, other.err)
		}
	}
	if err != nil {
		return repositoryErrorf("it cannot be told whether another repository has its files: %w; "+
			"name one that has none in ignore_references_from, or with --ignore-references-from", err)
	}
	return nil
}

func (x *references) readAll(ctx context.Context) error {
	x.files = map[*repository]*spill.Set{}
	x.byFolder = map[string][]*repository{}
	for _, r := range x.store.selected {
		folder := path.Base(r.Namespace)
		x.files[r] = &spill.Set{Memory: referenceMemory}
		x.byFolder[folder] = append(x.byFolder[folder], r)
	}
	err := x.readServer(ctx, x.store.client, x.store.config.Storage, "")
	for i := 0; err == nil && i < len(x.peers); i++ {
		err = x.readPeer(ctx, x.peers[i])
	}
	return err
}

func (x *references) readPeer(ctx context.Context, peer retention.Peer) error {
	own := x.store.config
	if own.IgnoreReferencesFrom.Match(peer.Name + "/") { // all of it is ignored
		return nil
	}
	config, isSet := peer.Config.(*Config)
	if !isSet {
		return fmt.Errorf("a variable of store %s is not set", peer.Name)
	}
	prefix := peer.Name + "/"
	if config.Location() == own.Location() {
		if config.AccessKeyID == own.AccessKeyID {
			return nil
		}
		prefix = "" // another key may see more of the same server
	}
	client := config.connect()
	defer client.Close()
	if err := x.readServer(ctx, client, config.Storage, prefix); err != nil {
		return fmt.Errorf("store %s: %w", peer.Name, err)
	}
	return nil
}

func (x *references) readServer(ctx context.Context, client *api.Client, storage Storage, prefix string) error {
	all, err := client.Repositories(ctx)
	if err != nil {
		return err
	}
	for _, found := range all {
		isFound := func(other api.Repository) bool { return sameRepository(found, other) }
		known := slices.ContainsFunc(x.sources, func(s source) bool { return isFound(s.Repository) })
		isOnlyOne := len(x.store.selected) == 1 && isFound(x.store.selected[0].Repository)
		from := source{Repository: found, label: prefix + found.Name, storage: storage}
		if known {
			continue
		}
		x.sources = append(x.sources, from)
		if isOnlyOne || x.store.config.IgnoreReferencesFrom.Match(from.label) {
			continue
		}
		err := from.eachAddress(ctx, func(address []byte) error { return x.add(len(x.sources)-1, address) })
		if err == nil {
			continue
		}
		// One that has been deleted meanwhile has no files.
		now, listErr := client.Repositories(ctx)
		if listErr != nil {
			return listErr
		}
		if slices.ContainsFunc(now, isFound) {
			x.sources[len(x.sources)-1].err = err
		}
	}
	return nil
}

// add notes the files that an address may mean.
func (x *references) add(index int, address []byte) error {
	from := x.sources[index]
	ownKey, isOwn := bytes.CutPrefix(address, []byte(strings.TrimRight(from.Namespace, "/")+"/"+dataFolder))
	if isOwn && !bytes.Contains(ownKey, dataPart) { // a copy of a repository has the same keys in its own namespace
		return nil
	}
	for _, spelling := range appendSpellings(nil, address) {
		for at := bytes.LastIndex(spelling, dataPart); at >= 0; at = bytes.LastIndex(spelling[:at+1], dataPart) {
			folder := spelling[bytes.LastIndexByte(spelling[:at], '/')+1 : at]
			for _, r := range x.byFolder[string(folder)] {
				if sameRepository(r.Repository, from.Repository) {
					continue
				}
				if err := x.files[r].Add(spelling[at+1:], spill.Value{int64(index)}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// eachAddress visits what is staged, and then the entries of every commit that a branch, a tag or a restore window leads to.
// It asks only the server, since keeptil may have no way into that repository's storage, and it writes nothing there.
func (s source) eachAddress(ctx context.Context, visit func(address []byte) error) error {
	r := &repository{Repository: s.Repository}
	err := r.eachBranch(ctx, func(branch string) error {
		_, err := r.eachStaged(ctx, branch, func(o api.Object) error { return visit([]byte(o.Address)) })
		return err
	})
	if err != nil {
		return err
	}
	metaRanges, err := r.reachableMetaRanges(ctx)
	if err != nil {
		return err
	}
	files := &namespace{server: &s.Repository}
	parts, err := files.rangesOf(ctx, maps.Keys(metaRanges))
	if err != nil {
		return err
	}
	return files.eachEntry(ctx, parts, func(_ ranges.Range, e ranges.Entry) error { return visit(e.Address) })
}

func (r *repository) reachableMetaRanges(ctx context.Context) (map[string]bool, error) {
	now, err := r.refs(ctx)
	if err != nil {
		return nil, err
	}
	restorable, err := r.readWindows(ctx, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	waiting := slices.Collect(maps.Keys(restorable))
	for _, ref := range now.with(nil) {
		waiting = append(waiting, ref.Commit)
	}
	metaRanges, seen := map[string]bool{}, map[string]bool{"": true}
	for amount := 8; len(waiting) > 0; {
		id := waiting[len(waiting)-1]
		waiting = waiting[:len(waiting)-1]
		if seen[id] {
			continue
		}
		commits, err := r.Log(ctx, id, amount)
		if err != nil {
			return nil, err
		}
		// A long page is worth asking for only while the line has not met one that was walked before.
		amount = min(8*amount, api.MaxPage)
		for _, c := range commits {
			if seen[c.ID] {
				amount = 8
				break
			}
			seen[c.ID] = true
			metaRanges[c.MetaRange] = true
			waiting = append(waiting, c.Parents...)
		}
	}
	return metaRanges, nil
}

// holderOf returns the repository that has a file of one of the store's, if there is one.
func (x *references) holderOf(ctx context.Context, r *repository, key string) (label string, err error) {
	if err := x.load(ctx, r); err != nil {
		return "", err
	}
	value, found, err := x.files[r].Cursor().Get([]byte(key))
	if err != nil || !found {
		return "", err
	}
	return x.sources[value[0]].label, nil
}

func (x *references) close() (err error) {
	for _, files := range x.files {
		err = errors.Join(err, files.Close())
	}
	return err
}

func sharedNamespaceError(other string) error {
	return repositoryErrorf("repository %s has the same storage namespace, and may need any of its files", other)
}

// claimReferenced keeps the files that other repositories have, for as long as they do.
func (m *mark) claimReferenced(ctx context.Context) error {
	x := m.references
	if err := x.load(ctx, m.repository); err != nil {
		return err
	}
	for _, other := range x.sources {
		place, err := other.storage.locate(other.Namespace)
		if err == nil && !sameRepository(other.Repository, m.Repository) && place.Contains(m.namespace.place) && place.Key == m.namespace.place.Key {
			return sharedNamespaceError(other.label)
		}
	}
	if x.files[m.repository] == nil {
		return repositoryErrorf("it is not among the store's repositories")
	}
	holders := map[string]bool{}
	for record, err := range x.files[m.repository].All() {
		if err == nil {
			err = m.claims.Add(record.Key, claim{until: history.Never, flags: referenced}.pack())
		}
		if err != nil {
			return err
		}
		holders[x.sources[record.Value[0]].label] = true
	}
	m.referrers = slices.Sorted(maps.Keys(holders))
	if len(holders) > 0 {
		m.run.Infof("referenced", "files of %s stay while these repositories have them by their full address: %s", m.Name, strings.Join(m.referrers, ", "))
	}
	return nil
}
