package sqlrows

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// markerTable has a row for each hold, in a database that has no place of its own for them.
const markerTable = "keeptil_holds"

// markerTables looks in every schema, since two roles can have different search paths.
func (d *DB) markerTables(ctx context.Context) ([]string, error) {
	var schemas []string
	var err error
	switch d.Dialect {
	case sqldb.Postgres:
		schemas, err = d.AllSchemasWith(ctx, markerTable)
	case sqldb.MySQL:
		schemas, err = Column[string](ctx, d, "SELECT table_schema FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = '"+markerTable+"'")
	default:
		schemas, err = d.SchemasWith(ctx, markerTable)
	}
	return storekit.Map(schemas, func(schema string) string { return d.Dialect.Qualify(schema, markerTable) }), err
}

// Markers reads the markers of all holds on the database.
func (d *DB) Markers(ctx context.Context) (markers []retention.Marker, err error) {
	tables, err := d.markerTables(ctx)
	for i := 0; err == nil && i < len(tables); i++ {
		var some []retention.Marker
		some, err = All(ctx, d, func(m *retention.Marker) []any { return []any{&m.ID, &m.Name} }, "SELECT id, name FROM "+tables[i])
		markers = append(markers, some...)
	}
	return markers, err
}

// Mark writes the markers that are missing, and makes their table if there is none.
func (d *DB) Mark(ctx context.Context, run retention.Run, holds retention.Holds) error {
	tables, err := d.markerTables(ctx)
	if err == nil && len(tables) == 0 {
		tables = []string{markerTable}
		err = d.Write(ctx, "CREATE TABLE IF NOT EXISTS "+markerTable+" (id VARCHAR(128) PRIMARY KEY, name TEXT NOT NULL)")
		if IsDenied(err) {
			run.Warnf("no_marker", "Holds will bind only a keeptil that has this state, since this user may not create the table %s. Create it as the permissions page shows.", markerTable)
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("make the table %s: %w", markerTable, err)
	}
	markers, err := d.Markers(ctx)
	if err != nil {
		return err
	}
	marked := storekit.GroupBy(markers, func(m retention.Marker) string { return m.ID })
	var rows [][]any
	for _, hold := range holds.All() {
		if marked[hold.ID] == nil {
			rows = append(rows, []any{hold.ID, hold.Name})
		}
	}
	if len(rows) == 0 {
		return nil
	}
	return d.Transact(ctx, func(tx sqldb.Querier) error {
		return d.Dialect.Insert(ctx, tx, tables[0], []string{"id", "name"}, rows)
	})
}

// Unmark removes the markers of some holds.
func (d *DB) Unmark(ctx context.Context, _ retention.Run, released retention.Holds) error {
	tables, err := d.markerTables(ctx)
	for _, table := range tables {
		for ids := range slices.Chunk(storekit.Map(released.All(), func(h retention.Hold) string { return h.ID }), MaxValues) {
			list, args := d.List(ids...)
			err = errors.Join(err, d.Write(ctx, "DELETE FROM "+table+" WHERE id IN "+list, args...))
		}
	}
	return err
}

// IsDenied reports whether the server refused a statement for want of a privilege.
func IsDenied(err error) bool {
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pg.Code == "42501"
	}
	my, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && my.Number == 1142
}
