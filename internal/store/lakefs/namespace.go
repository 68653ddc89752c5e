package lakefs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
)

const (
	localScheme = "local://"
	dataFolder  = "data/"
	metaFolder  = "_lakefs/"
)

// namespace is a repository's place in storage. Its keys are relative to it.
type namespace struct {
	bucket blob.Bucket
	place  blob.Place
	// metaFolder is where the range files are, and witness one that the server has just written there.
	metaFolder, witness string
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

func (s Storage) open(ctx context.Context, address string) (*namespace, error) {
	place, err := s.locate(address)
	if err != nil {
		return nil, repositoryError{err}
	}
	bucket, err := blob.Open(ctx, place, s.Options)
	if err != nil {
		return nil, repositoryError{err}
	}
	return &namespace{bucket: bucket, place: place, metaFolder: metaFolder}, nil
}

// readCommits returns all of a repository's commits. That the server's fresh dump
// can be read here also shows that this is the storage that the server uses.
func (n *namespace) readCommits(ctx context.Context, repository api.Repository) (history.Graph, error) {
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
	n.witness = n.metaFolder + dump
	if err := n.requireWitness(ctx); err != nil {
		return nil, err
	}
	parts := map[ranges.Range]bool{}
	if err := n.eachRange(ctx, maps.Keys(map[string]bool{dump: true}), func(_ string, r ranges.Range) { parts[r] = true }); err != nil {
		return nil, err
	}
	graph := history.Graph{}
	return graph, eachFile(ctx, n, maps.Keys(parts), rangeID, func(r ranges.Range, file []byte) error { return r.EachCommit(file, graph.Add) })
}

func (n *namespace) requireWitness(ctx context.Context) error {
	_, err := n.bucket.Stat(ctx, n.place.Key+n.witness)
	if errors.Is(err, fs.ErrNotExist) {
		return repositoryErrorf("%s lacks %s, which the server wrote, so it is not this repository's storage; check local_root or s3_endpoint", n.place, n.witness)
	} else if err != nil {
		return repositoryError{err}
	}
	return nil
}
