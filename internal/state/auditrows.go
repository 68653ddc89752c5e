package state

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// AddRecord stores an audit record, the tree hashes that it completes, and the checkpoint that covers it.
func (t Tx) AddRecord(ctx context.Context, seq int64, body []byte, firstHash int64, hashes [][]byte, checkpoint []byte) error {
	if err := t.exec(ctx, `INSERT INTO audit_records VALUES ($1, $2)`, seq, string(body)); err != nil {
		return err
	}
	for i, hash := range hashes {
		if err := t.exec(ctx, `INSERT INTO audit_hashes VALUES ($1, $2)`, firstHash+int64(i), hash); err != nil {
			return err
		}
	}
	return t.exec(ctx, `INSERT INTO audit_checkpoint VALUES (1, $1) ON CONFLICT (one) DO UPDATE SET note = excluded.note`, string(checkpoint))
}

// Checkpoint returns the newest signed checkpoint, or nothing for a log that is empty.
func (t Tx) Checkpoint(ctx context.Context) (note []byte, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT note FROM audit_checkpoint`).Scan(&note)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return note, err
}

// Hash returns one stored hash of the audit log's tree.
func (t Tx) Hash(ctx context.Context, position int64) (hash []byte, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT hash FROM audit_hashes WHERE position = $1`, position).Scan(&hash)
	return hash, err
}

// Record returns the body of one audit record.
func (t Tx) Record(ctx context.Context, seq int64) (body []byte, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT body FROM audit_records WHERE seq = $1`, seq).Scan(&body)
	if !errors.Is(err, sql.ErrNoRows) {
		return body, err
	}
	body, err = t.packedRecord(ctx, seq)
	if body == nil && err == nil {
		return nil, sql.ErrNoRows
	}
	return body, err
}

// EachRecord visits the audit records in order.
func (t Tx) EachRecord(ctx context.Context, visit func(body []byte) error) error {
	return t.EachRecordIn(ctx, math.MinInt64, math.MaxInt64, visit)
}

// EachRecordIn visits, in order, the records numbered from first up to, but not including, end.
func (t Tx) EachRecordIn(ctx context.Context, first, end int64, visit func(body []byte) error) error {
	return t.EachRowIn(ctx, first, end, func(_ int64, body []byte) error { return visit(body) })
}

type recordRow struct {
	seq  int64
	body []byte
}

func (r *recordRow) fields() []any { return []any{&r.seq, &r.body} }

// EachRowIn is EachRecordIn with the number of each record's row. It reads them by the page, so that visit can ask the state too.
func (t Tx) EachRowIn(ctx context.Context, first, end int64, visit func(seq int64, body []byte) error) error {
	for first < end {
		start, found, err := t.nextPack(ctx, first, end)
		if err != nil {
			return err
		}
		if !found {
			return t.eachLooseRowIn(ctx, first, end, visit)
		}
		// A row that someone has put beside a pack is visited too, so that the log does not verify with it.
		stop := start + min(PackRecords, end-start)
		if err := t.eachLooseRowIn(ctx, first, stop, visit); err != nil {
			return err
		}
		bodies, err := t.Pack(ctx, start)
		for seq := max(first, start); err == nil && bodies != nil && seq < stop; seq++ {
			err = visit(seq, bodies[seq-start])
		}
		if err != nil {
			return err
		}
		first = stop
	}
	return nil
}

func (t Tx) eachLooseRowIn(ctx context.Context, first, end int64, visit func(seq int64, body []byte) error) error {
	for first < end {
		page, err := sqldb.All(ctx, t.q, (*recordRow).fields, `SELECT seq, body FROM audit_records WHERE seq >= $1 AND seq < $2 ORDER BY seq LIMIT 1000`, first, end)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, r := range page {
			if err := visit(r.seq, r.body); err != nil {
				return err
			}
		}
		first = page[len(page)-1].seq + 1
	}
	return nil
}

// EachRowOf visits those of some records that exist. Their numbers must be in order.
func (t Tx) EachRowOf(ctx context.Context, seqs []int64, visit func(seq int64, body []byte) error) error {
	for chunk := range slices.Chunk(seqs, 1000) {
		page, err := sqldb.All(ctx, t.q, (*recordRow).fields, `SELECT seq, body FROM audit_records WHERE seq IN (`+sqldb.IDList(chunk)+`) ORDER BY seq`)
		if err != nil {
			return err
		}
		for _, seq := range chunk {
			var body []byte
			if len(page) > 0 && page[0].seq == seq {
				body = page[0].body
				page = page[1:]
			} else {
				body, err = t.packedRecord(ctx, seq)
			}
			if body != nil {
				err = visit(seq, body)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// ItemList is the list of items behind an audit record.
type ItemList struct{ Salt, Data []byte }

// AddItemList stores the list behind record seq.
func (t Tx) AddItemList(ctx context.Context, seq int64, created time.Time, list ItemList) error {
	return t.exec(ctx, `INSERT INTO item_lists VALUES ($1, $2, $3, $4)`, seq, created.UnixMicro(), list.Salt, list.Data)
}

// ItemList returns the list behind record seq, unless it has expired.
func (t Tx) ItemList(ctx context.Context, seq int64) (list ItemList, found bool, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT salt, data FROM item_lists WHERE seq = $1`, seq).Scan(&list.Salt, &list.Data)
	if errors.Is(err, sql.ErrNoRows) {
		return list, false, nil
	}
	return list, err == nil, err
}

