package mongodb

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// value is an exact BSON value that outlives its document: an id, a key or a time.
type value struct {
	kind bson.Type
	data string
}

func valueOf(v bson.RawValue) value { return value{v.Type, string(v.Value)} }

func idOf(document bson.Raw) value { return valueOf(document.Lookup(string(idField))) }

func textValue(s string) value { return value{bson.TypeString, string(bsoncore.AppendString(nil, s))} }

func (v value) isZero() bool { return v.kind == 0 }

// isPlainID is false for null, and for a reference such as a DBRef, which would never equal its parent's _id.
func (v value) isPlainID() bool {
	_, whole := v.integer()
	return whole || v.kind == bson.TypeObjectID || v.kind == bson.TypeBinary || v.kind == bson.TypeString && v.String() != ""
}

func (v value) raw() bson.RawValue { return bson.RawValue{Type: v.kind, Value: []byte(v.data)} }

// String gives the ID of COLLECTION/ID. An ObjectId and its hex string have the same one.
func (v value) String() string {
	raw := v.raw()
	if s, ok := raw.StringValueOK(); ok {
		return s
	} else if id, ok := raw.ObjectIDOK(); ok {
		return id.Hex()
	} else if n, ok := v.integer(); ok {
		return strconv.FormatInt(n, 10)
	} else if subtype, b, ok := raw.BinaryOK(); ok && subtype == bson.TypeBinaryUUID && len(b) == 16 {
		return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	}
	return raw.String()
}

func (v value) integer() (int64, bool) {
	if f, ok := v.raw().DoubleOK(); ok {
		return int64(f), f == math.Trunc(f) && math.Abs(f) < 1<<63
	}
	return v.raw().AsInt64OK()
}

// valueKey is equal for values that the server takes as equal, such as 5 in 32 bits and in 64.
type valueKey value

func (v value) key() valueKey {
	if n, ok := v.integer(); ok {
		return valueKey(integerValue(n))
	}
	return valueKey(v)
}

func integerValue(n int64) value { return value{bson.TypeInt64, string(bsoncore.AppendInt64(nil, n))} }

// likeliest is what a name stands for unless an item's Data says otherwise.
func likeliest(name string) value {
	if id, err := bson.ObjectIDFromHex(name); err == nil {
		return value{bson.TypeObjectID, string(id[:])}
	}
	return textValue(name)
}

// readings lists the values that a name could stand for.
func readings(name string) []value {
	values := []value{likeliest(name), textValue(name)}
	digits, err := hex.DecodeString(strings.ReplaceAll(name, "-", ""))
	isUUID := err == nil && len(name) == 36 && len(digits) == 16
	if isUUID {
		values = append(values, value{bson.TypeBinary, string(bsoncore.AppendBinary(nil, bson.TypeBinaryUUID, digits))})
	}
	if isUUID || values[0].kind == bson.TypeObjectID {
		values = append(values, textValue(strings.ToLower(name)), textValue(strings.ToUpper(name)))
	}
	if n, err := strconv.ParseInt(name, 10, 64); err == nil && strconv.FormatInt(n, 10) == name {
		values = append(values, integerValue(n))
	}
	return distinct(values)
}

// forms lists the ways in which an application might have written the value, its own first.
func (v value) forms() []value { return distinct(append([]value{v}, readings(v.String())...)) }

func distinct(values []value) []value {
	var kept []value
	for _, v := range values {
		if !slices.ContainsFunc(kept, func(k value) bool { return k.key() == v.key() }) {
			kept = append(kept, v)
		}
	}
	return kept
}

// nameOf is how plans, holds and archives name a document.
func nameOf(collection collectionName, id value) string {
	return string(collection) + "/" + id.String()
}

// itemData is in an item whose id is not the likeliest reading of its name, and in one that is cleared.
type itemData struct {
	// ID is the BSON type in hex, a colon, and the value's bytes in hex.
	ID string `json:"_id"`
	// Clears are the paths that an erasure sets to null, where it keeps the document.
	Clears []string `json:"clears,omitempty"`
}

// exact spells the value without loss.
func (v value) exact() string { return fmt.Sprintf("%02x:%x", byte(v.kind), v.data) }

// parseExact undoes exact. It returns the zero value for any other text.
func parseExact(text string) value {
	b, err := hex.DecodeString(strings.Replace(text, ":", "", 1))
	if err != nil || len(b) == 0 {
		return value{}
	}
	return value{bson.Type(b[0]), string(b[1:])}
}

func newItem(collection collectionName, id value) retention.Item {
	item := retention.Item{ID: retention.ID(nameOf(collection, id))}
	if id.kind != bson.TypeObjectID && likeliest(id.String()) != id {
		item.Data = storekit.Encode(map[string]string{"_id": id.exact()})
	}
	return item
}

// idsIn returns the _id of each item, which must all be documents of the collection.
func idsIn(collection collectionName, items []retention.Item) ([]value, error) {
	ids := make([]value, len(items))
	for i, item := range items {
		name, ok := strings.CutPrefix(string(item.ID), string(collection)+"/")
		ids[i] = likeliest(name)
		if item.Data != nil {
			var data itemData
			_ = json.Unmarshal(item.Data, &data) // what cannot be read gives the zero value
			ids[i] = parseExact(data.ID)
		}
		if !ok || ids[i].isZero() || ids[i].raw().Validate() != nil {
			return nil, fmt.Errorf("item %s does not name a document of %s", item.ID, collection)
		}
	}
	return ids, nil
}

// fieldPath is a field's name, with dots into embedded documents.
type fieldPath string

func (p *fieldPath) UnmarshalText(text []byte) error {
	*p = fieldPath(text)
	for _, step := range p.steps() {
		// The server reads digits both as a name and as a place in an array.
		if strings.Trim(step, "0123456789") == "" || step[0] == '$' || strings.ContainsRune(step, 0) {
			return fmt.Errorf("%q is not a field such as created_at or event_data.created_at", text)
		}
	}
	return nil
}

func (p fieldPath) steps() []string { return strings.Split(string(p), ".") }

// valuesIn returns all that a query on the field would compare, and whether an array is on the way.
func (p fieldPath) valuesIn(document bson.Raw) (values []value, inArray bool) {
	return valuesUnder(asValue(document), p.steps())
}

func asValue(document bson.Raw) bson.RawValue {
	return bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: document}
}

// valuesUnder is valuesIn for a part of a document.
func valuesUnder(part bson.RawValue, path []string) (values []value, inArray bool) {
	var walk func(v bson.RawValue, steps []string)
	walk = func(v bson.RawValue, steps []string) {
		if array, ok := v.ArrayOK(); ok {
			inArray = true
			elements, _ := array.Values() // the driver has checked the reply; what is unreadable is not found
			for _, element := range elements {
				walk(element, steps)
			}
		} else if len(steps) == 0 {
			values = append(values, valueOf(v))
		} else if inner, ok := v.DocumentOK(); ok {
			if next, err := inner.LookupErr(steps[0]); err == nil {
				walk(next, steps[1:])
			}
		}
	}
	walk(part, path)
	return values, inArray
}
