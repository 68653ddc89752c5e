package audit

import (
	"context"
	"encoding/json"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/state"
)

const (
	// indexEvery is how many records may be added before the index is written again.
	indexEvery   = 256
	indexPurpose = "keeptil audit index 1"
)

// index says which of the log's first records are about holds and keys. It is signed, so that none can be left out.
// It only saves work: an older one, or none, means that more records are read.
type index struct {
	edge
	Records []int64 `json:"records"`
	// Digest chains the hashes of those records.
	Digest tlog.Hash `json:"digest"`
}

type signedIndex struct {
	Index     json.RawMessage `json:"index"`
	Signature []byte          `json:"signature"`
}

// readIndex returns an empty index unless the state has one that the key signed. With no key, it takes the index's word.
func readIndex(ctx context.Context, tx state.Tx, publicKey string) (index, error) {
	text, err := tx.AuditIndex(ctx)
	if err != nil {
		return index{}, err
	}
	var signed signedIndex
	var found index
	usable := json.Unmarshal(text, &signed) == nil && json.Unmarshal(signed.Index, &found) == nil &&
		found.Size >= 0 && len(found.Roots) == bits.OnesCount64(uint64(found.Size))
	if usable && publicKey != "" {
		usable, err = Signed(publicKey, indexPurpose, signed.Index, signed.Signature)
	}
	if !usable {
		return index{}, err
	}
	return found, nil
}

// saveIndex indexes the log whose checkpoint publicKey verifies. A log that does not verify keeps the index that it has.
func saveIndex(ctx context.Context, tx state.Tx, publicKey string, signer *key) error {
	current, err := readLedger(ctx, tx, publicKey)
	if isUnverified(err) {
		return nil
	}
	if err != nil {
		return err
	}
	text, err := json.Marshal(current.index)
	if err != nil {
		return err
	}
	text, err = json.Marshal(signedIndex{Index: text, Signature: signer.signFor(indexPurpose, text)})
	if err != nil {
		return err
	}
	return tx.SaveAuditIndex(ctx, text)
}

// eachRecord visits the indexed records, and fails at the end unless they are as they were.
func (i index) eachRecord(ctx context.Context, tx state.Tx, visit func(body []byte)) error {
	var digest tlog.Hash
	err := tx.EachRowOf(ctx, i.Records, func(_ int64, body []byte) error {
		digest = tlog.NodeHash(digest, tlog.RecordHash(body))
		visit(body)
		return nil
	})
	if err != nil || digest == i.Digest {
		return err
	}
	return findDamage(ctx, tx, i.Records)
}

// Reindex gives an index to a long log that lacks one, such as that of an older keeptil.
func (l *Log) Reindex(ctx context.Context, db *state.DB) error {
	var behind bool
	// The log is read before the write lock is taken, since that may take a while.
	err := db.Read(ctx, func(tx state.Tx) error {
		tree, signer, err := l.follow(ctx, tx)
		if err != nil {
			return err
		}
		saved, err := readIndex(ctx, tx, signer.public)
		behind = tree.N-saved.Size > indexEvery
		if err == nil && behind {
			_, err = readLedger(ctx, tx, signer.public)
		}
		return err
	})
	if isUnverified(err) {
		return nil // whoever reads the holds or adds a record will say so
	}
	if err != nil || !behind {
		return err
	}
	return db.Write(ctx, func(tx state.Tx) error {
		_, signer, err := l.follow(ctx, tx)
		if err != nil {
			return err
		}
		return saveIndex(ctx, tx, signer.public, signer)
	})
}
