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
	"slices"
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

// archivedStream is a project whose stream has been archived each minute.
type archivedStream struct {
	*project
	cold   *archive.Archive
	state  *state.DB
	origin archive.Origin
	// firstRun has the records of a real run that archived a message.
	firstRun []audit.Record
}

// newArchivedStream has the last 24 hours as runs wrote them, and the days before those as merging leaves them.
// Its audit log ends an hour ago.
func newArchivedStream(t *testing.T, url string, now time.Time, days int) *archivedStream {
	h := &archivedStream{project: newProject(t, fmt.Sprint("archive-", days, "-days"), `schedule: 1h
archives: {cold: {url: cold, keep: 1y}}
stores: {events: {kind: jetstream, url: %q, streams: [{match: %s, max_age: 30d, archive: {to: cold}}]}}
obligations: [{name: gone, covers: [events], gone_within: 2y, keep_at_least: 6mo}]`, url, eventStream)}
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
	must(t, h.state.Read(t.Context(), func(tx state.Tx) (err error) {
		h.firstRun, err = audit.Range(t.Context(), tx, 0, state.PackRecords)
		return err
	}))
	// Only the first run has to configure the stream.
	h.firstRun = slices.DeleteFunc(h.firstRun, func(r audit.Record) bool { return r.Action == retention.Configure })
	same(t, "the records of a run that archives", len(h.firstRun), 4)
	h.logMinutes(now.AddDate(0, 0, -days), days*minutesPerDay-60)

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

// hasApplied reports whether a run of the policy has begun since a time, and has succeeded.
func (h *archivedStream) hasApplied(since time.Time) (succeeded bool) {
	ctx := h.t.Context()
	ended := map[string]bool{}
	must(h.t, h.state.Read(ctx, func(tx state.Tx) error {
		_, err := audit.Last(ctx, tx, func(r audit.Record) bool {
			ended[r.Run] = ended[r.Run] || r.Type == audit.Result && r.Facts["events"] == "ok"
			succeeded = r.Time.After(since) && r.Facts["command"] == audit.ApplyCommand && ended[r.Run]
			return succeeded || r.Time.Before(since)
		})
		return err
	}))
	return succeeded
}

// serve measures a server that answers its page and makes a scheduled run. From 01:00 UTC, the first such run merges yesterday's
// segments. firstAnswer is the time from the program's start to the end of its first page.
func (h *archivedStream) serve() (served cost, firstAnswer time.Duration) {
	t := h.t
	cmd := h.command("serve", "--listen", "127.0.0.1:0", "--json")
	output, err := cmd.StdoutPipe()
	must(t, err)
	var log strings.Builder
	cmd.Stderr = &log
	started := time.Now()
	must(t, cmd.Start())
	var announced struct{ URL string }
	must(t, json.NewDecoder(output).Decode(&announced))
	get := func(path string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.TrimSuffix(announced.URL, "/")+path, nil)
		must(t, err)
		reply, err := http.DefaultClient.Do(request)
		must(t, err)
		_, err = io.Copy(io.Discard, reply.Body)
		must(t, errors.Join(err, reply.Body.Close()))
		same(t, "the status of "+path, reply.StatusCode, http.StatusOK)
	}
	get("/page/overview")
	firstAnswer = time.Since(started)
	for !h.hasApplied(started) {
		if time.Since(started) > firstAnswer+2*time.Minute {
			_ = cmd.Process.Signal(syscall.SIGQUIT) // which prints where it stands
			t.Fatalf("serve has ended no run in two minutes (%v):\n%s", cmd.Wait(), &log)
		}
		time.Sleep(time.Second)
	}
	get("/page/overview")
	get("/metrics")
	peak := peakOf(t, cmd.Process.Pid)
	must(t, errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()))
	return cost{wall: time.Since(started), cpu: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), peak: peak}, firstAnswer
}

// reschedule makes a run due soon. As the first under its policy, that run gets records of its own.
func (h *archivedStream) reschedule(was, is string) {
	file := filepath.Join(h.dir, "keeptil.yaml")
	text, err := os.ReadFile(file)
	must(h.t, err)
	must(h.t, os.WriteFile(file, bytes.Replace(text, []byte("schedule: "+was), []byte("schedule: "+is), 1), 0o600))
}

// stateSize is that of the state's file, with its number of audit records.
func (h *archivedStream) stateSize() (bytes, records int64) {
	ctx := h.t.Context()
	must(h.t, h.state.Read(ctx, func(tx state.Tx) (err error) {
		records, err = tx.AuditSize(ctx)
		return err
	}))
	file, err := os.Stat(policy.Default(h.dir).State)
	must(h.t, err)
	return file.Size(), records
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
	size, records := year.stateSize()
	first := measure(t, year.command("prove"))
	printRow(fmt.Sprintf("Archive of %d days: a first `prove`, which reads the whole log", days), first, "None",
		fmt.Sprintf("%s records in a state of %s", count(int(records)), megabytes(size)))
	measure(t, day.command("prove"))
	// serve proves each hour, so this much is new to each proof.
	year.appendMinutes(now.Add(-time.Hour), 60)
	day.appendMinutes(now.Add(-time.Hour), 60)
	compare("`prove`", year.meanCost(`"met"`, "prove", "--json"), day.meanCost(`"met"`, "prove", "--json"))
	compare("`explain`", year.meanCost(".jsonl.zst", "explain", "events", old, "--json"), day.meanCost(".jsonl.zst", "explain", "events", recent, "--json"))
	cat := []string{"archive", "cat", "--from", retention.FormatTime(now.Add(-30 * time.Minute))}
	compare("`archive cat` of 30 minutes", year.meanCost(recent, cat...), day.meanCost(recent, cat...))

	year.reschedule("1h", "10s")
	served, answered := year.serve()
	printRow(fmt.Sprintf("Archive of %d days: a first `serve`, through one run", days), served, "None", memory(served, 256), "first page after "+lasting(answered))
	// This is about as much as a server reads before it saves its summary again.
	year.appendMinutes(now.Add(-8*time.Hour), 8*60)
	year.reschedule("10s", "5s")
	served, answered = year.serve()
	printRow(fmt.Sprintf("Archive of %d days: `serve` again, through one run", days), served, "None", memory(served, 256),
		against("first page after "+lasting(answered), "1 s or less", answered <= time.Second))
	year.verifyLog()
}
