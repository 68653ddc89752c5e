package redis

import (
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
