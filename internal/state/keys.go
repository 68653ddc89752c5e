package state

import "context"

// Key returns the signing key that keeptil made for this state, or fs.ErrNotExist.
func (t Tx) Key(ctx context.Context) ([]byte, error) { return t.backend.key(ctx, t) }

// SaveKey keeps the state's first signing key.
func (t Tx) SaveKey(ctx context.Context, key []byte) error { return t.backend.saveKey(ctx, t, key) }

// StageKey keeps the key that signs the log once this transaction has committed.
//
// In PostgreSQL it replaces the old one with that commit. A key in a file cannot be part of a transaction, so
// there it waits beside the old one until SettleKey. Whenever the process dies, the key that the log needs is on disk.
func (t Tx) StageKey(ctx context.Context, key []byte) error { return t.backend.stageKey(ctx, t, key) }

// StagedKey returns the key that is waiting, or fs.ErrNotExist.
func (t Tx) StagedKey() ([]byte, error) { return t.backend.stagedKey() }

// SettleKey puts the waiting key in place of the old one, or else drops it. The transaction must be one that writes.
func (t Tx) SettleKey(adopt bool) error { return t.backend.settleKey(adopt) }
