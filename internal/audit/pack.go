package audit

import (
	"bytes"
	"context"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/state"
)

const (
	// looseRecords is how many of the newest records keep their own rows, since runs read those all the time.
	looseRecords = 4096
	// packsAtOnce bounds the time for which other writers wait, and packRounds what one call spends on an older keeptil's log.
	packsAtOnce = 16
	packRounds  = 16
)

// Pack compresses older records. They keep every byte, so the tree and all its proofs stay as they were.
func Pack(ctx context.Context, db *state.DB) error {
	var left bool
	err := db.Read(ctx, func(tx state.Tx) error {
		first, end, err := packable(ctx, tx)
		left = first < end
		return err
	})
	for round := 0; err == nil && left && round < packRounds; round++ {
		err = db.Write(ctx, func(tx state.Tx) error {
			first, end, err := packable(ctx, tx)
			stop := min(end, first+packsAtOnce*state.PackRecords)
			for ; err == nil && first < stop; first += state.PackRecords {
				err = packFrom(ctx, tx, first)
			}
			if err != nil {
				return err
			}
			left = first < end
			return tx.SavePackedUpTo(ctx, first)
		})
	}
	return err
}

func packable(ctx context.Context, tx state.Tx) (first, end int64, err error) {
	first, err = tx.PackedUpTo(ctx)
	if err != nil {
		return 0, 0, err
	}
	size, err := tx.AuditSize(ctx)
	return first, size - size%state.PackRecords - looseRecords, err
}

// packFrom makes one pack. It leaves damaged records as they are, to be found and restored one by one.
// It also leaves those about holds and keys, which every command reads.
func packFrom(ctx context.Context, tx state.Tx, first int64) error {
	packed, err := tx.Pack(ctx, first)
	if err != nil || packed != nil {
		return err
	}
	var bodies [][]byte
	var tree edge
	size := 0
	err = tx.EachRecordIn(ctx, first, first+state.PackRecords, func(body []byte) error {
		if !isIndexed(body) && !bytes.Contains(body, []byte("\n")) {
			bodies = append(bodies, body)
			tree.add(tlog.RecordHash(body))
			size += len(body)
		}
		return nil
	})
	if err != nil || len(bodies) != state.PackRecords || size > state.MaxPackBytes {
		return err
	}
	// The hashes below the pack's own are stored right before it.
	own := tlog.StoredHashIndex(state.PackLevel, first/state.PackRecords)
	stored, err := storedHashes(ctx, tx).ReadHashes([]int64{own})
	if isUnverified(err) || err == nil && stored[0] != tree.root() {
		return nil
	}
	if err != nil {
		return err
	}
	return tx.AddPack(ctx, first, bodies, tlog.StoredHashIndex(0, first), own)
}

// unpackHashes works out the hashes that a pack has taken the place of, if the one at a position is among them.
func (r hashReader) unpackHashes(position int64) error {
	level, n := tlog.SplitStoredHashIndex(position)
	if level >= state.PackLevel {
		return nil
	}
	seq := n << level
	first := seq - seq%state.PackRecords
	bodies, err := r.pack(first)
	var hashes []tlog.Hash
	for _, body := range bodies {
		hashes = append(hashes, tlog.RecordHash(body))
	}
	for level := range state.PackLevel {
		for i, hash := range hashes {
			r.known[tlog.StoredHashIndex(level, first>>level+int64(i))] = hash
		}
		for i := range len(hashes) / 2 {
			hashes[i] = tlog.NodeHash(hashes[2*i], hashes[2*i+1])
		}
		hashes = hashes[:len(hashes)/2]
	}
	return err
}
