package ducklake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/storekit"
)

// personalTable is one of the lake's tables, live or dropped, with the entries that name it.
type personalTable struct {
	*purge.Table
	// byNames reads its files that no snapshot has.
	byNames *purge.Table
	entries []PersonalEntry
	// fields has the columns that have had each name in the entries. A dropped table may have none.
	fields map[string]catalog.Columns
}

// name is the table's in the policy.
func (t *personalTable) name() string { return t.entries[0].Table }

func (t *personalTable) id() int64 { return t.Layout.Table.ID }

// sharedStorage lets several tables be read at once.
type sharedStorage struct {
	mutex   sync.Mutex
	storage *storage
}

func (s *sharedStorage) Locate(path catalog.Path) (blob.Place, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.storage.locate(path)
}

func (s *sharedStorage) Bucket(ctx context.Context, place blob.Place) (blob.Bucket, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.storage.Bucket(ctx, place)
}

// isOn reports whether the entry names a table, under one of the names that it has had.
func (e PersonalEntry) isOn(history []catalog.Table) bool {
	return slices.ContainsFunc(history, func(t catalog.Table) bool { return strings.EqualFold(t.FullName(), e.Table) })
}

// personalTables are in the order of their ids.
type personalTables []*personalTable

func (ts personalTables) withID(id int64) *personalTable {
	return storekit.First(ts, func(t *personalTable) bool { return t.id() == id })
}

// readPersonalTables leaves out the entries that do not suit the lake, and says in unfit what is wrong with them.
func (l *Lake) readPersonalTables(ctx context.Context, tx catalog.Tx) (all personalTables, unfit, err error) {
	tables, err := tx.Tables(ctx)
	if err != nil {
		return nil, nil, err
	}
	var entries []PersonalEntry
	for _, entry := range l.config.Personal {
		fault, err := entry.check(ctx, tx, tables)
		if err != nil {
			return nil, nil, err
		}
		if fault == nil {
			entries = append(entries, entry)
		} else {
			unfit = errors.Join(unfit, fmt.Errorf("personal: %w", fault))
		}
	}
	histories := tables.Histories()
	files := &sharedStorage{storage: l.storage}
	for _, table := range lastNames(tables) {
		own := storekit.Filter(entries, func(e PersonalEntry) bool { return e.isOn(histories[table.ID]) })
		if len(own) == 0 {
			continue
		}
		layout, err := tx.Layout(ctx, table)
		if err != nil {
			return nil, nil, err
		}
		all = append(all, newPersonalTable(purge.NewTable(layout, files), own))
	}
	return all, unfit, nil
}

// requirePersonalTables is for work that must know of every entry, as a hold must.
func (l *Lake) requirePersonalTables(ctx context.Context, tx catalog.Tx) (personalTables, error) {
	tables, unfit, err := l.readPersonalTables(ctx, tx)
	return tables, errors.Join(err, unfit)
}

func newPersonalTable(table *purge.Table, entries []PersonalEntry) *personalTable {
	t := &personalTable{Table: table, byNames: table.ByNames(), entries: entries, fields: map[string]catalog.Columns{}}
	lives := table.Columns.Lives()
	for _, entry := range entries {
		for _, field := range entry.All() {
			t.fields[field] = storekit.Map(table.Columns.EverNamed(field), func(id int64) catalog.Column { return lives[id] })
		}
	}
	return t
}

// check compares the entry with the table that had its name last. An older one may lack a column, and has nobody in it then.
func (e PersonalEntry) check(ctx context.Context, tx catalog.Tx, tables catalog.Tables) (fault, err error) {
	named := storekit.Filter(tables, func(t catalog.Table) bool { return e.isOn([]catalog.Table{t}) })
	if len(named) == 0 {
		known := storekit.Map(tables.Live(), catalog.Table.FullName)
		return fmt.Errorf("the lake has no table %q%s", e.Table, retention.Suggest(e.Table, known)), nil
	}
	table := slices.MaxFunc(named, func(a, b catalog.Table) int { return int(a.Begin - b.Begin) })
	columns, err := tx.Columns(ctx, table.ID)
	if err != nil {
		return nil, err
	}
	notNull, err := tx.NotNullColumns(ctx, table.ID)
	if err != nil {
		return nil, err
	}
	for _, field := range e.All() {
		fault := e.checkField(field, columns, notNull)
		if fault != nil {
			return fmt.Errorf("table %s: %w", e.Table, fault), nil
		}
	}
	return nil, nil
}

