package mongodb

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// timeFormat is how a field spells a time.
type timeFormat string

const (
	asDate     timeFormat = "date"
	asSeconds  timeFormat = "seconds"
	asMillis   timeFormat = "millis"
	asMicros   timeFormat = "micros"
	asNanos    timeFormat = "nanos"
	asISO      timeFormat = "iso"
	asObjectID timeFormat = "objectid"
)

func (f *timeFormat) UnmarshalText(text []byte) error {
	return retention.OneOf(f, text, asDate, asSeconds, asMillis, asMicros, asNanos, asISO, asObjectID)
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
	switch f.As {
	case asISO:
		text, ok := v.StringValueOK()
		t, err := retention.ParseTime(text)
		return t, ok && err == nil
	case asObjectID:
		id, ok := v.ObjectIDOK()
		return id.Timestamp(), ok
	default:
		return v.TimeOK()
	}
}

// compare is the condition that the field stands in a relation to a whole second. It matches only the format's own type.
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
	return doc(operator, bson.DateTime(seconds*1000))
}

// notYoung selects what is old or unreadable, in a way that an index can serve.
// ISO strings in different zones do not sort by time, so all of them are read.
func (f timeField) notYoung(cutoff time.Time) bson.D {
	if f.As == asISO {
		return nil
	}
	field := string(f.Field)
	return or(
		where(f.Field, "$not", f.compare("$gte", cutoff)),
		doc(field, f.compare("$lt", cutoff)), // an array with both old and young times
		doc(field, f.compare("$gte", latest)),
	)
}

// stillOld is the condition that a delete repeats. The server compares an array by any of its
// elements, so it is not enough that the field is before the cutoff: it must also not be after it.
func (f timeField) stillOld(cutoff time.Time, read []value) bson.D {
	if f.As == asISO {
		return and(among(f.Field, read), where(f.Field, "$not", doc("$type", "array")))
	}
	return and(
		doc(string(f.Field), append(f.compare("$gte", f.earliest()), f.compare("$lt", cutoff)...)),
		where(f.Field, "$not", f.compare("$gte", cutoff)),
	)
}
