package mongodb

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/keeptil/keeptil/internal/retention"
)

// fuzzValues gives visit well-formed BSON values of any type, as the server would send them.
func fuzzValues(f *testing.F, visit func(*testing.T, value)) {
	for _, seed := range []any{
		"text", "65a1b2c3d4e5f60718293a4b", "2026-01-31T12:00:00+02:00", int32(5), int64(1_700_000_000), 1.7e12, time.Unix(1.7e9, 0),
		bson.ObjectID{0x65}, bson.Binary{Subtype: bson.TypeBinaryUUID, Data: make([]byte, 16)}, bson.A{1}, doc("a", 1),
	} {
		kind, data, err := bson.MarshalValue(seed)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(byte(kind), data)
	}
	f.Fuzz(func(t *testing.T, kind byte, data []byte) {
		var decoded any
		if bson.UnmarshalValue(bson.Type(kind), data, &decoded) != nil {
			return
		}
		if kind, data, err := bson.MarshalValue(decoded); err == nil {
			visit(t, value{kind, string(data)})
		}
	})
}

func FuzzItemNamesItsDocument(f *testing.F) {
	fuzzValues(f, func(t *testing.T, id value) {
		item := newItem("logs", id)
		if ids, err := idsIn("logs", []retention.Item{item}); err != nil || ids[0] != id {
			t.Errorf("%s is the item %q, which names %v (%v)", id.exact(), item.ID, ids, err)
		}
	})
}

func FuzzTimeIsPlausibleOrAFault(f *testing.F) {
	fuzzValues(f, func(t *testing.T, v value) {
		document, err := bson.Marshal(doc("at", v.raw()))
		if err != nil {
			t.Fatal(err)
		}
		formats := 0
		for _, as := range []timeFormat{"date", "seconds", "millis", "micros", "nanos", asISO, asObjectID} {
			_, at, fault := (timeField{Field: "at", As: as}).read(document)
			if fault == "" {
				formats++
				if at.Year() < 1980 || at.Year() > 2099 {
					t.Errorf("%s as %s is %v", v.exact(), as, at)
				}
			}
		}
		if formats > 1 {
			t.Errorf("%s is a time in %d formats, so a wrong unit could go unnoticed", v.exact(), formats)
		}
	})
}

// FuzzAddress holds the database that keeptil reads from an address to the one that the driver reads.
func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"localhost:27017/app", "mongodb://u:p@a,b:1/a%20b?replicaSet=r;3t.x=1", "/tmp/mongodb-27017.sock/app", "mongodb://h/?tlsAllowInvalidCertificates=true"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var a address
		// The driver would look up the name in an SRV address.
		if a.UnmarshalText([]byte(text)) != nil || a.Scheme() == srvScheme {
			return
		}
		parsed, err := connstring.Parse(a.forDriver.Reveal())
		if err == nil && (parsed.Database != a.database || len(parsed.UnknownOptions) > 0) {
			t.Errorf("%q has the database %q, and to the driver %q, with the unknown options %v", text, a.database, parsed.Database, parsed.UnknownOptions)
		}
	})
}
