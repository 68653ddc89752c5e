package lakefs

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// pieceClaims is how many claims one file of a published mark has. Only tests change it.
var pieceClaims = 100_000

// liveSet is a mark as one worker publishes it for the others. It is written last and names every piece by its
// hash, so a worker gets either all the claims on a key or an error.
type liveSet struct {
	Pieces []piece `json:"pieces"`
	// Holds are those that the claims' numbers refer to.
	Holds retention.Holds `json:"holds"`
	// Reasons are those of the minimums that the claims' numbers refer to.
	Reasons    []string `json:"reasons,omitempty"`
	MetaFolder string   `json:"meta_folder"`
	DumpFile   string   `json:"witness"`
	// Progress lets a sweep go on with the mark when refs move.
	Progress string `json:"progress,omitempty"`
}

// piece has the claims from its First key up to the next piece's.
type piece struct {
	First []byte `json:"first"`
	Ref   string `json:"ref"`
}

// progress is what a mark has taken in.
type progress struct {
	Graph          history.Graph
	Deleted        map[string]deletion
	Foreign        windows
	Branches, Tags []api.Ref
	Listed         map[string]bool
	Read           map[string]readFile
}

type readFile struct {
	Claim    spill.Value
	Holds    []int
	Minimums minimumEnds `json:",omitempty"`
}

// publish puts a built mark on the scratch.
func (m *mark) publish(ctx context.Context, scratch retention.Scratch, forSweep bool) (ref string, err error) {
	set := liveSet{Holds: m.holds, Reasons: m.reasons, MetaFolder: m.namespace.metaFolder, DumpFile: m.namespace.dumpFile}
	pieces := storekit.Chunker[spill.Record]{MaxItems: pieceClaims, Emit: func(records []spill.Record) error {
		var file bytes.Buffer
		if err := gob.NewEncoder(&file).Encode(records); err != nil {
			return err
		}
		ref, err := scratch.Put(ctx, file.Bytes())
		set.Pieces = append(set.Pieces, piece{First: records[0].Key, Ref: ref})
		return err
	}}
	err = storekit.Each(m.claims.All(), func(record spill.Record) error {
		return pieces.Add(spill.Record{Key: bytes.Clone(record.Key), Value: record.Value}, 0)
	})
	err = pieces.Finish(err)
	if err == nil && forSweep {
		p := progress{Graph: m.graph, Deleted: m.deleted, Foreign: m.foreign, Branches: m.marked.branches, Tags: m.marked.tags, Listed: m.listed, Read: map[string]readFile{}}
		for id, how := range m.read {
			p.Read[id] = readFile{how.claim.pack(), how.holds, how.minimums}
		}
		set.Progress, err = scratch.Put(ctx, storekit.Encode(p))
	}
	if err != nil {
		return "", err
	}
	return scratch.Put(ctx, storekit.Encode(set))
}

// borrowed is a mark that another worker made. It knows only the claims that have been loaded.
type borrowed struct {
	*mark
	scratch retention.Scratch
	pieces  []piece
	loaded  map[int]bool
}

func getJSON[T liveSet | progress](ctx context.Context, scratch retention.Scratch, ref string) (value T, err error) {
	text, err := scratch.Get(ctx, ref)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}

// borrow makes a new mark into a published one.
func (m *mark) borrow(ctx context.Context, scratch retention.Scratch, set liveSet) (*borrowed, error) {
	m.holds, m.reasons = set.Holds, set.Reasons
	m.namespace.metaFolder, m.namespace.dumpFile = set.MetaFolder, set.DumpFile
	if set.Progress != "" {
		p, err := getJSON[progress](ctx, scratch, set.Progress)
		if err != nil {
			return nil, err
		}
		m.graph, m.deleted, m.foreign = p.Graph, p.Deleted, p.Foreign
		m.marked = refs{p.Branches, p.Tags}
		m.listed = p.Listed
		for id, file := range p.Read {
			m.read[id] = reach{claim: unpack(file.Claim), holds: file.Holds, minimums: file.Minimums}
		}
	}
	// This worker too must be looking at the repository's own storage.
	return &borrowed{mark: m, scratch: scratch, pieces: set.Pieces, loaded: map[int]bool{}}, m.namespace.requireDumpFile(ctx)
}

// load takes in the piece that would have a claim on key.
func (b *borrowed) load(ctx context.Context, key []byte) error {
	i, found := slices.BinarySearchFunc(b.pieces, key, func(p piece, key []byte) int { return bytes.Compare(p.First, key) })
	if !found {
		i--
	}
	if i < 0 || b.loaded[i] {
		return nil
	}
	file, err := b.scratch.Get(ctx, b.pieces[i].Ref)
	var records []spill.Record
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(file)).Decode(&records)
	}
	for j := 0; err == nil && j < len(records); j++ {
		err = b.claims.Add(records[j].Key, records[j].Value)
	}
	b.loaded[i] = err == nil
	return err
}
