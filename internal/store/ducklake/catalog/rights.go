package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Writes are the sorts of change that a run makes to a catalog.
type Writes struct {
	// Notes are keeptil's own rows in ducklake_metadata.
	Notes   bool
	Unqueue bool
	Expire  bool
	// Delete marks rows as deleted, and Rewrite puts files in the place of others. Each adds a snapshot.
	Delete, Rewrite bool
}

// needs gives the rights that the writes take, by table.
func (c *Catalog) needs(writes Writes) map[string][]sqldb.Right {
	needs := map[string][]sqldb.Right{}
	need := func(when bool, right sqldb.Right, tables ...string) {
		for _, table := range tables {
			if when && c.has(table) && !slices.Contains(needs[table], right) {
				needs[table] = append(needs[table], right)
			}
		}
	}
	var inlined []string
	for table := range c.columns {
		if strings.HasPrefix(table, inlinedRows) && table != "inlined_data_tables" {
			inlined = append(inlined, table)
		}
	}
	commits := writes.Delete || writes.Rewrite
	need(writes.Notes, sqldb.Insert, "metadata")
	need(commits, sqldb.Insert, "snapshot", "snapshot_changes", string(DeleteFile))
	need(commits || writes.Expire, sqldb.Insert, queueTable)
	need(writes.Rewrite, sqldb.Insert, perDataFile...)

	need(writes != Writes{} && c.Address.Dialect == sqldb.Postgres, sqldb.Update, "metadata") // for the lock that Write takes
	need(commits, sqldb.Update, string(DataFile), string(DeleteFile))
	need(writes.Delete, sqldb.Update, inlined...)
	need(writes.Rewrite, sqldb.Update, "table_stats", "table_column_stats")

	need(writes.Notes, sqldb.Delete, "metadata")
	need(writes.Unqueue, sqldb.Delete, queueTable)
	need(commits || writes.Expire, sqldb.Delete, string(DeleteFile))
	need(writes.Rewrite || writes.Expire, sqldb.Delete, slices.Concat(perDataFile, inlined, []string{"table_column_stats"})...)
	need(writes.Expire, sqldb.Delete, perTable...)
	need(writes.Expire, sqldb.Delete, "snapshot", "snapshot_changes", "schema", "view", "tag", "macro", "macro_impl", "macro_parameters", "name_mapping")
	return needs
}

// Lack is what the user may not do to some of the catalog's tables.
type Lack struct {
	sqldb.Lack
	Tables []string
}

// Lacks tells what a catalog on a server would refuse, and changes nothing. Tables that lack the same rights are listed together.
func (c *Catalog) Lacks(ctx context.Context, writes Writes) (lacks []Lack, err error) {
	needs := c.needs(writes)
	for _, table := range slices.Sorted(maps.Keys(needs)) {
		lack, err := c.db.Lacks(ctx, c.Schema, tablePrefix+table, needs[table]...)
		at := slices.IndexFunc(lacks, func(other Lack) bool { return slices.Equal(other.Rights, lack.Rights) })
		switch {
		case err != nil:
			return nil, err
		case lack.ReadOnly != "":
			return []Lack{{Lack: lack}}, nil
		case at >= 0:
			lacks[at].Tables = append(lacks[at].Tables, tablePrefix+table)
		case len(lack.Rights) > 0:
			lacks = append(lacks, Lack{lack, []string{tablePrefix + table}})
		}
	}
	return lacks, nil
}

// Undroppable lists the inlined tables of dropped tables that an expiry could not drop. In PostgreSQL that takes their owner or the schema's.
func (t Tx) Undroppable(ctx context.Context) (names []string, err error) {
	if t.Address.Dialect != sqldb.Postgres {
		return nil, nil
	}
	foreign, err := sqldb.Column[string](ctx, t.q, `SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE nspname = $1 AND starts_with(relname, $2) AND NOT (pg_has_role(relowner, 'USAGE') OR pg_has_role(nspowner, 'USAGE'))`, t.Schema, tablePrefix+inlinedRows)
	if err != nil {
		return nil, err
	}
	inlined, err := t.inlinedTables(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := t.Tables(ctx)
	isLive := tables.SeenBy(nil)
	for _, table := range inlined {
		if !isLive[table.tableID] && slices.Contains(foreign, tablePrefix+table.name) {
			names = append(names, tablePrefix+table.name)
		}
	}
	return names, err
}
