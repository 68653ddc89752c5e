package jetstream

import (
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func TestRemovedSince(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	ago := func(days int) time.Time { return now.AddDate(0, 0, -days) }
	month := settings{MaxAge: 30 * retention.Day}
	// At the last look the stream had the messages 101 to 200.
	yesterday := extent{sample: sample{200, ago(1)}, Removed: 100, FirstTime: ago(31), LastTime: ago(2)}
	for name, c := range map[string]struct {
		settings  settings
		was       extent
		first     uint64
		firstTime time.Time
		want      storekit.Loss
	}{
		"nothing went":                {month, yesterday, 101, ago(31), storekit.Loss{}},
		"max_age took the oldest":     {month, yesterday, 105, ago(20), storekit.Loss{After: ago(31), Before: ago(30)}},
		"a full stream pushed out":    {settings{MaxAge: month.MaxAge, MaxMessages: 61}, yesterday, 150, ago(20), storekit.Loss{After: ago(31), Before: ago(20)}},
		"a purge, with no max_age":    {settings{}, yesterday, 150, ago(20), storekit.Loss{After: ago(31), Before: ago(20)}},
		"all that the last look saw":  {month, yesterday, 201, now, storekit.Loss{After: ago(2), Before: ago(30)}},
		"some that no look saw":       {month, yesterday, 205, now, storekit.Loss{After: ago(1), Before: ago(30)}},
		"a short max_age, first look": {settings{MaxAge: 7 * retention.Day}, extent{}, 105, ago(6), storekit.Loss{After: ago(400), Before: ago(7)}},
		"a first_seq, first look":     {settings{FirstSeq: 105}, extent{}, 105, ago(6), storekit.Loss{}},
		"a mirror, first look":        {settings{Mirror: &source{}}, extent{}, 105, ago(6), storekit.Loss{}},
		"another creation time":       {settings{}, extent{}, 105, ago(500), storekit.Loss{Before: ago(500)}},
	} {
		state := js.StreamState{Msgs: 211 - c.first, Bytes: 1000, FirstSeq: c.first, FirstTime: c.firstTime, LastSeq: 210, LastTime: now}
		got := covered{&stream{Created: ago(400), Now: now, State: state, settings: c.settings}, &rule{}}.removedSince(c.was, nil)
		if got != c.want {
			t.Errorf("%s: the loss is %+v, not %+v", name, got, c.want)
		}
	}
}