// ExpireItemLists drops the lists made before a time, but not those that open intents still need.
func (t Tx) ExpireItemLists(ctx context.Context, before time.Time) error {
	return t.exec(ctx, `DELETE FROM item_lists WHERE created_at < $1 AND seq NOT IN (SELECT seq FROM open_intents)`, before.UnixMicro())
}

// EachListedRecord visits, in order, the audit records that still have a list which was made before a time.
func (t Tx) EachListedRecord(ctx context.Context, before time.Time, visit func(body []byte) error) error {
	seqs, err := sqldb.Column[int64](ctx, t.q, `SELECT seq FROM item_lists WHERE created_at < $1`, before.UnixMicro())
	if err != nil {
		return err
	}
	slices.Sort(seqs)
	return t.EachRowOf(ctx, seqs, func(_ int64, body []byte) error { return visit(body) })
}

// OldestItemList returns the number of the first record that still has a list, or that of no record.
func (t Tx) OldestItemList(ctx context.Context) (seq int64, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT seq FROM item_lists ORDER BY seq LIMIT 1`).Scan(&seq)
	if errors.Is(err, sql.ErrNoRows) {
		return math.MaxInt64, nil
	}
	return seq, err
}

// DropItemList drops the list behind record seq.
func (t Tx) DropItemList(ctx context.Context, seq int64) error {
	return t.exec(ctx, `DELETE FROM item_lists WHERE seq = $1`, seq)
}

// AuditSize returns the number of records.
func (t Tx) AuditSize(ctx context.Context) (size int64, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT coalesce(max(seq) + 1, 0) FROM audit_records`).Scan(&size)
	return size, err
}

// auditIdentity has the audit log's own memos. No store can have it.
const auditIdentity = "audit log"

const (
	saltName  = "salt"
	indexName = "index"
)

func (t Tx) auditMemo(ctx context.Context, name string) (value []byte, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT value FROM memos WHERE identity = $1 AND name = $2`, auditIdentity, []byte(name)).Scan(&value)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return value, err
}

func (t Tx) addAuditMemo(ctx context.Context, name string, value []byte) error {
	return t.exec(ctx, `INSERT INTO memos (identity, name, value) VALUES ($1, $2, $3)`, auditIdentity, []byte(name), value)
}

// Salt returns the secret under which names are digested, or nothing if there is none yet.
func (t Tx) Salt(ctx context.Context) ([]byte, error) { return t.auditMemo(ctx, saltName) }

// SaveSalt keeps the state's first and only salt.
func (t Tx) SaveSalt(ctx context.Context, salt []byte) error {
	return t.addAuditMemo(ctx, saltName, salt)
}

// AuditIndex returns the signed index of the log, or nothing if there is none.
func (t Tx) AuditIndex(ctx context.Context) ([]byte, error) { return t.auditMemo(ctx, indexName) }

// SaveAuditIndex replaces the index.
func (t Tx) SaveAuditIndex(ctx context.Context, index []byte) error {
	if err := t.exec(ctx, `DELETE FROM memos WHERE identity = $1 AND name = $2`, auditIdentity, []byte(indexName)); err != nil {
		return err
	}
	return t.addAuditMemo(ctx, indexName, index)
}

// sealedIdentity has the memos that the audit log's key signs.
const sealedIdentity = auditIdentity + ", sealed"

// SealedMemos returns those whose names start with prefix. Only package audit can tell whether they are signed.
func (t Tx) SealedMemos(ctx context.Context, prefix string) (map[string]string, error) {
	return t.loadMemos(ctx, sealedIdentity, prefix)
}

// SaveSealedMemo replaces one of them. An empty value removes it.
func (t Tx) SaveSealedMemo(ctx context.Context, name, value string) error {
	return t.saveMemo(ctx, sealedIdentity, name, value)
}
