package catalog

// Release is Expire's choice of files as a plain function, for a plan. Show it the data files first.
type Release struct {
	remaining []int64
	tables    map[int64]bool
	// dataFiles has a bit for each that is freed, 64 ids to a word.
	dataFiles map[int64]uint64
}

// NewRelease takes the ids of the snapshots that will remain, in order.
func NewRelease(remaining []int64) *Release {
	return &Release{remaining: remaining, dataFiles: map[int64]uint64{}}
}

// Consider takes the tables of the view that the next files come from.
func (r *Release) Consider(tables Tables) { r.tables = tables.SeenBy(r.remaining) }

// Frees reports whether the file would be queued.
func (r *Release) Frees(f File) bool {
	frees := f.End != Current && !f.HasAny(r.remaining) || !r.tables[f.TableID] || f.Kind == DeleteFile && r.dataFiles[f.DataFileID>>6]&bitOf(f.DataFileID) != 0
	if frees && f.Kind == DataFile {
		r.dataFiles[f.ID>>6] |= bitOf(f.ID)
	}
	return frees
}

func bitOf(id int64) uint64 { return 1 << (id & 63) }
