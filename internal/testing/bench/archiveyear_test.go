package bench

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	minutesPerDay     = 24 * 60
	messagesPerMinute = 3
)

// archivedStream is a project whose stream has been archived each minute. Its audit log has only the runs of the benchmark.
type archivedStream struct {
	*project
	cold   *archive.Archive
	state  *state.DB
	origin archive.Origin
}

// newArchivedStream has the last 24 hours as runs wrote them, and the days before those as merging leaves them.
func newArchivedStream(t *testing.T, url string, now time.Time, days int) *archivedStream {
	h := &archivedStream{project: newProject(t, fmt.Sprint("archive-", days, "-days"), `schedule: 1h
archives: {cold: {url: cold, keep: 1y}}
stores: {events: {kind: jetstream, url: %q, streams: [{match: %s, max_age: 30d, archive: {to: cold}}]}}
obligations: [{name: gone, covers: [events], gone_within: 2y}]`, url, eventStream)}
	h.apply()
	place, err := blob.LocateFolder("cold", h.dir)
	must(t, err)
	h.cold, err = archive.Open(t.Context(), policy.Archive{Name: "cold", Place: place})
	must(t, err)
	h.state, err = state.Open(t.Context(), policy.Default(h.dir).State)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(h.cold.Close(), h.state.Close())) })
	catalog, err := h.cold.Catalog(t.Context())
	must(t, err)
	h.origin = catalog[0].Manifest.Origin

	lastDay := now.Add(-retention.Day)
	for day := 1; day < days; day++ {
		h.addMerged(lastDay.Truncate(retention.Day).AddDate(0, 0, -day))
	}
	for minute := range minutesPerDay {
		at := lastDay.Add(time.Duration(minute) * time.Minute)
		h.add(h.cold.Write(t.Context(), h.origin, at, func(to retention.Segment) (err error) {
			for _, record := range messagesOf(at) {
				err = errors.Join(err, to.Add(record))
			}
			return err
		}))
	}
	return h
}

func messagesOf(minute time.Time) (records []retention.Record) {
	for i := range messagesPerMinute {
		n := int(minute.Unix()/60)*messagesPerMinute + i
		subject, payload := event(n)
		records = append(records, retention.Record{
			ID: retention.ID(fmt.Sprint(eventStream, "/", n)), Name: retention.ID(eventStream + "/" + subject), Time: minute, Seq: uint64(n),
			Data: fmt.Appendf(nil, `{"stream":%q,"subject":%q,"payload":%q}`, eventStream, subject, payload),
		})
	}
	return records
}

func (h *archivedStream) add(m *archive.Manifest, err error) {
	must(h.t, err)
	ctx := h.t.Context()
	must(h.t, h.state.Write(ctx, func(tx state.Tx) error { return session.AddSegment(ctx, tx, "cold", *m, m.Store) }))
}

// addMerged saves writing a day's small segments. It drafts their lines as a merge has them, and lets a rewrite make the segment.
func (h *archivedStream) addMerged(day time.Time) {
	var draft bytes.Buffer
	compressed, err := zstd.NewWriter(&draft, zstd.WithEncoderLevel(zstd.SpeedFastest))
	must(h.t, err)
	lines := json.NewEncoder(compressed)
	var at time.Time
	for minute := range minutesPerDay {
		at = day.Add(time.Duration(minute) * time.Minute)
		for _, record := range messagesOf(at) {
			must(h.t, lines.Encode(struct {
				retention.Record
				At time.Time `json:"archived_at"`
			}{record, at}))
		}
	}
	must(h.t, compressed.Close())
	drafted := archive.Listed{Archive: h.cold, Entry: archive.Entry{File: "draft", ArchivedAt: at}}
	path := filepath.Join(h.dir, "cold", drafted.File)
	must(h.t, os.WriteFile(path, draft.Bytes(), 0o600))
	unchanged := func(record retention.Record) (retention.Record, bool) { return record, true }
	h.add(drafted.Rewrite(h.t.Context(), drafted.SuccessorName(h.origin), h.origin, "", unchanged))
	must(h.t, os.Remove(path))
}

// meanCost runs a command several times, since GNU time counts CPU in hundredths of a second. Its output must have some text.
func (h *archivedStream) meanCost(want string, args ...string) (mean cost) {
	const runs = 5
	for range runs {
		var output strings.Builder
		cmd := h.command(args...)
		cmd.Stdout = &output
		c := measure(h.t, cmd)
		same(h.t, fmt.Sprintf("whether %s prints %s", args[0], want), strings.Contains(output.String(), want), true)
		mean = cost{wall: mean.wall + c.wall/runs, cpu: mean.cpu + c.cpu/runs, peak: max(mean.peak, c.peak)}
	}
	return mean
}

