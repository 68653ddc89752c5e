package redis_test

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/store/redis"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestPolicyProblems(t *testing.T) {
	t.Parallel()
	const url, keys = "url: redis://host\n", "\nkeys: [{match: a, ttl: 1d}]"
	b := storetest.NewBench(t, redis.Kind)
	for text, want := range map[string]string{
		url + "keys: [{ttl: 1d}]":                             "match: is required",
		url + "keys: [{match: a}]":                            "ttl: is required",
		url + "keys: [a]":                                     "wrong type",
		url + "keys: [{match: a, ttl: 0s}]":                   "at least 1s",
		url + "keys: [{match: a, ttl: 30}]":                   "no unit",
		url + "keys: [{match: a, ttl: 1y, sliding: true}]":    "`sliding: app`",
		url + "keys: [{match: a, ttl: 1d, margin: 1h}]":       "must be true in a rule with a margin",
		url + "keys: [{match: a, ttl: 1d, sliding: reading}]": "not one of true, false, app",

		url + "keys: [{match: a, ttl: 1d, sliding: yes, margin: 0s}]":                                "margin: must be at least 1s",
		url + "keys: [{match: a, ttl: 1d, archive: {to: warm}}]":                                     `"warm"`,
		url + "keys: [{match: 'a*', ttl: 1d}, {match: 'ab*', ttl: 9d}]":                              "would never apply",
		url + "keys: [{name: a, match: a, ttl: 1d, sliding: on}, {name: a.idle, match: b, ttl: 1d}]": "duplicate name",

		"url: http://host" + keys:                                 "must start with redis://",
		"url: redis://:hunter2@host:port" + keys:                  "is not a URL like",
		"url: redis://:hunter2@a:1,b:2" + keys:                    "`addresses`",
		"url: redis://:hunter2@host/first" + keys:                 "invalid database number",
		"url: hunter2" + keys:                                     "HOST:PORT",
		"url: redis://host?ssl_cert_reqs=none" + keys:             "has ssl_cert_reqs, so it must start with rediss://",
		"url: rediss://host?ssl_cert_reqs=maybe" + keys:           "required, optional or none",
		"url: rediss://host?ssl_password=hunter2" + keys:          "cannot honour: ssl_password",
		"url: redis://host?socket_timeout=soon" + keys:            "seconds in socket_timeout",
		"url: redis://:hunter2@a;redis://:hunter2@b" + keys:       "only sentinel:// URLs",
		"url: sentinel://:hunter2@a;sentinel://b" + keys:          "master_name",
		"url: sentinel://a/1?master_name=m;sentinel://b/2" + keys: "differ",
		"url: unix://run/redis.sock" + keys:                       "three slashes",
		url + "tls: {}" + keys:                                    "rediss://",
		"url: rediss://host\ntls: {key_file: k}" + keys:           "go together",
		url + "addresses: [host]" + keys:                          "HOST:PORT",
		url + "sentinel: {}" + keys:                               "master: is required",
	} {
		_, err := b.Parse(storetest.Policy("redis", text) + storetest.Archives(t))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngives %v\nwant one problem with %q", text, err, want)
		}
	}
}

func TestUnsetURLIsNoProblemUntilTheStoreIsNeeded(t *testing.T) {
	t.Parallel()
	p, err := storetest.NewBench(t, redis.Kind).Parse(storetest.Policy("redis", "url: ${REDIS_URL}\ntls: {}\nkeys: [{match: a, ttl: 1d}]"))
	must(t, err)
	if len(p.Stores[0].Unset) != 1 {
		t.Errorf("unset: %v", p.Stores[0].Unset)
	}
}
