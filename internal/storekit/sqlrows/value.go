package sqlrows

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// class is how a value travels. On a server it follows from the column's type. In SQLite each value has its own.
type class byte

const (
	null class = iota
	textual
	integer
	float
	binary
)

// Value is one column of one row, in a form from which the database makes exactly the same value again.
// All but integers, bytes and SQLite's floats are in the server's own text. The zero Value is NULL.
type Value struct {
	class class
	text  string
}

// IsNull reports whether the value is NULL.
func (v Value) IsNull() bool { return v.class == null }

// String is the value as it appears in a row's name. Bytes are in hex, after 0x, and NULL is empty.
func (v Value) String() string {
	if v.class == binary {
		return "0x" + hex.EncodeToString([]byte(v.text))
	}
	return v.text
}

// Int is 0 for what is no integer.
func (v Value) Int() int64 {
	n, _ := strconv.ParseInt(v.text, 10, 64)
	return n
}

// Scan implements sql.Scanner.
func (v *Value) Scan(source any) error {
	switch source := source.(type) {
	case nil:
		*v = Value{}
	case string:
		*v = Value{textual, source}
	case []byte:
		*v = Value{binary, string(source)}
	case int64:
		*v = Value{integer, strconv.FormatInt(source, 10)}
	case uint64:
		*v = Value{integer, strconv.FormatUint(source, 10)}
	case float64:
		*v = Value{float, strconv.FormatFloat(source, 'g', -1, 64)}
	default:
		return fmt.Errorf("the driver gave a %T, which keeptil cannot keep exactly", source)
	}
	return nil
}

// taggedValue is the JSON of the classes that JSON has no exact form for.
type taggedValue struct {
	Hex   *string `json:"hex,omitempty"`
	Float string  `json:"float,omitempty"`
}

// MarshalJSON writes null, a string, an integer, {"hex": ...} or {"float": ...}.
func (v Value) MarshalJSON() ([]byte, error) {
	switch v.class {
	case textual:
		return json.Marshal(retention.ID(v.text))
	case integer:
		return []byte(v.text), nil
	case float:
		return json.Marshal(taggedValue{Float: v.text})
	case binary:
		return json.Marshal(taggedValue{Hex: new(hex.EncodeToString([]byte(v.text)))})
	default:
		return []byte("null"), nil
	}
}

// wholeNumber guards the one class that is written into statements and not bound.
var wholeNumber = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)

// UnmarshalJSON implements json.Unmarshaler.
func (v *Value) UnmarshalJSON(data []byte) error {
	switch {
	case string(data) == "null":
		*v = Value{}
		return nil
	case wholeNumber.Match(data):
		*v = Value{integer, string(data)}
		return nil
	case data[0] == '"':
		var text retention.ID
		err := json.Unmarshal(data, &text)
		*v = Value{textual, string(text)}
		return err
	}
	var tagged taggedValue
	if err := json.Unmarshal(data, &tagged); err != nil {
		return err
	}
	if tagged.Hex != nil {
		raw, err := hex.DecodeString(*tagged.Hex)
		*v = Value{binary, string(raw)}
		return err
	}
	*v = Value{float, tagged.Float}
	_, err := strconv.ParseFloat(tagged.Float, 64)
	return err
}

// Key is the values of some columns, in their order. It is mostly those of a table's key.
type Key []Value

// ID is the same for two keys only if they are equal byte for byte.
func (k Key) ID() string {
	var id []byte
	for _, value := range k {
		id = strconv.AppendInt(append(id, 'a'+byte(value.class)), int64(len(value.text)), 10)
		id = append(append(id, ':'), value.text...)
	}
	return string(id)
}

var escapeKeyPart = strings.NewReplacer("%", "%25", "/", "%2F")

// Spellings are the ways to write the key in a row's name. The columns are joined by "/". In the first spelling
// of a key with several, "/" and "%" inside a column are escaped, so that no two rows share it.
func (k Key) Spellings() []string {
	if len(k) == 1 {
		return []string{k[0].String()}
	}
	var escaped, plain []string
	for _, value := range k {
		plain = append(plain, value.String())
		escaped = append(escaped, escapeKeyPart.Replace(value.String()))
	}
	own, other := strings.Join(escaped, "/"), strings.Join(plain, "/")
	if own == other {
		return []string{own}
	}
	return []string{own, other}
}
