package state

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"strconv"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// PackLevel is the level of the log's tree at which one hash stands for a whole pack.
	PackLevel = 8
	// PackRecords is the number of audit records in a pack. The first one's number is a multiple of it.
	PackRecords = 1 << PackLevel
	// MaxPackBytes bounds a pack before it is compressed.
	MaxPackBytes = 16 << 20
)

var (
	packEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<18))
	})
	packDecoder = sync.OnceValues(func() (*zstd.Decoder, error) { return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*MaxPackBytes)) })
)

// pack is a row of audit_packs, decompressed.
type pack struct {
	first  int64
	bodies [][]byte
}

// unpack gives no records for a pack that is damaged, so that they count as dropped.
func unpack(compressed []byte) ([][]byte, error) {
	decoder, err := packDecoder()
	if err != nil {
		return nil, err
	}
	text, damage := decoder.DecodeAll(compressed, nil)
	bodies := bytes.Split(text, []byte("\n"))
	if damage == nil && len(bodies) == PackRecords {
		return bodies, nil
	}
	return nil, nil
}

// Pack returns the records of the pack that starts with a record, or none. The caller must not change them.
func (t Tx) Pack(ctx context.Context, first int64) ([][]byte, error) {
	if t.lastPack.bodies != nil && t.lastPack.first == first {
		return t.lastPack.bodies, nil
	}
	var compressed []byte
	err := t.q.QueryRowContext(ctx, `SELECT records FROM audit_packs WHERE first_seq = $1`, first).Scan(&compressed)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	bodies, err := unpack(compressed)
	*t.lastPack = pack{first: first, bodies: bodies}
	return bodies, err
}

// packedRecord returns nothing for a record that is in no pack.
func (t Tx) packedRecord(ctx context.Context, seq int64) ([]byte, error) {
	bodies, err := t.Pack(ctx, seq-seq%PackRecords)
	if bodies == nil || seq < 0 {
		return nil, err
	}
	return bodies[seq%PackRecords], nil
}

// nextPack finds the first pack that has some of the records from first up to end.
func (t Tx) nextPack(ctx context.Context, first, end int64) (start int64, found bool, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT first_seq FROM audit_packs WHERE first_seq >= $1 AND first_seq < $2 AND first_seq % $3 = 0 ORDER BY first_seq LIMIT 1`,
		max(first-first%PackRecords, 0), end, PackRecords).Scan(&start)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, false, nil
	}
	return start, err == nil, err
}

// AddPack puts a pack in place of its records' rows, and of the stored hashes from firstHash up to endHash.
func (t Tx) AddPack(ctx context.Context, first int64, bodies [][]byte, firstHash, endHash int64) error {
	encoder, err := packEncoder()
	if err != nil {
		return err
	}
	text := bytes.Join(bodies, []byte("\n"))
	compressed := encoder.EncodeAll(text, nil)
	again, err := unpack(compressed)
	if err != nil || !bytes.Equal(bytes.Join(again, []byte("\n")), text) {
		return errors.Join(errors.New("a pack of audit records does not read back as it was written"), err)
	}
	if err := t.exec(ctx, `INSERT INTO audit_packs VALUES ($1, $2)`, first, compressed); err != nil {
		return err
	}
	if err := t.exec(ctx, `DELETE FROM audit_records WHERE seq >= $1 AND seq < $2`, first, first+PackRecords); err != nil {
		return err
	}
	return t.exec(ctx, `DELETE FROM audit_hashes WHERE position >= $1 AND position < $2`, firstHash, endHash)
}

const packedName = "packed"

// PackedUpTo is the record at which packing goes on.
func (t Tx) PackedUpTo(ctx context.Context) (int64, error) {
	text, err := t.auditMemo(ctx, packedName)
	seq, _ := strconv.ParseInt(string(text), 10, 64) // without the memo, packing looks at the log from its start
	return max(seq-seq%PackRecords, 0), err
}

// SavePackedUpTo notes how far packing has come.
func (t Tx) SavePackedUpTo(ctx context.Context, seq int64) error {
	return t.saveMemo(ctx, auditIdentity, packedName, strconv.FormatInt(seq, 10))
}
