package sqlrows

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Table is a table whose primary key is one column of integers.
type Table struct {
	*DB
	Name string
	Key  string
}

func (t Table) quotedName() string { return t.Dialect.Quote(t.Name) }
func (t Table) quotedKey() string  { return t.Dialect.Quote(t.Key) }

// Among is the condition that a row has one of some ids.
func (t Table) Among(ids IDs) string {
	if t.Dialect != sqldb.Postgres {
		return t.Dialect.Among(t.quotedKey(), ids)
	}
	// The subquery keeps the planner from making an estimate for each id.
	return fmt.Sprintf("%s = ANY((SELECT '{%s}'::bigint[])::bigint[])", t.quotedKey(), sqldb.IDList(ids))
}

// Remaining returns those of some ids that are still in the table, as a connection or a transaction sees it.
func (t Table) Remaining(ctx context.Context, q sqldb.Querier, ids IDs) (IDs, error) {
	key := t.quotedKey()
	return sqldb.Column[int64](ctx, q, fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %[1]s", key, t.quotedName(), t.Dialect.Among(key, ids)))
}

// Delete removes, in one transaction, the rows that have one of the ids and meet a condition. Give it at most RangeSize ids.
// The condition repeats why the rows are due, and so spares one that has changed since it was checked.
//
// beforeCommit gets the ids that are still there. It can delete what refers to the others, and its error rolls everything back.
func (t Table) Delete(ctx context.Context, ids IDs, condition string, beforeCommit func(tx sqldb.Querier, remaining IDs) error) error {
	target := "FROM " + t.quotedName()
	if t.Dialect == sqldb.MySQL {
		// Any other index would lock rows that are not ours, and the gap where the application inserts.
		target = t.quotedName() + " " + target + " FORCE INDEX (PRIMARY)"
	}
	err := t.Transact(ctx, func(tx sqldb.Querier) error {
		result, err := tx.ExecContext(ctx, fmt.Sprintf("DELETE %s WHERE %s AND (%s)", target, t.Dialect.Among(t.quotedKey(), ids), condition))
		if err != nil {
			return err
		}
		deleted, err := result.RowsAffected()
		var remaining IDs
		if err == nil && deleted != int64(len(ids)) {
			remaining, err = t.Remaining(ctx, tx, ids)
		}
		if err != nil {
			return err
		}
		return beforeCommit(tx, remaining)
	})
	if err != nil {
		return fmt.Errorf("delete from %s: %w", t.Name, err)
	}
	return nil
}

// DeleteChildren does what ON DELETE CASCADE would: it removes the rows whose column refers to one of the parents.
// It first asks which parents have any, since that is quicker where few do.
func (t Table) DeleteChildren(ctx context.Context, tx sqldb.Querier, column string, parents IDs) error {
	if len(parents) == 0 {
		return nil
	}
	column = t.Dialect.Quote(column)
	referred, err := sqldb.Column[int64](ctx, tx,
		fmt.Sprintf("SELECT DISTINCT %s FROM %s WHERE %[1]s BETWEEN %[3]d AND %d", column, t.quotedName(), parents[0], parents[len(parents)-1]))
	referred = slices.DeleteFunc(referred, func(id int64) bool { return !parents.Has(id) })
	if err != nil || len(referred) == 0 {
		return err
	}
	_, err = tx.ExecContext(ctx, "DELETE FROM "+t.quotedName()+" WHERE "+t.Dialect.Among(column, referred))
	return err
}

// CheckVisible fails where the server may hide rows without an error, so that finding none would prove nothing.
func (t Table) CheckVisible(ctx context.Context) error {
	if t.Dialect != sqldb.Postgres {
		return nil
	}
	var filtered bool
	err := t.QueryRowContext(ctx, "SELECT row_security_active($1::text)", t.quotedName()).Scan(&filtered)
	if err == nil && filtered {
		return fmt.Errorf("row-level security may hide rows of %s from this user; connect as its owner, or as a role with BYPASSRLS", t.Name)
	}
	return err
}
