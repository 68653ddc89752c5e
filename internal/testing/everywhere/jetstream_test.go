package everywhere

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func init() { platforms["events"] = platform{kind: jetstream.Kind, plant: plantJetStream} }

const jetStreamKeys = `
streams:
  - {name: agents, match: [AGENTS, MIRROR], max_age: 30d, archive: {to: cold}}
personal:
  - {match: "AGENTS/agent.{user}.*"}
  - {match: "KV_profiles/$KV.profiles.{user}"}`

// natsSite is a server with a stream, its mirror and a bucket.
type natsSite struct {
	js.JetStream
	t *testing.T
}

func (s natsSite) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s natsSite) publish(subject string, p person) error {
	_, err := s.Publish(context.WithoutCancel(s.t.Context()), subject, []byte(p.marker))
	return err
}

func plantJetStream(t *testing.T, _ time.Time, people []person) planted {
	server := testserver.NATS(t, "")
	s := natsSite{t: t}
	conn, err := nats.Connect(server.ClientURL())
	s.must(err)
	t.Cleanup(conn.Close)
	s.JetStream, err = js.New(conn, js.WithDefaultTimeout(time.Minute))
	s.must(err)
	_, err = s.CreateStream(t.Context(), js.StreamConfig{Name: "AGENTS", Subjects: []string{"agent.>"}})
	s.must(err)
	mirror, err := s.CreateStream(t.Context(), js.StreamConfig{Name: "MIRROR", Mirror: &js.StreamSource{Name: "AGENTS"}})
	s.must(err)
	_, err = s.CreateKeyValue(t.Context(), js.KeyValueConfig{Bucket: "profiles", History: 5})
	s.must(err)
	for range 2 {
		for _, p := range people {
			s.must(errors.Join(s.publish("agent."+p.user+".said", p), s.publish("$KV.profiles."+p.user, p)))
		}
	}
	for deadline := time.Now().Add(time.Minute); mirror.CachedInfo().State.Msgs < uint64(2*len(people)); time.Sleep(20 * time.Millisecond) {
		if _, err := mirror.Info(t.Context()); err != nil || time.Now().After(deadline) {
			t.Fatalf("the mirror does not catch up: %v", err)
		}
	}
	return planted{
		keys:  "url: " + server.ClientURL() + jetStreamKeys,
		dump:  func() string { return s.blocks(server.StoreDir()) + s.bucketHistory() },
		write: func(p person) error { return s.publish("agent."+p.user+".new", p) },
	}
}

// blocks leaves out the bucket's files, in which the server overwrites nothing.
func (s natsSite) blocks(dir string) string {
	var all strings.Builder
	s.must(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".blk" || strings.Contains(path, "KV_profiles") {
			return err
		}
		content, err := os.ReadFile(path)
		all.Write(content)
		return err
	}))
	return all.String()
}

func (s natsSite) bucketHistory() string {
	bucket, err := s.Stream(s.t.Context(), "KV_profiles")
	s.must(err)
	var all strings.Builder
	for seq := range bucket.CachedInfo().State.LastSeq {
		m, err := bucket.GetMsg(s.t.Context(), seq+1)
		if errors.Is(err, js.ErrMsgNotFound) {
			continue
		}
		s.must(err)
		all.WriteString(m.Subject + " " + string(m.Data) + "\n")
	}
	return all.String()
}
