package jetstream_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func (f *fixture) wantArchived(when, pattern string, want ...uint64) {
	f.t.Helper()
	got := f.archivedSeqs(pattern)
	slices.Sort(got)
	diff := cmp.Diff(want, got)
	if diff != "" {
		f.t.Errorf("%s, the archive has (-want +got):\n%s", when, diff)
	}
}

func (f *fixture) addHold(hold retention.Hold, pattern string) error {
	f.t.Helper()
	hold.Match = get(retention.ParsePattern(pattern))
	_, err := f.AddHold(f.t.Context(), f.Policy.Stores[0], hold)
	return err
}

func (f *fixture) markerStreams() []string {
	var names []string
	f.must(json.Unmarshal(f.api("STREAM.NAMES", "")["streams"], &names))
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "KEEPTIL_HOLD_") })
}

func TestHoldCopiesPresentAndFutureMessagesUntilItsRelease(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 9)
	f.rule(`match: s, max_messages: 6, archive: {to: cold, subjects: s.t0.>}`)
	matched := f.Hold("case", "s/s.t1.*").Matched.Items
	if matched != 3 {
		t.Errorf("the hold matched %d", matched)
	}
	f.wantArchived("once the hold is placed", "*", 2, 5, 8)
	f.publish("s", 3)
	f.MustApply()
	f.MustApply()
	f.requireMessages("s", 6)
	f.wantArchived("under the hold", "*", 1, 2, 4, 5, 7, 8, 10, 11)
	if f.stored() != 8 {
		t.Errorf("the archive has %d records", f.stored())
	}

	f.Release("case")
	f.MustApply()
	f.wantArchived("after the release", "*", 1, 4, 7, 10)
	if len(f.markerStreams()) > 0 {
		t.Errorf("the markers %v are left", f.markerStreams())
	}
}

func TestHoldReachesStreamsThatNoRuleArchives(t *testing.T) {
	t.Parallel()
	f := newFixture(t).rule("match: s, max_messages: 2")
	f.create(js.StreamConfig{Name: "s"}, 6)
	f.create(js.StreamConfig{Name: "loose"}, 6)
	f.create(js.StreamConfig{Name: "queue", Retention: js.WorkQueuePolicy}, 6)
	matched := f.Hold("case", "*.t1.*").Matched.Items
	if matched != 6 {
		t.Errorf("the hold matched %d", matched)
	}
	f.MustApply()
	f.requireMessages("s", 2)
	f.requireMessages("queue", 6)
	for _, stream := range []string{"s", "loose", "queue"} {
		f.wantArchived("under the hold", stream+"/*", 2, 5)
	}
	if f.MustRestore(archive.Query{Match: retention.StartingWith("loose/")}).Written != 2 {
		t.Error("the copies do not restore")
	}
	f.Release("case")
	f.MustApply()
	f.wantArchived("after the release", "*")
}

func TestLaterHoldCopiesWhatEarlierOnesLeft(t *testing.T) {
	t.Parallel()
	f := newFixture(t).rule("match: s, max_messages: 100")
	f.create(js.StreamConfig{Name: "s"}, 6)
	f.Hold("first", "s/s.t1.*")
	f.publish("s", 3)
	f.Hold("second", "s/s.t[01].*")
	f.MustApply()
	f.wantArchived("under both", "*", 1, 2, 4, 5, 7, 8)
	if f.stored() != 6 {
		t.Errorf("the archive has %d records", f.stored())
	}
	f.Release("second")
	f.MustApply()
	f.wantArchived("under the first", "*", 2, 5, 8)
	f.Hold("third", "s/s.t0.*")
	f.wantArchived("under the first and the third", "*", 1, 2, 4, 5, 7, 8)
}

func TestHoldCopiesAgainAfterALossOrANewStream(t *testing.T) {
	t.Parallel()
	f := newFixture(t).rule("match: s, max_messages: 100")
	folder := filepath.Join(t.TempDir(), "cold")
	f.archives = fmt.Sprintf("archives: {cold: {url: %q}}\n", folder)
	f.create(js.StreamConfig{Name: "s"}, 6)
	f.rule("match: s, max_messages: 100").Hold("case", "s/s.t1.*")
	f.must(os.RemoveAll(filepath.Join(folder, storetest.StoreName)))
	f.MustApply()
	f.wantArchived("after a loss", "*", 2, 5)

	f.must(f.js.DeleteStream(t.Context(), "s"))
	f.create(js.StreamConfig{Name: "s"}, 9)
	f.MustApply()
	f.wantArchived("after the stream was made again", "*", 2, 2, 5, 5, 8)

	f.publish("s", 3)
	f.must(f.stream("s").Purge(t.Context()))
	gap := noteOf(t, f.MustApply(), "held_gap").Text
	if !strings.Contains(gap, "sequence 10 to 12") {
		t.Error(gap)
	}
}

func TestLimitWaitsForTheCopyOfAHeldMessageThatCameDuringTheRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 90)
	late := true
	f.Bench = storetest.NewBench(t, storetest.Intercept(jetstream.Kind, func(step storetest.Step) error {
		if step.Call == storetest.Checked && late {
			late = false
			f.publish("s", 3)
		}
		return nil
	}))
	f.rule("match: s, max_messages: 1").Hold("case", "s/s.t1.e1")
	f.Try(engine.ApplyRequest{})
	f.requireMessages("s", 93)
	f.MustApply()
	f.requireMessages("s", 1)
	f.wantArchived("after the limit fell", "*", 2, 92)
}

