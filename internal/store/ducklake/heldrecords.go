package ducklake

import (
	"context"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// nameRecords gives an archived row every name that its table has had, as the table's live rows have.
// The row stood in the lake from its own time until it was archived, so a hold on any moment of that keeps it.
func (l *Lake) nameRecords(ctx context.Context, run retention.Run, _ retention.Holds, _ retention.RecordWalk) (retention.RecordNamer, error) {
	tables, err := catalog.Get(ctx, l.catalog, catalog.Tx.Tables)
	if err != nil {
		return nil, err
	}
	byID := namesOfTables(tables)
	byUUID := map[string]retention.Names{}
	for _, table := range tables {
		byUUID[table.UUID] = byID[table.ID]
	}
	heldIn, err := l.heldPeopleInRecords(ctx, run, tables)
	if err != nil {
		return nil, err
	}
	return func(record retention.Record) retention.Names {
		uuid, _, _ := strings.Cut(string(record.ID), "/")
		names := append(retention.Names{{Text: string(record.Name), IgnoreCase: true}}, byUUID[uuid]...)
		names = append(names, retention.PersonNames(heldIn(record), record.Time)...)
		for i := range names {
			names[i].Time = record.Time
			names[i].Until = record.ArchivedAt
		}
		return names
	}, nil
}

// storedNames goes by a segment's Scope, which is the name that the table of all its rows had then.
func (l *Lake) storedNames(ctx context.Context, _ retention.Run, name string, _ retention.RecordWalk) (retention.StoredNames, error) {
	tables, err := catalog.Get(ctx, l.catalog, catalog.Tx.Tables)
	names := []string{name}
	for _, ofTable := range namesOfTables(tables) {
		if ofTable.Has(name) {
			names = append(names, storekit.Map(ofTable, func(n retention.Name) string { return n.Text })...)
		}
	}
	return func(scope string) ([]string, bool) {
		stored := tablePrefix + scope
		isOfTable := slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, stored) })
		return nil, scope != "" && !isOfTable
	}, err
}

// heldPeopleInRecords tells which held people an archived row is of. One that cannot be read may be anybody's.
func (l *Lake) heldPeopleInRecords(ctx context.Context, run retention.Run, tables catalog.Tables) (func(retention.Record) []retention.PersonValue, error) {
	if run.HeldPeople.Len() == 0 {
		return func(retention.Record) []retention.PersonValue { return nil }, nil
	}
	personal, err := catalog.Get(ctx, l.catalog, func(tx catalog.Tx, ctx context.Context) (personalTables, error) {
		return l.requirePersonalTables(ctx, tx)
	})
	names := personal.recordNames(tables)
	reader := &recordReader{entries: l.config.Personal}
	var everybody []retention.PersonValue
	for _, person := range run.HeldPeople.All() {
		for _, who := range person.Values {
			everybody = append(everybody, retention.PersonValue{Person: person.ID, Who: who})
		}
	}
	return func(record retention.Record) []retention.PersonValue {
		hit, err := reader.read(run.HeldPeople, record, names)
		if err != nil {
			return everybody
		}
		return hit.By
	}, err
}
