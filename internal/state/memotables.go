package state

import (
	"context"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// MemoIdentities lists, in order, the identities that have memos.
func (t Tx) MemoIdentities(ctx context.Context) ([]string, error) {
	return sqldb.All(ctx, t.q, func(identity *string) []any { return []any{identity} }, `SELECT DISTINCT identity FROM memos ORDER BY identity`)
}

// LoadMemos is Memos.Load, as part of a larger transaction.
func (t Tx) LoadMemos(ctx context.Context, identity, prefix string) (map[string]string, error) {
	return t.loadMemos(ctx, identity, prefix)
}

// SaveMemo writes one memo as part of a larger transaction. An empty value removes it.
func (t Tx) SaveMemo(ctx context.Context, identity, key, value string) error {
	return t.saveMemo(ctx, identity, key, value)
}
