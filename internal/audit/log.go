package audit

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// Log appends to the audit log, in the same transaction as the change that a record describes.
type Log struct {
	// given is the policy's audit.signing_key. It is read again when the key has been rotated.
	given config.Secret
	key   atomic.Pointer[key]
}

func newLog(given config.Secret, k *key) *Log {
	log := &Log{given: given}
	log.key.Store(k)
	return log
}

// Open gets the signing key: the given one, else the state's own, which is made on first use.
func Open(ctx context.Context, db *state.DB, given config.Secret) (log *Log, err error) {
	// The write lock keeps two first uses from making two keys.
	err = db.Write(ctx, func(tx state.Tx) error {
		log, err = OpenIn(ctx, tx, given)
		return err
	})
	return log, err
}

// OpenIn is Open inside a transaction that writes.
func OpenIn(ctx context.Context, tx state.Tx, given config.Secret) (*Log, error) {
	if given == "" {
		if err := prepareOwnKey(ctx, tx); err != nil {
			return nil, err
		}
	}
	k, err := readKey(ctx, tx, given)
	if err != nil {
		return nil, err
	}
	return newLog(given, k), nil
}

// PublicKey returns the public half of the key that the Log signs with.
func (l *Log) PublicKey() string { return l.key.Load().public }

// Size returns the number of records. It fails where Append would, for the key or the stored hashes.
func (l *Log) Size(ctx context.Context, tx state.Tx) (int64, error) {
	tree, _, err := l.head(ctx, tx, storedHashes(ctx, tx))
	return tree.N, err
}

// Append adds a record, with the list of its items if there is one, and returns the record's number.
func (l *Log) Append(ctx context.Context, tx state.Tx, record Record, items *retention.Batch) (int64, error) {
	hashes := storedHashes(ctx, tx)
	tree, signer, err := l.head(ctx, tx, hashes)
	if err != nil {
		return 0, err
	}
	if tree.N > 0 && tree.N%indexEvery == 0 {
		if err := saveIndex(ctx, tx, signer.public, signer); err != nil {
			return 0, err
		}
	}
	return addRecord(ctx, tx, tree, hashes, signer, record, items)
}

// addRecord extends the tree, and signs it.
func addRecord(ctx context.Context, tx state.Tx, tree tlog.Tree, hashes hashReader, signer *key, record Record, items *retention.Batch) (_ int64, err error) {
	record.Seq = tree.N
	if record.Hold != nil {
		record.Hold, err = withoutNames(ctx, tx, record)
		if err != nil {
			return 0, err
		}
	}
	if items != nil {
		record.Digest, err = saveItems(ctx, tx, record, *items)
		if err != nil {
			return 0, err
		}
	}
	body, err := json.Marshal(record)
	if err != nil {
		return 0, err
	}
	added, err := tlog.StoredHashes(tree.N, body, hashes)
	if err != nil {
		return 0, err
	}
	first := tlog.StoredHashCount(tree.N)
	rows := make([][]byte, len(added))
	for i, hash := range added {
		rows[i] = hash[:]
		hashes.known[first+int64(i)] = hash
	}
	tree.N++
	ofRoot := map[int64]tlog.Hash{}
	tree.Hash, err = tlog.TreeHash(tree.N, tlog.HashReaderFunc(func(positions []int64) ([]tlog.Hash, error) {
		read, err := hashes.ReadHashes(positions)
		for i, hash := range read {
			ofRoot[positions[i]] = hash
		}
		return read, err
	}))
	if err != nil {
		return 0, err
	}
	checkpoint, err := signCheckpoint(tree, signer)
	if err != nil {
		return 0, err
	}
	signer.last.Store(&signedHead{checkpoint: checkpoint, tree: tree, hashes: ofRoot})
	return record.Seq, tx.AddRecord(ctx, record.Seq, body, first, rows, checkpoint)
}

