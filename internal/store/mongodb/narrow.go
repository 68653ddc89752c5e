package mongodb

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// maxListedBytes keeps a query's lists of ids well under the 16 MiB that a command can have. Beyond it, the collection is read whole.
const maxListedBytes = 1 << 20

// narrow returns queries that together select all of a collection's documents that the holds can name.
// There are none where they can name no document, and never more than a few.
func (n naming) narrow(holds retention.Holds, collection collectionName) []bson.D {
	queries := n.narrowBy(holds, collection, idField)
	if slices.ContainsFunc(holds.All(), isOnPerson) {
		queries = append(queries, n.held.narrow(n.namesOf(collection))...)
	}
	for _, l := range n.parentsOf(collection) {
		byParent := n.narrowBy(holds, l.Parent, l.Key)
		if len(byParent) == 0 {
			continue
		}
		var keys []value
		for key := range n.parents {
			if key.link == l {
				keys = append(keys, readings(key.text)...)
			}
		}
		queries = slices.Concat(queries, byParent, listing(l.Key, keys))
	}
	return queries
}

// narrowBy is narrow for one field, which holds ids of the given collection.
func (n naming) narrowBy(holds retention.Holds, collection collectionName, field fieldPath) []bson.D {
	var ids []value
	for _, name := range n.namesOf(collection) {
		prefix := string(name) + "/"
		for _, hold := range holds.All() {
			pattern := hold.Match
			switch {
			case !pattern.MayMatchUnder(prefix):
			case pattern.IsLiteral() && !strings.Contains(pattern.Prefix(), "{"): // an id in braces is of a type that has no readings
				ids = append(ids, readings(strings.TrimPrefix(pattern.Prefix(), prefix))...)
			default:
				return []bson.D{{}}
			}
		}
	}
	return listing(field, ids)
}

// listing returns a query that selects at least the documents with one of the values, or none for no values.
func listing(field fieldPath, values []value) []bson.D {
	size := 0
	for _, v := range values {
		size += len(v.data)
	}
	switch {
	case len(values) == 0:
		return nil
	case size > maxListedBytes:
		return []bson.D{{}}
	}
	return []bson.D{among(field, values)}
}

// reach has the starts of the names by which a hold can keep a collection's documents: their own, and those of their conversations.
type reach []string

func (n naming) reachOf(collection collectionName) (r reach) {
	heads := []collectionName{collection}
	for _, l := range n.parentsOf(collection) {
		heads = append(heads, l.Parent)
	}
	var related []collectionName
	for _, head := range heads {
		related = addNew(related, n.namesOf(head)...)
		for _, l := range n.parentsOf(head) {
			related = addNew(related, n.namesOf(l.Parent)...)
		}
		for _, l := range n.childrenOf(head) {
			related = addNew(related, n.namesOf(l.Child)...)
		}
	}
	for _, name := range related {
		r = append(r, string(name)+"/")
	}
	return r
}

// by reports whether a hold may match one of those names.
func (r reach) by(hold retention.Hold) bool { return slices.ContainsFunc(r, hold.Match.MayMatchUnder) }
