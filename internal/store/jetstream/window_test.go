package jetstream

import (
	"strings"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
)

// notesOn gives what a plan says of a stream that has taken 100-byte messages at some rate.
func notesOn(want limits, discard string, r rate) (notes []retention.Note) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	messages := uint64(r.perSecond * r.over.Seconds())
	s := &stream{Now: now, State: js.StreamState{Msgs: messages, Bytes: 100 * messages, FirstTime: now.Add(-r.over)}, settings: settings{Name: "s", Discard: discard}}
	run := retention.Run{Note: func(note retention.Note) { notes = append(notes, note) }}
	w := covered{s, &rule{want: want}}.window(r)
	w.warnOfFilling(run)
	w.report(run)
	return notes
}

func TestWindow(t *testing.T) {
	const month = 30 * retention.Day
	usual := limits{MaxAge: month, MaxMessages: 10_000_000}
	steady := func(perSecond float64, over time.Duration) rate {
		return rate{perSecond: perSecond, over: over, isSteady: true}
	}
	burst := rate{perSecond: 600, over: 400 * time.Millisecond}
	for name, c := range map[string]struct {
		want    limits
		discard string
		rate    rate
		level   retention.Level
		says    string
	}{
		"slow":       {usual, "old", steady(1, retention.Day), retention.Info, "Its max_age gives it a window of 30d. It has room for 3.86 messages a second"},
		"fast":       {usual, "old", steady(100, time.Hour), retention.Warning, "for about 1d 4h instead of 30d, because of its max_messages. Raise that limit to 260_000_000,"},
		"by bytes":   {limits{month, 10_000_000, 8_640_000}, "old", steady(1, time.Hour), retention.Warning, "1d instead of 30d, because of its max_bytes. Raise that limit to 260_000_000,"},
		"no age":     {limits{MaxMessages: 7200}, "old", steady(1, time.Hour), retention.Info, "Its max_messages gives it a window of 2h."},
		"no limit":   {limits{}, "old", steady(1, time.Hour), retention.Info, "No limit ends its window."},
		"empty":      {usual, "old", rate{}, retention.Info, "is empty. Its max_age gives it a window of 30d."},
		"filling":    {usual, "new", steady(100, time.Hour), retention.Warning, "Your application's writes to stream s will be refused in about 1d 3h,"},
		"burst":      {usual, "old", burst, retention.Info, "has no steady rate"},
		"burst, new": {usual, "new", burst, retention.Info, "has no steady rate"},
		"near full":  {limits{month, 300, 0}, "new", burst, retention.Warning, "will be refused once it reaches its max_messages."},
		"full":       {limits{month, 100, 0}, "old", burst, retention.Warning, "before they are 30d old. Raise that limit if they must stay so long."},
	} {
		notes := notesOn(c.want, c.discard, c.rate)
		if !strings.Contains(notes[0].Text, c.says) || notes[0].Level != c.level {
			t.Errorf("%s: the %s %q should say %q", name, notes[0].Level, notes[0].Text, c.says)
		}
		data := string(notes[len(notes)-1].Data)
		if data == "" || !c.rate.isSteady && strings.Contains(data, "needs_") {
			t.Errorf("%s: the figures are %s", name, data)
		}
	}
}

func TestABurstIsNoSteadyRate(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	daily := rate{perSecond: 1, over: retention.Day}
	for took, want := range map[time.Duration]bool{12 * time.Hour: true, 3 * time.Hour: true, 10 * time.Minute: false, 0: false} {
		got := daily.explains(message{seq: 21_600, time: start}, message{seq: 64_800, time: start.Add(took)})
		if got != want {
			t.Errorf("half of a day's messages in %s are steady: %v", took, got)
		}
	}
}