// head returns the signed tree, and the key that may extend it. It checks the stored hashes against
// the tree, so that an append never puts our signature on hashes that someone else changed.
func (l *Log) head(ctx context.Context, tx state.Tx, hashes hashReader) (tlog.Tree, *key, error) {
	tree, signer, err := l.follow(ctx, tx)
	if err != nil {
		return tree, nil, err
	}
	last := signer.last.Load()
	if last != nil && last.tree == tree {
		maps.Copy(hashes.known, last.hashes)
	}
	return tree, signer, checkStored(tree, hashes)
}

func checkStored(signed tlog.Tree, hashes tlog.HashReader) error {
	root, err := tlog.TreeHash(signed.N, hashes)
	if err == nil && signed.N > 0 && root != signed.Hash {
		err = tampered("its stored hashes do not match its signed checkpoint")
	}
	return err
}

type hashReader struct {
	read  func(position int64) ([]byte, error)
	pack  func(first int64) ([][]byte, error)
	known map[int64]tlog.Hash
}

func storedHashes(ctx context.Context, tx state.Tx) hashReader {
	return hashReader{
		read:  func(position int64) ([]byte, error) { return tx.Hash(ctx, position) },
		pack:  func(first int64) ([][]byte, error) { return tx.Pack(ctx, first) },
		known: map[int64]tlog.Hash{},
	}
}

func (r hashReader) ReadHashes(positions []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(positions))
	for i, position := range positions {
		if _, known := r.known[position]; !known {
			if err := r.load(position); err != nil {
				return nil, err
			}
		}
		hash, found := r.known[position]
		if !found {
			return nil, tampered("stored hash %d is missing", position)
		}
		hashes[i] = hash
	}
	return hashes, nil
}

// load makes a hash known, unless the state lacks it.
func (r hashReader) load(position int64) error {
	raw, err := r.read(position)
	if errors.Is(err, sql.ErrNoRows) {
		return r.unpackHashes(position)
	}
	if len(raw) == tlog.HashSize {
		r.known[position] = tlog.Hash(raw)
	}
	return err
}

// Get reads one record, without verifying it.
func Get(ctx context.Context, tx state.Tx, seq int64) (record Record, err error) {
	body, err := tx.Record(ctx, seq)
	if err == nil {
		err = json.Unmarshal(body, &record)
	}
	if err != nil {
		return record, fmt.Errorf("audit record %d: %w", seq, err)
	}
	return record, nil
}

// Each visits the records in order, without verifying them.
func Each(ctx context.Context, tx state.Tx, visit func(Record) error) error {
	return tx.EachRecord(ctx, decoding(visit))
}

// First returns the oldest record that is wanted, or nil. It verifies none.
func First(ctx context.Context, tx state.Tx, wanted func(Record) bool) (found *Record, err error) {
	errFound := errors.New("found")
	err = Each(ctx, tx, func(record Record) error {
		if !wanted(record) {
			return nil
		}
		found = &record
		return errFound
	})
	if errors.Is(err, errFound) {
		return found, nil
	}
	return nil, err
}

// Last is First for the newest.
func Last(ctx context.Context, tx state.Tx, wanted func(Record) bool) (*Record, error) {
	end, err := tx.AuditSize(ctx)
	for ; err == nil && end > 0; end -= state.PackRecords {
		var records []Record
		records, err = Range(ctx, tx, end-state.PackRecords, end)
		if err == nil && len(records) == 0 {
			return nil, tampered("record %d was dropped", end-1)
		}
		for _, record := range slices.Backward(records) {
			if wanted(record) {
				return &record, err
			}
		}
	}
	return nil, err
}

// Range returns the records numbered from first up to, but not including, end. It does not verify them.
func Range(ctx context.Context, tx state.Tx, first, end int64) (records []Record, err error) {
	err = tx.EachRecordIn(ctx, first, end, decoding(func(record Record) error {
		records = append(records, record)
		return nil
	}))
	return records, err
}

func decoding(visit func(Record) error) func([]byte) error {
	return func(body []byte) error {
		var record Record
		if err := json.Unmarshal(body, &record); err != nil {
			return tampered("a record cannot be read (%v)", err)
		}
		return visit(record)
	}
}
