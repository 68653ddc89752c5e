package parquetfile

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"
)

// kind is what a leaf's physical values stand for.
type kind int

// The kinds from opaque on have no order that statistics could use.
const (
	boolean kind = iota
	signed
	unsigned
	float
	decimal
	date
	timeOfDay
	timestamp
	text
	blob
	identifier
	opaque
	interval
	// legacyTimestamp is an INT96.
	legacyTimestamp
)

// spelling is all that it takes to write a leaf's values as text.
type spelling struct {
	kind  kind
	scale int32
	unit  time.Duration
	isUTC bool
}

func (s spelling) isOrdered() bool { return s.kind < opaque }

const secondsInDay = 24 * 60 * 60

var convertedSpellings = map[deprecated.ConvertedType]spelling{
	deprecated.UTF8: {kind: text}, deprecated.Enum: {kind: text}, deprecated.Json: {kind: text}, deprecated.Date: {kind: date},
	deprecated.Uint8: {kind: unsigned}, deprecated.Uint16: {kind: unsigned}, deprecated.Uint32: {kind: unsigned}, deprecated.Uint64: {kind: unsigned},
	deprecated.TimeMillis: {kind: timeOfDay, unit: time.Millisecond}, deprecated.TimeMicros: {kind: timeOfDay, unit: time.Microsecond},
	deprecated.TimestampMillis: {kind: timestamp, unit: time.Millisecond}, deprecated.TimestampMicros: {kind: timestamp, unit: time.Microsecond},
	deprecated.Interval: {kind: interval},
}

var physicalKinds = map[format.Type]kind{
	format.Boolean: boolean, format.Int32: signed, format.Int64: signed, format.Int96: legacyTimestamp,
	format.Float: float, format.Double: float, format.ByteArray: blob, format.FixedLenByteArray: blob,
}

// maxScale is beyond that of any database's decimals. A damaged one could take hours to spell.
const maxScale = 1 << 14

func spellingOf(element schemaElement) spelling {
	s := annotatedSpelling(element)
	// An annotation that does not suit the physical type says nothing that can be trusted.
	physical := physicalKinds[element.Type.V]
	needsInteger := s.kind == unsigned || s.kind == date || s.kind == timeOfDay || s.kind == timestamp
	hasLength := func(length int32) bool {
		return element.Type.V == format.FixedLenByteArray && element.TypeLength.V == length
	}
	if needsInteger && physical != signed || s.kind == identifier && !hasLength(16) || s.kind == interval && !hasLength(12) || s.scale < 0 || s.scale > maxScale {
		return spelling{kind: opaque}
	}
	return s
}

func annotatedSpelling(element schemaElement) spelling {
	switch logical := element.LogicalType.Value.(type) {
	case *format.StringType, *format.EnumType, *format.JsonType:
		return spelling{kind: text}
	case *format.DecimalType:
		return spelling{kind: decimal, scale: logical.Scale}
	case *format.DateType:
		return spelling{kind: date}
	case *format.TimeType:
		if logical.Unit.Value != nil {
			return spelling{kind: timeOfDay, unit: logical.Unit.Value.Duration()}
		}
	case *format.TimestampType:
		if logical.Unit.Value != nil {
			return spelling{kind: timestamp, unit: logical.Unit.Value.Duration(), isUTC: logical.IsAdjustedToUTC}
		}
	case *format.IntType:
		if !logical.IsSigned {
			return spelling{kind: unsigned}
		}
	case *format.UUIDType:
		return spelling{kind: identifier}
	case nil:
	default:
		return spelling{kind: opaque}
	}
	converted, isConverted := element.ConvertedType.Get()
	if isConverted && converted == deprecated.Decimal {
		return spelling{kind: decimal, scale: element.Scale.V}
	}
	if s, known := convertedSpellings[converted]; known && isConverted {
		return s
	}
	return spelling{kind: physicalKinds[element.Type.V]}
}

