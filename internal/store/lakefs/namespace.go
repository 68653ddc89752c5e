package lakefs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

const (
	localScheme = "local://"
	dataFolder  = "data/"
	metaFolder  = "_lakefs/"
)

// namespace is a repository's place in storage. Its keys are relative to it.
type namespace struct {
	storage sweep.Storage
	bucket  blob.Bucket
	place   blob.Place
	// metaFolder is where the range files are.
	metaFolder string
	// dumpFile is one that the server has just written there. Finding it shows that this is the right storage, and that it is mounted.
	dumpFile string
	// counted are the metaranges that were read to tell the repository's size, and need not be read again.
	counted map[string][]ranges.Range
	// server, if set, takes the place of all the above: the range files are read through it, and nothing else can be.
	server *api.Repository
}

// locate returns a storage namespace as a folder.
func (s Storage) locate(address string) (blob.Place, error) {
	inRoot, local := strings.CutPrefix(address, localScheme)
	switch {
	case local && s.LocalRoot == "":
		return blob.Place{}, fmt.Errorf("its files are in the server's local blockstore (%s): say where that folder is, with storage.local_root or --local-root", address)
	case local:
		return blob.Place{Key: filepath.Join(s.LocalRoot, path.Clean("/"+inRoot))}.AsFolder(), nil
	}
	place, err := blob.Locate(address, "/")
	if err == nil && place.IsLocal() {
		err = blob.ErrUnknownScheme
	}
	return place.AsFolder(), err
}

// checkKeys refuses the keys that do not apply to a namespace. Only the server knows what kind of storage it has.
func (s Storage) checkKeys(place blob.Place) error {
	if s.LocalRoot != "" && !place.IsLocal() {
		return fmt.Errorf("storage: remove local_root, since %s is in a bucket", place)
	}
	if err := s.Check(place); err != nil {
		return fmt.Errorf("storage: %w", err)
	}
	return nil
}

func (s Storage) open(ctx context.Context, address string) (*namespace, error) {
	place, err := s.locate(address)
	if err == nil {
		err = s.checkKeys(place)
	}
	if err != nil {
		return nil, repositoryError{err}
	}
	n := &namespace{storage: sweep.Storage{Options: s.Options}, place: place, metaFolder: metaFolder}
	n.bucket, err = n.storage.Bucket(ctx, place)
	if err != nil {
		return nil, repositoryError{err}
	}
	return n, nil
}

func (n *namespace) close() error { return n.storage.Close() }

func (n *namespace) at(key string) blob.Place { return n.place.At(n.place.Key + key) }

// files works on gc's batches.
func (n *namespace) files() sweep.Files { return n.storage.Under(n.place) }

// readCommits returns all of a repository's commits. That the server's fresh dump
// can be read here also shows that this is the storage that the server uses.
func (n *namespace) readCommits(ctx context.Context, repository api.Repository) (history.Graph, error) {
	graph := history.Graph{}
	if n.server != nil { // the commits are then loaded from the refs, one line at a time
		return graph, nil
	}
	dump, err := repository.DumpCommits(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := n.bucket.Stat(ctx, n.place.Key+n.metaFolder+dump); errors.Is(err, fs.ErrNotExist) {
		// A server can be set to use another folder. If it does not say so, the next read names what is missing.
		if location, err := repository.MetaRangeLocation(ctx, dump); err == nil && !strings.HasPrefix(location, dataFolder) {
			n.metaFolder = strings.TrimSuffix(location, dump)
		}
	}
	n.dumpFile = n.metaFolder + dump
	if err := n.requireDumpFile(ctx); err != nil {
		return nil, err
	}
	parts, err := n.rangesOf(ctx, slices.Values([]string{dump}))
	if err != nil {
		return nil, err
	}
	return graph, eachFile(ctx, n, parts, rangeFile, func(r ranges.Range, file []byte) error { return r.EachCommit(file, graph.Add) })
}

func (n *namespace) requireDumpFile(ctx context.Context) error {
	_, err := n.bucket.Stat(ctx, n.place.Key+n.dumpFile)
	if errors.Is(err, fs.ErrNotExist) {
		return repositoryErrorf("%s lacks %s, which the server wrote, so it is not this repository's storage; check local_root or s3_endpoint", n.place, n.dumpFile)
	}
	if err != nil {
		return repositoryError{err}
	}
	return nil
}
