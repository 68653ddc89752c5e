package mongodb

import (
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// probe is a field in which the values of an identifier are looked for.
type probe struct {
	identifier string
	field      fieldPath
}

type probes []probe

// isUnder reports whether some steps lead to the probe's field, or a part of the way.
func (p probe) isUnder(steps []string) bool {
	own := p.field.steps()
	return len(own) >= len(steps) && slices.Equal(own[:len(steps)], steps)
}

// by lists the people's values in a part of a document, which the given steps have led to.
func (ps probes) by(has having, part bson.RawValue, steps []string) (by []retention.PersonValue) {
	for _, p := range ps {
		if !p.isUnder(steps) {
			continue
		}
		values, _ := valuesUnder(part, p.field.steps()[len(steps):])
		for _, v := range values {
			for _, text := range v.spellings() {
				by = addNew(by, has(p.identifier, text)...)
			}
		}
	}
	return by
}

// spot is a value in a document, and its path with the places in arrays.
type spot struct {
	path  string
	value bson.RawValue
}

// division tells a person's values of a field from those of others.
//
// Where a person is found only in some elements of an array, such as the members of a thread, the other elements are other people's.
type division struct {
	probes probes
	has    having
	steps  []string

	own []spot
	// others are the paths of those other elements.
	others []string
}

// divide takes a document that the probes have found the person in.
func (ps probes) divide(has having, document bson.Raw, field fieldPath) *division {
	d := &division{probes: ps, has: has, steps: field.steps()}
	d.descend(spot{value: asValue(document)}, 0, false)
	return d
}

// descend has taken depth steps. isTheirs is set once the person has been found beside the way, so that all below is theirs.
func (d *division) descend(at spot, depth int, isTheirs bool) {
	isEnd := depth == len(d.steps)
	array, isArray := at.value.ArrayOK()
	if isEnd && (isTheirs || !isArray) {
		d.own = append(d.own, at)
		return
	}
	if isArray {
		elements, _ := array.Values() // the driver has checked the reply
		for i, element := range elements {
			next := spot{path: joinPath(at.path, strconv.Itoa(i)), value: element}
			if isTheirs || len(d.probes.by(d.has, element, d.steps[:depth])) > 0 {
				d.descend(next, depth, isTheirs)
			} else {
				d.others = append(d.others, next.path)
			}
		}
		return
	}
	inner, isDocument := at.value.DocumentOK()
	if !isDocument || inner.Lookup(d.steps[depth]).IsZero() {
		return
	}
	var beside probes = storekit.Filter(d.probes, func(p probe) bool { return !p.isUnder(d.steps[:depth+1]) })
	isTheirs = isTheirs || len(beside.by(d.has, at.value, d.steps[:depth])) > 0
	d.descend(spot{path: joinPath(at.path, d.steps[depth]), value: inner.Lookup(d.steps[depth])}, depth+1, isTheirs)
}

func joinPath(path, step string) string {
	if path == "" {
		return step
	}
	return path + "." + step
}

// withoutOthers leaves out the elements of arrays that are other people's.
func (ps probes) withoutOthers(has having, document bson.Raw) bson.Raw {
	if len(ps.by(has, asValue(document), nil)) == 0 {
		return document
	}
	var others []string
	for _, p := range ps {
		others = append(others, ps.divide(has, document, p.field).others...)
	}
	return replacing(asValue(document), "", others, bson.RawValue{}).Value
}

// withNulls sets the values at some paths to null, as the server's $set would.
func withNulls(document bson.Raw, paths []string) bson.Raw {
	return replacing(asValue(document), "", paths, bson.RawValue{Type: bson.TypeNull}).Value
}

// replacing rebuilds the part of a document that is at a path. The zero replacement removes a value.
func replacing(part bson.RawValue, path string, paths []string, replacement bson.RawValue) bson.RawValue {
	isBelow := func(other string) bool { return path == "" || strings.HasPrefix(other, path+".") }
	isContainer := part.Type == bson.TypeEmbeddedDocument || part.Type == bson.TypeArray
	switch {
	case slices.Contains(paths, path):
		return replacement
	case !isContainer || !slices.ContainsFunc(paths, isBelow):
		return part
	}
	built := bsoncore.NewDocumentBuilder()
	elements, _ := bson.Raw(part.Value).Elements() // the document has been validated
	count := 0
	for _, element := range elements {
		key := element.Key()
		v := element.Value()
		if key != "" { // no path leads through such a field
			v = replacing(v, joinPath(path, key), paths, replacement)
		}
		if v.Type == 0 {
			continue
		}
		if part.Type == bson.TypeArray {
			key = strconv.Itoa(count)
		}
		built.AppendValue(key, bsoncore.Value{Type: bsoncore.Type(v.Type), Data: v.Value})
		count++
	}
	return bson.RawValue{Type: part.Type, Value: built.Build()}
}
