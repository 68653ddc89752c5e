package ducklake

import (
	"context"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// nameRecords gives an archived row every name that its table has had, as the table's live rows have.
// The row stood in the lake from its own time until it was archived, so a hold on any moment of that keeps it.
func (l *Lake) nameRecords(ctx context.Context, _ retention.Run, _ retention.Holds, _ retention.RecordWalk) (retention.RecordNamer, error) {
	tables, err := catalog.Get(ctx, l.catalog, catalog.Tx.Tables)
	if err != nil {
		return nil, err
	}
	byID := namesOfTables(tables)
	byUUID := map[string]retention.Names{}
	for _, table := range tables {
		byUUID[table.UUID] = byID[table.ID]
	}
	return func(record retention.Record) retention.Names {
		uuid, _, _ := strings.Cut(string(record.ID), "/")
		names := append(retention.Names{{Text: string(record.Name), IgnoreCase: true}}, byUUID[uuid]...)
		for i := range names {
			names[i].Time = record.Time
			names[i].Until = record.ArchivedAt
		}
		return names
	}, nil
}
