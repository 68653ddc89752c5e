package jetstream_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
)

const archiveAll = `match: "s*", archive: {to: cold}`

func TestEachRunArchivesWhatIsNewAndDisturbsNobody(t *testing.T) {
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 12_000)
	f.create(js.StreamConfig{Name: "scarce", MaxConsumers: 1}, 100)
	theirs, err := f.js.CreateConsumer(t.Context(), "s", js.ConsumerConfig{Durable: "theirs"})
	f.must(err)
	f.rule(archiveAll).MustApply()
	f.publish("s", 7)
	done := ruleOf(t, f.MustApply(), "r.archive").Done.Items
	if done != 7 {
		t.Errorf("the second run archived %d", done)
	}
	f.server.Stop()
	f.server.Start(t)
	f.MustApply()
	diff := cmp.Diff(span(1, 12_007), f.archivedSeqs("s/*"))
	if diff != "" || f.stored() != 12_107 || len(f.Catalog()) != 3 {
		t.Errorf("%d records in %d segments (-want +got):\n%s", f.stored(), len(f.Catalog()), diff)
	}
	info, err := theirs.Info(t.Context())
	f.must(err)
	if info.NumPending != 12_007 || info.Delivered.Consumer != 0 || f.info("s").State.Consumers != 1 {
		t.Errorf("the other consumer is %+v, among %d", info, f.info("s").State.Consumers)
	}
}

func TestLossIsARecordedGapAndOneFailedRun(t *testing.T) {
	recreate := func(f *fixture, n int) {
		f.must(f.js.DeleteStream(f.t.Context(), "s"))
		f.create(js.StreamConfig{Name: "s"}, n)
	}
	for name, c := range map[string]struct {
		had      int
		lose     func(*fixture)
		says     string
		archived int64
	}{
		"a limit":       {10, func(f *fixture) { f.publish("s", 130) }, "lost 30 items (sequence 11 to 40)", 110},
		"once empty":    {0, func(f *fixture) { f.publish("s", 130) }, "lost 30 items (sequence 1 to 30)", 100},
		"a purge":       {10, func(f *fixture) { f.publish("s", 5); f.must(f.stream("s").Purge(f.t.Context())) }, "(sequence 11 to 15)", 10},
		"a hole":        {10, func(f *fixture) { f.publish("s", 90); f.must(f.stream("s").DeleteMsg(f.t.Context(), 50)) }, "(sequence 50 to 50)", 99},
		"the last one":  {10, func(f *fixture) { f.publish("s", 90); f.must(f.stream("s").DeleteMsg(f.t.Context(), 100)) }, "(sequence 100 to 100)", 99},
		"a new stream":  {10, func(f *fixture) { f.create(js.StreamConfig{Name: "s2", MaxMsgs: 5}, 8) }, "s2 lost 3 items", 15},
		"made shorter":  {10, func(f *fixture) { recreate(f, 3) }, "recreated", 13},
		"made longer":   {10, func(f *fixture) { recreate(f, 30) }, "recreated", 40},
		"gone for good": {10, func(f *fixture) { f.must(f.js.DeleteStream(f.t.Context(), "s")) }, "deleted", 10},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.create(js.StreamConfig{Name: "s", MaxMsgs: 100}, c.had)
			f.rule(archiveAll).MustApply()
			c.lose(f)
			f.applyFails(c.says)
			f.MustApply()
			found, caveats := f.Archived(archive.Query{})
			var logged int
			for _, record := range f.Records() {
				logged += len(record.Gaps)
			}
			if int64(len(found)) != c.archived || f.stored() != c.archived || len(caveats.Gaps) != 1 || logged != 1 {
				t.Errorf("%d records, %d gaps in the log, and %+v", len(found), logged, caveats)
			}
		})
	}
}

// A mirror that is made again has another creation time and the same messages, as any stream can on an older server.
func TestNewCreationTimeAloneIsNoGap(t *testing.T) {
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "origin"}, 10)
	for _, more := range []int{0, 0, 5} {
		f.publish("origin", more)
		f.create(js.StreamConfig{Name: "s", Mirror: &js.StreamSource{Name: "origin"}}, 0)
		f.eventually("it has caught up", func() bool { return f.info("s").State.Msgs == f.info("origin").State.Msgs })
		f.rule(archiveAll).MustApply()
		f.must(f.js.DeleteStream(t.Context(), "s"))
	}
	f.applyFails("deleted")
	if f.stored() != 15 || len(f.gaps()) != 1 {
		t.Errorf("%d are stored, with the gaps %v", f.stored(), f.gaps())
	}
}

func TestWhatWentBeforeTheFirstRunIsNoGap(t *testing.T) {
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s", MaxMsgs: 10}, 50)
	f.rule(archiveAll).MustApply()
	diff := cmp.Diff(span(41, 50), f.archivedSeqs("*"))
	if diff != "" || len(f.gaps()) > 0 {
		t.Errorf("gaps %v (-want +got):\n%s", f.gaps(), diff)
	}
}

