package jetstream_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// requireBlocked checks how many of a rule's items are kept for a reason that has the given words.
func requireBlocked(t *testing.T, report *engine.Report, rule, words string, want int64) {
	t.Helper()
	var got int64
	for reason, items := range ruleOf(t, report, rule).Reasons {
		if strings.Contains(reason, words) {
			got += items
		}
	}
	if got != want {
		t.Errorf("rule %s keeps %v, and should keep %d for %q", rule, ruleOf(t, report, rule).Reasons, want, words)
	}
}

func TestNoLimitMakesAStreamRefusePublishes(t *testing.T) {
	t.Parallel()
	for limit, over := range map[string]int64{"max_messages: 5": 15, "max_messages: 25": 0, "max_bytes: 1": 20, "max_bytes: 1500": 0} {
		f := newFixture(t)
		f.create(js.StreamConfig{Name: "s", Discard: js.DiscardNew}, 20)
		report := f.rule("match: s, max_age: 30d, " + limit).MustApply()
		requireBlocked(t, report, "r", "discard: new", over)
		requireBlocked(t, report, "r.limits", "discard: new", 1)
		for range 20 {
			f.send("s.more", nil, planted)
		}
		f.requireMessages("s", 40)
		age := f.info("s").Config.MaxAge
		if age != 30*retention.Day {
			t.Errorf("beside %s, max_age is %s", limit, age)
		}
	}
}

func TestALongerMaxAgeDoesNotFillAStreamThatRefuses(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "tight", Discard: js.DiscardNew, MaxAge: time.Hour, MaxMsgs: 2000}, 20)
	f.create(js.StreamConfig{Name: "locks", Discard: js.DiscardNew, MaxAge: time.Hour, MaxMsgsPerSubject: 1, DiscardNewPerSubject: true}, 1)
	f.create(js.StreamConfig{Name: "roomy", Discard: js.DiscardNew, MaxAge: time.Hour, MaxMsgs: 100_000_000}, 20)
	requireBlocked(t, f.rule(`match: "*", max_age: 1y`).MustApply(), "r.limits", "discard: new", 2)
	for name, want := range map[string]time.Duration{"tight": time.Hour, "locks": time.Hour, "roomy": 366 * retention.Day} {
		got := f.info(name).Config.MaxAge
		if got != want {
			t.Errorf("stream %s has max_age %s, not %s", name, got, want)
		}
	}
}

func TestAStreamThatWasLeftOverItsLimitTakesMessagesAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s", Discard: js.DiscardNew}, 20)
	config := f.info("s").Config
	config.MaxMsgs, config.MaxBytes = 5, 300
	get(f.js.UpdateStream(t.Context(), config))
	// One that is only full may be so by design.
	f.create(js.StreamConfig{Name: "sized", Discard: js.DiscardNew, MaxMsgs: 5, MaxBytes: 300}, 5)
	// The repair does not wait for the approval that this one needs.
	f.create(js.StreamConfig{Name: "spilling"}, 20)

	report := f.rule(`match: "s*", max_messages: 5, max_bytes: 300`, "limits: {max_items: 1}").Try(engine.ApplyRequest{})
	f.send("s.more", nil, planted)
	f.requireMessages("s", 21)
	named := slices.ContainsFunc(report.Stores[0].Notes, func(n retention.Note) bool { return n.Topic == "refusing" && strings.Contains(n.Text, "sized") })
	if !report.Any(engine.Limited) || f.info("sized").Config.MaxMsgs != 5 || !named {
		t.Errorf("the run is %+v, and the full stream has %+v", report.Stores[0], f.info("sized").Config)
	}
}

func TestAStreamThatTurnsToDiscardNewAfterThePlanGetsNoLimit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 20)
	plan := f.rule("match: s, max_messages: 5").SavedPlan()
	config := f.info("s").Config
	config.Discard = js.DiscardNew
	get(f.js.UpdateStream(t.Context(), config))
	requireBlocked(t, f.Try(engine.ApplyRequest{Saved: plan}), "r", "discard: new", 15)
	f.send("s.more", nil, planted)
}

func TestAPlanNamesTheConsumersThatHaveNotReadWhatGoes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 20)
	f.send("s.late", nil, planted)
	for _, c := range []struct {
		config      js.ConsumerConfig
		read, acked int
	}{
		{config: js.ConsumerConfig{Durable: "idle"}},
		{config: js.ConsumerConfig{Durable: "slow"}, read: 15, acked: 15},
		{config: js.ConsumerConfig{Durable: "unsure"}, read: 21, acked: 3},
		{config: js.ConsumerConfig{Durable: "ahead"}, read: 16, acked: 16},
		{config: js.ConsumerConfig{Durable: "elsewhere", FilterSubject: "s.late"}},
		{config: js.ConsumerConfig{Durable: "newcomer", DeliverPolicy: js.DeliverNewPolicy}},
	} {
		consumer := get(f.js.CreateConsumer(t.Context(), "s", c.config))
		for i := range c.read {
			message := get(consumer.Next())
			if i < c.acked {
				f.must(message.DoubleAck(t.Context()))
			}
		}
	}
	note := noteOf(t, f.rule("match: s, max_messages: 5").MakePlan().Report(), "unread")
	want := `{"stream":"s","consumers":["idle","slow","unsure"]}`
	if string(note.Data) != want || !strings.Contains(note.Text, "idle, slow, unsure") {
		t.Errorf("the note is %q, with %s", note.Text, note.Data)
	}
}

func TestAnAccountThatRequiresMaxBytesGetsRoomInstead(t *testing.T) {
	t.Parallel()
	server := testserver.NATS(t, "accounts {A {jetstream {max_bytes_required: true}, users: [{user: a, password: p}]}}")
	f := fixtureOn(t, server, nats.UserInfo("a", "p"))
	f.create(js.StreamConfig{Name: "s", Discard: js.DiscardNew, MaxBytes: 1 << 20}, 20)
	before := f.info("s")
	before.Config.MaxBytes = 300
	get(f.js.UpdateStream(t.Context(), before.Config))
	done := ruleOf(t, f.rule("match: s, max_bytes: 300", "user: a\npassword: p").MustApply(), "limits.raised").Done.Items
	f.send("s.more", nil, planted)
	limit := f.info("s").Config.MaxBytes
	if done != 1 || limit != 2*int64(before.State.Bytes) {
		t.Errorf("%d streams were raised, and max_bytes is %d", done, limit)
	}
}

func TestRefusedWritesComeFirstAndABurstGivesNoFigure(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "early"}, 240)
	f.create(js.StreamConfig{Name: "full", Discard: js.DiscardNew, MaxMsgs: 100}, 100)
	notes := f.rule(`match: "*", max_age: 30d, max_messages: 100`).MakePlan().Report().Stores[0].Notes
	if !strings.HasPrefix(notes[0].Text, "Your application's writes to stream full will be refused") {
		t.Errorf("the first note is %q", notes[0].Text)
	}
	for _, note := range notes {
		if note.Level == retention.Warning && strings.Contains(note.Text, "a second") || strings.Contains(string(note.Data), "needs_") {
			t.Errorf("a burst gives the advice %q, with %s", note.Text, note.Data)
		}
	}
}
