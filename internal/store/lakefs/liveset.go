package lakefs

import (
	"context"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// liveSet is a mark as one worker publishes it for the others. It is written last and names every piece by its
// hash, so a worker gets either all the claims on a key or an error.
type liveSet struct {
	Pieces []spill.Piece `json:"pieces"`
	// Holds are those that the claims' numbers refer to.
	Holds retention.Holds `json:"holds"`
	// Reasons are those of the minimums that the claims' numbers refer to.
	Reasons    []string `json:"reasons,omitempty"`
	Referrers  []string `json:"referrers,omitempty"`
	MetaFolder string   `json:"meta_folder"`
	DumpFile   string   `json:"witness"`
	Search     search   `json:"search,omitzero"`
	// Progress lets a sweep go on with the mark when refs move.
	Progress string `json:"progress,omitempty"`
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
	Tenure   tenure      `json:",omitzero"`
	Stays    stays       `json:",omitempty"`
	Minimums minimumEnds `json:",omitempty"`
}

// publish puts a built mark on the scratch.
func (m *mark) publish(ctx context.Context, scratch retention.Scratch, forSweep bool) (ref string, err error) {
	set := liveSet{Holds: m.holds.Holds, Reasons: m.reasons, Referrers: m.referrers, MetaFolder: m.namespace.metaFolder, DumpFile: m.namespace.dumpFile}
	set.Search = m.search
	set.Pieces, err = m.claims.Publish(ctx, scratch)
	if err == nil && forSweep {
		p := progress{Graph: m.graph, Deleted: m.deleted, Foreign: m.foreign, Branches: m.marked.branches, Tags: m.marked.tags, Listed: m.listed, Read: map[string]readFile{}}
		for id, how := range m.read {
			p.Read[id] = readFile{how.claim.pack(), how.tenure, how.stays, how.minimums}
		}
		set.Progress, err = scratch.Put(ctx, storekit.Encode(p))
	}
	if err != nil {
		return "", err
	}
	return scratch.Put(ctx, storekit.Encode(set))
}

// borrow makes a new mark into one that another worker published. It knows only the claims that have been loaded.
func (m *mark) borrow(ctx context.Context, scratch retention.Scratch, set liveSet) (*spill.Loader, error) {
	m.holds, m.reasons = m.holdsAmong(set.Holds), set.Reasons
	m.referrers, m.search = set.Referrers, set.Search
	m.namespace.metaFolder, m.namespace.dumpFile = set.MetaFolder, set.DumpFile
	if set.Progress != "" {
		p, err := storekit.GetJSON[progress](ctx, scratch, set.Progress)
		if err != nil {
			return nil, err
		}
		m.graph, m.deleted, m.foreign = p.Graph, p.Deleted, p.Foreign
		m.marked = refs{p.Branches, p.Tags}
		m.listed = p.Listed
		for id, file := range p.Read {
			m.read[id] = reach{claim: unpack(file.Claim), tenure: file.Tenure, stays: file.Stays, minimums: file.Minimums}
		}
	}
	// This worker too must be looking at the repository's own storage.
	return m.claims.LoaderOf(scratch, set.Pieces), m.namespace.requireDumpFile(ctx)
}
