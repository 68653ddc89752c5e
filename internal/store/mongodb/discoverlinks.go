package mongodb

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/draft"
)

// seenReference is a field that was seen to hold the keys of another collection's documents.
type seenReference struct {
	link
	from, to *sampled
	inArray  bool
}

// keys are the policy's for the link.
func (r seenReference) keys() string {
	form := keySame
	if r.AsText {
		form = keyString
	}
	keys := fmt.Sprintf("key: %s, key_as: %s", config.Quote(string(r.Key)), form)
	if r.ParentKey != "" {
		keys += ", parent_key: " + config.Quote(string(r.ParentKey))
	}
	return keys
}

// keyColumn is one field's values in a sample.
type keyColumn struct {
	of      *sampled
	field   fieldPath
	values  []value
	inArray bool
}

// valuesPerColumn bounds what a long array adds to a query.
const valuesPerColumn = 2 * sampledDocuments

var (
	// latestLike is a parent's pointer to one of its own children, such as last_message_id.
	latestLike = regexp.MustCompile(`^(last|latest|first|current)_`)
	// keyLike captures what a key is named after, as in thread_id.
	keyLike = regexp.MustCompile(`^(.{3,}?)_?(uu)?ids?$`)
	// idLike keeps a count or a name from passing for the parent's key.
	idLike = regexp.MustCompile(`(?i)(id|key)$`)
)

func (c *sampled) keyColumns() (columns []keyColumn) {
	for _, field := range c.fields() {
		column := keyColumn{of: c, field: field}
		for _, document := range c.documents {
			values, inArray := field.valuesIn(document)
			column.values = append(column.values, storekit.Filter(values, isShortID)...)
			column.inArray = column.inArray || inArray
		}
		column.values = distinct(column.values[:min(len(column.values), valuesPerColumn)])
		if field != idField && len(column.values) > 0 && !latestLike.MatchString(draft.Words(field)) {
			columns = append(columns, column)
		}
	}
	return columns
}

func isShortID(v value) bool { return v.isPlainID() && len(v.data) <= 100 }

// isUnique is true of ObjectIds and UUIDs in any form. Two collections do not share one by chance, as they do a small number.
func isUnique(v value) bool {
	return slices.ContainsFunc(v.forms(), func(form value) bool { return form.kind == bson.TypeObjectID || form.kind == bson.TypeBinary })
}

// isNamedAfter is true of thread_id and threadIds, for threads and for chat_threads.
func (k keyColumn) isNamedAfter(parent *sampled) bool {
	steps := k.field.steps()
	named := keyLike.FindStringSubmatch(draft.Words(steps[len(steps)-1]))
	if named == nil {
		return false
	}
	joined := func(text string) string { return strings.ReplaceAll(text, "_", "") }
	return strings.HasSuffix(joined(strings.TrimSuffix(draft.Words(parent.Name), "s")), joined(named[1]))
}

// findReferences fills in what refers to the collections that a guess depends on: those that may get a rule, their parts, and GridFS files.
func (d database) findReferences(ctx context.Context, samples []*sampled) error {
	columns := slices.Concat(storekit.Map(samples, (*sampled).keyColumns)...)
	for _, parent := range samples {
		if !parent.mayHaveRule() && !parent.isNamed(partsLike) && parent.bucket == nil {
			continue
		}
		for _, column := range columns {
			if err := d.findReference(ctx, column, parent); err != nil {
				return err
			}
		}
	}
	return nil
}

// findReference tries the parent's _id for any column of unique ids, and its other ids too for a column that is named after it.
func (d database) findReference(ctx context.Context, column keyColumn, parent *sampled) error {
	keys := storekit.Filter(column.values, isUnique)
	fields := []fieldPath{idField}
	if column.isNamedAfter(parent) {
		keys = column.values
		fields = addNew(fields, storekit.Filter(parent.fields(), func(field fieldPath) bool { return idLike.MatchString(string(field)) })...)
	}
	if column.of == parent || len(keys) == 0 {
		return nil
	}
	forms, _ := formsOf(keys)
	for _, field := range fields {
		l := reference{Key: column.field, ParentKey: field}.link(parent.Name, column.of.Name)
		var found value
		err := d.each(ctx, parent.Name, among(field, forms), func(document bson.Raw) error {
			found = l.keyIn(document)
			return nil
		}, only(field), options.Find().SetLimit(1))
		if err != nil {
			return err
		}
		if !found.isZero() {
			l.AsText = keys[0].kind == bson.TypeString && found.kind != bson.TypeString
			seen := seenReference{link: l, from: column.of, to: parent, inArray: column.inArray}
			column.of.references = append(column.of.references, seen)
			parent.referrers = append(parent.referrers, seen)
			return nil
		}
	}
	return nil
}
