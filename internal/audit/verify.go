package audit

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/state"
)

// Verified describes a log that verified.
type Verified struct {
	OK      bool   `json:"ok"`
	Records int64  `json:"records"`
	Root    string `json:"root"`
	// PublicKey is the key in force, and RetiredKeys are those before it, oldest first.
	PublicKey   string   `json:"public_key"`
	RetiredKeys []string `json:"retired_keys,omitempty"`
	// Checkpoints is how many earlier checkpoints the log was shown to extend.
	Checkpoints int `json:"earlier_checkpoints"`
	// ItemLists is how many lists had not expired, and so were checked against their digests.
	ItemLists int64 `json:"item_lists"`
}

// edge is enough of a tree to extend it and to give its root.
type edge struct {
	Size int64 `json:"size"`
	// Roots has the root of each complete subtree, largest first.
	Roots []tlog.Hash `json:"roots"`
}

func (e *edge) add(leaf tlog.Hash) {
	hash := leaf
	for n := e.Size; n%2 == 1; n /= 2 {
		last := len(e.Roots) - 1
		hash = tlog.NodeHash(e.Roots[last], hash)
		e.Roots = e.Roots[:last]
	}
	e.Roots = append(e.Roots, hash)
	e.Size++
}

func (e *edge) root() tlog.Hash {
	var root tlog.Hash
	for i, hash := range slices.Backward(e.Roots) {
		if i < len(e.Roots)-1 {
			hash = tlog.NodeHash(hash, root)
		}
		root = hash
	}
	return root
}

// replay rebuilds the tree from the records alone, and compares it with signed checkpoints.
type replay struct {
	// trusted is any one of the log's keys. The handovers lead from it to the others.
	trusted   string
	handovers Handovers
	// checkpoints are those to meet; the last is the log's own.
	checkpoints []claim
	tree        edge
}

// claim is a checkpoint. Which key must have signed it is known only once all the records have been read.
type claim struct {
	tlog.Tree
	note []byte
	met  bool
}

func newReplay(publicKey string, own []byte, earlier [][]byte) (*replay, error) {
	if _, err := parsePublicKey(publicKey); err != nil {
		return nil, err
	}
	r := &replay{trusted: strings.TrimSpace(publicKey)}
	for _, checkpoint := range append(slices.Clip(earlier), own) {
		if len(checkpoint) == 0 { // an empty log has no checkpoint
			r.checkpoints = append(r.checkpoints, claim{met: true})
			continue
		}
		tree, err := claimedTree(checkpoint)
		if err != nil {
			return nil, err
		}
		r.checkpoints = append(r.checkpoints, claim{Tree: tree, note: checkpoint})
	}
	return r, nil
}

func (r *replay) own() tlog.Tree { return r.checkpoints[len(r.checkpoints)-1].Tree }

func (r *replay) add(body []byte) (Record, error) {
	var record Record
	seq := r.tree.Size
	if err := json.Unmarshal(body, &record); err != nil {
		return record, tampered("record %d cannot be read (%v)", seq, err)
	}
	if record.Seq != seq {
		return record, tampered("record %d stands where record %d should, so one was dropped or moved", record.Seq, seq)
	}
	if record.Handover != nil {
		if record.Handover.Size != seq || record.Handover.Root != r.tree.root() {
			return record, tampered("its first %d records are not those that its key handed over", seq)
		}
		r.handovers = append(r.handovers, *record.Handover)
	}
	r.tree.add(tlog.RecordHash(body))
	r.meetCheckpoints()
	return record, nil
}

func (r *replay) meetCheckpoints() {
	for i, checkpoint := range r.checkpoints {
		if checkpoint.N == r.tree.Size {
			r.checkpoints[i].met = checkpoint.Hash == r.tree.root()
		}
	}
}

func (r *replay) finish() (Verified, error) {
	keys, err := r.handovers.keys(r.trusted)
	if err != nil {
		return Verified{}, err
	}
	for _, checkpoint := range r.checkpoints {
		if err := r.check(checkpoint, keys); err != nil {
			return Verified{}, err
		}
	}
	if r.own().N < r.tree.Size {
		return Verified{}, tampered("it has %d records, but only %d are signed", r.tree.Size, r.own().N)
	}
	last := len(keys) - 1
	return Verified{
		OK: true, Records: r.tree.Size, Root: r.tree.root().String(), PublicKey: keys[last], RetiredKeys: keys[:last], Checkpoints: len(r.checkpoints) - 1,
	}, nil
}

func (r *replay) check(checkpoint claim, keys []string) error {
	if checkpoint.note == nil {
		return nil
	}
	// A key signs only the sizes between the handover to it and its own.
	inForce := 0
	for inForce < len(r.handovers) && r.handovers[inForce].Size < checkpoint.N {
		inForce++
	}
	_, err := openWith(checkpoint.note, keys[inForce])
	switch {
	case err != nil:
		return err
	case checkpoint.N > r.tree.Size:
		return tampered("it has %d records where a checkpoint signed %d, so it was truncated", r.tree.Size, checkpoint.N)
	case !checkpoint.met:
		return tampered("its first %d records are not those that a checkpoint signed", checkpoint.N)
	}
	return nil
}

// Verify checks the log in the state, that it extends each earlier checkpoint and sealed memo, and that the holds' rows agree with it.
// The key may be any that the log has had.
func Verify(ctx context.Context, tx state.Tx, publicKey string, earlier [][]byte) (Verified, error) {
	result, err := verifyRecords(ctx, tx, publicKey, earlier)
	if err != nil {
		return Verified{}, err
	}
	holds, err := ReadHolds(ctx, tx, result.PublicKey)
	if err != nil {
		return Verified{}, err
	}
	if holds.Doubt != "" {
		return Verified{}, VerifyError{Of: "state", Cause: holds.Doubt}
	}
	memos, err := readSealed(ctx, tx, result.PublicKey, "")
	if err == nil {
		err = checkExtends(ctx, tx, result.PublicKey, memos...)
	}
	if err != nil {
		return Verified{}, err
	}
	return result, nil
}

func verifyRecords(ctx context.Context, tx state.Tx, publicKey string, earlier [][]byte) (Verified, error) {
	var lists int64
	own, err := tx.Checkpoint(ctx)
	if err != nil {
		return Verified{}, err
	}
	r, err := newReplay(publicKey, own, earlier)
	if err != nil {
		return Verified{}, err
	}
	hashes := storedHashes(ctx, tx)
	err = tx.EachRecord(ctx, func(body []byte) error {
		record, err := r.add(body)
		if err != nil {
			return err
		}
		if record.Seq%state.PackRecords == 0 {
			clear(hashes.known)
		}
		if err := checkLeaf(hashes, record.Seq, body); err != nil {
			return err
		}
		if record.Digest == "" {
			return nil
		}
		_, err = checkedList(ctx, tx, record)
		if errors.Is(err, ErrItemsExpired) {
			return nil
		}
		lists++
		return err
	})
	if err != nil {
		return Verified{}, err
	}
	result, err := r.finish()
	if err == nil { // else the log would verify, and still refuse the next record
		err = checkStored(r.own(), storedHashes(ctx, tx))
	}
	if err != nil {
		return Verified{}, err
	}
	result.ItemLists = lists
	return result, nil
}