func (e PersonalEntry) checkField(field string, columns catalog.Columns, notNull []int64) error {
	ids := columns.EverNamed(field)
	if len(ids) == 0 {
		_, err := columns.Find(field)
		return err
	}
	column := columns.Lives()[slices.Max(ids)]
	element := columns.Element(column)
	isCleared := slices.Contains(e.Clear, field)
	switch {
	case isCleared && column.Parent != catalog.NoParent:
		return fmt.Errorf("%q is a member of column %q, and only a whole column can be cleared", field, columns.Outermost(column).Name)
	case isCleared && slices.Contains(notNull, column.ID):
		return fmt.Errorf("column %q is NOT NULL, and so cannot be cleared", field)
	case !e.reads(field):
	case element.IsNested():
		return fmt.Errorf("column %q is a %s; name one of its members, as %s.MEMBER", field, element.Type, field)
	case element.Type == "variant" || element.Type == "geometry":
		return fmt.Errorf("column %q is a %s, whose values keeptil cannot compare", field, element.Type)
	}
	return nil
}

// reads reports whether the entry finds people by a field, or learns from it.
func (e PersonalEntry) reads(field string) bool {
	for _, fields := range []map[string]string{e.Find, e.Learn} {
		for _, other := range fields {
			if other == field {
				return true
			}
		}
	}
	return false
}

// columns lists all that the entries name, each once, and some more.
func (t *personalTable) columns(more catalog.Columns) catalog.Columns {
	all := slices.Clone(more)
	for _, columns := range t.fields {
		all = append(all, columns...)
	}
	slices.SortFunc(all, func(a, b catalog.Column) int { return int(a.ID - b.ID) })
	return slices.CompactFunc(all, func(a, b catalog.Column) bool { return a.ID == b.ID })
}

// cell is what one row has at or below a column.
type cell struct {
	texts []string
	// isDefault is set where the row is older than the column, and so stores nothing of it.
	isDefault bool
}

// cells are by column.
type cells map[int64]cell

// rowChange is what an erasure does to a row.
type rowChange struct {
	deletes bool
	// clears are the columns that still have a value.
	clears []int64
}

func (c rowChange) isEmpty() bool { return !c.deletes && len(c.clears) == 0 }

// read tells whose a row is, and what their erasure does to it.
func (t *personalTable) read(people retention.People, row cells) (whose retention.Whose, change rowChange) {
	values := func(field string) (texts []string) {
		for _, column := range t.fields[field] {
			texts = append(texts, row[column.ID].texts...)
		}
		return texts
	}
	for _, entry := range t.entries {
		found := entry.Read(people, values)
		if len(found.By) == 0 {
			continue
		}
		whose.By = append(whose.By, found.By...)
		whose.Learnt = append(whose.Learnt, found.Learnt...)
		change.deletes = change.deletes || len(entry.Clear) == 0
		for _, field := range entry.Clear {
			for _, column := range t.fields[field].TopLevel() {
				if len(row[column.ID].texts) > 0 && !row[column.ID].isDefault && !slices.Contains(change.clears, column.ID) {
					change.clears = append(change.clears, column.ID)
				}
			}
		}
	}
	return whose, change
}

// readTrace tells whose a value is that is stored apart from its row, as in statistics. valuesOf gives those of a column.
func (t *personalTable) readTrace(people retention.People, valuesOf func(catalog.Column) []string) (by []retention.PersonValue) {
	for _, entry := range t.entries {
		for identifier, field := range entry.Find {
			if !entry.erases(field) {
				continue
			}
			for _, column := range t.fields[field] {
				for _, value := range valuesOf(column) {
					by = append(by, people.Having(identifier, value)...)
				}
			}
		}
	}
	return by
}
