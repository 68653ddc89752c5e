package sql

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// archivedRow is a record's Data.
type archivedRow struct {
	Schema string                   `json:"schema"`
	Table  string                   `json:"table"`
	Row    map[string]sqlrows.Value `json:"row"`
	// Cleared is set where the row stayed, and lost these columns.
	Cleared []string `json:"cleared,omitempty"`
	// Dialect and DefaultSchema say how a policy names the table. Lists are the columns that have elements.
	Dialect       sqldb.Dialect `json:"dialect"`
	DefaultSchema string        `json:"default_schema"`
	Lists         []string      `json:"lists,omitempty"`
	Generated     []string      `json:"generated,omitempty"`
	// Parents are the rows that it went with by some rule's `children`, and HasChildren is set if others can go with it.
	Parents     []retention.ID `json:"parents,omitempty"`
	HasChildren bool           `json:"has_children,omitempty"`
	// Names are all that a hold could reach the row by. They are left out where the record's own name says as much.
	Names []archivedName `json:"names,omitempty"`
}

type archivedName struct {
	Text       retention.ID `json:"text"`
	Time       time.Time    `json:"time,omitzero"`
	IgnoreCase bool         `json:"ignore_case,omitempty"`
}

// columnsOf takes a row that was read with wholeRow.
func columnsOf(n *sqlrows.Node) sqlrows.Key { return n.Values[len(n.Values)-len(n.Table.Fields):] }

func rowOf(n *sqlrows.Node) map[string]sqlrows.Value {
	row := map[string]sqlrows.Value{}
	for i, value := range columnsOf(n) {
		row[n.Table.Fields[i].Name] = value
	}
	return row
}

// version changes when the family does, and byContent also when any of its columns does.
func (d verdict) version(byContent bool) string {
	if len(d.Rows) == 1 && !byContent {
		return ""
	}
	rows := storekit.Map(d.Rows, func(n *sqlrows.Node) string {
		if byContent {
			return n.Table.SQL() + columnsOf(n).ID()
		}
		return n.Table.SQL() + n.Key.ID()
	})
	slices.Sort(rows)
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(strings.Join(rows, "\n"))))
}

// recordID differs between a row and the columns that were cleared from it, so that a restore gets both.
func recordID(n *sqlrows.Node, cleared []*sqlrows.Field) retention.ID {
	id := n.Table.Prefix() + string(storekit.Encode(n.Key))
	if cleared != nil {
		id += "/" + strings.Join(sqlrows.FieldNames(cleared), ",")
	}
	return retention.ID(id)
}

// restoredAs lists the records by which a restore has put back a row, or columns of it.
func (v view) restoredAs(n *sqlrows.Node) (ids []retention.ID) {
	if len(v.run.Restored) == 0 {
		return nil
	}
	ids = append(ids, recordID(n, nil))
	for _, r := range v.rulesOn(n.Table) {
		ids = storekit.Union(ids, recordID(n, r.clear))
	}
	return storekit.Filter(ids, func(id retention.ID) bool { return !v.run.Restored[id].IsZero() })
}

// record is of a row that goes with a root, whose time it has. The root may be the row itself.
func (v view) record(n, root *sqlrows.Node, at time.Time, cleared []*sqlrows.Field) retention.Record {
	record := retention.Record{ID: recordID(n, cleared), Name: retention.ID(n.Name()), Time: at}
	if root != n {
		record.Parent = retention.ID(root.Name())
	}
	t := n.Table
	data := archivedRow{
		Schema: t.Schema, Table: t.Name, Row: rowOf(n), Cleared: sqlrows.FieldNames(cleared), Dialect: t.Dialect, DefaultSchema: v.catalog.Schema,
		Lists:       sqlrows.FieldNames(storekit.Filter(t.Fields, (*sqlrows.Field).IsList)),
		Generated:   sqlrows.FieldNames(storekit.Filter(t.Fields, func(f *sqlrows.Field) bool { return f.Generated })),
		Parents:     storekit.Map(v.Parents(n), func(parent *sqlrows.Node) retention.ID { return retention.ID(parent.Name()) }),
		HasChildren: slices.ContainsFunc(v.links, func(fk *sqlrows.ForeignKey) bool { return fk.Parent == t }),
	}
	v.run.HeldPeople = retention.People{} // a record does not change with the holds
	names := v.names(n)
	if !slices.Equal(names, record.Names()) {
		for _, name := range names {
			data.Names = append(data.Names, archivedName{retention.ID(name.Text), name.Time, name.IgnoreCase})
		}
	}
	record.Data = storekit.Encode(data)
	if n.Table.Key == nil { // only a hold copies such a row
		record.ID += retention.ID(fmt.Sprintf("%.12x", sha256.Sum256(record.Data)))
	}
	return record
}

// namesOf are those that the record has stored.
func namesOf(record retention.Record) retention.Names {
	var data struct{ Names []archivedName }
	_ = json.Unmarshal(record.Data, &data) // the record still has its own names
	names := record.Names()
	for _, name := range data.Names {
		names = append(names, retention.Name{Text: string(name.Text), Time: name.Time, IgnoreCase: name.IgnoreCase})
	}
	return names
}

// nameRecords adds the held people whose row a record is, or went with. Such a parent can be in the archive, or still in its table.
func (s *store) nameRecords(ctx context.Context, run retention.Run, _ retention.Holds, archived retention.RecordWalk) (retention.RecordNamer, error) {
	if run.HeldPeople.Len() == 0 {
		return namesOf, nil
	}
	v, rows, err := s.search(ctx, run, run.HeldPeople, s.fields)
	if err != nil {
		return nil, err
	}
	whose := map[string][]retention.PersonValue{}
	for _, n := range rows {
		whose[n.Name()] = v.claim(run.HeldPeople, n).By
	}
	var unread error
	err = archived(ctx, func(record retention.Record) {
		hit, err := s.readRecord(run.HeldPeople, record)
		unread = cmp.Or(unread, err)
		if len(hit.By) > 0 {
			whose[string(record.Name)] = storekit.Union(whose[string(record.Name)], hit.By...)
		}
	})
	return func(record retention.Record) retention.Names {
		names := namesOf(record)
		for _, name := range names {
			names = append(names, retention.PersonNames(whose[name.Text], name.Time)...)
		}
		return names
	}, errors.Join(err, unread)
}

func (a applier) export(ctx context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	r, planned, _, err := a.open(batch)
	if err != nil {
		return batch, err
	}
	exported := batch.With(nil)
	err = a.db.View(ctx, func(tx sqlrows.Tx) error {
		return sqlrows.InPieces(planned, func(piece []entry, maxBytes int) error {
			v := a.view(tx, a.run, a.wholeRow)
			v.MaxBytes = maxBytes
			return v.recheck(ctx, r, piece, false, func(item retention.Item, d verdict) error {
				item.Version = d.version(true)
				exported.Items = append(exported.Items, item)
				for i := 0; item.Status == retention.Due && i < len(d.Rows); i++ {
					record := v.record(d.Rows[i], d.Rows[0], item.Time, r.clear)
					record.Item = item.ID
					if err := to.Add(record); err != nil {
						return err
					}
				}
				return nil
			})
		})
	})
	return exported, err
}
