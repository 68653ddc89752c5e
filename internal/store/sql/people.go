package sql

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// parentRow is the identifier by which archived children are found once their parent is gone. Its values are rows' names.
const parentRow = retention.OwnIdentifier + "row"

// personalKeys is a `personal` entry as it is written.
type personalKeys struct {
	Table sqlrows.TableName `json:"table" policy:"required"`
	personal.Fields
}

// personalEntry is one with its names looked up in the database.
type personalEntry struct {
	personal.Fields
	table *sqlrows.Relation
	clear []*sqlrows.Field
	// columns are those of find and learn, by the names that the policy gives them.
	columns map[string]column
	// uncleared is the slot that says whether a row has anything left to clear.
	uncleared int
}

// column is a field, and its slot among the Values of a row.
type column struct {
	*sqlrows.Field
	slot int
}

// bindPersonal adds the entry's columns to those that are read of each of its table's rows.
func (s *store) bindPersonal(keys personalKeys) error {
	tables, err := s.find([]sqlrows.TableName{keys.Table})
	if err != nil {
		return err
	}
	e := &personalEntry{Fields: keys.Fields, table: tables[0], columns: map[string]column{}}
	for _, name := range slices.Concat(slices.Collect(maps.Values(e.Find)), slices.Collect(maps.Values(e.Learn))) {
		f, err := e.table.Field(name)
		if err != nil {
			return err
		}
		e.columns[name] = column{f, s.addFields(e.table, f)}
	}
	e.clear, err = e.table.Clearable(e.Clear)
	if err != nil {
		return err
	}
	if e.clear != nil {
		e.uncleared = s.addFields(e.table, sqlrows.Test(e.table.AnySet(e.clear)))
	}
	s.entries[e.table] = append(s.entries[e.table], e)
	return nil
}

func (e *personalEntry) read(people retention.People, n *sqlrows.Node) retention.Whose {
	return e.Read(people, func(name string) []string { return n.Values[e.columns[name].slot].Texts(e.columns[name].IsList()) })
}

// personNames are those by which holds on people reach a row through its own columns.
func (v view) personNames(n *sqlrows.Node, at time.Time) (names retention.Names) {
	if v.run.HeldPeople.Len() == 0 {
		return nil
	}
	for _, e := range v.entries[n.Table] {
		names = append(names, retention.PersonNames(e.read(v.run.HeldPeople, n).By, at)...)
	}
	return names
}

// claim is what the `personal` entries make of a row.
type claim struct {
	retention.Whose
	// deletes is set if any entry that finds the row deletes it. Otherwise clear has the columns that are still to be cleared.
	deletes bool
	clear   []*sqlrows.Field
}

// inherits reports whether a foreign key makes a row its parent's person's. That takes a rule's `children`,
// and a table with no entry, since a row that says whose it is can be someone else's.
func (s *store) inherits(fk *sqlrows.ForeignKey) bool {
	return slices.Contains(s.links, fk) && s.entries[fk.Child] == nil
}

// claim needs the row's ancestors to have been read.
func (v view) claim(people retention.People, n *sqlrows.Node) (c claim) {
	for _, row := range v.Lineage(n, storekit.Filter(v.links, v.inherits)) {
		for _, e := range v.entries[row.Table] {
			whose := e.read(people, row)
			if len(whose.By) == 0 || row != n && e.clear != nil {
				continue
			}
			c.By = append(c.By, whose.By...)
			if row == n {
				c.Learnt = append(c.Learnt, whose.Learnt...)
			}
			if e.clear == nil {
				c.deletes = true
			} else if n.Values[e.uncleared].Int() == 1 {
				c.clear = storekit.Union(c.clear, e.clear...)
			}
		}
	}
	if c.deletes {
		c.clear = nil
	}
	if c.deletes && slices.ContainsFunc(n.Table.Referrers, v.inherits) {
		c.Learnt = append(c.Learnt, retention.Who{Identifier: parentRow, Value: n.Name()})
	}
	return c
}

func personalOf(config retention.Config) *retention.Personal {
	c := config.(*Config)
	keys := personal.ByFields(storekit.Map(c.Personal, func(e personalKeys) personal.Fields { return e.Fields }))
	if keys != nil {
		keys.ReadRecord = c.readRecord
	}
	return keys
}

// readRecord is claim for an archived row. It goes by the policy and the record alone.
func (c *Config) readRecord(people retention.People, record retention.Record) (hit retention.RecordHit, err error) {
	var data archivedRow
	if err := json.Unmarshal(record.Data, &data); err != nil {
		return hit, fmt.Errorf("read an archived row: %w", err)
	}
	var cleared []string
	var deletes, hasEntry bool
	for _, e := range c.Personal {
		if !e.Table.Is(data.Dialect, data.DefaultSchema, data.Schema, data.Table) {
			continue
		}
		hasEntry = true
		whose := e.Read(people, func(name string) []string {
			column := data.column(name)
			return data.Row[column].Texts(slices.Contains(data.Lists, column))
		})
		if len(whose.By) > 0 {
			hit.By = append(hit.By, whose.By...)
			hit.Learnt = append(hit.Learnt, whose.Learnt...)
			deletes = deletes || e.Clear == nil
			cleared = append(cleared, storekit.Map(e.Clear, data.column)...)
		}
	}
	for i := 0; !hasEntry && i < len(data.Parents); i++ {
		hit.By = append(hit.By, people.Having(parentRow, string(data.Parents[i]))...)
		deletes = len(hit.By) > 0
	}
	if deletes && data.HasChildren {
		hit.Learnt = append(hit.Learnt, retention.Who{Identifier: parentRow, Value: string(record.Name)})
	}
	if deletes || len(hit.By) == 0 {
		return hit, nil
	}
	hit.IsClear = !slices.ContainsFunc(cleared, func(column string) bool { return !data.Row[column].IsNull() })
	// A generated column can repeat a cleared one, and a restore works it out anew.
	for _, column := range slices.Concat(cleared, data.Generated) {
		if _, has := data.Row[column]; has {
			data.Row[column] = sqlrows.Value{}
		}
	}
	hit.Cleared = storekit.Encode(data)
	return hit, nil
}

// column gives the row's own spelling of a column that the policy names. It is empty for one that the table did not have then.
func (data archivedRow) column(name string) string {
	return sqlrows.ColumnAmong(data.Dialect, slices.Collect(maps.Keys(data.Row)), name)
}
