package sql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// view is some rows as one transaction sees them, with their relatives.
type view struct {
	*store
	*sqlrows.Graph
	run retention.Run
	// doubt says why no rule can act.
	doubt string
}

func (s *store) view(tx sqlrows.Tx, run retention.Run, fields func(*sqlrows.Relation) []*sqlrows.Field, rows ...*sqlrows.Node) view {
	v := view{store: s, Graph: &sqlrows.Graph{Tx: tx, Fields: fields}, run: run, doubt: s.lostTable(run.Holds)}
	v.Add(rows...)
	return v
}

// verdict is what a rule makes of one of its rows. The plan, the check before a delete and Inspect all go by it.
type verdict struct {
	sqlrows.Family
	retention.Finding
	// heldWith is a hold on another row of the family.
	heldWith string
}

// judge reads the relatives of some of a rule's rows, and gives a verdict for each.
func (v view) judge(ctx context.Context, r *rule, rows []*sqlrows.Node) (map[*sqlrows.Node]verdict, error) {
	cutoff := r.cutoff(v.run)
	expired := storekit.Filter(rows, func(n *sqlrows.Node) bool {
		return r.clear == nil && r.obstacle == "" && !r.timeOf(n).IsZero() && r.timeOf(n).Before(cutoff)
	})
	families, err := v.Families(ctx, expired, r.links)
	if err != nil {
		return nil, err
	}
	verdicts := make(map[*sqlrows.Node]verdict, len(rows))
	for _, n := range rows {
		verdicts[n] = verdict{Family: sqlrows.Family{Rows: []*sqlrows.Node{n}}}
	}
	involved := slices.Clone(rows)
	for _, family := range families {
		verdicts[family.Rows[0]] = verdict{Family: family}
		involved = append(involved, family.Rows[1:]...)
	}
	if err := v.ReadAncestors(ctx, involved, v.links); err != nil {
		return nil, err
	}
	for n, open := range verdicts {
		verdicts[n] = v.verdict(r, open.Family)
	}
	return verdicts, nil
}

// verdict reads nothing.
func (v view) verdict(r *rule, family sqlrows.Family) verdict {
	root := family.Rows[0]
	at := r.timeOf(root)
	d := verdict{Family: family, Finding: retention.Finding{
		Names: v.names(root), Rules: []string{r.Name}, Standing: retention.Live, Current: true, Times: retention.Times{Created: at, LastActivity: at},
	}}
	keep := func(keepers ...retention.Keeper) { d.Keepers = storekit.AddKeepers(d.Keepers, keepers...) }
	switch {
	case root.Values[r.slot].IsNull():
		keep(retention.Keeper{Kind: retention.ByRule, Name: "its null " + r.Time.Column})
		return d
	case at.IsZero():
		keep(retention.Doubt(fmt.Sprintf("its %s is unreadable, or not from 1971 to 9998; check `time.as`", r.Time.Column)))
		return d
	}
	storekit.KeepForWindow(&d.Finding, v.run, "older_than", r.OlderThan, at)
	doubt := cmp.Or(r.obstacle, v.doubt)
	if doubt != "" {
		keep(retention.Doubt(doubt))
	}
	if family.Referrer != nil {
		keep(retention.Keeper{Kind: "foreign key", Name: "from " + family.Referrer.String()})
	}
	rootIsHeld := v.run.Holds.Cover(d.Names...)
	for _, n := range family.Rows {
		keep(v.minimums(r, n, at)...)
		for _, id := range v.restoredAs(n) {
			keep(v.run.Restored.Keepers(id, v.run.Now)...)
		}
		if n == root || rootIsHeld || v.run.Holds.Len() == 0 {
			continue
		}
		if hold, held := v.run.Holds.Covering(v.names(n)...); held {
			d.heldWith = hold.Name
			keep(retention.Neighbour(hold.Name, "family of rows"))
		}
	}
	return d
}

