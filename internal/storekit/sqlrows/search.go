package sqlrows

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// IsList reports whether the column's values can have elements: it is an array, or JSON.
func (f *Field) IsList() bool {
	return strings.HasSuffix(f.cast, "[]") || f.Type == "json" || f.Type == "jsonb"
}

// Texts are the ways in which a person would write the value, or each of its elements. NULL has none.
func (v Value) Texts(isList bool) []string {
	switch {
	case v.IsNull():
		return nil
	case isList && json.Valid([]byte(v.text)):
		return jsonElements([]byte(v.text))
	case isList && strings.HasSuffix(v.text, "}"):
		return arrayElements(v.text)
	case v.class != binary:
		return []string{v.text}
	case v.text == "":
		return nil
	}
	texts := []string{v.String()}
	if utf8.ValidString(v.text) {
		texts = append(texts, v.text)
	}
	const uuidBytes = 16
	if len(v.text) == uuidBytes {
		texts = append(texts, fmt.Sprintf("%x-%x-%x-%x-%x", v.text[:4], v.text[4:6], v.text[6:8], v.text[8:10], v.text[10:]))
	}
	return texts
}

// jsonElements has the texts and numbers of a value, or of an array at any depth. An object has none.
func jsonElements(data json.RawMessage) (texts []string) {
	var list []json.RawMessage
	var text string
	var number json.Number
	switch {
	case json.Unmarshal(data, &list) == nil:
		for _, element := range list {
			texts = append(texts, jsonElements(element)...)
		}
	case json.Unmarshal(data, &text) == nil:
		return []string{text}
	case json.Unmarshal(data, &number) == nil:
		return []string{number.String()}
	}
	return texts
}

var (
	arrayElement = regexp.MustCompile(`(?s)"((?:\\.|[^"\\])*)"|[^{},"]+`)
	escaped      = regexp.MustCompile(`(?s)\\(.)`)
)

// arrayElements reads PostgreSQL's text of an array, such as [0:2]={a,"b c",NULL}.
func arrayElements(array string) (texts []string) {
	_, inside, _ := strings.Cut(array, "{")
	for _, element := range arrayElement.FindAllStringSubmatch(inside, -1) {
		if element[0][0] == '"' {
			texts = append(texts, escaped.ReplaceAllString(element[1], "$1"))
		} else if element[0] != "NULL" {
			texts = append(texts, element[0])
		}
	}
	return texts
}

// Wanted are some texts that are looked for among the Texts of a column.
type Wanted struct {
	Field   *Field
	Texts   []string
	AnyCase bool
}

// keys leaves out the texts that the column cannot hold. It reports false if the server's own comparison could miss a row.
func (w Wanted) keys(dialect sqldb.Dialect) (keys []Key, exact bool) {
	for _, text := range w.Texts {
		switch {
		case dialect == sqldb.SQLite: // any column can hold anything
			return nil, false
		case w.Field.class == integer && wholeNumber.MatchString(text):
			keys = append(keys, Key{{integer, text}})
		case w.Field.takes(dialect, text) && (!w.AnyCase || w.Field.Type == "uuid"):
			keys = append(keys, Key{{textual, text}})
		case w.Field.class != integer && w.Field.Type != "uuid":
			return nil, false
		}
	}
	return keys, true
}

// Search visits the rows that may have a wanted text, some perhaps twice. It asks the server for them where it can, and else passes over the table once.
func (d *DB) Search(ctx context.Context, t *Relation, fields []*Field, wanted []Wanted, visit func(*Node)) error {
	if len(wanted) == 0 {
		return nil
	}
	visitAll := func(rows []*Node) error {
		for _, n := range rows {
			visit(n)
		}
		return nil
	}
	conditions := []Condition{Literal("1 = 0")} // a table that cannot be read is an error, whoever is looked for
	for _, w := range wanted {
		keys, exact := w.keys(d.Dialect)
		if !exact || t.Key == nil && len(keys) > 0 {
			return d.Walk(ctx, t, fields, nil, visitAll)
		}
		for list := range inLists(d.Dialect, keys) {
			conditions = append(conditions, among("", []*Field{w.Field}, list))
		}
	}
	for _, where := range conditions {
		if err := d.ReadChunks(ctx, t, fields, where, visitAll); err != nil {
			return err
		}
	}
	return nil
}

// EachWholeRow visits the values of all the table's Fields, and keeps none.
func (d *DB) EachWholeRow(ctx context.Context, t *Relation, visit func([]Value)) error {
	return storekit.Each(d.Spans(ctx, t), func(span Span) error {
		return d.View(ctx, func(tx Tx) error {
			return tx.Select(ctx, t, t.Fields, t.Within(span), "", func(row []Value) error {
				visit(row)
				return nil
			})
		})
	})
}

// ColumnAmong returns the one of some columns that a policy's name means, or nothing.
// The name may be in quotes, and its case matters only where two columns differ by nothing else.
func ColumnAmong(dialect sqldb.Dialect, columns []string, name string) string {
	if slices.Contains(columns, name) {
		return name
	}
	found := storekit.Filter(columns, func(column string) bool { return dialect.Quote(column) == name || strings.EqualFold(column, name) })
	if len(found) != 1 {
		return ""
	}
	return found[0]
}
