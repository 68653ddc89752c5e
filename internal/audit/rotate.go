package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// RetiredKeyError means that a process has only a key that the log has left behind.
type RetiredKeyError struct{ Retired, InForce string }

func (e RetiredKeyError) Error() string {
	return fmt.Sprintf("the audit key %s has been retired, and signs nothing more; give its successor, %s, as audit.signing_key, and start keeptil again",
		keyID(e.Retired), keyID(e.InForce))
}

// follow returns the signed tree and the key in force. After a rotation, it looks for the new key where it found the old one.
func (l *Log) follow(ctx context.Context, tx state.Tx) (tlog.Tree, *key, error) {
	had := l.key.Load()
	checkpoint, err := tx.Checkpoint(ctx)
	if err != nil || checkpoint == nil {
		return tlog.Tree{}, had, err
	}
	last := had.last.Load()
	if last != nil && bytes.Equal(last.checkpoint, checkpoint) {
		return last.tree, had, nil
	}
	tree, unsigned := openCheckpoint(checkpoint, had)
	if unsigned == nil {
		return tree, had, nil
	}
	// The handovers carry their own signatures, so the rest of the log need not verify for them.
	claimed, err := readLedger(ctx, tx, "")
	if claimed == nil {
		return tree, nil, err
	}
	inForce, err := claimed.handovers.Successor(had.public)
	if err != nil || inForce == had.public {
		return tree, nil, unsigned
	}
	tree, err = openWith(checkpoint, inForce)
	if err != nil {
		return tree, nil, err
	}
	found, err := readKey(ctx, tx, l.given)
	if err != nil || found.public != inForce {
		return tree, nil, RetiredKeyError{Retired: had.public, InForce: inForce}
	}
	l.key.Store(found)
	return tree, found, nil
}

// KeyInForce returns the public key that must have signed the checkpoint: the Log's own, or the one that it has handed over to.
func (l *Log) KeyInForce(ctx context.Context, tx state.Tx) (string, error) {
	_, _, err := l.follow(ctx, tx)
	if retired, ok := errors.AsType[RetiredKeyError](err); ok {
		return retired.InForce, nil
	}
	if isUnverified(err) {
		err = nil // whoever checks the log with the key will say so
	}
	return l.PublicKey(), err
}

// FindPublicKey is KeyInForce for a command that only reads, and so may lack the private key. Then it returns none.
func FindPublicKey(ctx context.Context, tx state.Tx, given config.Secret) (string, error) {
	k, err := readKey(ctx, tx, given)
	if err != nil {
		return "", nil //nolint:nilerr // a plan needs no key
	}
	return newLog(given, k).KeyInForce(ctx, tx)
}

// Signer returns a Log that stays with the key now in force, so that all the parts of a document have the same one.
func (l *Log) Signer(ctx context.Context, tx state.Tx) (*Log, error) {
	_, k, err := l.follow(ctx, tx)
	if err != nil {
		return nil, err
	}
	return newLog(l.given, k), nil
}

// Keys returns every public key that the log has had, oldest first. publicKey is the one in force.
func Keys(ctx context.Context, tx state.Tx, publicKey string) ([]string, error) {
	signed, err := readLedger(ctx, tx, publicKey)
	if err != nil {
		return nil, err
	}
	return signed.handovers.keys(publicKey)
}

// Rotate hands the log over to the given key, or else to a new key of the state's own. The record says when, and by whom.
func (l *Log) Rotate(ctx context.Context, db *state.DB, given config.Secret, record Record) (*Handover, error) {
	if given == "" && l.given != "" {
		return nil, retention.Usagef("the policy gives the key as audit.signing_key, so make the new one with `openssl genpkey -algorithm ed25519`, and name it with --new-key")
	}
	record.Type = Rotation
	err := db.Write(ctx, func(tx state.Tx) (err error) {
		record.Handover, err = l.handOver(ctx, tx, given, record)
		return err
	})
	if err != nil {
		return nil, err
	}
	if given == "" {
		err = db.Write(ctx, func(tx state.Tx) error { return prepareOwnKey(ctx, tx) })
	}
	if err != nil {
		return nil, fmt.Errorf("the key is rotated, but the next command must put the new one in its place: %w", err)
	}
	return record.Handover, nil
}

func (l *Log) handOver(ctx context.Context, tx state.Tx, given config.Secret, record Record) (*Handover, error) {
	hashes := storedHashes(ctx, tx)
	tree, old, err := l.head(ctx, tx, hashes)
	if err != nil {
		return nil, err
	}
	used, err := Keys(ctx, tx, old.public)
	if err != nil {
		return nil, err
	}
	next, err := nextKey(ctx, tx, given)
	if err != nil {
		return nil, err
	}
	if slices.Contains(used, next.public) {
		return nil, retention.Usagef("the log has had the key %s already; make a new one", keyID(next.public))
	}
	if err := saveIndex(ctx, tx, old.public, next); err != nil {
		return nil, err
	}
	if err := reseal(ctx, tx, old, next); err != nil {
		return nil, err
	}
	record.Handover = newHandover(tree, old, next)
	_, err = addRecord(ctx, tx, tree, hashes, next, record, nil)
	return record.Handover, err
}

func nextKey(ctx context.Context, tx state.Tx, given config.Secret) (*key, error) {
	if given != "" {
		return givenKey("--new-key", given)
	}
	// A key that an earlier rotation left waiting may be the one in force, and must not be written over.
	if err := prepareOwnKey(ctx, tx); err != nil {
		return nil, err
	}
	text, err := generateKey()
	if err != nil {
		return nil, err
	}
	if err := tx.StageKey(ctx, text); err != nil {
		return nil, err
	}
	return parseKey(text)
}
