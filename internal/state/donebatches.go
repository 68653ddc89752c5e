package state

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// AddDoneBatch notes that the outcome in audit record seq saw some of a store's items done.
func (t Tx) AddDoneBatch(ctx context.Context, identity string, seq int64) error {
	return t.exec(ctx, `INSERT INTO done_batches VALUES ($1, $2) ON CONFLICT DO NOTHING`, identity, seq)
}

// DoneBatches returns the newest of a store's such outcomes before a record, newest first.
// Those that an older keeptil recorded are returned for every store.
func (t Tx) DoneBatches(ctx context.Context, identity string, before int64) ([]int64, error) {
	const page = 1000
	var seqs []int64
	for _, owner := range []string{identity, ""} {
		some, err := sqldb.Column[int64](ctx, t.q, `SELECT seq FROM done_batches WHERE identity = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3`, owner, before, page)
		if err != nil {
			return nil, err
		}
		seqs = append(seqs, some...)
	}
	slices.Sort(seqs)
	slices.Reverse(seqs)
	return seqs[:min(len(seqs), page)], nil
}
