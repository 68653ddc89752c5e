package server

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// withStream adds the store events to the folder a.
func withStream(t *testing.T, more string) (s instance, publish func(n int), server *testserver.NATSServer) {
	r := newRealFixture(t)
	server = testserver.NATS(t, "")
	conn, err := nats.Connect(server.ClientURL())
	r.must(err)
	t.Cleanup(conn.Close)
	streams, err := jetstream.New(conn)
	r.must(err)
	_, err = streams.CreateStream(t.Context(), jetstream.StreamConfig{Name: "work", Subjects: []string{"work.>"}})
	r.must(err)
	r.policy(fmt.Sprintf(`schedule: 1d
serve: {archive_every: 5s, prove_every: 5s, webhook: '${HOOK}'}
archives: {cold: {url: cold, keep: 1d}}
stores:
  a: {kind: folder, path: a, older_than: 30d, archive: {to: cold}}
  events: {kind: jetstream, url: %q, streams: [{name: all, match: work, max_age: 30d, archive: {to: cold}}]}
`, server.ClientURL()) + more)
	return r.start("one"), func(n int) {
		for range n {
			_, err := streams.Publish(t.Context(), "work.step", []byte("payload"))
			r.must(err)
		}
	}, server
}

func TestStreamsAreArchivedBetweenRuns(t *testing.T) {
	s, publish, server := withStream(t, "")
	wantArchived := func(want int64) {
		t.Helper()
		var got int64
		for _, segment := range s.records(audit.Segment) {
			got += segment.Items.Items
		}
		if got != want {
			t.Errorf("%d messages are archived, not %d", got, want)
		}
	}
	publish(3)
	s.settle()
	wantArchived(3)
	// A store with nothing that only archives is not contacted again before its next run.
	s.intercept(func(storetest.Step) error {
		t.Error("the folder was contacted")
		return errors.New("contacted")
	})
	publish(2)
	s.after(4 * time.Second)
	wantArchived(3)
	s.after(time.Second)
	wantArchived(5)
	runs := s.after(5 * time.Second).records(audit.Run)
	if len(runs) != 3 || runs[2].Facts["command"] != "copy" {
		t.Errorf("two runs, one copy and an idle pass left %v", runs)
	}
	s.wantIn(s.get("/metrics"), `keeptil_archived_items_total{rule="events/all.archive",store="events"} 5`,
		`keeptil_runs_total{status="ok",store="events"} 1`, `keeptil_stream_window_seconds{store="events",stream="work"} 2.592e+06`)

	server.Stop()
	s.after(5 * time.Second).after(5 * time.Second)
	s.wantIn(s.wantEvents("failed")[0].Text, "store events failed: archiving")
	s.wantIn(s.get("/metrics"), `keeptil_archiving_failing{store="events"} 1`)
}

func TestCopyingDeletesNothing(t *testing.T) {
	s := newFixture(t, "archives: {cold: {url: cold}}\nstores: {a: {kind: folder, path: a, older_than: 30d, archive: {to: cold}}}").start("one")
	s.settle().after(time.Hour).wantFiles("a", everyFile)
}

func TestMonitoringNamesOnlyWhatExists(t *testing.T) {
	s, publish, _ := withStream(t, promised)
	publish(1)
	s.settle()
	s.must(os.WriteFile(s.path("a/data/late"), []byte("2001-01-01 payload"), 0o600))
	scrape := s.after(5 * time.Second).get("/metrics")
	doc, err := os.ReadFile("../../docs/serve.md")
	s.must(err)
	for _, match := range regexp.MustCompile(`# TYPE (keeptil_\w+)`).FindAllStringSubmatch(scrape, -1) {
		if !strings.Contains(string(doc), "`"+strings.TrimPrefix(match[1], "keeptil_")+"`") {
			t.Errorf("the manual lacks %s", match[1])
		}
	}
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		text, err := os.ReadFile("../../deploy/monitoring/" + file)
		s.must(err)
		selectors := regexp.MustCompile(`(keeptil_\w+)(\{[^}]*\})?`).FindAllStringSubmatch(strings.ReplaceAll(string(text), `\"`, `"`), -1)
		if len(selectors) < 10 {
			t.Fatalf("%s names only %d metrics", file, len(selectors))
		}
		for _, selector := range selectors {
			series := strings.Join(regexp.MustCompile(`(?m)^`+selector[1]+`[{ ].*`).FindAllString(scrape, -1), "\n")
			if series == "" {
				t.Errorf("%s names %s, which does not exist", file, selector[1])
			}
			for _, label := range regexp.MustCompile(`\w+="\w+"`).FindAllString(selector[2], -1) {
				s.wantIn(series, label)
			}
		}
	}
}
