// Package catalog reads and edits a DuckLake's catalog tables, in all four databases and all formats from 0.1 to 1.0.
// It probes for tables and columns, and never migrates.
package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// knownFormats are the labels whose meaning we know well enough to write.
var knownFormats = []string{"0.1", "0.2", "0.3-dev1", "0.3", "0.4-dev1", "0.4", "1.0"}

// Catalog is an open catalog.
type Catalog struct {
	Address sqldb.Address
	// Schema holds the catalog's tables. SQLite has none.
	Schema string
	// Format is the lake's version label.
	Format string

	db    *sqldb.DB
	write bool
	// columns has every table whose name starts with ducklake_, by the rest of its name.
	columns map[string][]string
	// pages is set by MapPages and MapQueue.
	pages map[mappedColumn]pageMap
}

// Open opens a catalog that exists. schema may be empty.
func Open(ctx context.Context, address sqldb.Address, schema string, write bool) (*Catalog, error) {
	c := &Catalog{Address: address, Schema: schema, write: write, pages: map[mappedColumn]pageMap{}}
	if address.File != "" {
		// DuckDB would make an empty database of a misspelt name.
		info, err := address.Stat()
		if err != nil {
			return nil, fmt.Errorf("open the catalog: %w", err)
		}
		if info.Size() == 0 || info.IsDir() {
			return nil, fmt.Errorf("%s is empty or a folder, not a catalog", address.File)
		}
	}
	if err := c.connect(ctx); err != nil {
		return nil, err
	}
	if err := c.probe(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("catalog %s: %w", address, err), c.Close())
	}
	return c, nil
}

func (c *Catalog) connect(ctx context.Context) error {
	db, err := c.Address.Open(ctx, c.write)
	if err == nil {
		c.db = db
	}
	return err
}

// Close closes the catalog.
func (c *Catalog) Close() error { return c.db.Close() }

// Lend lets go of the catalog while another program works on it.
func (c *Catalog) Lend(ctx context.Context, work func() error) error {
	if err := c.Close(); err != nil {
		return err
	}
	workErr := work()
	if err := c.connect(ctx); err != nil {
		return errors.Join(workErr, err)
	}
	return errors.Join(workErr, c.readColumns(ctx))
}

// Now reads a server's clock, and is zero for a file.
func (c *Catalog) Now(ctx context.Context) (time.Time, error) { return c.db.Now(ctx) }

// HasKnownFormat is false for a lake that keeptil may only read.
func (c *Catalog) HasKnownFormat() bool { return slices.Contains(knownFormats, c.Format) }

// CheckFormat fails for a lake that keeptil may only read.
func (c *Catalog) CheckFormat() error {
	if !c.HasKnownFormat() {
		return fmt.Errorf("the lake has format %q, and keeptil only changes the formats that it knows (%s)", c.Format, strings.Join(knownFormats, ", "))
	}
	return nil
}

// Tx is one transaction on the catalog.
type Tx struct {
	*Catalog
	q sqldb.Querier
	// postgres is the connection of a read from PostgreSQL.
	postgres *sql.Conn
}

// Read runs work on one consistent view of the catalog.
func (c *Catalog) Read(ctx context.Context, work func(Tx) error) error {
	if c.Address.Dialect == sqldb.Postgres {
		return c.readOnPostgres(ctx, work)
	}
	return c.db.InSnapshot(ctx, func(tx *sql.Tx) error { return work(Tx{Catalog: c, q: tx}) })
}

// Get reads one value in a transaction of its own.
func Get[T any](ctx context.Context, c *Catalog, read func(Tx, context.Context) (T, error)) (value T, err error) {
	err = c.Read(ctx, func(tx Tx) error {
		value, err = read(tx, ctx)
		return err
	})
	return value, err
}

// Write runs work as the only keeptil that is changing the catalog. The lake's own writers do not wait for it.
func (c *Catalog) Write(ctx context.Context, work func(Tx) error) error {
	if err := c.CheckFormat(); err != nil {
		return err
	}
	var options *sql.TxOptions
	var first []string
	// The deletion queue has no key, so two expiries at once would queue a file twice.
	turn := "SELECT 1 FROM " + c.table("metadata") + " WHERE " + c.quote("key") + " = 'version' FOR UPDATE"
	switch c.Address.Dialect {
	case sqldb.Postgres:
		options, first = &sql.TxOptions{Isolation: sql.LevelReadCommitted}, []string{"SET LOCAL lock_timeout = '10s'", "SET LOCAL jit = off", turn}
	case sqldb.MySQL:
		options, first = &sql.TxOptions{Isolation: sql.LevelReadCommitted}, []string{turn}
	case sqldb.SQLite, sqldb.DuckDB: // the file's own lock does it
	}
	return sqldb.Contended(c.db.InTx(ctx, options, func(tx *sql.Tx) error {
		t := Tx{Catalog: c, q: tx}
		if err := sqldb.ExecAll(ctx, t.q, first...); err != nil {
			return err
		}
		return work(t)
	}))
}

func (c *Catalog) args() *sqldb.Args { return &sqldb.Args{Dialect: c.Address.Dialect} }

func (c *Catalog) quote(name string) string { return c.Address.Dialect.Quote(name) }

// table gives the SQL name of ducklake_<name>.
func (c *Catalog) table(name string) string {
	return c.Address.Dialect.Qualify(c.Schema, tablePrefix+name)
}
