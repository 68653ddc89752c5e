package sqlrows

import (
	"context"
	"slices"
)

// ReadDescendants reads the rows that refer to the nodes by some foreign keys, those that refer to them, and so on. It returns those that are new to the graph.
func (g *Graph) ReadDescendants(ctx context.Context, nodes []*Node, links []*ForeignKey) (all []*Node, err error) {
	for len(nodes) > 0 {
		var next []*Node
		for _, fk := range links {
			var children []Key
			if err := g.Tx.pairs(ctx, fk, "p.", keysOf(nodes, fk.Parent), func(_, child Key) { children = append(children, child) }); err != nil {
				return nil, err
			}
			added, err := g.Read(ctx, fk.Child, children)
			if err != nil {
				return nil, err
			}
			next = append(next, added...)
		}
		all = append(all, next...)
		nodes = next
	}
	return all, nil
}

// EachReferrer visits the references to some rows. child is nil for a row that has not been read. For a table
// that has none of the known rows, there is one such visit for all its references to a parent.
func (g *Graph) EachReferrer(ctx context.Context, parents, known []*Node, visit func(parent *Node, fk *ForeignKey, child *Node)) error {
	tables := tablesOf(known)
	for _, t := range tablesOf(parents) {
		keys := keysOf(parents, t)
		for _, fk := range t.Referrers {
			var err error
			if slices.Contains(tables, fk.Child) && fk.HasKeys() {
				err = g.Tx.pairs(ctx, fk, "p.", keys, func(parent, child Key) { visit(g.Node(t, parent), fk, g.Node(fk.Child, child)) })
			} else {
				err = g.Tx.referred(ctx, fk, keys, func(parent Key) { visit(g.Node(t, parent), fk, nil) })
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// ReferrersFirst sorts rows into groups that can go one after another. Rows that refer to each other in a cycle are one group.
//
// It is Tarjan's algorithm for strongly connected components, which completes a component only after all that it leads to.
func ReferrersFirst[Row comparable](rows []Row, referrers func(Row) []Row) (groups [][]Row) {
	var stack []Row
	// place has each visited row's position on the stack, or done once it is in a group.
	place := map[Row]int{}
	done := len(rows)
	var visit func(Row) int
	visit = func(row Row) (lowest int) {
		if position, visited := place[row]; visited {
			return position
		}
		own := len(stack)
		place[row], lowest = own, own
		stack = append(stack, row)
		for _, referrer := range referrers(row) {
			lowest = min(lowest, visit(referrer))
		}
		if lowest < own {
			return lowest
		}
		groups = append(groups, slices.Clone(stack[own:]))
		for _, member := range stack[own:] {
			place[member] = done
		}
		stack = stack[:own]
		return done
	}
	for _, row := range rows {
		visit(row)
	}
	return groups
}
