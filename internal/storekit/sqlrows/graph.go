package sqlrows

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Node is a row of a Relation.
type Node struct {
	Table *Relation
	Key   Key
	// Values are those of the fields that its Graph reads.
	Values []Value

	parents    []edge
	hasParents bool
}

// edge leads to a row at the other end of a foreign key. That row may not have been read.
type edge struct {
	by *ForeignKey
	to rowID
}

type rowID struct {
	table *Relation
	key   string
}

func (n *Node) id() rowID { return rowID{n.Table, n.Key.ID()} }

// Name is SCHEMA.TABLE/KEY.
func (n *Node) Name() string { return n.Table.Prefix() + n.Key.Spellings()[0] }

// NewNode takes the values of a table's key, followed by those of other fields.
func NewNode(t *Relation, values []Value) *Node {
	return &Node{Table: t, Key: values[:len(t.Key):len(t.Key)], Values: values[len(t.Key):]}
}

// Graph reads rows, and follows the foreign keys between them. It reads each row once.
type Graph struct {
	Tx Tx
	// Fields says what to read of a table's rows besides their key.
	Fields func(*Relation) []*Field
	// MaxBytes, unless it is zero, bounds what Read takes in all; see InPieces.
	MaxBytes int
	bytes    int
	nodes    map[rowID]*Node
}

// Add takes rows that were read elsewhere, with the same Fields.
func (g *Graph) Add(nodes ...*Node) {
	if g.nodes == nil {
		g.nodes = map[rowID]*Node{}
	}
	for _, n := range nodes {
		g.nodes[n.id()] = n
	}
}

// Node is nil for a row that has not been read, or is not there.
func (g *Graph) Node(t *Relation, key Key) *Node { return g.nodes[rowID{t, key.ID()}] }

