package sqlrows

import (
	"context"
	"errors"
	"fmt"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Horizon is PostgreSQL's oldest transaction that may still be running. A read that starts later sees all that earlier ones wrote.
// So a row whose last writer is before the horizon is still as such a read found it.
func (d *DB) Horizon(ctx context.Context) (horizon int64, err error) {
	err = d.QueryRowContext(ctx, "SELECT txid_snapshot_xmin(txid_current_snapshot()) % 4294967296").Scan(&horizon)
	return horizon, err
}

// writtenBefore is the condition that a row's last writer is before a transaction. A row that is over 2^31 transactions old can fail it too.
func writtenBefore(horizon int64) string {
	return fmt.Sprintf("age(xmin) > (SELECT age('%d'::xid))", horizon)
}

// ErrChanged says that some row is gone, or may not be as it was read.
var ErrChanged = errors.New("a row has changed")

// DeleteUnchanged removes all the rows with the ids in one transaction, if they meet a condition and were last written before a Horizon.
// Otherwise it removes none, and its error is ErrChanged. Give it at most RangeSize ids. An error of beforeCommit rolls everything back.
//
// sure says that nothing in the table can fake a delete or put a row back, so that the rows need no look.
func (t Table) DeleteUnchanged(ctx context.Context, ids IDs, condition string, horizon int64, beforeCommit func(tx sqldb.Querier) error) (sure bool, err error) {
	err = t.Transact(ctx, func(q sqldb.Querier) error {
		tx := Tx{Querier: q, Dialect: t.Dialect}
		if err := tx.readByPages(ctx); err != nil {
			return err
		}
		deleted, err := tx.affect(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s AND (%s) AND %s", t.quotedName(), t.having(ids), condition, writtenBefore(horizon)))
		if err != nil {
			return err
		}
		if deleted != int64(len(ids)) {
			return ErrChanged
		}
		// The delete's lock keeps the answer true until the commit.
		const isPlain = "SELECT relkind = 'r' AND NOT (relhassubclass OR relhasrules OR relhastriggers) FROM pg_class WHERE oid = $1::text::regclass"
		if err := tx.QueryRowContext(ctx, isPlain, t.quotedName()).Scan(&sure); err != nil {
			return err
		}
		return beforeCommit(tx)
	})
	if err != nil {
		return false, fmt.Errorf("delete from %s: %w", t.Name, err)
	}
	return sure, nil
}

// having is PostgreSQL's quickest condition for some ids. Where they lie close together, one pass over
// their range with a bit for each id costs less than a search of the index for each.
func (t Table) having(ids IDs) string {
	const sparse = 8
	first, last := ids[0], ids[len(ids)-1]
	if first < 0 || last-first > sparse*int64(len(ids)) {
		return t.Among(ids)
	}
	bits := make([]byte, (last-first)/8+1)
	for _, id := range ids {
		bits[(id-first)/8] |= 1 << ((id - first) % 8)
	}
	// The server may test the conditions in any order, and get_bit fails outside the range.
	inRange := fmt.Sprintf("%s BETWEEN %d AND %d", t.quotedKey(), first, last)
	return fmt.Sprintf("%s AND CASE WHEN %[1]s THEN get_bit(decode('%x', 'hex'), (%s - %d)::int) = 1 END", inRange, bits, t.quotedKey(), first)
}
