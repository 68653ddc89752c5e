package sql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// found is a row of someone who is looked for.
type found struct {
	*sqlrows.Node
	hit retention.Hit
	// clear is nil for a row that is to be deleted, or has been cleared already.
	clear []*sqlrows.Field
	// waitsFor are the rows that refer to it, and must be erased first or with it.
	waitsFor []*found
}

func placeOf(t *sqlrows.Relation) string { return "table " + t.String() }

// search reads the people's rows, and the children that are theirs by a parent.
func (s *store) search(ctx context.Context, run retention.Run, people retention.People, fields func(*sqlrows.Relation) []*sqlrows.Field) (v view, rows []*sqlrows.Node, err error) {
	v = s.view(sqlrows.Tx{}, run, fields)
	if s.misfit != nil {
		return v, nil, s.misfit
	}
	for _, t := range s.catalog.Tables {
		var wanted []sqlrows.Wanted
		for _, e := range s.entries[t] {
			for identifier, name := range e.Find {
				wanted = append(wanted, sqlrows.Wanted{Field: e.columns[name].Field, Texts: people.Values(identifier), AnyCase: people.IgnoresCase(identifier)})
			}
		}
		err := s.db.Search(ctx, t, fields(t), wanted, func(n *sqlrows.Node) {
			if len(v.claim(people, n).By) > 0 && (t.Key == nil || v.Node(t, n.Key) == nil) {
				v.Add(n)
				rows = append(rows, n)
			}
		})
		if err != nil {
			return v, nil, err
		}
	}
	deleted := storekit.Filter(rows, func(n *sqlrows.Node) bool { return v.claim(people, n).deletes })
	err = s.db.View(ctx, func(tx sqlrows.Tx) error {
		v.Tx = tx
		children, err := v.ReadDescendants(ctx, deleted, storekit.Filter(s.links, s.inherits))
		rows = append(rows, children...)
		if err != nil {
			return err
		}
		return v.ReadAncestors(ctx, rows, s.links)
	})
	return v, rows, err
}

// weigh says what keeps each of the people's rows, if these are all that go. Find, the plan and the check before an erasure all go by it.
func (v view) weigh(ctx context.Context, people retention.People, rows []*sqlrows.Node) ([]*found, error) {
	if err := v.ReadAncestors(ctx, rows, v.links); err != nil {
		return nil, err
	}
	var all []*found
	var deleted []*sqlrows.Node
	byNode := map[*sqlrows.Node]*found{}
	for _, n := range rows {
		c := v.claim(people, n)
		if len(c.By) == 0 {
			continue
		}
		byNode[n] = &found{Node: n, hit: v.hit(n, c), clear: c.clear}
		all = append(all, byNode[n])
		if c.deletes && n.Table.Key != nil {
			deleted = append(deleted, n)
		}
	}
	err := v.EachReferrer(ctx, deleted, rows, func(parent *sqlrows.Node, fk *sqlrows.ForeignKey, child *sqlrows.Node) {
		f, referrer := byNode[parent], byNode[child]
		switch {
		case referrer == f:
		case referrer != nil && referrer.letsGo(fk):
			f.waitsFor = append(f.waitsFor, referrer)
		default:
			why := fmt.Sprintf("a row of %s refers to it, which no `personal` entry deletes or clears the reference of", fk.Child)
			f.hit.Keepers = storekit.AddKeepers(f.hit.Keepers, retention.Doubt(why))
		}
	})
	v.keepParents(all)
	return all, err
}

// letsGo reports whether the row, once it is erased, no longer refers to its parent by a foreign key.
func (f *found) letsGo(fk *sqlrows.ForeignKey) bool {
	clears := slices.ContainsFunc(f.clear, func(column *sqlrows.Field) bool { return slices.Contains(fk.ChildColumns, column.Name) })
	return clears || f.clear == nil && f.hit.Standing != retention.Gone
}

