package catalog

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Find returns, for each lake in a database that exists, the schema to open it with. That is empty where the address says all.
func Find(ctx context.Context, address Address) ([]string, error) {
	c := &Catalog{Address: address}
	if err := c.connect(ctx); err != nil {
		return nil, err
	}
	defer c.Close()
	query := "SELECT table_schema FROM information_schema.tables WHERE table_name = 'ducklake_metadata' ORDER BY 1"
	switch address.Dialect {
	case sqldb.SQLite:
		query = "SELECT '' FROM sqlite_master WHERE name = 'ducklake_metadata'"
	case sqldb.MySQL:
		query = "SELECT '' FROM information_schema.tables WHERE table_name = 'ducklake_metadata' AND table_schema = DATABASE()"
	case sqldb.Postgres, sqldb.DuckDB:
	}
	schemas, err := sqldb.Column[string](ctx, c.db, query)
	if slices.Equal(schemas, []string{"main"}) && address.Dialect == sqldb.DuckDB {
		schemas[0] = ""
	}
	return schemas, err
}
