package state

import (
	"context"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// OpenIntent notes that the intent in audit record seq has no outcome yet.
func (t Tx) OpenIntent(ctx context.Context, seq int64, identity string) error {
	return t.exec(ctx, `INSERT INTO open_intents VALUES ($1, $2)`, seq, identity)
}

// CloseIntent notes that an intent has its outcome.
func (t Tx) CloseIntent(ctx context.Context, seq int64) error {
	return t.exec(ctx, `DELETE FROM open_intents WHERE seq = $1`, seq)
}

// OpenIntents returns the audit records of a store's open intents, oldest first.
func (t Tx) OpenIntents(ctx context.Context, identity string) ([]int64, error) {
	return sqldb.Column[int64](ctx, t.q, `SELECT seq FROM open_intents WHERE identity = $1 ORDER BY seq`, identity)
}

// AllOpenIntents returns those of every store.
func (t Tx) AllOpenIntents(ctx context.Context) ([]int64, error) {
	return sqldb.Column[int64](ctx, t.q, `SELECT seq FROM open_intents ORDER BY seq`)
}
