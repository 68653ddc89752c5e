package mongodb

import (
	"cmp"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// keyForm is how a child writes its parent's key.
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
	// ParentKey is the parent's field that Key holds. It is empty for _id.
	ParentKey fieldPath `json:"parent_key,omitempty"`
}

func (l link) parentField() fieldPath { return cmp.Or(l.ParentKey, idField) }

// keyIn returns the value by which children name a parent. It is zero where the parent has not exactly one.
func (l link) keyIn(parent bson.Raw) value {
	if l.ParentKey == "" {
		return idOf(parent)
	}
	keys, inArray := l.ParentKey.valuesIn(parent)
	if inArray || len(keys) != 1 || !keys[0].isPlainID() {
		return value{}
	}
	return keys[0]
}

// keysIn returns the keys that a child has. It leaves out null and patterns, which in a query would match what they are not equal to.
func (l link) keysIn(child bson.Raw) []value {
	keys, _ := l.Key.valuesIn(child)
	return slices.DeleteFunc(keys, func(key value) bool {
		return key.kind == bson.TypeNull || key.kind == bson.TypeUndefined || key.kind == bson.TypeRegex
	})
}

// namedBy returns every form of those keys.
func (l link) namedBy(child bson.Raw) []value {
	forms, _ := formsOf(l.keysIn(child))
	return forms
}

// formsOf returns every form of the keys that are not zero, and for each form the places of the keys that have it.
func formsOf(keys []value) (forms []value, places map[valueKey][]int) {
	places = map[valueKey][]int{}
	for i, key := range keys {
		if key.isZero() {
			continue
		}
		for _, form := range key.forms() {
			if places[form.key()] == nil {
				forms = append(forms, form)
			}
			places[form.key()] = append(places[form.key()], i)
		}
	}
	return forms, places
}

// keyOf returns the key that a parent's children are declared to have.
func (l link) keyOf(parent value) value {
	if l.AsText {
		return textValue(parent.String())
	}
	return parent
}

// eachChild visits the children of the parents that have the given keys, with the places in parents of those that each refers to.
//
// It looks for every form of the keys, not only the declared one: with a wrong key_as a busy conversation
// would seem to have no messages, and so be as old as its first day. declared is false for a child found that way.
func (d database) eachChild(ctx context.Context, l link, parents []value,
	visit func(document bson.Raw, owners []int, declared bool) error, opts ...findOption,
) error {
	keys, byKey := formsOf(parents)
	if len(keys) == 0 {
		return nil
	}
	everyone := make([]int, len(parents))
	for i := range everyone {
		everyone[i] = i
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
