// Package scalar reads and compares the values of DuckLake's plain types, as statistics and inlined rows spell them.
package scalar

import (
	"cmp"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
)

// Class is a set of types whose values compare in one way.
type Class int

// The classes. Unordered has the nested types, and those such as interval and geometry.
const (
	Unordered Class = iota
	Boolean
	Exact
	Float
	Time
	Text
	// Spelt are the other types whose text sorts as their values do: uuid, time, and blob in hex.
	Spelt
)

// ClassOf takes DuckLake's name for a type.
func ClassOf(lakeType string) Class {
	switch {
	case lakeType == "boolean":
		return Boolean
	case lakeType == "interval":
		return Unordered
	case strings.HasPrefix(lakeType, "int"), strings.HasPrefix(lakeType, "uint"), strings.HasPrefix(lakeType, "decimal"):
		return Exact
	case strings.HasPrefix(lakeType, "float"):
		return Float
	case lakeType == "date", strings.HasPrefix(lakeType, "timestamp"):
		return Time
	case lakeType == "varchar", lakeType == "json":
		return Text
	case lakeType == "uuid", lakeType == "time", lakeType == "time_ns", lakeType == "blob":
		return Spelt
	}
	return Unordered
}

// Value is one that is not null.
type Value struct {
	// Text is as it was read.
	Text string
	// Time is set for that class. A time without a zone is taken to be in UTC.
	Time time.Time

	class  Class
	number *big.Rat
	float  float64
}

// Parse reports false for a text that it cannot place among the type's values.
func Parse(lakeType, text string) (_ Value, ok bool) {
	v := Value{Text: text, class: ClassOf(lakeType)}
	var err error
	switch v.class {
	case Boolean:
		var truth bool
		truth, err = strconv.ParseBool(text)
		if truth {
			v.float = 1
		}
	case Exact:
		v.number, ok = new(big.Rat).SetString(text)
		return v, ok
	case Float:
		bits := 64
		if lakeType == "float32" {
			bits = 32
		}
		v.float, err = strconv.ParseFloat(text, bits)
	case Time:
		v.Time, err = parseTime(text)
	case Text, Spelt:
	case Unordered:
		return v, false
	}
	return v, err == nil
}

func parseTime(text string) (time.Time, error) {
	switch text {
	case "infinity":
		return parquetfile.Infinity, nil
	case "-infinity":
		return parquetfile.MinusInfinity, nil
	}
	return retention.ParseTime(text)
}

// IsNaN reports whether the value is a float that is not a number.
func (v Value) IsNaN() bool { return math.IsNaN(v.float) }

// Compare takes two values of one class. As in DuckDB, NaN is greater than all else and equal to itself.
func Compare(a, b Value) int {
	switch a.class {
	case Exact:
		return a.number.Cmp(b.number)
	case Boolean, Float:
		return cmp.Compare(-b.float, -a.float) // cmp takes NaN for the least
	case Time:
		return a.Time.Compare(b.Time)
	}
	return strings.Compare(a.Text, b.Text)
}

// longestBound is the length at which DuckDB cuts the bounds of texts.
const longestBound = 256

// Bounds makes a least and a greatest value fit for the catalog. It reports false if they cannot be.
func Bounds(least, greatest string) (low, high string, ok bool) {
	low, high = cut(least), cut(greatest)
	if len(high) < len(greatest) {
		// To stay above the whole text, the last character that can be is raised, and the rest is left off.
		at := strings.LastIndexFunc(high, func(r rune) bool { return r < '~' })
		if at < 0 {
			return "", "", false
		}
		high = high[:at] + string(rune(high[at]+1))
	}
	both := low + " " + high
	return low, high, utf8.ValidString(both) && !strings.ContainsRune(both, 0)
}

func cut(text string) string {
	if len(text) <= longestBound {
		return text
	}
	end := longestBound
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end]
}
