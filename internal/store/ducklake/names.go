package ducklake

import (
	"context"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// findTable finds TABLE or SCHEMA.TABLE, in any letter case. Without a schema it prefers main, as DuckDB does,
// and else takes the only table of that name. Of several rows that had the name, the latest wins.
func findTable(tables catalog.Tables, schema, name string) (catalog.Table, error) {
	var found catalog.Tables
	var known []string
	for _, table := range tables {
		known = append(known, table.FullName())
		inSchema := schema == "" || strings.EqualFold(table.Schema, schema)
		if inSchema && (strings.EqualFold(table.Name, name) || strings.EqualFold(table.FullName(), name)) {
			found = append(found, table)
		}
	}
	inMain := storekit.Filter(found, func(t catalog.Table) bool { return t.Schema == "main" })
	if len(inMain) > 0 {
		found = inMain
	}
	if len(found) == 0 {
		return catalog.Table{}, retention.Usagef("the lake has no table %q%s", strings.TrimPrefix(schema+"."+name, "."), retention.Suggest(name, known))
	}
	latest := found[len(found)-1]
	if found[0].Schema != latest.Schema {
		return latest, retention.Usagef("%q could be %s or %s; give its schema", name, found[0].FullName(), latest.FullName())
	}
	return latest, nil
}

// scopeOf finds the table or the schema that was named. With neither, it is the whole lake.
func (l *Lake) scopeOf(ctx context.Context, schema, table string) (catalog.Scope, error) {
	if table != "" {
		tables, err := catalog.Get(ctx, l.catalog, catalog.Tx.Tables)
		if err != nil {
			return catalog.Scope{}, err
		}
		found, err := findTable(tables.Live(), schema, table)
		return catalog.Scope{Kind: "table", ID: found.ID}, err
	}
	if schema == "" {
		return catalog.Scope{}, nil
	}
	schemas, err := catalog.Get(ctx, l.catalog, catalog.Tx.Schemas)
	var known []string
	for _, s := range schemas {
		if s.End != catalog.Current {
			continue
		}
		known = append(known, s.Name)
		if strings.EqualFold(s.Name, schema) {
			return catalog.Scope{Kind: "schema", ID: s.ID}, err
		}
	}
	if err == nil {
		err = retention.Usagef("the lake has no schema %q%s", schema, retention.Suggest(schema, known))
	}
	return catalog.Scope{}, err
}

// CheckNames reports a schema or table that the lake does not have.
func (l *Lake) CheckNames(ctx context.Context, schema, table string) error {
	_, err := l.scopeOf(ctx, schema, table)
	return err
}

func (l *Lake) chooseTables(ctx context.Context, schema, table string) (func(catalog.Table) bool, error) {
	scope, err := l.scopeOf(ctx, schema, table)
	return func(t catalog.Table) bool {
		return slices.Contains([]catalog.Scope{{}, {Kind: "table", ID: t.ID}, {Kind: "schema", ID: t.SchemaID}}, scope)
	}, err
}
