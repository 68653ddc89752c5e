package cli_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/cli"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// archivedStream is a stream that has lost all but the last of its six messages to its rule.
type archivedStream struct {
	t      *testing.T
	dir    string
	server *testserver.NATSServer
	js     jetstream.JetStream
}

func newArchivedStream(t *testing.T, archiveKeys string) archivedStream {
	s := archivedStream{t: t, dir: t.TempDir(), server: testserver.NATS(t, "")}
	conn, err := nats.Connect(s.server.ClientURL())
	s.must(err)
	t.Cleanup(conn.Close)
	s.js, err = jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	s.must(err)
	_, err = s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "s", Subjects: []string{"s.>"}})
	s.must(err)
	s.must(os.WriteFile(filepath.Join(s.dir, "keeptil.yaml"), fmt.Appendf(nil, `version: 1
archives:
  cold: {url: cold, keep: 1y, %s}
stores:
  events:
    kind: jetstream
    url: %s
    streams: [{name: r, match: s, max_messages: 1, archive: {to: cold, subjects: s.*}}]
`, archiveKeys, s.server.ClientURL()), 0o600))
	s.publish(6)
	s.run(0, "apply --yes")
	return s
}

func (s archivedStream) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s archivedStream) publish(n int) {
	for i := range n {
		_, err := s.js.Publish(s.t.Context(), fmt.Sprint("s.t", i%2), fmt.Append(nil, "step ", i))
		s.must(err)
	}
}

// run returns stdout. Each of says must be there or on stderr.
func (s archivedStream) run(code int, command string, says ...string) string {
	s.t.Helper()
	var stdout, stderr strings.Builder
	args := append(strings.Fields(command), "-f", filepath.Join(s.dir, "keeptil.yaml"))
	got := cli.Run(s.t.Context(), cli.Process{Args: args, Stdin: strings.NewReader(""), Stdout: &stdout, Stderr: &stderr, Clock: time.Now})
	if got != code {
		s.t.Fatalf("%s gave %d, not %d:\n%s%s", command, got, code, &stdout, &stderr)
	}
	for _, words := range says {
		if !strings.Contains(stdout.String()+stderr.String(), words) {
			s.t.Errorf("%s should say %q:\n%s%s", command, words, &stdout, &stderr)
		}
	}
	return stdout.String()
}

func (s archivedStream) requirePayloads(lines, want string) {
	s.t.Helper()
	var got []string
	for line := range strings.Lines(lines) {
		var record struct{ Data struct{ Payload string } }
		s.must(json.Unmarshal([]byte(line), &record))
		got = append(got, record.Data.Payload)
	}
	if strings.Join(got, ", ") != want {
		s.t.Errorf("got %q, not %s", got, want)
	}
}

func TestArchiveCatNeedsNeitherServerNorState(t *testing.T) {
	s := newArchivedStream(t, "")
	s.publish(3)
	s.run(1, "apply --yes", "lost 2 items (sequence 7 to 8)")
	s.server.Stop()
	s.must(os.RemoveAll(filepath.Join(s.dir, ".keeptil")))

	s.requirePayloads(s.run(0, "archive cat --store events --match s/s.t1", "gap: events s lost 2 items", "only subjects s.*"), "step 1, step 3, step 5")
	s.requirePayloads(s.run(0, "archive cat --json --to 2020-01-01", "No record matches"), "")
	s.run(0, "archive verify", "3 segments, 7 records", "gap: ")
	s.run(0, "archive list cold", "events/r.archive/")
	for command, says := range map[string]string{
		"archive list cod":                              `did you mean "cold"`,
		"archive cat --store event":                     `did you mean "events"`,
		"archive cat --from 2026-02-01 --to 2026-01-01": "before --from",
		"archive restore --yes":                         "store",
		"archive restore --store events":                "--yes",
	} {
		s.run(2, command, says)
	}
}

func TestArchiveDamageGivesExitCode4(t *testing.T) {
	s := newArchivedStream(t, "")
	s.publish(1)
	s.run(0, "apply --yes")
	var segments []struct {
		File, Status string
		Records      int
	}
	s.must(json.Unmarshal([]byte(s.run(0, "archive list --json")), &segments))
	if len(segments) != 2 || segments[0].Records != 6 || segments[0].Status != "ok" {
		t.Fatalf("the list is %+v", segments)
	}
	file := filepath.Join(s.dir, "cold", segments[0].File)
	s.must(os.Truncate(file, 30))
	var check struct {
		Records int
		Damaged []struct{ Problem string }
	}
	s.must(json.Unmarshal([]byte(s.run(4, "archive verify --json")), &check))
	if check.Records != 1 || len(check.Damaged) != 1 {
		t.Errorf("verify gave %+v", check)
	}
	s.requirePayloads(s.run(4, "archive cat", "has 30 bytes"), "step 0")
	s.run(4, "archive restore --store events --yes", "1 restored", "damaged")
	s.must(errors.Join(os.Remove(file), os.Remove(strings.TrimSuffix(file, "jsonl.zst")+"manifest.json")))
	s.run(4, "archive list", "(damaged)", "keeptil did not expire it")
}

func TestArchiveRestoreOfEncryptedSegments(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	s := newArchivedStream(t, "encrypt_to: "+identity.Recipient().String())
	key := filepath.Join(s.dir, "key.txt")
	s.must(os.WriteFile(key, []byte(identity.String()), 0o600))
	s.run(0, "archive verify", "SHA-256 alone")
	s.run(2, "archive cat", "--identity")

	restore := "archive restore --store events --yes --identity " + key
	s.run(2, restore+" --into s", "no restore made it")
	s.run(0, restore+" --into case7 --match s/s.t1", "3 restored")
	s.run(0, restore+" --into case7 --json", `"written":3,"present":3`)
	stream, err := s.js.Stream(t.Context(), "case7")
	s.must(err)
	if stream.CachedInfo().State.Msgs != 6 {
		t.Errorf("the stream is %+v", stream.CachedInfo().State)
	}
	s.run(0, "audit verify")
}
