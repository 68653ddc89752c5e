package sqlrows

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Partition is a part of a PostgreSQL table that has the rows of one period.
type Partition struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
	// OID tells it from a later table of the same name.
	OID int64 `json:"oid"`
	// From is zero for a period with no start. To is the first time that is not in it.
	From time.Time `json:"-"`
	To   time.Time `json:"-"`
	// Published is set if the database has logical replication, whose subscribers see a DELETE and no DROP.
	Published bool `json:"-"`

	parent, bounds string
}

// A partition that a view or another table's foreign key names cannot be dropped alone.
const partitionsQuery = `SELECT nspname, c.relname, c.oid::bigint, parentrelid::text, pg_get_expr(c.relpartbound, c.oid), EXISTS (SELECT FROM pg_publication)
	FROM pg_partition_tree($1::text::regclass) JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = c.relnamespace
		JOIN pg_class p ON p.oid = parentrelid JOIN pg_partitioned_table ON partrelid = p.oid
		JOIN pg_attribute ON attrelid = p.oid AND attnum = partattrs[0]
	WHERE level > 0 AND c.relkind = 'r' AND partstrat = 'r' AND partnatts = 1 AND attname = $2
		AND pg_has_role(c.relowner, 'USAGE') AND pg_has_role(p.relowner, 'USAGE')
		AND NOT EXISTS (SELECT FROM pg_depend WHERE refobjid = c.oid AND refclassid = 'pg_class'::regclass AND classid = 'pg_rewrite'::regclass)
		AND NOT EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid AND conparentid = 0)
	ORDER BY 1, 2`

var rangeBounds = regexp.MustCompile(`^FOR VALUES FROM \('?([^']*)'?\) TO \('?([^']*)'?\)$`)

// PartitionsBefore lists the partitions by the time column that can hold no row from the cutoff on, and that this role may drop.
func (tx Tx) PartitionsBefore(ctx context.Context, c TimeColumn, cutoff time.Time) (before []Partition, err error) {
	if !c.table.isPartitioned || !c.Comparable() {
		return nil, nil
	}
	all, err := sqldb.All(ctx, tx, func(p *Partition) []any { return []any{&p.Schema, &p.Name, &p.OID, &p.parent, &p.bounds, &p.Published} },
		partitionsQuery, c.table.SQL(), c.Field.Name)
	for _, p := range all {
		bounds := rangeBounds.FindStringSubmatch(p.bounds)
		if bounds == nil { // the default partition
			continue
		}
		p.From = c.Read(Value{textual, bounds[1]})
		p.To = c.Read(Value{textual, bounds[2]})
		if !p.To.IsZero() && !p.To.After(cutoff) {
			before = append(before, p)
		}
	}
	return before, err
}

// DuePartition is a partition all of whose rows are due, if it has any.
type DuePartition struct {
	Partition
	Summary
}

// DuePartitions returns those of PartitionsBefore in which every row has a readable time and meets a condition.
func (d *DB) DuePartitions(ctx context.Context, c TimeColumn, condition string, cutoff time.Time) (due []DuePartition, err error) {
	var old []Partition
	err = d.View(ctx, func(tx Tx) error {
		old, err = tx.PartitionsBefore(ctx, c, cutoff)
		return err
	})
	for i := 0; err == nil && i < len(old); i++ {
		err = d.View(ctx, func(tx Tx) error {
			inside := Literal(old[i].Has(c))
			other, err := tx.First(ctx, c.table, []*Field{c.Field}, inside.And("("+condition+") IS NOT TRUE"))
			if err != nil || other != nil {
				return err
			}
			sum, err := tx.summarize(ctx, c, inside, cutoff)
			if sum.Readable {
				due = append(due, DuePartition{old[i], sum})
			}
			return err
		})
	}
	return due, err
}

func (p Partition) String() string { return p.Schema + "." + p.Name }

// Has is the condition that a row of the partitioned table is in the partition. Its times let the server skip the other partitions.
func (p Partition) Has(c TimeColumn) string {
	column := c.table.Column(c.Field)
	condition := fmt.Sprintf("tableoid = %d AND %s < %s", p.OID, column, c.literal(p.To))
	if !p.From.IsZero() {
		condition += " AND " + column + " >= " + c.literal(p.From)
	}
	return "(" + condition + ")"
}

// Exists reports whether the partition is still there, under any name.
func (tx Tx) Exists(ctx context.Context, p Partition) (exists bool, err error) {
	err = tx.QueryRowContext(ctx, fmt.Sprintf("SELECT EXISTS (SELECT FROM pg_class WHERE oid = %d)", p.OID)).Scan(&exists)
	return exists, err
}

// DropPartition drops one of PartitionsBefore, if it has at most the planned rows and all of them meet a condition.
//
// While its rows are counted, only those who write to it wait. The whole table is locked just for the drop.
func (d *DB) DropPartition(ctx context.Context, c TimeColumn, planned Partition, cutoff time.Time, condition string, most int64) (dropped bool, rows int64, err error) {
	name := d.Dialect.Qualify(planned.Schema, planned.Name)
	err = d.inTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}, false, func(tx Tx) error {
		exists, err := tx.Exists(ctx, planned)
		if err != nil || !exists {
			return err
		}
		if err := sqldb.ExecAll(ctx, tx, "LOCK TABLE "+name+" IN SHARE MODE"); err != nil {
			return err
		}
		same, err := tx.PartitionsBefore(ctx, c, cutoff)
		same = storekit.Filter(same, func(p Partition) bool { return p.OID == planned.OID && p.String() == planned.String() })
		if err != nil || len(same) == 0 {
			return err
		}
		fields := []*Field{{class: integer, expression: "count(*)"}, {class: integer, expression: "count(*) FILTER (WHERE " + condition + ")"}}
		counts, err := tx.First(ctx, c.table, fields, Literal(same[0].Has(c)))
		if err != nil || counts[0] != counts[1] || counts[0].Int() > most {
			return err
		}
		dropped, rows = true, counts[0].Int()
		// A partition of a table that a foreign key leads to must be detached first.
		return sqldb.ExecAll(ctx, tx, "ALTER TABLE "+same[0].parent+" DETACH PARTITION "+name, "DROP TABLE "+name)
	})
	if err != nil {
		return false, 0, fmt.Errorf("drop partition %s: %w", planned, err)
	}
	return dropped, rows, nil
}
