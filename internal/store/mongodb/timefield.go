package mongodb

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// timeFormat is how a field spells a time.
type timeFormat string

const (
	// asDateOrTimestamp is the default. Both types say by themselves that they are times, so they may be mixed.
	asDateOrTimestamp timeFormat = ""

	asDate      timeFormat = "date"
	asTimestamp timeFormat = "timestamp"
	asSeconds   timeFormat = "seconds"
	asMillis    timeFormat = "millis"
	asMicros    timeFormat = "micros"
	asNanos     timeFormat = "nanos"
	asISO       timeFormat = "iso"
	asObjectID  timeFormat = "objectid"
)

func (f *timeFormat) UnmarshalText(text []byte) error {
	return retention.OneOf(f, text, asDate, asTimestamp, asSeconds, asMillis, asMicros, asNanos, asISO, asObjectID)
}

// perSecond has the formats that count from the epoch.
var perSecond = map[timeFormat]int64{asSeconds: 1, asMillis: 1e3, asMicros: 1e6, asNanos: 1e9}

// A time outside these bounds is a mistake. Any time between them, read in a unit that is
// a thousand times too small or too large, lands outside them. So do zero and other placeholders.
var (
	earliest = time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC)
	latest   = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
	// firstObjectID is before MongoDB was released.
	firstObjectID = time.Date(2008, 1, 1, 0, 0, 0, 0, time.UTC)
)

// timeField is a rule's `time` key.
type timeField struct {
	Field fieldPath  `json:"field" policy:"required"`
	As    timeFormat `json:"as"`
}

func (f timeField) format() timeFormat { return cmp.Or(f.As, asDate) }

// byType has one field for each BSON type that this one takes. The server compares and sorts each type by itself.
func (f timeField) byType() []timeField {
	if f.As == asDateOrTimestamp {
		return []timeField{{Field: f.Field, As: asDate}, {Field: f.Field, As: asTimestamp}}
	}
	return []timeField{f}
}

func (f timeField) String() string { return fmt.Sprintf("%s (%s)", f.Field, f.format()) }

func (f timeField) earliest() time.Time {
	if f.As == asObjectID {
		return firstObjectID
	}
	return earliest
}

// read returns a document's time as it is written and as an instant, or else what is wrong with it.
func (f timeField) read(document bson.Raw) (written value, t time.Time, fault string) {
	values, inArray := f.Field.valuesIn(document)
	switch {
	case inArray:
		return value{}, time.Time{}, fmt.Sprintf("%s is an array, not a time in %s format", f.Field, f.format())
	case len(values) == 0 || values[0].kind == bson.TypeNull:
		return value{}, time.Time{}, fmt.Sprintf("%s is missing", f.Field)
	}
	t, fault = f.instant(values[0])
	if fault != "" {
		return value{}, time.Time{}, fault
	}
	return values[0], t, ""
}

// in returns a document's time, or zero if it cannot be read.
func (f timeField) in(document bson.Raw) time.Time {
	_, t, _ := f.read(document)
	return t
}

// instant reads one value of the field.
func (f timeField) instant(v value) (t time.Time, fault string) {
	t, ok := f.decode(v.raw())
	switch {
	case !ok:
		return time.Time{}, fmt.Sprintf("%s is of type %s, not a time in %s format", f.Field, v.kind, f.format())
	case v.kind == bson.TypeTimestamp && t.Unix() == 0:
		return time.Time{}, fmt.Sprintf("%s is a zero timestamp, which is no time", f.Field)
	case t.Before(f.earliest()) || !t.Before(latest):
		return time.Time{}, fmt.Sprintf("%s is implausible in %s format", f.Field, f.format())
	}
	return t.UTC(), ""
}

// decode reports whether the value is of the format's type. A number out of range gives the zero time.
func (f timeField) decode(v bson.RawValue) (time.Time, bool) {
	if unit, counted := perSecond[f.As]; counted {
		n, ok := v.AsInt64OK()
		var fraction float64
		if float, isFloat := v.DoubleOK(); isFloat {
			inRange := float > 0 && float < 1<<63
			if !inRange {
				return time.Time{}, true
			}
			_, fraction = math.Modf(float)
		}
		if n < 0 || n/unit >= latest.Unix() {
			return time.Time{}, ok
		}
		return time.Unix(n/unit, n%unit*(1e9/unit)+int64(fraction*float64(1e9/unit))), ok
	}
	seconds, _, isTimestamp := v.TimestampOK() // the rest of it only orders the events of one second
	switch {
	case f.As == asTimestamp, f.As == asDateOrTimestamp && isTimestamp:
		return time.Unix(int64(seconds), 0), isTimestamp
	case f.As == asISO:
		text, ok := v.StringValueOK()
		t, err := retention.ParseTime(text)
		return t, ok && err == nil
	case f.As == asObjectID:
		id, ok := v.ObjectIDOK()
		return id.Timestamp(), ok
	default:
		return v.TimeOK()
	}
}

// compare is the condition that the field stands in a relation to a whole second. It matches one type, so it is for one of byType.
func (f timeField) compare(operator string, t time.Time) bson.D {
	// An instant out of bounds would overflow, and selects the same plausible times as the bound does.
	seconds := min(max(t.Unix(), f.earliest().Unix()), latest.Unix())
	if unit, counted := perSecond[f.As]; counted {
		return doc(operator, seconds*unit)
	}
	if f.As == asObjectID {
		var id bson.ObjectID
		binary.BigEndian.PutUint32(id[:], uint32(seconds))
		return doc(operator, id)
	}
	if f.As == asTimestamp {
		return doc(operator, bson.Timestamp{T: uint32(seconds)})
	}
	return doc(operator, bson.DateTime(seconds*1000))
}

// notYoung selects what is old or unreadable, in a way that an index can serve.
// ISO strings in different zones do not sort by time, so all of them are read.
func (f timeField) notYoung(cutoff time.Time) bson.D {
	if f.As == asISO {
		return nil
	}
	queries := []bson.D{f.noneFrom(cutoff)}
	for _, typed := range f.byType() {
		queries = append(queries,
			doc(string(f.Field), typed.compare("$lt", cutoff)), // an array with both old and young times
			doc(string(f.Field), typed.compare("$gte", latest)),
		)
	}
	return or(queries...)
}

// noneFrom is the condition that the field has no time at or after the cutoff.
func (f timeField) noneFrom(cutoff time.Time) bson.D {
	return and(storekit.Map(f.byType(), func(typed timeField) bson.D { return where(f.Field, "$not", typed.compare("$gte", cutoff)) })...)
}

// stillOld is the condition that a delete repeats. The server compares an array by any of its
// elements, so it is not enough that the field is before the cutoff: it must also not be after it.
func (f timeField) stillOld(cutoff time.Time, read []value) bson.D {
	if f.As == asISO {
		return and(among(f.Field, read), where(f.Field, "$not", doc("$type", "array")))
	}
	old := storekit.Map(f.byType(), func(typed timeField) bson.D {
		return doc(string(f.Field), append(typed.compare("$gte", f.earliest()), typed.compare("$lt", cutoff)...))
	})
	return and(or(old...), f.noneFrom(cutoff))
}
