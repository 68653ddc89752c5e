package ducklake

import (
	"context"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// Commits lists the snapshots in a span. Given a table, it lists those that made or changed it.
func (l *Lake) Commits(ctx context.Context, span catalog.Span, schema, table string) (commits []catalog.Commit, err error) {
	err = l.catalog.Read(ctx, func(tx catalog.Tx) error {
		wanted := func(catalog.Commit) bool { return true }
		if table != "" {
			tables, err := tx.Tables(ctx)
			if err != nil {
				return err
			}
			found, err := findTable(tables.Live(), schema, table)
			if err != nil { // it may have been dropped or renamed
				found, err = findTable(tables, schema, table)
				if err != nil {
					return err
				}
			}
			wanted = func(c catalog.Commit) bool {
				return c.Changes.Touches(found.ID) || slices.ContainsFunc(tables, func(t catalog.Table) bool { return t.ID == found.ID && t.Begin == c.ID })
			}
		}
		return tx.EachCommit(ctx, span, func(c catalog.Commit) {
			if wanted(c) {
				commits = append(commits, c)
			}
		})
	})
	return commits, err
}

// TableInfo is what a table stores in the newest snapshot.
type TableInfo struct {
	Name            string `json:"table_name"`
	Schema          string `json:"schema_name"`
	SchemaID        int64  `json:"schema_id"`
	ID              int64  `json:"table_id"`
	UUID            string `json:"table_uuid"`
	Files           int64  `json:"file_count"`
	Bytes           int64  `json:"file_size_bytes"`
	DeleteFiles     int64  `json:"delete_file_count"`
	DeleteFileBytes int64  `json:"delete_file_size_bytes"`
}

// TableInfo describes all tables, or those of a schema, or one.
func (l *Lake) TableInfo(ctx context.Context, schema, table string) (infos []TableInfo, err error) {
	chosen, err := l.chooseTables(ctx, schema, table)
	if err != nil {
		return nil, err
	}
	err = l.catalog.Read(ctx, func(tx catalog.Tx) error {
		tables, err := tx.Tables(ctx)
		if err != nil {
			return err
		}
		row := map[int64]int{}
		for _, t := range tables.Live() {
			if chosen(t) {
				row[t.ID] = len(infos)
				infos = append(infos, TableInfo{Name: t.Name, Schema: t.Schema, SchemaID: t.SchemaID, ID: t.ID, UUID: t.UUID})
			}
		}
		return tx.EachFileOf(ctx, tables, nil, func(f catalog.File) error {
			i, shown := row[f.TableID]
			switch {
			case !shown || f.End != catalog.Current:
			case f.Kind == catalog.DataFile:
				infos[i].Files++
				infos[i].Bytes += f.Size
			default:
				infos[i].DeleteFiles++
				infos[i].DeleteFileBytes += f.Size
			}
			return nil
		})
	})
	return infos, err
}

// OptionRow is one of the lake's options.
type OptionRow struct {
	Name  string `json:"option_name"`
	Value string `json:"value"`
	// Scope is GLOBAL, SCHEMA or TABLE, and Entry names the schema or table.
	Scope string  `json:"scope"`
	Entry *string `json:"scope_entry"`
}

// HasOption reports whether the whole lake has a value for an option.
func (l *Lake) HasOption(key string) bool {
	value, _ := l.options.Global(key)
	return value != ""
}

// Options lists the lake's options, hold markers included.
func (l *Lake) Options(ctx context.Context) ([]OptionRow, error) {
	options, err := catalog.Get(ctx, l.catalog, catalog.Tx.Options)
	if err != nil {
		return nil, err
	}
	return l.optionRows(ctx, options...)
}

// OptionRow is how Options would list a setting.
func (l *Lake) OptionRow(ctx context.Context, setting Setting) (OptionRow, error) {
	scope, err := l.scopeOf(ctx, setting.Schema, setting.Table)
	if err != nil {
		return OptionRow{}, err
	}
	rows, err := l.optionRows(ctx, catalog.Option{Key: setting.Key, Value: setting.Value, Scope: scope})
	return rows[0], err
}

func (l *Lake) optionRows(ctx context.Context, options ...catalog.Option) (rows []OptionRow, err error) {
	names := map[catalog.Scope]*string{}
	err = l.catalog.Read(ctx, func(tx catalog.Tx) error {
		schemas, err := tx.Schemas(ctx)
		if err != nil {
			return err
		}
		for _, schema := range schemas {
			names[catalog.Scope{Kind: "schema", ID: schema.ID}] = &schema.Name
		}
		tables, err := tx.Tables(ctx)
		for _, table := range tables {
			names[catalog.Scope{Kind: "table", ID: table.ID}] = new(table.FullName())
		}
		return err
	})
	for _, option := range options {
		row := OptionRow{Name: option.Key, Value: blob.WithoutCredentials(option.Value), Scope: strings.ToUpper(option.Scope.Kind), Entry: names[option.Scope]}
		if row.Scope == "" {
			row.Scope = "GLOBAL"
		}
		rows = append(rows, row)
	}
	return rows, err
}