// applyRuns counts those that have succeeded.
func (h *archivedStream) applyRuns() (ended int) {
	ctx := h.t.Context()
	applying := map[string]bool{}
	must(h.t, h.state.Read(ctx, func(tx state.Tx) error {
		return audit.Each(ctx, tx, func(r audit.Record) error {
			applying[r.Run] = applying[r.Run] || r.Facts["command"] == audit.ApplyCommand
			if r.Type == audit.Result && applying[r.Run] && r.Facts["events"] == "ok" {
				ended++
			}
			return nil
		})
	}))
	return ended
}

// serve measures a server that answers its page and makes a scheduled run. From 01:00 UTC, that run merges yesterday's segments.
func (h *archivedStream) serve() cost {
	t := h.t
	file := filepath.Join(h.dir, "keeptil.yaml")
	text, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file, bytes.Replace(text, []byte("schedule: 1h"), []byte("schedule: 1min"), 1), 0o600))
	runsBefore := h.applyRuns()
	cmd := h.command("serve", "--listen", "127.0.0.1:0", "--json")
	output, err := cmd.StdoutPipe()
	must(t, err)
	var log strings.Builder
	cmd.Stderr = &log
	started := time.Now()
	must(t, cmd.Start())
	var announced struct{ URL string }
	must(t, json.NewDecoder(output).Decode(&announced))
	same(t, "whether serve has started", announced.URL != "", true)
	for h.applyRuns() == runsBefore {
		if time.Since(started) > 2*time.Minute {
			_ = cmd.Process.Signal(syscall.SIGQUIT) // which prints where it stands
			t.Fatalf("serve has ended no run in two minutes (%v):\n%s", cmd.Wait(), &log)
		}
		time.Sleep(time.Second)
	}
	for _, path := range []string{"/page/overview", "/metrics"} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.TrimSuffix(announced.URL, "/")+path, nil)
		must(t, err)
		reply, err := http.DefaultClient.Do(request)
		must(t, err)
		_, err = io.Copy(io.Discard, reply.Body)
		must(t, errors.Join(err, reply.Body.Close()))
		same(t, "the status of "+path, reply.StatusCode, http.StatusOK)
	}
	peak := peakOf(t, cmd.Process.Pid)
	must(t, errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()))
	return cost{wall: time.Since(started), cpu: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), peak: peak}
}

// peakOf asks Linux for the largest resident size of a running program.
func peakOf(t *testing.T, pid int) (kilobytes int64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(t, err)
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(figure, &kilobytes)
	must(t, err)
	return kilobytes << 10
}

func TestArchive_year(t *testing.T) {
	days, url := max(int(364**scale), 2), testserver.NATS(t, "server_name: bench").ClientURL()
	publishEvents(t, url, 1)
	now := time.Now().UTC().Truncate(time.Minute)
	day, year := newArchivedStream(t, url, now, 1), newArchivedStream(t, url, now, days)

	recent := string(messagesOf(now.Add(-10 * time.Minute))[0].Name)
	old := string(messagesOf(now.Truncate(retention.Day).AddDate(0, 0, -2))[0].Name)
	compare := func(job string, onYear, onDay cost) {
		r := ratio(onYear.cpu, onDay.cpu)
		printRow(fmt.Sprintf("Archive of %d days: %s", days, job), onYear, fmt.Sprintf("The same on one day: %s CPU", lasting(onDay.cpu)),
			against(fmt.Sprintf("%.1fx its CPU", r), "5x or less", r <= 5))
	}
	compare("`prove`", year.meanCost(`"met"`, "prove", "--json"), day.meanCost(`"met"`, "prove", "--json"))
	compare("`explain`", year.meanCost(".jsonl.zst", "explain", "events", old, "--json"), day.meanCost(".jsonl.zst", "explain", "events", recent, "--json"))
	cat := []string{"archive", "cat", "--from", retention.FormatTime(now.Add(-30 * time.Minute))}
	compare("`archive cat` of 30 minutes", year.meanCost(recent, cat...), day.meanCost(recent, cat...))

	served := year.serve()
	year.verifyLog()
	printRow(fmt.Sprintf("Archive of %d days: `serve`, through one run", days), served, "None", memory(served, 256))
}