// Text spells a value of the leaf as DuckLake's statistics do, which have bytes in hex.
// isExact is false for a value that DuckDB would not read back from that text.
func (f *Field) Text(raw []byte) (_ string, isExact bool) {
	switch f.spelling.kind {
	case boolean:
		return strconv.Itoa(int(raw[0])), true
	case signed:
		return strconv.FormatInt(signedOf(raw), 10), true
	case unsigned:
		return strconv.FormatUint(unsignedOf(raw), 10), true
	case float:
		return spellFloat(floatOf(raw), 8*len(raw)), true
	case decimal:
		return f.spellDecimal(raw), true
	case date, timestamp, legacyTimestamp:
		return f.spellTime(raw)
	case timeOfDay:
		since := time.Duration(signedOf(raw)) * f.spelling.unit
		return time.Time{}.Add(since).Format("15:04:05.999999999"), since >= 0 && since < 24*time.Hour
	case text:
		return string(raw), true
	case identifier:
		return uuid.UUID(raw).String(), true
	case interval:
		return fmt.Sprintf("%d months %d days %d milliseconds", unsignedOf(raw[:4]), unsignedOf(raw[4:8]), unsignedOf(raw[8:])), true
	}
	return fmt.Sprintf("%X", raw), f.spelling.kind == blob
}

func spellFloat(number float64, bits int) string {
	switch {
	case math.IsNaN(number):
		return "nan"
	case math.IsInf(number, 1):
		return "inf"
	case math.IsInf(number, -1):
		return "-inf"
	}
	return strconv.FormatFloat(number, 'g', -1, bits)
}

// bigOf reads a big-endian number in two's complement.
func bigOf(raw []byte) *big.Int {
	number := new(big.Int).SetBytes(raw)
	if len(raw) > 0 && int8(raw[0]) < 0 {
		number.Sub(number, new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))))
	}
	return number
}

func (f *Field) spellDecimal(raw []byte) string {
	var unscaled *big.Int
	if physicalKinds[f.element.Type.V] == signed {
		unscaled = big.NewInt(signedOf(raw))
	} else {
		unscaled = bigOf(raw)
	}
	divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(f.spelling.scale)), nil)
	return new(big.Rat).SetFrac(unscaled, divisor).FloatString(int(f.spelling.scale))
}

func (f *Field) spellTime(raw []byte) (_ string, isExact bool) {
	at, _ := f.Time(raw)
	layout := "2006-01-02 15:04:05.999999999"
	switch {
	case at.Equal(Infinity):
		return "infinity", true
	case at.Equal(MinusInfinity):
		return "-infinity", true
	case f.spelling.kind == date:
		layout = time.DateOnly
	case f.spelling.isUTC:
		layout += "+00"
	}
	return at.Format(layout), at.Year() >= 1 && at.Year() <= 9999
}

// The times that stand for DuckDB's infinite dates and timestamps. They lie beyond all others.
var (
	Infinity      = time.Unix(1<<60, 0).UTC()
	MinusInfinity = time.Unix(-1<<60, 0).UTC()
)

// Time reads a value of a leaf of dates or timestamps. One without a zone is taken to be in UTC.
func (f *Field) Time(raw []byte) (_ time.Time, isTime bool) {
	const julianDayOfEpoch = 2_440_588
	if f.spelling.kind == legacyTimestamp {
		days := signedOf(raw[8:]) - julianDayOfEpoch
		return time.Unix(days*secondsInDay, int64(binary.LittleEndian.Uint64(raw))).UTC(), true
	}
	if f.spelling.kind != date && f.spelling.kind != timestamp {
		return time.Time{}, false
	}
	count, infinite := signedOf(raw), int64(math.MaxInt64)
	if f.spelling.kind == date {
		infinite = math.MaxInt32
	}
	switch {
	case count == infinite:
		return Infinity, true
	case count == -infinite:
		return MinusInfinity, true
	case f.spelling.kind == date:
		return time.Unix(count*secondsInDay, 0).UTC(), true
	}
	inSecond := int64(time.Second / f.spelling.unit)
	return time.Unix(count/inSecond, count%inSecond*int64(f.spelling.unit)).UTC(), true
}
