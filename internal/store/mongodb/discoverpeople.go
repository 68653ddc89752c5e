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
)

var (
	emailLike = regexp.MustCompile(`(?i)(^|[._])e_?mail(_?address)?$`)
	// personLike and personIDLike capture the identifier, from a collection such as users and a field such as user_id.
	personLike   = regexp.MustCompile(`(?i)^(user|customer|member|account)s?$`)
	personIDLike = regexp.MustCompile(`(?i)(?:^|\.)(user|customer|member|account)_?id$`)
)

// guessPersonal gives the lines of a `personal` key that is only a suggestion, or nothing where no field looks like a person's.
func guessPersonal(all []*sampled) (text string) {
	for _, c := range all {
		entry := c.guessEntry()
		if entry != "" && retention.Printable(entry) == entry {
			text += "  " + config.Guess + "- {" + entry + "}\n"
		}
	}
	if text == "" {
		return ""
	}
	return config.Guess + "personal:\n" + text
}

func (c *sampled) guessEntry() string {
	find := map[string]fieldPath{}
	for _, document := range c.documents {
		for _, field := range fieldsThroughArrays(document) {
			identifier := identifierLike(field)
			if identifier != "" && find[identifier] == "" {
				find[identifier] = field
			}
		}
	}
	learn := map[string]fieldPath{}
	named := personLike.FindStringSubmatch(string(c.name))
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
		return ""
	}
	entry := fmt.Sprintf("collection: %s, find: %s", config.Quote(string(c.name)), flowOf(find))
	if len(learn) > 0 {
		entry += ", learn: " + flowOf(learn)
	}
	return entry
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
