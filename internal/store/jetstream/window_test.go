package jetstream

import (
	"strings"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
)

func TestWindow(t *testing.T) {
	now, month := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), 30*retention.Day
	usual := limits{MaxAge: month, MaxMessages: 10_000_000}
	for name, c := range map[string]struct {
		want      limits
		perSecond float64
		age       time.Duration
		discard   string
		level     retention.Level
		says      []string
	}{
		"slow": {usual, 1, retention.Day, "old", retention.Info, []string{"its window is 30d, and max_age binds from 2030-01-30T00:00:00Z", "room for 3.86 a second"}},
		"fast": {usual, 100, time.Hour, "old", retention.Warning, []string{
			"its window is 1d 4h, not 30d, and max_messages binds from 2030-01-02T02:46:40Z", "needs max_messages: 259_200_000",
		}},
		"full":     {usual, 100, 100_000 * time.Second, "new", retention.Warning, []string{"max_messages binds now, by refusing new messages"}},
		"by bytes": {limits{month, 10_000_000, 8_640_000}, 1, time.Hour, "old", retention.Warning, []string{"its window is 1d, not 30d, and max_bytes", "needs max_bytes: 259_200_000"}},
		"no age":   {limits{MaxMessages: 3600}, 1, time.Minute, "old", retention.Info, []string{"its window is 1h, and max_messages binds from 2030-01-01T00:59:00Z"}},
		"no limit": {limits{}, 1, time.Hour, "old", retention.Info, []string{"no limit ends its window"}},
		"empty":    {usual, 0, 0, "old", retention.Info, []string{"is empty; its window is 30d"}},
	} {
		messages := uint64(c.perSecond * c.age.Seconds())
		s := &stream{Now: now, State: js.StreamState{Msgs: messages, Bytes: 100 * messages, FirstTime: now.Add(-c.age)}, settings: settings{Name: "s", Discard: c.discard}}
		note := covered{s, &rule{want: c.want}}.window(rate{c.perSecond, c.age}).note()
		for _, words := range c.says {
			if !strings.Contains(note.Text, words) || note.Level != c.level || len(note.Data) == 0 {
				t.Errorf("%s: the %s %q should say %q", name, note.Level, note.Text, words)
			}
		}
	}
}
