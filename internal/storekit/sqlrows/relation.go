package sqlrows

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Relation is any table, as the Catalog describes it.
type Relation struct {
	Dialect      sqldb.Dialect
	Schema, Name string
	Fields       []*Field
	// Key is the primary key, or else a unique index whose columns cannot be null. It is empty where there is neither.
	Key []*Field
	// Referrers are the foreign keys that lead to this table, and References are those that lead from it.
	Referrers, References []*ForeignKey
	// Obstacle says why no row of it can be deleted safely.
	Obstacle string
	// Plain is set on PostgreSQL where a DELETE does nothing else than delete: no trigger or rule sees it.
	Plain         bool
	isPartitioned bool
}

// ForeignKey ties the rows of a child table to those of a parent, which may be the same table.
type ForeignKey struct {
	Child, Parent               *Relation
	ChildColumns, ParentColumns []string
}

// Field is a column, or something that is worked out from a row.
type Field struct {
	Name string
	// Type is the name of its type in lower case, without a length.
	Type                string
	Nullable, Generated bool
	// IgnoreCase is set where the database takes "A" and "a" for the same value.
	IgnoreCase bool
	// stampsUpdates is MySQL's ON UPDATE CURRENT_TIMESTAMP.
	stampsUpdates bool
	// cast is the type that a bound text is cast to.
	cast  string
	class class
	// expression is set for what is no column.
	expression string
}

// Test is a field that is 1 for the rows that meet a condition, and 0 for the others.
func Test(condition string) *Field {
	return &Field{class: integer, expression: "CASE WHEN " + condition + " THEN 1 ELSE 0 END"}
}

var (
	integerTypes = []string{"int2", "int4", "int8", "tinyint", "smallint", "mediumint", "int", "integer", "bigint"}
	binaryTypes  = []string{"bytea", "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"}
	// MySQL gives and takes these as bytes. PostgreSQL has types of the same names, with a text form.
	mysqlBinaryTypes = []string{
		"vector", "geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon", "geomcollection", "geometrycollection",
	}
)

func classOf(dialect sqldb.Dialect, typeName string) class {
	switch {
	case slices.Contains(integerTypes, typeName), dialect == sqldb.MySQL && typeName == "bit":
		return integer
	case slices.Contains(binaryTypes, typeName), dialect == sqldb.MySQL && slices.Contains(mysqlBinaryTypes, typeName):
		return binary
	}
	return textual
}

// String is SCHEMA.TABLE, without quotes.
func (t *Relation) String() string { return t.Schema + "." + t.Name }

// Prefix starts the name of each of its rows.
func (t *Relation) Prefix() string { return t.String() + "/" }

// SQL is the table's name in a statement.
func (t *Relation) SQL() string { return t.Dialect.Qualify(t.Schema, t.Name) }

// Column is a field's name in a statement that has only this table.
func (t *Relation) Column(f *Field) string { return t.Dialect.Quote(f.Name) }

// IgnoresCase reports whether two spellings of a key can be the same row.
func (t *Relation) IgnoresCase() bool {
	return slices.ContainsFunc(t.Key, func(f *Field) bool { return f.IgnoreCase })
}

// Field finds a column by the name that a policy gives it; see ColumnAmong.
func (t *Relation) Field(name string) (*Field, error) {
	names := FieldNames(t.Fields)
	i := slices.Index(names, ColumnAmong(t.Dialect, names, name))
	if i < 0 {
		return nil, fmt.Errorf("table %s has no column %q%s", t, name, retention.Suggest(name, names))
	}
	return t.Fields[i], nil
}

// FieldsNamed is Field for several.
func (t *Relation) FieldsNamed(names []string) ([]*Field, error) {
	fields := make([]*Field, len(names))
	for i, name := range names {
		var err error
		fields[i], err = t.Field(name)
		if err != nil {
			return nil, err
		}
	}
	return fields, nil
}

// FieldNames is the reverse of FieldsNamed.
func FieldNames(fields []*Field) []string {
	return storekit.Map(fields, func(f *Field) string { return f.Name })
}

// Clearable finds columns that can be set to null without a change to any other row.
func (t *Relation) Clearable(names []string) ([]*Field, error) {
	fields, err := t.FieldsNamed(names)
	for _, f := range fields {
		referrer := storekit.First(t.Referrers, func(fk *ForeignKey) bool { return slices.Contains(fk.ParentColumns, f.Name) })
		switch {
		case !f.Nullable || f.Generated || slices.Contains(t.Key, f):
			return nil, fmt.Errorf("column %q of %s cannot be cleared, since it is NOT NULL, generated or in the key", f.Name, t)
		case referrer != nil:
			return nil, fmt.Errorf("column %q of %s cannot be cleared, since %s refers to it", f.Name, t, referrer.Child)
		}
	}
	return storekit.Union(nil, fields...), err
}

// AnySet is the condition that one of the columns is not null.
func (t *Relation) AnySet(fields []*Field) string {
	return "(" + strings.Join(storekit.Map(fields, t.Column), " IS NOT NULL OR ") + " IS NOT NULL)"
}

// ParseKey reads the first of a key's Spellings. It reports false where only a pass over the table can tell which row that is.
func (t *Relation) ParseKey(spelling string) (Key, bool) {
	parts := []string{spelling}
	if len(t.Key) > 1 {
		parts = strings.Split(spelling, "/")
	}
	if len(parts) != len(t.Key) || len(parts) > 1 && strings.Contains(spelling, "%") {
		return nil, false
	}
	key := make(Key, len(parts))
	for i, part := range parts {
		key[i] = Value{t.Key[i].class, part}
		var valid bool
		switch key[i].class {
		case integer:
			valid = wholeNumber.MatchString(part) && len(part) < len("9223372036854775807")
		case binary:
			raw, err := hex.DecodeString(strings.TrimPrefix(part, "0x"))
			key[i].text = string(raw)
			valid = err == nil
		default:
			valid = t.Key[i].takes(t.Dialect, part)
		}
		if !valid {
			return nil, false
		}
	}
	return key, true
}

var (
	textTypes = []string{"text", "varchar", "bpchar", "char", "citext"}
	uuidText  = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
)

// takes reports whether the column can be compared with a text that came from a user, without an error and without missing a row.
func (f *Field) takes(dialect sqldb.Dialect, text string) bool {
	switch {
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return false
	case dialect == sqldb.MySQL && utf8.RuneCountInString(text) != len(text): // the column's character set may lack a letter
		return false
	case dialect == sqldb.SQLite: // a column of text can hold bytes too
		return slices.Contains(textTypes, f.Type) && !strings.HasPrefix(text, "0x")
	case f.Type == "uuid":
		return uuidText.MatchString(text)
	}
	return slices.Contains(textTypes, f.Type)
}

// HasKeys reports whether the rows at both ends can be told apart, as a Graph needs.
func (fk *ForeignKey) HasKeys() bool { return fk.Child.Key != nil && fk.Parent.Key != nil }
