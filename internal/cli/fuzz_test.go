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

// FuzzStoreSection reaches each kind's own keys, MongoDB's filters among them. It opens no store.
func FuzzStoreSection(f *testing.F) {
	read := func(section string) (*policy.Policy, error) {
		source := config.Source{File: "keeptil.yaml", Dir: "/nowhere", LookupEnv: func(string) (string, bool) { return "", false }}
		return policy.Parse(source, []byte("version: 1\narchives: {cold: {url: cold}}\nstores:\n  s: {kind: "+section+"}"), kinds)
	}
	for _, seed := range []string{
		`ducklake, catalog: "sqlite:a", snapshots: {older_than: 9d, keep_last: 2}, files: {older_than: 0s}, orphans: {older_than: 7d}`,
		`lakefs, endpoint: "http://127.0.0.1:1", access_key_id: a, secret_access_key: b, repositories: ["*"], gc: {branches: {main: 28d}},` +
			` objects: [{branches: main, prefix: a/, older_than: 9d}], branches: [{match: "ci-*", max_age: 7d}]`,
		`redis, url: "redis://127.0.0.1:1/0", keys: [{match: "a*", ttl: 9d, archive: {to: cold}}, {match: "b*", ttl: 9d, sliding: true, margin: 2h}]`,
		`jetstream, url: "nats://127.0.0.1:1", streams: [{match: "a*", max_age: 9d, max_bytes: 1GB, archive: {to: cold, subjects: ["a.>"]}}]`,
		`mongodb, url: "mongodb://127.0.0.1:1", database: d, collections: [{collection: a, time: {field: a.b, as: nanos}, older_than: 9d,` +
			` filter: {$or: [{a: {$ne: true}}, {b: {$date: 2026-01-31}}]}, children: [{collection: b, key: k, key_as: hex, time: {field: t}}]}]`,
		`dagster, url: "postgres://127.0.0.1:1/d", logs: {debug: 3d, info: {older_than: 9d}, warning: never}, events: {types: [ENGINE_EVENT]}, reclaim: vacuum`,
	} {
		if _, err := read(seed); err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, section string) {
		p, err := read(section)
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
