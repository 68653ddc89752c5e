package state

import (
	"context"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// LeasesInForce says who has each lease that has not lapsed, by its name. A holder that was killed keeps its leases here until they do.
func (t Tx) LeasesInForce(ctx context.Context) (map[string]string, error) {
	type row struct{ name, who string }
	rows, err := sqldb.All(ctx, t.q, func(r *row) []any { return []any{&r.name, &r.who} }, `SELECT name, who FROM leases WHERE expires_at > `+t.backend.now())
	holders := map[string]string{}
	for _, r := range rows {
		holders[r.name] = r.who
	}
	return holders, err
}