func TestSubjects(t *testing.T) {
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 9)
	noteOf(t, f.rule(`match: s, archive: {to: cold, subjects: [s.t1.>, other.*]}`).MustApply(), "subject_matches_nothing")
	_, caveats := f.Archived(archive.Query{})
	diff := cmp.Diff([]uint64{2, 5, 8}, f.archivedSeqs("*"))
	if diff != "" || len(caveats.Filters) != 1 || !strings.Contains(caveats.Filters[0].Filter, "s.t1.>") {
		t.Errorf("%+v (-want +got):\n%s", caveats, diff)
	}
	// A wider filter takes in what the stream still has.
	f.rule(`match: s, archive: {to: cold, subjects: s.*.*}`).MustApply()
	diff = cmp.Diff(span(1, 9), f.archivedSeqs("*"))
	if diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestDamagedCopiesAreMadeAgainBeforeALimitFalls(t *testing.T) {
	for name, spoil := range map[string]func(string) error{"dropped": os.Remove, "cut": func(path string) error { return os.Truncate(path, 20) }} {
		f := newFixture(t)
		f.create(js.StreamConfig{Name: "s"}, 100)
		f.rule(archiveAll).MustApply()
		segment := f.Catalog()[0]
		f.must(spoil(segment.Archive.Place.Key + segment.File))
		noteOf(t, f.rule(archiveAll+", max_messages: 10").MustApply(), "damaged_segment")
		diff := cmp.Diff(span(1, 90), f.archivedSeqs("*"))
		if diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestMessagesComeBackExactly(t *testing.T) {
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s", Duplicates: 100 * time.Millisecond, AllowRollup: true}, 70) // enough for a consumer
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	f.send("s.binary", nats.Header{"MiXed-case": {"b", "a", "\xff\xfe"}, "Empty": {""}}, string(everyByte))
	f.send("s.é\xff", nil, "base64:AAAA")
	f.send("s.status", nats.Header{"Status": {"404"}}, "")
	f.send("s.big", nil, strings.Repeat("<&>\u2028", 150_000))
	f.send("s.twice", nats.Header{"Nats-Msg-Id": {"1"}}, "one")
	f.eventually("the id is forgotten", func() bool {
		ack, err := f.js.Publish(t.Context(), "s.twice", []byte("two"), js.WithMsgID("1"))
		return err == nil && !ack.Duplicate
	})
	f.send("s.t0.e0", nats.Header{"Nats-Rollup": {"sub"}}, "replaces the first")
	f.rule(archiveAll).MustApply()

	live, err := f.js.Conn().SubscribeSync("s.>")
	f.must(err)
	report := f.MustRestore(archive.Query{From: time.Unix(1, 0)})
	if report.Written != 76 {
		t.Fatalf("the restore gave %+v", report)
	}
	again := f.MustRestore(archive.Query{})
	if again.Written != 0 || again.Present != 76 {
		t.Errorf("a second restore gave %+v", again)
	}
	pending, _, _ := live.Pending()
	if pending > 0 {
		t.Error("a subscriber saw restored messages")
	}
	original, restored := f.stream("s"), f.stream("RESTORED_s")
	for seq := uint64(2); seq <= 77; seq++ {
		want, err := original.GetMsg(t.Context(), seq)
		f.must(err)
		got := f.api("STREAM.MSG.GET.RESTORED_s", fmt.Sprintf(`{"seq": %d}`, seq-1))
		back, err := restored.GetMsg(t.Context(), seq-1)
		f.must(err)
		if back.Header.Get("Keeptil-Time") != want.Time.Format(time.RFC3339Nano) {
			t.Errorf("message %d lost its time: %s", seq, got["message"])
		}
		back.Header.Del("Keeptil-Time")
		back.Header.Del("Keeptil-Id")
		back.Header.Del("Keeptil-Archived")
		if seq == 77 {
			want.Header = nats.Header{"Keeptil-Was-Nats-Rollup": {"sub"}}
		}
		if fmt.Sprint(back.Subject, back.Header) != fmt.Sprint(want.Subject, want.Header) || string(back.Data) != string(want.Data) {
			t.Errorf("message %d came back as %q %q, and was %q %q", seq, back.Subject, back.Header, want.Subject, want.Header)
		}
	}
	_, err = f.Restore(t.Context(), restore.Request{Store: f.Policy.Stores[0], Catalog: f.Catalog(), Into: "s"})
	if _, refused := errors.AsType[retention.UsageError](err); !refused {
		t.Errorf("a restore into the live stream gave %v", err)
	}
	f.requireMessages("s", 76)
}

// A subject is any bytes, and so is a header block that a hand-written client sends.
func TestOddBytesSurviveEitherReader(t *testing.T) {
	for _, padding := range []int{0, 100} {
		f := newFixture(t)
		f.create(js.StreamConfig{Name: "s"}, 0)
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", f.server.Addr().String())
		f.must(err)
		const block = "NATS/1.0\r\nno colon\r\n\r\n"
		_, err = fmt.Fprintf(conn, "CONNECT {\"headers\":true,\"verbose\":false}\r\nPUB s.\xff 0\r\n\r\nHPUB s.odd %d %d\r\n%sx\r\nPING\r\n", len(block), len(block)+1, block)
		f.must(err)
		_, err = bufio.NewReader(conn).ReadString('\n')
		f.must(err)
		f.eventually("they are stored", func() bool { return f.info("s").State.Msgs == 2 })
		f.must(conn.Close())
		f.publish("s", padding)
		f.rule(archiveAll).MustApply()
		found, _ := f.Archived(archive.Query{})
		var data struct {
			Raw string `json:"raw_headers"`
		}
		f.must(json.Unmarshal(found[1].Data, &data))
		if len(found) != padding+2 || data.Raw != block || found[0].Name != "s/s.\xff" {
			t.Errorf("%d records, the first named %q, the second %s", len(found), found[0].Name, found[1].Data)
		}
	}
}
