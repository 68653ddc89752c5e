package mongodb

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func filterRule(filter string) string {
	return "\n  - collection: logs\n    time: {field: at}\n    older_than: 30d\n    filter: " + filter
}

func TestFilterValuesKeepTheirTypes(t *testing.T) {
	b := storetest.NewBench(t, Kind)
	b.Env = map[string]string{"TENANT": "42"}
	for filter, want := range map[string]string{
		`{a: true, b: "true", c: 5, d: "5", e: 1.5, f: null, g: "", h: closed}`: `{"a":true,"b":"true","c":5,"d":"5","e":1.5,"f":null,"g":"","h":"closed"}`,

		`{$or: [{a.b: {$in: [x, 1]}}, {c: {$exists: false}}, {d: []}]}`: `{"$or":[{"a.b":{"$in":["x",1]}},{"c":{"$exists":false}},{"d":[]}]}`,
		`{a: {$lt: {$date: 2026-01-31}}}`:                               `{"a":{"$lt":{"$date":"2026-01-31T00:00:00Z"}}}`,
		`{a: {$oid: 000000000000000000000012}}`:                         `{"a":{"$oid":"000000000000000000000012"}}`,
		`{a: {$numberLong: 1700000000000000001}}`:                       `{"a":1700000000000000001}`,
		`{a: {$type: string}, b: {$regex: "^x", $options: i}}`:          `{"a":{"$type":"string"},"b":{"$regex":"^x","$options":"i"}}`,
		`{a: 'x"}, "$where": "1'}`:                                      `{"a":"x\"}, \"$where\": \"1"}`,
		`{tenant: "${TENANT}"}`:                                         `{"tenant":"42"}`,
		`'{"a": {"$ne": true}}'`:                                        `{"a":{"$ne":true}}`,
	} {
		store := b.Load(policyFor("mongodb://db", "app", filterRule(filter))).Policy.Stores[0]
		got := store.Settings["collections.0.filter"]
		if got != want {
			t.Errorf("%s\n got %s\nwant %s", filter, got, want)
		}
	}
	store := b.Load(policyFor("mongodb://db", "app", filterRule(`{a: {$ne: "${MISSING}"}}`))).Policy.Stores[0]
	if len(store.Unset) != 1 {
		t.Errorf("an unset variable in a filter gives %v", store.Unset)
	}
}

func TestBadPolicies(t *testing.T) {
	b := storetest.NewBench(t, Kind)
	b.Env = map[string]string{"BLANK": ""}
	edit := func(rules, from, to string) string { return strings.Replace(rules, from, to, 1) }
	policies := map[string]string{
		policyFor("postgres://db", "app", ""):  "must start with mongodb://",
		policyFor("mongodb://db", "a.b", ""):   "not a database name",
		policyFor("mongodb://db", "admin", ""): "the server's own",
	}
	for rules, want := range map[string]string{
		edit(logs, ", older_than: 30d", ""):                               "older_than: is required",
		edit(logs, "30d", "0d"):                                           "longer than zero",
		edit(logs, "time: {field: at}, ", ""):                             "time: is required",
		edit(logs, "field: at", "field: at, as: minutes"):                 "not one of date, timestamp, seconds",
		edit(logs, "field: at", "field: $at"):                             "not a field",
		edit(logs, "field: at", "field: a..b"):                            "not a field",
		edit(logs, "collection: logs", `collection: "log*"`):              "name one collection",
		edit(logs, "collection: logs", "collection: keeptil_meta"):        "belongs to the server or to keeptil",
		edit(logs, "30d", "30d, archive: {to: cold}"):                     "cold",
		edit(conversations, "collection: events", "collection: threads"):  "already part of this rule",
		edit(orphans, "collection: threads", "collection: events"):        "the parents' collection",
		conversations + "\n    orphans_of: {collection: users, key: uid}": "not both",
		logs + filterRule("{a: 1}"):                                       "put the narrower rule first",
		"\n  - logs":                                                      "wrong type",
		filterRule(""):                                                    "must be a query",
		filterRule("[a]"):                                                 "must be a query",
		filterRule(`'{"a": 1} {"b": 2}'`):                                 "must be a query",
		filterRule("{}"):                                                  "selects everything",
		filterRule("{$or: [{a: 1}, {}]}"):                                 "selects everything",
		filterRule("{$or: []}"):                                           "needs a list",
		filterRule("{$or: [{$where: x}]}"):                                "cannot use $where",
		filterRule("{$expr: {$lt: [$a, 1]}}"):                             "cannot use $expr",
		filterRule("{status:closed}"):                                     "is empty",
		filterRule(`{a: {$ne: "${BLANK}"}}`):                              "is empty",
		filterRule("{a: {$ne: yes}}"):                                     "filter.a.$ne: is ambiguous",
		filterRule("{a: 007}"):                                            "is ambiguous",
		filterRule("{a: 1_000}"):                                          "is ambiguous",
		filterRule("{a: 2026-01-31}"):                                     "is ambiguous",
		filterRule(`{a: ObjectId("65a1")}`):                               "is ambiguous",
		filterRule("{a: /^x/}"):                                           "is ambiguous",
		filterRule("{a: {$oid: xyz}}"):                                    "not valid Extended JSON",
	} {
		policies[policyFor("mongodb://db", "app", rules)] = want
	}
	for text, want := range policies {
		if _, err := b.Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\ngives %v, want one problem with %q", text, err, want)
		}
	}
}
