package mongodb

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/draft"
)

var (
	emailLike = regexp.MustCompile(`(?i)(^|[._])e_?mail(_?address)?$`)
	// personLike and personIDLike capture the identifier, from a collection such as users and a field such as user_id.
	personLike   = regexp.MustCompile(`(?i)^(user|customer|member|account)s?$`)
	personIDLike = regexp.MustCompile(`(?i)(?:^|\.)(user|customer|member|account)_?id$`)
	// neededLike matches the words of a collection whose documents other people, or the books, still need.
	neededLike = regexp.MustCompile(`(organi[sz]ation|org|tenant|company|companie|team|workspace|project|group|product|` +
		`invoice|order|payment|transaction|ledger|receipt|refund|contract)s?$`)
)

// guessPersonal gives the lines of a `personal` key that is only a suggestion, or nothing where no field looks like a person's.
func guessPersonal(all []*sampled) (text string) {
	for _, c := range all {
		for _, entry := range c.guessEntries() {
			if retention.Printable(entry) == entry {
				text += "  " + config.Guess + "- {" + entry + "}\n"
			}
		}
	}
	if text == "" {
		return ""
	}
	return config.Guess + "personal:\n" + text
}

func (c *sampled) guessEntries() []string {
	find := map[string]fieldPath{}
	for _, field := range c.fields() {
		identifier := identifierLike(field)
		if identifier != "" && find[identifier] == "" {
			find[identifier] = field
		}
	}
	learn := map[string]fieldPath{}
	named := personLike.FindStringSubmatch(string(c.Name))
	if named != nil && len(c.documents) > 0 {
		// The collection is of the people themselves. Another kind of id in it, such as their account's, is shared with others.
		identifier := strings.ToLower(named[1])
		maps.DeleteFunc(find, func(other string, _ fieldPath) bool { return other != identifier && other != "email" })
		if find[identifier] == "" {
			find[identifier] = idField
		}
		if find["email"] != "" {
			learn = find
		}
	}
	if len(find) == 0 {
		return nil
	}
	entry := fmt.Sprintf("collection: %s, find: %s", config.Quote(string(c.Name)), flowOf(find))
	switch {
	case c.bucket != nil: // each bucket has ids of its own
		file := draft.Words(c.Name) + "_id"
		return []string{
			entry + ", learn: " + flowOf(map[string]fieldPath{file: idField}),
			fmt.Sprintf("collection: %s, find: %s", config.Quote(string(c.bucket.chunks)), flowOf(map[string]fieldPath{file: chunkKey})),
		}
	case len(learn) > 0:
		entry += ", learn: " + flowOf(learn)
	case c.isNamed(neededLike):
		fields := storekit.Map(slices.Sorted(maps.Values(find)), func(field fieldPath) string { return config.Quote(string(field)) })
		entry += ", clear: [" + strings.Join(fields, ", ") + "]"
	}
	return []string{entry}
}

func identifierLike(field fieldPath) string {
	if emailLike.MatchString(string(field)) {
		return "email"
	}
	named := personIDLike.FindStringSubmatch(string(field))
	if named == nil {
		return ""
	}
	return strings.ToLower(named[1])
}

// fieldsThroughArrays adds to pathsIn the fields of the first document in each array.
func fieldsThroughArrays(document bson.Raw) []fieldPath {
	fields := pathsIn(document, "")
	for _, field := range fields {
		values, _ := field.valuesIn(document)
		if len(values) > 0 && values[0].kind == bson.TypeEmbeddedDocument {
			fields = append(fields, pathsIn(bson.Raw(values[0].data), string(field)+".")...)
		}
	}
	return fields
}

func flowOf(fields map[string]fieldPath) string {
	var pairs []string
	for _, identifier := range slices.Sorted(maps.Keys(fields)) {
		pairs = append(pairs, identifier+": "+config.Quote(string(fields[identifier])))
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}