// Read reads the rows that have one of the keys, and returns those that are new to the graph.
func (g *Graph) Read(ctx context.Context, t *Relation, keys []Key) (added []*Node, err error) {
	keys = storekit.Filter(keys, func(key Key) bool { return len(key) == len(t.Key) && g.Node(t, key) == nil })
	for list := range inLists(t.Dialect, keys) {
		err := g.Tx.Select(ctx, t, slices.Concat(t.Key, g.Fields(t)), among("", t.Key, list), t.InKeyOrder(), func(values []Value) error {
			n := NewNode(t, values)
			if g.Node(t, n.Key) == nil {
				g.Add(n)
				added = append(added, n)
				g.bytes += n.Bytes()
			}
			if g.MaxBytes > 0 && g.bytes > g.MaxBytes {
				return errPieceTooLarge
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return added, nil
}

func keysOf(nodes []*Node, t *Relation) (keys []Key) {
	for _, n := range nodes {
		if n.Table == t {
			keys = append(keys, n.Key)
		}
	}
	return keys
}

func tablesOf(nodes []*Node) (tables []*Relation) {
	for _, n := range nodes {
		tables = storekit.Union(tables, n.Table)
	}
	return tables
}

// joined is the condition that the child c refers to the parent p. The server compares them, since only it knows their collation.
func (fk *ForeignKey) joined() string {
	quote := fk.Child.Dialect.Quote
	terms := make([]string, len(fk.ChildColumns))
	for i := range terms {
		terms[i] = "p." + quote(fk.ParentColumns[i]) + " = c." + quote(fk.ChildColumns[i])
	}
	return strings.Join(terms, " AND ")
}

// pairs visits the keys of parents and children that a foreign key ties together. side is "p." or "c.", whose keys are given.
func (tx Tx) pairs(ctx context.Context, fk *ForeignKey, side string, keys []Key, visit func(parent, child Key)) error {
	given := fk.Parent
	if side == "c." {
		given = fk.Child
	}
	for list := range inLists(tx.Dialect, keys) {
		args := sqldb.Args{Dialect: tx.Dialect}
		query := fmt.Sprintf("SELECT %s, %s FROM %s p JOIN %s c ON %s WHERE %s", tx.list("p.", fk.Parent.Key), tx.list("c.", fk.Child.Key),
			fk.Parent.SQL(), fk.Child.SQL(), fk.joined(), among(side, given.Key, list)(&args))
		err := tx.each(ctx, slices.Concat(fk.Parent.Key, fk.Child.Key), query, args.Values, func(values []Value) error {
			visit(values[:len(fk.Parent.Key)], values[len(fk.Parent.Key):])
			return nil
		})
		if err != nil {
			return fmt.Errorf("read which rows of %s refer to %s: %w", fk.Child, fk.Parent, err)
		}
	}
	return nil
}

// referred visits the keys of those parents that have a child.
func (tx Tx) referred(ctx context.Context, fk *ForeignKey, keys []Key, visit func(parent Key)) error {
	for list := range inLists(tx.Dialect, keys) {
		args := sqldb.Args{Dialect: tx.Dialect}
		query := fmt.Sprintf("SELECT %s FROM %s p WHERE %s AND EXISTS (SELECT 1 FROM %s c WHERE %s)",
			tx.list("p.", fk.Parent.Key), fk.Parent.SQL(), among("p.", fk.Parent.Key, list)(&args), fk.Child.SQL(), fk.joined())
		err := tx.each(ctx, fk.Parent.Key, query, args.Values, func(key []Value) error {
			visit(key)
			return nil
		})
		if err != nil {
			return fmt.Errorf("read whether rows of %s refer to %s: %w", fk.Child, fk.Parent, err)
		}
	}
	return nil
}

// ReadAncestors reads the rows that the nodes refer to by some foreign keys, and those that these refer to, and so on.
func (g *Graph) ReadAncestors(ctx context.Context, nodes []*Node, links []*ForeignKey) error {
	for len(nodes) > 0 && len(links) > 0 {
		nodes = storekit.Filter(nodes, func(n *Node) bool { return !n.hasParents })
		for _, n := range nodes {
			n.hasParents = true
		}
		var next []*Node
		for _, fk := range links {
			var parents []Key
			err := g.Tx.pairs(ctx, fk, "c.", keysOf(nodes, fk.Child), func(parent, child Key) {
				n := g.Node(fk.Child, child)
				if n != nil {
					n.parents = append(n.parents, edge{fk, rowID{fk.Parent, parent.ID()}})
					parents = append(parents, parent)
				}
			})
			if err != nil {
				return err
			}
			if _, err := g.Read(ctx, fk.Parent, parents); err != nil {
				return err
			}
			next = append(next, g.distinct(fk.Parent, parents)...)
		}
		nodes = next
	}
	return nil
}

// distinct returns each of the rows that have been read once.
func (g *Graph) distinct(t *Relation, keys []Key) []*Node {
	return Distinct(storekit.Map(keys, func(key Key) *Node { return g.Node(t, key) }))
}

// Distinct leaves out repeats, and nil.
func Distinct(rows []*Node) (nodes []*Node) {
	seen := map[*Node]bool{nil: true}
	for _, n := range rows {
		if !seen[n] {
			seen[n] = true
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// Parents returns the rows that ReadAncestors found a row to refer to.
func (g *Graph) Parents(n *Node) []*Node {
	return Distinct(storekit.Map(n.parents, func(e edge) *Node { return g.nodes[e.to] }))
}

// Lineage returns a row, and then the ancestors that some foreign keys lead to, nearest first. ReadAncestors must have read them.
func (g *Graph) Lineage(n *Node, links []*ForeignKey) []*Node {
	if len(n.parents) == 0 {
		return []*Node{n}
	}
	return g.reach(n, func(n *Node) []edge {
		return storekit.Filter(n.parents, func(e edge) bool { return slices.Contains(links, e.by) })
	})
}

// reach returns a row and all that its edges lead to, each once.
func (g *Graph) reach(start *Node, edgesOf func(*Node) []edge) []*Node {
	reached := []*Node{start}
	seen := map[*Node]bool{start: true, nil: true}
	for i := 0; i < len(reached); i++ {
		for _, e := range edgesOf(reached[i]) {
			n := g.nodes[e.to]
			if !seen[n] {
				seen[n] = true
				reached = append(reached, n)
			}
		}
	}
	return reached
}

// Family is a row, with the rows that go when it does.
type Family struct {
	// Rows start with that row.
	Rows []*Node
	// Referrer is a table in which a row outside the family refers to one inside it, whatever the foreign key does ON DELETE.
	Referrer *Relation
}

// Families finds the family of each of some rows of one table: the rows that refer to it by one of the links, those that refer to them, and so on.
// The tables at both ends of a link must have keys.
func (g *Graph) Families(ctx context.Context, roots []*Node, links []*ForeignKey) ([]Family, error) {
	referrers, err := g.readReferrers(ctx, roots, links)
	if err != nil {
		return nil, err
	}
	return storekit.Map(roots, func(root *Node) Family {
		if len(referrers[root]) == 0 {
			return Family{Rows: []*Node{root}}
		}
		family := Family{Rows: g.reach(root, func(n *Node) []edge {
			return storekit.Filter(referrers[n], func(e edge) bool { return slices.Contains(links, e.by) })
		})}
		inside := map[rowID]bool{}
		for _, n := range family.Rows {
			inside[n.id()] = true
		}
		for _, n := range family.Rows {
			for _, e := range referrers[n] {
				if !inside[e.to] && family.Referrer == nil {
					family.Referrer = e.by.Child
				}
			}
		}
		return family
	}), nil
}

// readReferrers follows the links down from some rows. Of a table that can have no member of their families, it only asks whether it refers.
func (g *Graph) readReferrers(ctx context.Context, roots []*Node, links []*ForeignKey) (map[*Node][]edge, error) {
	referrers := map[*Node][]edge{}
	tables := storekit.Union(tablesOf(roots), storekit.Map(links, func(fk *ForeignKey) *Relation { return fk.Child })...)
	asked := map[*Node]bool{}
	for nodes := roots; len(nodes) > 0; {
		for _, n := range nodes {
			asked[n] = true
		}
		var next []*Node
		for _, t := range tablesOf(nodes) {
			for _, fk := range t.Referrers {
				var children []Key
				add := func(parent, child Key) {
					n := g.Node(t, parent)
					referrers[n] = append(referrers[n], edge{fk, rowID{fk.Child, child.ID()}})
					children = append(children, child)
				}
				var err error
				if slices.Contains(tables, fk.Child) {
					err = g.Tx.pairs(ctx, fk, "p.", keysOf(nodes, t), add)
				} else {
					err = g.Tx.referred(ctx, fk, keysOf(nodes, t), func(parent Key) { add(parent, nil) })
				}
				if err == nil && slices.Contains(links, fk) {
					_, err = g.Read(ctx, fk.Child, children)
					next = append(next, g.distinct(fk.Child, children)...)
				}
				if err != nil {
					return nil, err
				}
			}
		}
		nodes = storekit.Filter(next, func(n *Node) bool { return !asked[n] })
	}
	return referrers, nil
}

// Links lists the foreign keys by which rows of some child tables belong to those of a root table, directly or through each other.
func Links(root *Relation, children []*Relation) (links []*ForeignKey, err error) {
	reached := []*Relation{root}
	for i := 0; i < len(reached); i++ {
		for _, fk := range reached[i].Referrers {
			if slices.Contains(children, fk.Child) {
				links = append(links, fk)
				reached = storekit.Union(reached, fk.Child)
			}
		}
	}
	for _, child := range children {
		if !slices.ContainsFunc(links, func(fk *ForeignKey) bool { return fk.Child == child }) {
			return nil, fmt.Errorf("no foreign key leads from %s to %s, or to another of its children", child, root)
		}
	}
	return links, nil
}

// ObstacleIn says why rows cannot be deleted from all of the tables. It is empty if they can.
func ObstacleIn(tables []*Relation) string {
	for _, t := range tables {
		if t.Obstacle != "" {
			return "table " + t.String() + " " + t.Obstacle
		}
	}
	return ""
}
