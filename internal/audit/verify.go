package audit

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/state"
)

// Verified describes a log that verified.
type Verified struct {
	OK        bool   `json:"ok"`
	Records   int64  `json:"records"`
	Root      string `json:"root"`
	PublicKey string `json:"public_key"`
	// Checkpoints is how many earlier checkpoints the log was shown to extend.
	Checkpoints int `json:"earlier_checkpoints"`
	// ItemLists is how many lists had not expired, and so were checked against their digests.
	ItemLists int64 `json:"item_lists"`
}

// replay rebuilds the tree from the records alone, and compares it with signed checkpoints.
type replay struct {
	result Verified
	// signed are the checkpoints to meet; the last is the log's own.
	signed []tlog.Tree
	// edge holds the root of each complete subtree, largest first.
	edge []tlog.Hash
}

func newReplay(publicKey string, own []byte, earlier [][]byte) (*replay, error) {
	verifier, err := parsePublicKey(publicKey)
	if err != nil {
		return nil, err
	}
	r := &replay{result: Verified{PublicKey: publicKey, Checkpoints: len(earlier)}}
	for _, checkpoint := range append(slices.Clip(earlier), own) {
		var tree tlog.Tree // an empty log has no checkpoint
		if len(checkpoint) > 0 {
			tree, err = openCheckpoint(checkpoint, verifier)
			if err != nil {
				return nil, err
			}
		}
		r.signed = append(r.signed, tree)
	}
	return r, nil
}

func (r *replay) add(body []byte) (Record, error) {
	var record Record
	seq := r.result.Records
	if err := json.Unmarshal(body, &record); err != nil {
		return record, tampered("record %d cannot be read (%v)", seq, err)
	}
	if record.Seq != seq {
		return record, tampered("record %d stands where record %d should, so one was dropped or moved", record.Seq, seq)
	}
	hash := tlog.RecordHash(body)
	for n := seq; n%2 == 1; n /= 2 {
		last := len(r.edge) - 1
		hash = tlog.NodeHash(r.edge[last], hash)
		r.edge = r.edge[:last]
	}
	r.edge = append(r.edge, hash)
	r.result.Records++
	for _, tree := range r.signed {
		if tree.N == r.result.Records && tree.Hash != r.root() {
			return record, tampered("its first %d records are not those that a checkpoint signed", tree.N)
		}
	}
	return record, nil
}

func (r *replay) root() tlog.Hash {
	var root tlog.Hash
	for i, hash := range slices.Backward(r.edge) {
		if i < len(r.edge)-1 {
			hash = tlog.NodeHash(hash, root)
		}
		root = hash
	}
	return root
}

func (r *replay) finish() (Verified, error) {
	for _, tree := range r.signed {
		if tree.N > r.result.Records {
			return Verified{}, tampered("it has %d records where a checkpoint signed %d, so it was truncated", r.result.Records, tree.N)
		}
	}
	own := r.signed[len(r.signed)-1]
	if own.N < r.result.Records {
		return Verified{}, tampered("it has %d records, but only %d are signed", r.result.Records, own.N)
	}
	r.result.OK, r.result.Root = true, r.root().String()
	return r.result, nil
}

// Verify checks the log in the state, and that it extends each earlier checkpoint.
func Verify(ctx context.Context, tx state.Tx, publicKey string, earlier [][]byte) (Verified, error) {
	own, err := tx.Checkpoint(ctx)
	if err != nil {
		return Verified{}, err
	}
	r, err := newReplay(publicKey, own, earlier)
	if err != nil {
		return Verified{}, err
	}
	err = tx.EachRecord(ctx, func(body []byte) error {
		record, err := r.add(body)
		if err != nil {
			return err
		}
		// The stored leaf proves nothing, but it can name the record that was edited.
		leaf, err := storedHashes(ctx, tx).ReadHashes([]int64{tlog.StoredHashIndex(0, record.Seq)})
		if err != nil {
			return err
		}
		if leaf[0] != tlog.RecordHash(body) {
			return tampered("record %d was edited", record.Seq)
		}
		if record.Digest == "" {
			return nil
		}
		_, err = checkedList(ctx, tx, record)
		if errors.Is(err, ErrItemsExpired) {
			return nil
		}
		r.result.ItemLists++
		return err
	})
	if err != nil {
		return Verified{}, err
	}
	result, err := r.finish()
	if err == nil { // else the log would verify, and still refuse the next record
		err = checkStored(r.signed[len(r.signed)-1], storedHashes(ctx, tx))
	}
	if err != nil {
		return Verified{}, err
	}
	return result, nil
}

// Replay visits the records in order, and fails at the end unless they are those that the checkpoint signs. It reads no item list.
func Replay(ctx context.Context, tx state.Tx, publicKey string, visit func(Record)) error {
	own, err := tx.Checkpoint(ctx)
	if err != nil {
		return err
	}
	r, err := newReplay(publicKey, own, nil)
	if err != nil {
		return err
	}
	err = tx.EachRecord(ctx, func(body []byte) error {
		record, err := r.add(body)
		visit(record)
		return err
	})
	if err == nil {
		_, err = r.finish()
	}
	return err
}
