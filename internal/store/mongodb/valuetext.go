package mongodb

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// text is the value as an identifier. It is empty for a type that names nobody, such as null, a date or a document.
func (v value) text() string {
	raw := v.raw()
	switch v.kind {
	case bson.TypeString, bson.TypeObjectID, bson.TypeInt32, bson.TypeInt64:
		return v.String()
	case bson.TypeSymbol:
		return raw.Symbol()
	case bson.TypeDouble:
		return strconv.FormatFloat(raw.Double(), 'f', -1, 64)
	case bson.TypeDecimal128:
		digits := raw.Decimal128().String()
		if strings.Contains(digits, ".") && !strings.Contains(digits, "E") {
			digits = strings.TrimSuffix(strings.TrimRight(digits, "0"), ".")
		}
		return digits
	case bson.TypeBinary:
		subtype, b := raw.Binary()
		if len(b) == 16 && (subtype == bson.TypeBinaryUUID || subtype == bson.TypeBinaryUUIDOld) {
			return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
		}
	}
	return ""
}

// spellings are the texts that find the value. The bytes of an ObjectId or a UUID have no case.
func (v value) spellings() []string {
	text := v.text()
	if v.kind == bson.TypeObjectID || v.kind == bson.TypeBinary {
		return []string{text, strings.ToUpper(text)}
	}
	return []string{text}
}

// spelledAs lists the values, of any type, that a text could be the spelling of.
func spelledAs(text string) []value {
	values := readings(text)
	for _, v := range values {
		if _, b, isUUID := v.raw().BinaryOK(); isUUID {
			values = append(values, value{bson.TypeBinary, string(bsoncore.AppendBinary(nil, bson.TypeBinaryUUIDOld, b))})
		}
	}
	return values
}

// number matches the texts of numbers of any size.
var number = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d*[1-9])?$`)

// withText returns a query that selects at least the documents whose field has one of the texts, or none for no texts.
// It reads the whole collection where no list of values would do. That is as quick as a pattern, which no index serves either.
func withText(field fieldPath, texts []string, ignoreCase bool) []bson.D {
	var values []value
	for _, text := range texts {
		// The server takes an integer as equal in all types, but not a fraction. An id in braces is of a type that has no readings.
		_, err := strconv.ParseInt(text, 10, 64)
		isOddNumber := err != nil && number.MatchString(text)
		if ignoreCase || isOddNumber || strings.HasPrefix(text, "{") {
			return []bson.D{{}}
		}
		values = append(values, spelledAs(text)...)
	}
	return listing(field, values)
}
