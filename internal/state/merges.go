package state

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// MergeStatus says which side of a merge counts. It changes once, from MergeWriting to one of the others.
type MergeStatus string

// The statuses of a merge.
const (
	// MergeWriting means that the sources count, and the new segment may be there in part.
	MergeWriting MergeStatus = "writing"
	// MergeRecorded means that the new segment counts, and the sources are to be deleted.
	MergeRecorded MergeStatus = "recorded"
	// MergeAbandoned means that the sources count, and the new segment is to be deleted.
	MergeAbandoned MergeStatus = "abandoned"
)

// Merge is a segment that is being made of the records of others.
type Merge struct {
	Archive, Segment, Identity string
	Sources                    []string
	Status                     MergeStatus
}

// ErrMergeAbandoned means that another run has given up a merge, and may have deleted its segment.
var ErrMergeAbandoned = errors.New("another run has taken over the store, and has undone the merge")

// BeginMerge comes before the new segment is written.
func (t Tx) BeginMerge(ctx context.Context, m Merge) error {
	sources, err := json.Marshal(m.Sources)
	if err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO merges VALUES ($1, $2, $3, $4, $5)`, m.Archive, m.Segment, m.Identity, string(sources), string(MergeWriting))
}

// RecordMerge makes the new segment the one that counts. It fails if the merge has been abandoned.
func (t Tx) RecordMerge(ctx context.Context, m Merge) error {
	result, err := t.q.ExecContext(ctx, `UPDATE merges SET status = $1 WHERE archive = $2 AND segment = $3 AND status = $4`,
		string(MergeRecorded), m.Archive, m.Segment, string(MergeWriting))
	if err != nil {
		return err
	}
	changed, err := result.RowsAffected()
	if err == nil && changed == 0 {
		return ErrMergeAbandoned
	}
	return err
}

// AbandonMerges gives up a store's merges that are not recorded, so that no run can record them later.
func (t Tx) AbandonMerges(ctx context.Context, identity string) error {
	return t.exec(ctx, `UPDATE merges SET status = $1 WHERE identity = $2 AND status = $3`, string(MergeAbandoned), identity, string(MergeWriting))
}

// AbandonMerge gives up one merge, and reports false if that is recorded or has ended.
func (t Tx) AbandonMerge(ctx context.Context, m Merge) (bool, error) {
	result, err := t.q.ExecContext(ctx, `UPDATE merges SET status = $1 WHERE archive = $2 AND segment = $3 AND status <> $4`,
		string(MergeAbandoned), m.Archive, m.Segment, string(MergeRecorded))
	if err != nil {
		return false, err
	}
	changed, err := result.RowsAffected()
	return changed > 0, err
}

// EndMerge forgets a merge.
func (t Tx) EndMerge(ctx context.Context, m Merge) error {
	return t.exec(ctx, `DELETE FROM merges WHERE archive = $1 AND segment = $2`, m.Archive, m.Segment)
}

// Merges returns all that have not ended.
func (t Tx) Merges(ctx context.Context) ([]Merge, error) {
	type row struct {
		Merge
		sources []byte
	}
	rows, err := sqldb.All(ctx, t.q, func(r *row) []any { return []any{&r.Archive, &r.Segment, &r.Identity, &r.sources, &r.Status} },
		`SELECT archive, segment, identity, sources, status FROM merges ORDER BY archive, segment`)
	if err != nil {
		return nil, err
	}
	var merges []Merge
	for _, r := range rows {
		if err := json.Unmarshal(r.sources, &r.Sources); err != nil {
			return nil, err
		}
		merges = append(merges, r.Merge)
	}
	return merges, nil
}
