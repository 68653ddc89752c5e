package lakefs

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// listing is the files under a namespace's data/, or some of them, in the order of their keys.
type listing struct {
	namespace *namespace
	// files has each one's size, and its time in microseconds.
	files  spill.Set
	nested nestedFolders
}

// nestedFolders are the folders under data/ that are other repositories' namespaces.
type nestedFolders []retention.ID

func (n nestedFolders) contain(key []byte) bool {
	return slices.ContainsFunc(n, func(folder retention.ID) bool { return bytes.HasPrefix(key, []byte(folder)) })
}

// newListing starts with the nested namespaces that the server knows of.
func (s *store) newListing(r *repository, ns *namespace) (*listing, error) {
	l := &listing{namespace: ns}
	for _, other := range s.all {
		place, err := s.config.Storage.locate(other.Namespace)
		if other == r || err != nil || !ns.place.Contains(place) {
			continue // one that cannot be located is in another kind of storage
		}
		folder := strings.TrimPrefix(place.Key, ns.place.Key)
		switch {
		case folder == "":
			return l, sharedNamespaceError(other.Name)
		case strings.HasPrefix(folder, dataFolder):
			l.nested = append(l.nested, retention.ID(folder))
		}
	}
	return l, nil
}

// addFolder takes a missing folder for an empty one: nothing was uploaded yet, or the place is wrong, which reading the commits will show.
func (l *listing) addFolder(ctx context.Context, key string) error {
	if _, err := l.namespace.storage.List(ctx, l.namespace.at(key), sweep.SizesAndTimes, l.add); err != nil {
		return repositoryErrorf("list the storage: %w", err)
	}
	return nil
}

// add also finds the namespaces of repositories that this server, or this key, does not know.
func (l *listing) add(object blob.Object) error {
	key := strings.TrimPrefix(object.Key, l.namespace.place.Key)
	folder, _, isMeta := strings.Cut(key, "/"+metaFolder)
	if !isMeta {
		folder, isMeta = strings.CutSuffix(key, "/dummy") // where earlier releases marked a namespace
	}
	if isMeta && !l.nested.contain([]byte(key)) {
		l.nested = append(l.nested, retention.ID(folder+"/"))
	}
	return l.files.Add([]byte(key), spill.Value{object.Size, max(object.Modified.UnixMicro(), 0)})
}

// each visits the files that are not in a nested namespace.
func (l *listing) each(visit func(spill.Record) error) error {
	return storekit.Each(l.files.All(), func(record spill.Record) error {
		if l.nested.contain(record.Key) {
			return nil
		}
		return visit(record)
	})
}

func listedFile(record spill.Record) blob.Object {
	return blob.Object{Key: string(record.Key), Size: record.Value[0], Modified: time.UnixMicro(record.Value[1]).UTC()}
}

func (l *listing) close() error { return l.files.Close() }
