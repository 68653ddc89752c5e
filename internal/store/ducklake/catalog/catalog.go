// Package catalog reads and edits a DuckLake's catalog tables, in all four databases and all formats from 0.1 to 1.0.
// It probes for tables and columns, and never migrates.
package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/duckfile"
)

// knownFormats are the labels whose meaning we know well enough to write.
var knownFormats = []string{"0.1", "0.2", "0.3-dev1", "0.3", "0.4-dev1", "0.4", "1.0"}

// Catalog is an open catalog.
type Catalog struct {
	Address Address
	// Schema holds the catalog's tables. SQLite has none.
	Schema string
	// Format is the lake's version label.
	Format string

	db     *sqldb.DB
	closer io.Closer
	write  bool
	// columns has every table whose name starts with ducklake_, by the rest of its name.
	columns map[string][]string
	// pages is set by MapPages and MapQueue.
	pages map[mappedColumn]pageMap
}

// Open opens a catalog that exists. schema may be empty.
func Open(ctx context.Context, address Address, schema string, write bool) (*Catalog, error) {
	c := &Catalog{Address: address, Schema: schema, write: write}
	if address.File != "" {
		// DuckDB would make an empty database of a misspelt name.
		if info, err := os.Stat(address.File); err != nil {
			return nil, fmt.Errorf("open the catalog: %w", err)
		} else if info.Size() == 0 || info.IsDir() {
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
	address := c.Address
	var err error
	switch address.Dialect {
	case sqldb.DuckDB:
		var file *duckfile.File
		file, err = duckfile.Open(ctx, address.File, c.write)
		if err == nil {
			c.db, c.closer = file.DB, file
		}
		return err
	case sqldb.SQLite:
		// Without secure_delete, a dead inlined row would stay readable in the file.
		c.db, err = sqldb.OpenSQLite(ctx, address.File, c.write, "secure_delete(ON)")
	case sqldb.Postgres, sqldb.MySQL:
		c.db, err = sqldb.OpenServer(ctx, address.URL)
	}
	if err == nil {
		c.closer = c.db
	}
	return err
}

// Close closes the catalog.
func (c *Catalog) Close() error {
	closer := c.closer
	c.closer = nil
	if closer == nil {
		return nil
	}
	return closer.Close()
}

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

// CheckFormat fails for a lake that keeptil may only read.
func (c *Catalog) CheckFormat() error {
	if !slices.Contains(knownFormats, c.Format) {
		return fmt.Errorf("the lake has format %q, and keeptil only changes the formats that it knows (%s)", c.Format, strings.Join(knownFormats, ", "))
	}
	return nil
}

// Tx is one transaction on the catalog.
type Tx struct {
	*Catalog
	q sqldb.Querier
}

// Read runs work on one consistent view of the catalog.
func (c *Catalog) Read(ctx context.Context, work func(Tx) error) error {
	var options *sql.TxOptions
	switch c.Address.Dialect {
	case sqldb.Postgres, sqldb.MySQL:
		options = &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead}
	case sqldb.SQLite:
		options = &sql.TxOptions{ReadOnly: true}
	case sqldb.DuckDB: // its driver takes no options
	}
	return c.db.InTx(ctx, options, func(tx *sql.Tx) error { return work(Tx{c, tx}) })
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
		t := Tx{c, tx}
		if err := t.execAll(ctx, first...); err != nil {
			return err
		}
		return work(t)
	}))
}

func (t Tx) execAll(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := t.q.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) args() *sqldb.Args { return &sqldb.Args{Dialect: c.Address.Dialect} }

func (c *Catalog) quote(name string) string { return c.Address.Dialect.Quote(name) }

// table gives the SQL name of ducklake_<name>.
func (c *Catalog) table(name string) string {
	table := c.quote(tablePrefix + name)
	switch c.Address.Dialect {
	case sqldb.SQLite:
		return table
	case sqldb.DuckDB:
		return duckfile.Database + "." + c.quote(c.Schema) + "." + table
	default:
		return c.quote(c.Schema) + "." + table
	}
}
