package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/store/ducklake/verb"
)

func readSection(section string) (*policy.Policy, error) {
	source := config.Source{File: "keeptil.yaml", Dir: "/nowhere", LookupEnv: func(string) (string, bool) { return "", false }}
	return policy.Parse(source, []byte("version: 1\narchives: {cold: {url: cold}}\nstores:\n  s: {kind: "+section+"}"), kinds)
}

// FuzzStoreSection reaches each kind's own keys, MongoDB's filters among them. It opens no store.
func FuzzStoreSection(f *testing.F) {
	for _, seed := range []string{
		`ducklake, catalog: "sqlite:a", snapshots: {older_than: 9d, keep_last: 2}, files: {older_than: 0s}, orphans: {older_than: 7d}`,
		`lakefs, endpoint: "http://127.0.0.1:1", access_key_id: a, secret_access_key: b, repositories: ["*"], gc: {branches: {main: 28d}},` +
			` objects: [{branches: main, prefix: a/, older_than: 9d}], branches: [{match: "ci-*", max_age: 7d}]`,
		`redis, url: "redis://127.0.0.1:1/0", keys: [{match: "a*", ttl: 9d, archive: {to: cold}}, {match: "b*", ttl: 9d, sliding: true, margin: 2h}]`,
		`jetstream, url: "nats://127.0.0.1:1", streams: [{match: "a*", max_age: 9d, max_bytes: 1GB, archive: {to: cold, subjects: ["a.>"]}}]`,
		`mongodb, url: "mongodb://127.0.0.1:1", database: d, collections: [{collection: a, time: {field: a.b, as: nanos}, older_than: 9d,` +
			` filter: {$or: [{a: {$ne: true}}, {b: {$date: 2026-01-31}}]}, children: [{collection: b, key: k, key_as: hex, time: {field: t}}]}]`,
		`dagster, url: "postgres://127.0.0.1:1/d", logs: {debug: 3d, info: {older_than: 9d}, warning: never}, events: {types: [ENGINE_EVENT]}, reclaim: vacuum`,
		`sql, url: "sqlite:a", tables: [{table: 'main."Log ins"', time: {column: at, as: iso}, older_than: 9d, where: "a <> 'b'", clear: [c]}],` +
			` personal: [{table: users, find: {email: email}, learn: {user: id}}]`,
		`bucket, url: "s3://b/", objects: [{match: "db/*.gz", older_than: 9d, keep_monthly: 2}], versions: {older_than: 9d}, personal: [{match: "a/{user}.png"}]`,
		`ducklake, catalog: "postgres:dbname=a", rows: [{table: main.a, time: {column: at}, older_than: 9d, where: "a IN (1, 2)"}],` +
			` compact: {erase_deleted: 9d}, personal: [{table: main.a, find: {user: a.b}}]`,
	} {
		if _, err := readSection(seed); err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, section string) {
		p, err := readSection(section)
		if problems, _ := errors.AsType[config.Problems](err); (p == nil) != (len(problems) > 0) {
			t.Fatalf("the policy is %v, with the error %v", p, err)
		} else if p == nil {
			return
		}
		for _, store := range p.Stores {
			if len(store.Unset) == 0 && store.Config.Location() == "" {
				t.Errorf("store %s is nowhere", store.Name)
			}
		}
	})
}

// FuzzPastedPassword puts a password with any end, unencoded, into each form of address. Whether that is taken or refused, its start is never shown.
func FuzzPastedPassword(f *testing.F) {
	const start = "hunter2"
	forms := []struct{ keys, address string }{
		{"sql, url", "postgres://ann:%s@db/app"},
		{"sql, url", "jdbc:postgresql://db/app?user=ann&password=%s"},
		{"sql, url", "host=db password=%s dbname=app"},
		{"sql, url", "mysql+pymysql://ann:%s@db/app"},
		{"ducklake, catalog", "ducklake:mysql:host=db passwd=%s db=app"},
		{"ducklake, catalog", "ducklake:mysql:ann:%s@db/app"},
		{"dagster, url", "postgresql://ann:%s@db:5432/app?sslmode=require"},
		{"redis, url", "redis://:%s@cache:6379/0"},
		{"redis, url", "redis://%s@cache"},
		{"redis, url", "ann:%s@cache:6379"},
		{"redis, url", "sentinel://:%[1]s@a;sentinel://:%[1]s@b/0?master_name=m"},
		{"mongodb, url", "mongodb://ann:%s@a,b/app"},
		{"mongodb, url", "ann:%s@db:27017/app"},
		{"jetstream, url", "nats://%s@a:4222"},
		{"jetstream, url", "ann:%[1]s@a:4222,ann:%[1]s@b:4222"},
		{"lakefs, endpoint", "https://ann:%s@lake.internal"},
		{"bucket, url", "s3://ann:%s@exports/"},
	}
	for _, seed := range []string{"", "@", "/a", "?a=b", "#", ",", ";", " ", "%", "://", "'"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, end string) {
		if strings.Contains(end, start) {
			return
		}
		for _, form := range forms {
			address := fmt.Sprintf(form.address, start+end)
			p, err := readSection(form.keys + ": " + config.Quote(address))
			shown := fmt.Sprint(err)
			if err == nil && len(p.Stores[0].Unset) == 0 {
				shown = p.Stores[0].Config.Location()
			}
			if strings.Contains(shown, start) {
				t.Errorf("%q is shown as %s", address, shown)
			}
		}
	})
}

func FuzzVersions(f *testing.F) {
	for _, seed := range []string{"1,2, 5", "", "-1", "9223372036854775808"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ids, err := verb.ParseVersions(text)
		if err != nil {
			return
		}
		if again, err := verb.ParseVersions(strings.Trim(fmt.Sprint(ids), "[]")); err != nil || !slices.Equal(again, ids) {
			t.Errorf("%q is %v, which reads back as %v (%v)", text, ids, again, err)
		}
	})
}
