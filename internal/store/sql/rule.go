package sql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// rule is a rule with its names looked up in the database.
type rule struct {
	ruleKeys
	table *sqlrows.Relation
	time  sqlrows.TimeColumn
	clear []*sqlrows.Field
	// tables are its own and its children, and links are the foreign keys by which rows of those go with its rows.
	tables []*sqlrows.Relation
	links  []*sqlrows.ForeignKey
	// selects is the condition that a row is the rule's, whatever its age.
	selects string
	// obstacle says why it can act on no row.
	obstacle    string
	partitioned bool
	// slot is where the Values of a row have its time, and then whether the rule selects it.
	slot int
}

func (r *rule) timeOf(n *sqlrows.Node) time.Time { return r.time.Read(n.Values[r.slot]) }

func (r *rule) has(n *sqlrows.Node) bool { return n.Table == r.table && n.Values[r.slot+1].Int() == 1 }

func (r *rule) cutoff(run retention.Run) time.Time { return r.OlderThan.Before(run.Now) }

// bind looks a rule up, after those before it.
func (s *store) bind(ctx context.Context, keys ruleKeys) (r *rule, err error) {
	r = &rule{ruleKeys: keys}
	r.tables, err = s.find(append([]sqlrows.TableName{keys.Table}, keys.Children...))
	if err != nil {
		return nil, err
	}
	r.table = r.tables[0]
	r.links, err = sqlrows.Links(r.table, r.tables[1:])
	if err != nil {
		return nil, err
	}
	r.time, err = r.table.TimeColumn(keys.Time)
	if err != nil {
		return nil, err
	}
	r.clear, err = r.table.Clearable(keys.Clear)
	if err != nil {
		return nil, err
	}
	r.selects, err = s.selection(r)
	if err != nil {
		return nil, err
	}
	r.obstacle = sqlrows.ObstacleIn(r.tables)
	return r, s.db.View(ctx, func(tx sqlrows.Tx) error {
		if _, err := tx.First(ctx, r.table, []*sqlrows.Field{sqlrows.Test(r.selects)}, sqlrows.Literal("1 = 0")); err != nil {
			return err
		}
		partitions, err := tx.PartitionsBefore(ctx, r.time, retention.StillCurrent)
		r.partitioned = len(partitions) > 0 && r.clear == nil && r.obstacle == ""
		return err
	})
}

func (s *store) find(names []sqlrows.TableName) (tables []*sqlrows.Relation, err error) {
	for _, name := range names {
		t, err := s.catalog.Find(name)
		if err != nil {
			return nil, err
		}
		if isLakeMetadata(t) {
			return nil, fmt.Errorf("%s is part of a DuckLake's catalog, which `kind: ducklake` looks after", t)
		}
		tables = append(tables, t)
	}
	return tables, nil
}

func isLakeMetadata(t *sqlrows.Relation) bool { return strings.HasPrefix(t.Name, "ducklake_") }

// selection leaves to earlier rules the rows that they delete. A rule that clears has any row with something left to clear.
func (s *store) selection(r *rule) (string, error) {
	condition, err := sqlrows.Enclose(r.table.Dialect, cmp.Or(r.Where, sqlrows.Always))
	if err != nil {
		return "", fmt.Errorf("where %w", err)
	}
	if r.clear != nil {
		return condition + " AND " + r.table.AnySet(r.clear), nil
	}
	for _, earlier := range s.rulesOn(r.table) {
		if earlier.clear != nil {
			continue
		}
		if earlier.Where == "" {
			return "", errShadowed(earlier.Name)
		}
		condition += " AND (" + earlier.selects + ") IS NOT TRUE"
	}
	return condition, nil
}

func (s *store) rulesOn(t *sqlrows.Relation) []*rule {
	return storekit.Filter(s.rules, func(r *rule) bool { return r.table == t })
}

// fields are what a decision needs of a row.
func (s *store) fields(t *sqlrows.Relation) []*sqlrows.Field { return s.read[t] }

// addFields returns the slot of the first one among the Values of a row.
func (s *store) addFields(t *sqlrows.Relation, fields ...*sqlrows.Field) int {
	s.read[t] = append(s.read[t], fields...)
	return len(s.read[t]) - len(fields)
}

// wholeRow is fields, followed by every column.
func (s *store) wholeRow(t *sqlrows.Relation) []*sqlrows.Field {
	return slices.Concat(s.fields(t), t.Fields)
}

func (r *rule) lines() []retention.Rule {
	summary := fmt.Sprintf("rows of %s whose %s is older than %s", r.table, r.Time.Column, r.OlderThan)
	if r.Where != "" {
		summary += ", where " + r.Where
	}
	if r.Children != nil {
		summary += ", with their rows in " + strings.Join(storekit.Map(r.tables[1:], (*sqlrows.Relation).String), ", ")
	}
	if r.clear != nil {
		summary = "clears " + strings.Join(r.Clear, ", ") + " in " + summary
	}
	lines := []retention.Rule{{Name: r.Name, Action: retention.Delete, Summary: summary, Limits: r.Limits, Archive: r.archive}}
	if r.partitioned {
		summary = fmt.Sprintf("partitions of %s that end more than %s ago, once they are empty", r.table, r.OlderThan)
		lines = append(lines, retention.Rule{Name: r.Name + partitionsSuffix, Action: retention.Delete, Summary: summary, Harmless: true})
	}
	return lines
}
