package redis

import (
	"net/url"
	"strings"
	"testing"
)

func FuzzInfo(f *testing.F) {
	f.Add("# Replication\r\nconnected_slaves:1\r\nslave0:ip=::1,port=7,state=online\r\ncmdstat_config|set:calls=2,usec=9\r\nuptime_in_seconds:9999")
	f.Add("connected_slaves:9223372036854775807")
	f.Fuzz(func(t *testing.T, text string) {
		i := fieldsOf(text, "\r\n", ":")
		i.hiddenSwitches()
		replicas := i.replicas()
		if len(replicas) > strings.Count(text, "state=online") {
			t.Errorf("%q has the replicas %q", text, replicas)
		}
	})
}

// FuzzAddress reads any text, and then the same text as an encoded password, which must reach the client unchanged.
func FuzzAddress(f *testing.F) {
	for _, seed := range []string{
		"localhost:6379", "/run/redis.sock?db=2", "redis+socket:///run/redis.sock?virtual_host=1", "rediss://h/1?ssl_cert_reqs=none&socket_timeout=1.5",
		"sentinel://:p@a;sentinel://:p@b:1/0?master_name=m", "redis://a:1?addr=b:2",
	} {
		f.Add(seed)
	}
	read := func(text string) (e endpoint, err error) {
		if err := e.URL.UnmarshalText([]byte(text)); err != nil {
			return e, err
		}
		err = e.readURL()
		return e, err
	}
	f.Fuzz(func(t *testing.T, text string) {
		if e, err := read(text); err == nil && e.options.Addr == "" {
			t.Errorf("%q is taken, and names no server", text)
		}
		password := "p" + text
		e, err := read("redis://ann:" + strings.ReplaceAll(url.QueryEscape(password), "+", "%20") + "@cache:1/2")
		if err != nil || e.options.Password != password || e.place() != "cache:1/2" {
			t.Errorf("the password %q is read as %q, at %s (%v)", password, e.options.Password, e.place(), err)
		}
	})
}
