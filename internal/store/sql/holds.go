package sql

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

var rowName = regexp.MustCompile(`(?s)^.+\..+/`)

func cutPrefixFold(text, prefix string) (rest string, found bool) {
	if len(text) < len(prefix) || !strings.EqualFold(text[:len(prefix)], prefix) {
		return "", false
	}
	return text[len(prefix):], true
}

// mayName errs towards yes.
func (s *store) mayName(hold retention.Hold, t *sqlrows.Relation) bool {
	if who, isPerson := hold.Who(); isPerson {
		return slices.ContainsFunc(s.entries[t], func(e *personalEntry) bool { return e.Find[who.Identifier] != "" })
	}
	return storekit.Nested(strings.ToLower(hold.Match.Prefix()), strings.ToLower(t.Prefix()))
}

func (s *store) isChild(t *sqlrows.Relation) bool {
	return slices.ContainsFunc(s.links, func(fk *sqlrows.ForeignKey) bool { return fk.Child == t })
}

// mayHold reports whether a hold could reach a row of the table, by its own name or an ancestor's.
func (s *store) mayHold(holds retention.Holds, t *sqlrows.Relation) bool {
	tables := []*sqlrows.Relation{t}
	for i := 0; i < len(tables); i++ {
		if slices.ContainsFunc(holds.All(), func(h retention.Hold) bool { return s.mayName(h, tables[i]) }) {
			return true
		}
		for _, fk := range s.links {
			if fk.Child == tables[i] {
				tables = storekit.Union(tables, fk.Parent)
			}
		}
	}
	return false
}

// heldKeys is nil unless the holds spell out each of the table's rows that they reach.
func (s *store) heldKeys(holds retention.Holds, t *sqlrows.Relation) (keys []string) {
	for _, hold := range storekit.Filter(holds.All(), func(h retention.Hold) bool { return s.mayName(h, t) }) {
		key, found := cutPrefixFold(hold.Match.Prefix(), t.Prefix())
		if !found || !hold.Match.IsLiteral() || s.isChild(t) {
			return nil
		}
		keys = append(keys, key)
	}
	return keys
}

// checkHold refuses a near miss, since a hold that matches nothing keeps nothing. A table that is gone can still have archived rows.
func (s *store) checkHold(_ context.Context, run retention.Run, hold retention.Hold) error {
	start := hold.Match.Prefix()
	var meant *sqlrows.Relation
	for _, t := range s.catalog.Tables {
		if hold.Match.MayMatchUnder(t.Prefix()) && (!hold.Match.IsLiteral() || len(start) >= len(t.Prefix())) {
			return nil
		}
		written, _, _ := strings.Cut(strings.NewReplacer(`"`, "", "`", "").Replace(start), "/")
		if strings.EqualFold(written, t.String()) || strings.EqualFold(written, t.Name) {
			meant = t
		}
	}
	switch {
	case meant != nil:
		return retention.Usagef("a hold in a sql store names SCHEMA.TABLE/KEY, without quotes; all of that table is %q", retention.EscapeGlob(meant.Prefix())+"*")
	case !rowName.MatchString(start):
		return retention.Usagef("a hold in a sql store names SCHEMA.TABLE/KEY, such as %s.logins/42 or %[1]s.logins/*", s.catalog.Schema)
	}
	run.Warnf("no_table", "%q names no table of this database, so it holds only archived rows. Check the name, and give a partition's rows the name of their table.", hold.Match)
	return nil
}

const tablePin = "table "

// pins remember the table that each hold spells out, for lostTable.
func (s *store) pins(_ context.Context, holds retention.Holds) (map[string][]string, error) {
	pins := map[string][]string{}
	for _, hold := range holds.All() {
		for _, t := range s.catalog.Tables {
			if strings.HasPrefix(hold.Match.Prefix(), t.Prefix()) || hold.Match.Prefix() == t.String() {
				pins[hold.ID] = append(pins[hold.ID], tablePin+t.String())
			}
		}
	}
	return pins, nil
}

// lostTable says if a held table is gone. It may have been renamed, and the hold would then match none of its rows.
func (s *store) lostTable(holds retention.Holds) string {
	present := map[string]bool{}
	for _, hold := range holds.All() {
		for _, pin := range hold.Pins {
			present[pin] = present[pin] || slices.ContainsFunc(s.catalog.Tables, func(t *sqlrows.Relation) bool { return tablePin+t.String() == pin })
			if !present[pin] {
				return fmt.Sprintf("hold %s names %s, which is gone or renamed; hold its rows under the new name, and release the old hold", hold.Name, pin)
			}
		}
	}
	return ""
}

func (s *store) enforce(ctx context.Context, run retention.Run, holds retention.Holds, copies retention.HoldCopies) error {
	err := s.db.Mark(ctx, run, holds)
	for _, t := range s.catalog.Tables {
		if copies != nil && s.mayHold(holds, t) {
			err = errors.Join(err, s.copyHeld(ctx, run, holds, t, copies))
		}
	}
	return errors.Join(err, s.misfit)
}

// copyHeld reads whole only the rows that are held, unless the table has no key to read them again by.
func (s *store) copyHeld(ctx context.Context, run retention.Run, holds retention.Holds, t *sqlrows.Relation, copies retention.HoldCopies) error {
	first := s.fields
	if t.Key == nil {
		first = s.wholeRow
	}
	return s.db.Walk(ctx, t, first(t), s.heldKeys(holds, t), func(rows []*sqlrows.Node) error {
		var v view
		err := s.db.View(ctx, func(tx sqlrows.Tx) error {
			v = s.view(tx, run, first, rows...)
			return v.ReadAncestors(ctx, rows, s.links)
		})
		if err != nil {
			return err
		}
		if t.Key == nil {
			return v.offerHeld(rows, holds, copies)
		}
		held := storekit.Filter(rows, func(n *sqlrows.Node) bool { return holds.Cover(v.names(n)...) })
		keys := storekit.Map(held, func(n *sqlrows.Node) sqlrows.Key { return n.Key })
		return sqlrows.InPieces(keys, func(piece []sqlrows.Key, maxBytes int) error {
			var whole []*sqlrows.Node
			err := s.db.View(ctx, func(tx sqlrows.Tx) (err error) {
				v = s.view(tx, run, s.wholeRow)
				v.MaxBytes = maxBytes
				whole, err = v.Read(ctx, t, piece)
				if err != nil {
					return err
				}
				return v.ReadAncestors(ctx, whole, s.links)
			})
			if err != nil {
				return err
			}
			return v.offerHeld(whole, holds, copies)
		})
	})
}

// offerHeld takes rows that were read whole, with their ancestors.
func (v view) offerHeld(rows []*sqlrows.Node, holds retention.Holds, copies retention.HoldCopies) error {
	for _, n := range rows {
		hold, held := holds.Covering(v.names(n)...)
		if !held {
			continue
		}
		rule, record := v.heldRecord(n)
		if err := copies.Add(rule, hold, record); err != nil {
			return err
		}
	}
	return nil
}

// heldRecord is the record that the first rule to delete the row would write.
func (v view) heldRecord(n *sqlrows.Node) (rule string, _ retention.Record) {
	for _, r := range v.rules {
		owners := v.owners(r, n)
		if r.clear == nil && len(owners) > 0 {
			return r.Name, v.record(n, owners[0], r.timeOf(owners[0]), nil)
		}
	}
	return "", v.record(n, n, append(v.timesOf(n), time.Time{})[0], nil)
}