// keepParents keeps each row that a kept row refers to, and so on upwards.
func (v view) keepParents(all []*found) {
	parents := map[*found][]*found{}
	reasons := map[*found]retention.Keeper{}
	var kept []*found
	for _, f := range all {
		for _, referrer := range f.waitsFor {
			parents[referrer] = append(parents[referrer], f)
		}
		if hold, held := v.run.Holds.Covering(f.hit.Names...); held {
			reasons[f] = retention.Neighbour(hold.Name, "family of rows")
		} else if len(f.hit.Keepers) > 0 {
			reasons[f] = retention.Doubt(fmt.Sprintf("a row of %s refers to it, and is kept by %s", f.Table, f.hit.Keepers[0]))
		} else {
			continue
		}
		kept = append(kept, f)
	}
	for i := 0; i < len(kept); i++ {
		for _, parent := range parents[kept[i]] {
			if _, isKept := reasons[parent]; !isKept {
				reasons[parent] = reasons[kept[i]]
				parent.hit.Keepers = append(parent.hit.Keepers, reasons[parent])
				kept = append(kept, parent)
			}
		}
	}
}

// hit has what keeps a row by itself.
func (v view) hit(n *sqlrows.Node, c claim) retention.Hit {
	hit := retention.Hit{Finding: retention.Finding{Names: v.names(n), Standing: retention.Live}, Whose: c.Whose, Place: placeOf(n.Table)}
	if !c.deletes && c.clear == nil {
		hit.Standing = retention.Gone
		return hit
	}
	doubt := cmp.Or(sqlrows.ObstacleIn([]*sqlrows.Relation{n.Table}), v.doubt)
	if doubt != "" {
		hit.Keepers = append(hit.Keepers, retention.Doubt(doubt))
	}
	if c.deletes {
		var newest time.Time
		for _, at := range v.timesOf(v.Lineage(n, v.links)...) {
			newest = retention.Latest(newest, at)
		}
		hit.Keepers = storekit.AddKeepers(hit.Keepers, v.minimums(&rule{table: n.Table}, n, newest)...)
	}
	return hit
}

// findAll is search and weigh.
func (s *store) findAll(ctx context.Context, run retention.Run, search retention.Search) (all []*found, err error) {
	fields := s.fields
	if search.WithData {
		fields = s.wholeRow
	}
	v, rows, err := s.search(ctx, run, search.People, fields)
	if err != nil {
		return nil, err
	}
	err = s.db.View(ctx, func(tx sqlrows.Tx) error {
		v.Tx = tx
		all, err = v.weigh(ctx, search.People, rows)
		return err
	})
	return all, err
}

func (s *store) findPeople(ctx context.Context, run retention.Run, search retention.Search, visit func(retention.Hit) error) (retention.Searched, error) {
	searched := retention.Searched{NotObserved: append([]string{"materialized views, and the statistics of the query planner"}, method.NotObserved...)}
	for _, t := range s.catalog.Tables {
		if s.entries[t] != nil || slices.ContainsFunc(t.References, s.inherits) {
			searched.Places = append(searched.Places, placeOf(t))
		}
		if slices.ContainsFunc(s.entries[t], func(e *personalEntry) bool { return e.clear != nil }) {
			searched.Stays = append(searched.Stays, fmt.Sprintf("Cleared rows of %s keep their key and their other columns.", t))
		}
	}
	all, err := s.findAll(ctx, run, search)
	for i := 0; err == nil && i < len(all); i++ {
		if search.WithData {
			all[i].hit.Data = storekit.Encode(rowOf(all[i].Node))
		}
		err = visit(all[i].hit)
	}
	return searched, err
}

// findText reads every column of every table.
func (s *store) findText(ctx context.Context, _ retention.Run, people retention.People, visit func(retention.Mention)) (retention.Method, error) {
	how := retention.Method{How: "read every column of every table", NotObserved: []string{"materialized views"}}
	for _, t := range s.catalog.Tables {
		counts := make([]int64, len(t.Fields))
		err := s.db.EachWholeRow(ctx, t, func(row []sqlrows.Value) {
			for i, value := range row {
				if slices.ContainsFunc(value.Texts(false), func(text string) bool {
					return people.MentionedIn(text) || personal.MentionedInJSON(people, []byte(text))
				}) {
					counts[i]++
				}
			}
		})
		if sqlrows.IsDenied(err) {
			how.NotObserved = append(how.NotObserved, placeOf(t)+", which this user may not read")
		} else if err != nil {
			return how, err
		}
		for i, count := range counts {
			if count > 0 {
				visit(retention.Mention{Place: "column " + t.Fields[i].Name + " of " + placeOf(t), Items: count})
			}
		}
	}
	return how, nil
}
