package sql

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

var method = retention.Method{
	How:         "read the key and the time of every row",
	NotObserved: []string{"replicas and backups", "the server's logs of changes", "the bytes of deleted rows, until the database uses their room again"},
}

func (s *store) Inspect(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (retention.Method, error) {
	if s.misfit != nil {
		return method, s.misfit
	}
	if query.Name != "" && !rowName.MatchString(query.Name) {
		return method, retention.Usagef("a row's name is SCHEMA.TABLE/KEY, such as %s.logins/42", s.catalog.Schema)
	}
	for _, t := range s.catalog.Tables {
		keys, concerned := s.narrow(run, query, t)
		if !concerned {
			continue
		}
		err := s.db.Walk(ctx, t, s.fields(t), keys, func(rows []*sqlrows.Node) error {
			return s.db.View(ctx, func(tx sqlrows.Tx) error { return s.view(tx, run, s.fields, rows...).inspect(ctx, rows, found) })
		})
		if err != nil {
			return method, err
		}
	}
	return method, nil
}

// narrow says whether a query can concern a table, and gives the keys if it concerns only some rows.
func (s *store) narrow(run retention.Run, query retention.Query, t *sqlrows.Relation) (keys []string, concerned bool) {
	switch {
	case query.Name != "":
		key, found := cutPrefixFold(query.Name, t.Prefix())
		return []string{key}, found
	case query.ForHolds():
		return s.heldKeys(query.Holds, t), s.mayHold(query.Holds, t)
	case query.Deadline == nil || len(run.Restored) > 0:
		return nil, true
	case query.Deadline.From == retention.FromDeleted: // a row that is there has not been deleted
		return nil, false
	}
	r := s.rule(query.Deadline.Rule)
	return nil, r == nil || slices.Contains(r.tables, t)
}

// inspect reports each row under every rule that has it, or has a row that it goes with.
func (v view) inspect(ctx context.Context, rows []*sqlrows.Node, found func(retention.Finding)) error {
	if err := v.ReadAncestors(ctx, rows, v.links); err != nil {
		return err
	}
	verdicts := map[*rule]map[*sqlrows.Node]verdict{}
	for _, r := range v.rules {
		var owners []*sqlrows.Node
		for _, n := range rows {
			owners = append(owners, v.owners(r, n)...)
		}
		var err error
		verdicts[r], err = v.judge(ctx, r, sqlrows.Distinct(owners))
		if err != nil {
			return err
		}
	}
	for _, n := range rows {
		for _, f := range v.findings(n, verdicts) {
			found(f)
		}
	}
	return nil
}

// findings start with the one that counts for the row. The columns that a rule clears are a part, which also goes when the row does.
func (v view) findings(n *sqlrows.Node, verdicts map[*rule]map[*sqlrows.Node]verdict) []retention.Finding {
	var whole, parts []retention.Finding
	for _, r := range v.rules {
		for _, owner := range v.owners(r, n) {
			if r.clear == nil {
				whole = append(whole, verdicts[r][owner].Finding)
			} else {
				parts = append(parts, verdicts[r][owner].Finding)
			}
		}
	}
	if whole == nil {
		whole = []retention.Finding{{Standing: retention.Live, Current: true}}
	} else {
		storekit.KeepBySoonest(whole, v.run.Now)
		whole = slices.CompactFunc(whole, func(a, b retention.Finding) bool { return a.Rules[0] == b.Rules[0] })
		for i := range parts {
			pair := []retention.Finding{parts[i], whole[0]}
			storekit.KeepBySoonest(pair, v.run.Now)
			parts[i] = pair[0]
		}
	}
	findings, names := append(whole, parts...), v.names(n)
	for i := range findings {
		findings[i].Names = names
		findings[i].Part = i > 0
	}
	// A restored row is the copy of one that was deleted, and that rule's obligations still bind it.
	for _, id := range v.restoredAs(n) {
		by := v.run.ArchivedBy[id]
		if v.rule(by) == nil {
			continue
		}
		i := max(slices.IndexFunc(findings, func(f retention.Finding) bool { return f.Under(by) }), 0)
		findings[i].Rules = storekit.Union(findings[i].Rules, by)
		findings[i].Current = false
		findings[i].Times.Deleted = v.run.FirstDeleted[id]
	}
	return findings
}

// trace finds a row in a batch by its name, under the row that it went with, or in a span of which every key was planned.
func (s *store) trace(_ context.Context, _ retention.Run, name string, archived []retention.Record) (retention.Selector, error) {
	return func(_ string, batch retention.Batch) retention.Batch {
		key, inTable := strings.CutPrefix(name, batch.Scope+"/")
		return batch.Keep(func(item retention.Item) bool {
			if string(item.ID) == name || slices.ContainsFunc(archived, func(r retention.Record) bool { return r.Parent == item.ID }) {
				return true
			}
			var data itemData
			return inTable && item.Count > 1 && json.Unmarshal(item.Data, &data) == nil && data.Span != nil && data.Span.SurelyHas(key, item.Count)
		})
	}, nil
}
