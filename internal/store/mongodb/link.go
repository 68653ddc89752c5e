package mongodb

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
)

// keyForm is how a child writes its parent's _id.
type keyForm string

const (
	keySame   keyForm = "same"
	keyHex    keyForm = "hex"
	keyString keyForm = "string"
)

func (f *keyForm) UnmarshalText(text []byte) error {
	return retention.OneOf(f, text, keySame, keyHex, keyString)
}

// isText is true of both hex and string: hex is what the string of an ObjectId is.
func (f keyForm) isText() bool { return f == keyHex || f == keyString }

// link ties the documents of one collection to their parents in another. It is kept in holds' pins and undo copies.
type link struct {
	Parent collectionName `json:"parent"`
	Child  collectionName `json:"child"`
	Key    fieldPath      `json:"key"`
	AsText bool           `json:"as_text,omitempty"`
}

// keyOf returns the key that a parent's children are declared to have.
func (l link) keyOf(parent value) value {
	if l.AsText {
		return textValue(parent.String())
	}
	return parent
}

// eachChild visits the children of the given parents, with the places in parents of those that each refers to.
//
// It looks for every form of the parents' ids, not only the declared one: with a wrong key_as a busy conversation
// would seem to have no messages, and so be as old as its first day. declared is false for a child found that way.
func (d database) eachChild(ctx context.Context, l link, parents []value,
	visit func(document bson.Raw, owners []int, declared bool) error, opts ...options.Lister[options.FindOptions],
) error {
	if len(parents) == 0 {
		return nil
	}
	var keys []value
	var everyone []int
	byKey := map[valueKey][]int{}
	for i, parent := range parents {
		for _, form := range parent.forms() {
			keys = append(keys, form)
			byKey[form.key()] = append(byKey[form.key()], i)
		}
		everyone = append(everyone, i)
	}
	return d.each(ctx, l.Child, among(l.Key, keys), func(document bson.Raw) error {
		found, inArray := l.Key.valuesIn(document)
		var owners []int
		for _, key := range found {
			owners = append(owners, byKey[key.key()]...)
		}
		if len(owners) == 0 { // the server saw a match that we do not, under the collection's collation for one
			return visit(document, everyone, false)
		}
		return visit(document, owners, !inArray && len(owners) == 1 && found[0].key() == l.keyOf(parents[owners[0]]).key())
	}, opts...)
}
