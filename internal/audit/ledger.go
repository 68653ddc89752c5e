package audit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/state"
)

// ledger is what the log says of holds and keys. One that has been handed out never changes.
//
// To know that no such record is missing takes every record of the log. So a ledger starts from the one that this process
// made last, or else from the index, and reads only the records after that. Either way it must arrive at the checkpoint's root.
type ledger struct {
	index
	// publicKey is the key that it was verified with, if any.
	publicKey string
	holds     map[string]*loggedHold
	handovers Handovers
}

// verified is what a process remembers of a state.
type verified struct {
	ledger *ledger
	holds  *Holds
}

func remembered(tx state.Tx) verified {
	known, _ := tx.Cache().Load().(verified)
	return known
}

// readLedger verifies the records about holds and keys. With a VerifyError, it may still return what they claim.
func readLedger(ctx context.Context, tx state.Tx, publicKey string) (*ledger, error) {
	tree, err := signedTree(ctx, tx, publicKey)
	if err != nil {
		return nil, err
	}
	known := remembered(tx)
	if known.ledger != nil && known.ledger.publicKey == publicKey {
		// It fails if it came from a transaction that was undone, or that began after this one.
		known.ledger, err = known.ledger.extended(ctx, tx, tree)
		if err == nil {
			tx.Cache().Store(known)
		}
		if !isUnverified(err) {
			return known.ledger, err
		}
	}
	indexed, indexErr := ledgerFromIndex(ctx, tx, publicKey)
	if indexErr != nil && !isUnverified(indexErr) {
		return nil, indexErr
	}
	known.ledger, err = indexed.extended(ctx, tx, tree)
	err = cmp.Or(indexErr, err)
	if err == nil {
		tx.Cache().Store(known)
	}
	return known.ledger, err
}

func ledgerFromIndex(ctx context.Context, tx state.Tx, publicKey string) (*ledger, error) {
	signed, err := readIndex(ctx, tx, publicKey)
	if err != nil {
		return nil, err
	}
	l := &ledger{index: signed, publicKey: publicKey, holds: map[string]*loggedHold{}}
	return l, signed.eachRecord(ctx, tx, l.take)
}

// extended returns the ledger with the rest of the tree's records.
func (l *ledger) extended(ctx context.Context, tx state.Tx, tree tlog.Tree) (*ledger, error) {
	if l.Size > tree.N {
		return l, tampered("its checkpoint signs %d records where it once had %d, so it was truncated", tree.N, l.Size)
	}
	next := *l
	next.Roots = slices.Clone(l.Roots)
	next.Records = slices.Clip(l.Records)
	next.handovers = slices.Clip(l.handovers)
	err := tx.EachRowIn(ctx, l.Size, tree.N, func(seq int64, body []byte) error {
		leaf := tlog.RecordHash(body)
		next.add(leaf)
		if !isIndexed(body) {
			return nil
		}
		if len(next.Records) == len(l.Records) {
			next.holds = maps.Clone(l.holds)
		}
		next.Records = append(next.Records, seq)
		next.Digest = tlog.NodeHash(next.Digest, leaf)
		next.take(body)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if next.Size != tree.N || next.root() != tree.Hash {
		var read []int64
		for seq := l.Size; seq < min(tree.N, next.Size+1); seq++ {
			read = append(read, seq)
		}
		return &next, findDamage(ctx, tx, read)
	}
	return &next, nil
}

// isIndexed spares most records their decoding. The type is the second field of each.
func isIndexed(body []byte) bool {
	_, rest, _ := bytes.Cut(body, []byte(`"type":"`))
	kind, _, _ := bytes.Cut(rest, []byte(`"`))
	return slices.Contains([]Type{Hold, Resolution, Amendment, Release, Rotation}, Type(kind))
}

// take adds a record. One that cannot be read is not as it was signed, which the hashes show.
func (l *ledger) take(body []byte) {
	var r Record
	if json.Unmarshal(body, &r) != nil {
		return
	}
	if r.Handover != nil {
		l.handovers = append(l.handovers, *r.Handover)
		return
	}
	id := r.Facts[HoldFact]
	if r.Hold != nil {
		id = r.Hold.ID
	}
	if r.Type == Hold && r.Hold != nil {
		l.holds[id] = placedBy(r)
	} else if before, known := l.holds[id]; known {
		l.holds[id] = before.after(r)
	}
}

// findDamage names the first of some records that is missing or edited. The stored hashes prove nothing, but they can point to it.
func findDamage(ctx context.Context, tx state.Tx, seqs []int64) error {
	next := 0
	err := tx.EachRowOf(ctx, seqs, func(seq int64, body []byte) error {
		if seq != seqs[next] {
			return tampered("record %d was dropped", seqs[next])
		}
		next++
		return checkLeaf(storedHashes(ctx, tx), seq, body)
	})
	switch {
	case err != nil:
		return err
	case next < len(seqs):
		return tampered("record %d was dropped", seqs[next])
	}
	return tampered("its records are not those that its checkpoint signed")
}

func checkLeaf(hashes hashReader, seq int64, body []byte) error {
	leaf, err := hashes.ReadHashes([]int64{tlog.StoredHashIndex(0, seq)})
	if err == nil && leaf[0] != tlog.RecordHash(body) {
		return tampered("record %d was edited", seq)
	}
	return err
}
