package mongodb

import (
	"fmt"
	"math"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/keeptil/keeptil/internal/retention"
)

var spellings = map[timeFormat]func(time.Time) any{
	asDate:      func(t time.Time) any { return t },
	asTimestamp: func(t time.Time) any { return stamp(t) },
	asSeconds:   func(t time.Time) any { return t.Unix() },
	asMillis:    func(t time.Time) any { return t.UnixMilli() },
	asMicros:    func(t time.Time) any { return t.UnixMicro() },
	asNanos:     func(t time.Time) any { return t.UnixNano() },
	asISO:       func(t time.Time) any { return t.In(time.FixedZone("", -11*3600)).Format(time.RFC3339Nano) },
	asObjectID:  func(t time.Time) any { return bson.NewObjectIDFromTimestamp(t) },
}

// Each format meets an old and a young time in every format, and values that are no time at all.
func TestOnlyOldTimesInTheDeclaredFormatGo(t *testing.T) {
	w := newWorld(t, "")
	for format, spell := range spellings {
		w.remove("logs", d())
		all := []bson.D{
			d("_id", "missing"), d("_id", "null", "at", nil), d("_id", "zero", "at", spell(time.Unix(0, 0))), d("_id", "negative", "at", -5),
			d("_id", "text", "at", "yesterday"),
			d("_id", "far", "at", spell(latest)), d("_id", "old array", "at", bson.A{spell(w.ago(50))}),
			d("_id", "mixed array", "at", bson.A{spell(w.ago(50)), spell(w.now)}),
		}
		for other, spell := range spellings {
			all = append(all, d("_id", "old "+other, "at", spell(w.ago(31))), d("_id", "young "+other, "at", spell(w.ago(30))))
		}
		w.insert("logs", all...)
		w.rules(fmt.Sprintf("\n  - {collection: logs, time: {field: at, as: %s}, older_than: 30d}", format))
		w.requireCounts(w.applyRemoves("logs/old " + string(format)).Rules[0], 1, 0, int64(len(all)-2))
	}
}

func TestUnreadableTimesAreCountedWithAnExample(t *testing.T) {
	w := newWorld(t, "\n  - {collection: logs, time: {field: at, as: seconds}, older_than: 30d}")
	w.insert("logs", d("_id", 1), d("_id", 2), d("_id", 3, "at", planted), d("_id", 4, "at", w.ago(50).UnixMilli()),
		d("_id", 5, "at", float64(w.ago(50).Unix())+0.25), d("_id", 6, "at", int32(1_600_000_000)))
	w.requireNotes(w.applyRemoves("logs/5", "logs/6").Stores[0].Notes, "unreadable",
		`"reason":"in logs, at is missing","documents":2,"example":"logs/1"`,
		"keep 1 document, such as logs/3, since in logs, at is of type string, not a time in seconds format.",
		"keep 1 document, such as logs/4, since in logs, at is implausible in seconds format.")
}

func TestObjectIDsMadeFromAHashAreNoTimes(t *testing.T) {
	w := newWorld(t, "\n  - {collection: logs, time: {field: _id, as: objectid}, older_than: 30d}")
	old := bson.NewObjectIDFromTimestamp(w.ago(50))
	w.insert("logs", d("_id", old), d("_id", oid(1)))
	w.applyRemoves("logs/" + old.Hex())
	w.insert("logs", d("_id", old), d("_id", oid(2)), d("_id", oid(3)))
	w.requireNotes(w.applyRemoves().Stores[0].Notes, "rule_blocked", "they do not tell the time")
}

func readAs(t rapid.TB, format timeFormat, v any) (time.Time, string) {
	document, err := bson.Marshal(d("at", v))
	if err != nil {
		t.Fatal(err)
	}
	_, at, fault := timeField{Field: "at", As: format}.read(document)
	return at, fault
}

func TestNoTimePassesInTheWrongUnit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		at := time.Unix(rapid.Int64Range(earliest.Unix(), latest.Unix()-1).Draw(t, "seconds"), 0)
		for written := range perSecond {
			for declared := range perSecond {
				got, fault := readAs(t, declared, spellings[written](at))
				if (fault == "") != (written == declared) || fault == "" && !got.Equal(at) {
					t.Fatalf("%s in %s reads in %s as %s %s", at, written, declared, got, fault)
				}
			}
		}
	})
}

func TestExtremeNumbersAreImplausible(t *testing.T) {
	for format := range perSecond {
		for _, v := range []any{math.NaN(), math.Inf(1), math.Inf(-1), 1e300, int64(math.MaxInt64), int64(math.MinInt64)} {
			at, fault := readAs(t, format, v)
			if fault == "" {
				t.Errorf("%v in %s reads as %s", v, format, at)
			}
		}
	}
}

func TestLongestWindowSelectsNothing(t *testing.T) {
	w := newWorld(t, "\n  - {collection: logs, time: {field: at, as: nanos}, older_than: 250y}")
	w.insert("logs", d("at", earliest.Add(retention.Day).UnixNano()))
	w.requireCounts(w.applyRemoves().Rules[0], 0, 0, 0)
}
