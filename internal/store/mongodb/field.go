package mongodb

import (
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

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
	walk(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: document}, p.steps())
	return values, inArray
}