func TestPatternThatCanMatchNoMessageIsRefusedWithTheRightSpelling(t *testing.T) {
	t.Parallel()
	f := newFixture(t).rule(archiveAll)
	for pattern, want := range map[string]string{
		"ORDERS": `"ORDERS/*"`, "ORDERS/": `"ORDERS/*"`, "ORDERS/>": `"ORDERS/*"`, "ORDERS/orders.>": `"ORDERS/orders.*"`,
		"orders.eu.created": `"*/orders.eu.created"`, "orders.eu.*": `"*/orders.eu.*"`, "orders.>": `"*/orders.*"`, "/orders.eu": `"*/orders.eu"`,
		"ORDERS/orders eu": "no white space",
	} {
		err := f.addHold(retention.Hold{Name: "case"}, pattern)
		_, refused := errors.AsType[retention.UsageError](err)
		if !refused || !strings.Contains(err.Error(), want) {
			t.Errorf("a hold on %s gave %v", pattern, err)
		}
	}
	f.create(js.StreamConfig{Name: "s"}, 0)
	f.send("s.[chat][42]", nil, planted)
	f.Hold("pasted", "s/s.[chat][42]")
	f.wantArchived("under a pasted name", "*", 1)
}

func TestHoldWithoutAnArchiveStopsOnlyTheStreamsThatHaveItsMessages(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 9)
	f.create(js.StreamConfig{Name: "logs"}, 9)
	f.rule(`match: "*", max_messages: 100`).Hold("case", "*/s.t0.*")

	f.archives = ""
	f.rule(`match: "*", max_messages: 5`)
	err := f.addHold(retention.Hold{Name: "another"}, "s/*")
	_, refused := errors.AsType[retention.UsageError](err)
	if !refused || !strings.Contains(err.Error(), "the policy has none") {
		t.Errorf("a new hold gave %v", err)
	}
	f.applyFails("has no archive")
	f.requireMessages("s", 9)
	f.requireMessages("logs", 5)
	held := ruleOf(t, f.MakePlan().Report(), "r").Held.Items
	if held != 4 {
		t.Errorf("%d are held", held)
	}
}

func TestPeriodKeepsTheValueThatWasCurrentWhenItBegan(t *testing.T) {
	t.Parallel()
	f := newFixture(t).rule("match: s, max_messages: 100")
	bucket := get(f.js.CreateKeyValue(t.Context(), js.KeyValueConfig{Bucket: "b", History: 10}))
	put := func(keys ...string) time.Time {
		for _, key := range keys {
			get(bucket.PutString(t.Context(), key, planted))
		}
		return time.Now()
	}
	from := put("changed", "changed", "same")
	to := put("changed")
	put("changed", "late")
	f.Hold("all", "KV_b/*")
	f.must(f.addHold(retention.Hold{Name: "period", From: from, To: to}, "KV_b/*"))
	f.Release("all")
	f.MustApply()
	f.wantArchived("when another hold made the copies", "*", 2, 3, 4)
	if !strings.Contains(keptBy(f.WantStanding("KV_b/$KV.b.same", retention.Live)), "hold period") {
		t.Error("the value that never changed is not held")
	}
	f.Release("period")
	f.MustApply()
	f.must(f.addHold(retention.Hold{Name: "alone", From: from, To: to}, "KV_b/*"))
	f.wantArchived("under the period alone", "*", 2, 3, 4)
}

func TestManyHoldsShareOneReadAndFewMarkerStreams(t *testing.T) {
	t.Parallel()
	f := newFixture(t).rule("match: s, max_messages: 1000")
	f.create(js.StreamConfig{Name: "s"}, 600)
	for i := range 20 { // each of these first has a stream of its own
		f.Hold(fmt.Sprint("single ", i), fmt.Sprintf("s/s.*.e%d", i))
	}
	var patterns []string
	for i := range 300 {
		patterns = append(patterns, fmt.Sprintf("s/s.*.e%d", 500+i))
	}
	reads := get(f.js.Conn().SubscribeSync("$JS.API.CONSUMER.CREATE.>"))
	writes := get(f.js.Conn().SubscribeSync("$JS.API.STREAM.CREATE.>"))
	f.must(f.js.Conn().Flush())
	seen := func() (consumers, streams int) {
		f.must(f.js.Conn().Flush())
		consumers, _, _ = reads.Pending()
		streams, _, _ = writes.Pending()
		return consumers, streams
	}
	many := strings.Repeat("many", 50) // with such a name, the markers fill more than one set
	f.HoldEach(many, patterns...)
	consumers, streams := seen()
	if consumers != 2 || f.stored() != 120 || len(f.markerStreams()) > 5 {
		t.Errorf("counting and copying %d messages took %d reads, and the markers are %v", f.stored(), consumers, f.markerStreams())
	}
	f.MustApply()
	laterConsumers, laterStreams := seen()
	if laterConsumers != consumers || laterStreams != streams {
		t.Errorf("an idle run made %d consumers and %d streams", laterConsumers-consumers, laterStreams-streams)
	}

	other := fixtureOn(t, f.server).rule("match: s, max_messages: 5")
	f.Release(many)
	for i := range 19 {
		f.Release(fmt.Sprint("single ", i))
	}
	other.applyFails("single 19")
	f.Release("single 19")
	other.MustApply()
	if len(f.markerStreams()) > 0 {
		t.Errorf("the markers %v are left", f.markerStreams())
	}
}