// decide gives the plan's item for a verdict, unless the row is young.
func (v view) decide(d verdict) (_ retention.Item, selected bool) {
	root := d.Rows[0]
	item := retention.Item{ID: retention.ID(d.Names.Own().Text), Time: d.Times.Created, Version: d.version(false), Data: storekit.Encode(itemData{Key: root.Key})}
	if len(d.Rows) > 1 {
		item.Count = int64(len(d.Rows))
	}
	item, selected = storekit.Decide(v.run, d.Finding, item)
	if d.heldWith != "" {
		item = item.Hold(d.heldWith)
	}
	return item, selected
}

// names are a row's own and its ancestors', each with every time that a rule gives that row. A child with none has its ancestors' times.
func (v view) names(n *sqlrows.Node) (names retention.Names) {
	lineage := v.Lineage(n, v.links)
	for _, row := range lineage {
		times := v.timesOf(row)
		if times == nil {
			times = v.timesOf(lineage...)
		}
		if times == nil {
			times = []time.Time{{}}
		}
		for _, at := range times {
			for _, key := range row.Key.Spellings() {
				names = append(names, retention.Name{Text: row.Table.Prefix() + key, Time: at, IgnoreCase: row.Table.IgnoresCase()})
			}
			names = append(names, v.personNames(row, at)...)
		}
	}
	return names
}

func (v view) timesOf(rows ...*sqlrows.Node) (times []time.Time) {
	for _, r := range v.rules {
		for _, n := range rows {
			if r.table == n.Table && !r.timeOf(n).IsZero() {
				times = storekit.Union(times, r.timeOf(n))
			}
		}
	}
	return times
}

// owners are the rows of a rule that a row is one of, or goes with.
func (v view) owners(r *rule, n *sqlrows.Node) []*sqlrows.Node {
	return storekit.Filter(v.Lineage(n, r.links), r.has)
}

// minimums lists those that forbid a rule to take a row, whose clock under that rule started at a time.
func (v view) minimums(taker *rule, n *sqlrows.Node, at time.Time) (keepers []retention.Keeper) {
	for _, m := range v.run.Minimums {
		for _, start := range v.startsUnder(m, taker, n, at) {
			times := retention.Times{Created: start, LastActivity: start, Deleted: v.run.Now}
			keepers = append(keepers, retention.Minimums{m}.Keepers(times, v.run.Now)...)
		}
	}
	return keepers
}

// startsUnder gives the times from which a minimum counts. There is none if the minimum does not stand in the rule's way.
func (v view) startsUnder(m retention.Minimum, taker *rule, n *sqlrows.Node, at time.Time) []time.Time {
	obliged, known := m.Config.(*Config)
	switch {
	case (m.Rule == "" || obliged == v.Config && m.Rule == taker.Name) && taker.archive != "":
		return nil
	case m.Rule == "" && n.Table != taker.table:
		return append(v.timesOf(n), at)
	case m.Rule == "" || obliged == v.Config && m.Rule == taker.Name:
		return []time.Time{at}
	case !known:
		return []time.Time{{}}
	}
	keys := obliged.Tables[slices.Index(obliged.RuleNames(), m.Rule)]
	// Clearing keeps the row, so it takes only what another rule would clear.
	if taker.clear != nil && keys.Clear == nil {
		return nil
	}
	if obliged == v.Config {
		r := v.rule(m.Rule)
		if taker.clear != nil && !slices.ContainsFunc(r.clear, func(f *sqlrows.Field) bool { return slices.Contains(taker.clear, f) }) {
			return nil
		}
		return storekit.Map(v.owners(r, n), r.timeOf)
	}
	// Another store's rule is not run here, so it counts for all the rows of its tables.
	tables, err := v.find(append([]sqlrows.TableName{keys.Table}, keys.Children...))
	if err == nil && !slices.Contains(tables, n.Table) {
		return nil
	}
	for _, r := range v.rulesOn(n.Table) {
		if err == nil && r.table == tables[0] && r.Time == keys.Time {
			return []time.Time{r.timeOf(n)}
		}
	}
	return []time.Time{{}}
}

func (s *store) rule(name string) *rule {
	return storekit.First(s.rules, func(r *rule) bool { return r.Name == name })
}
