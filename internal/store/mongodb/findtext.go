package mongodb

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

// FindText reads every document of the store, and of keeptil's copies of it.
func (s *store) FindText(ctx context.Context, run retention.Run, people retention.People, found func(retention.Mention)) (retention.Method, error) {
	how := retention.Method{
		How:         "read the names and values of every document's fields, and all restored documents and undo copies",
		NotObserved: append(slices.Clone(unseenCopies), "compressed or encrypted values, and text that is split between two GridFS chunks"),
	}
	if _, err := s.collections(ctx); err != nil {
		return how, err
	}
	databases, err := restored.Places(ctx, run)
	if err != nil {
		return how, err
	}
	if err := s.db.findText(ctx, "", people, found); err != nil {
		return how, err
	}
	for _, name := range databases {
		if err := s.db.sibling(databaseName(name)).findText(ctx, " in database "+name, people, found); err != nil {
			return how, err
		}
	}
	return how, s.db.each(ctx, undoCollection, bson.D{}, func(part bson.Raw) error {
		if len(mentioningFields(people, asValue(part), "")) > 0 {
			found(retention.Mention{Place: undoPlace, Items: 1})
		}
		return nil
	})
}

// findText adds a suffix to the places that it reports.
func (d database) findText(ctx context.Context, suffix string, people retention.People, found func(retention.Mention)) error {
	catalog, err := d.catalog(ctx)
	for _, name := range catalog.stored() {
		if people.MentionedIn(string(name)) {
			found(retention.Mention{Place: "the name of a collection" + suffix, Items: 1})
		}
		err := d.each(ctx, name, bson.D{}, func(document bson.Raw) error {
			for _, field := range mentioningFields(people, asValue(document), "") {
				found(retention.Mention{Place: people.Redact("field " + field + " of " + collectionPlace(name) + suffix), Items: 1})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return err
}

// mentioningFields lists the fields, under the given one, whose name or value mentions one of the people.
func mentioningFields(people retention.People, v bson.RawValue, field string) (fields []string) {
	if v.Type != bson.TypeEmbeddedDocument && v.Type != bson.TypeArray {
		isText := v.Type == bson.TypeBinary || v.Type == bson.TypeRegex || v.Type == bson.TypeJavaScript
		if slices.ContainsFunc(valueOf(v).spellings(), people.MentionedIn) || isText && people.MentionedIn(string(v.Value)) {
			return []string{field}
		}
		return nil
	}
	elements, _ := bson.Raw(v.Value).Elements() // the driver has checked the reply
	for _, element := range elements {
		inner := field
		if v.Type == bson.TypeEmbeddedDocument {
			inner = joinPath(field, element.Key())
		}
		if inner != field && people.MentionedIn(element.Key()) {
			fields = addNew(fields, inner)
		}
		fields = addNew(fields, mentioningFields(people, element.Value(), inner)...)
	}
	return fields
}
