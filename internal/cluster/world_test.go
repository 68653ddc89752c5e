package cluster

import (
	"fmt"
	"io/fs"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// personal is in the name of items, and must be in no history.
const personal = "janedoe"

// site is a store with data, a part of it due. Each call of a site's maker gives the same data.
type site struct {
	keys string
	// left describes what the store has now.
	left func() []string
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func dagsterSite(t *testing.T, now time.Time) site {
	ctx, server := t.Context(), testserver.Postgres(t)
	instance := sample.Instance{Server: server.DB}
	must(t, instance.Create(ctx))
	for i := range 4 {
		run := sample.Run{ID: fmt.Sprint(personal, i), Status: "SUCCESS"}
		for _, days := range []int{100, 90, 80, 1} {
			run.Events = append(run.Events, sample.Event{Level: 10, Message: "m", Time: now.AddDate(0, 0, -days)}, sample.Event{Level: 20, Message: "m", Time: now.AddDate(0, 0, -days)})
		}
		_, err := server.ExecContext(ctx, "SELECT setval('event_logs_id_seq', $1)", 9997+20_000*i) // across the edge of a range
		must(t, err)
		must(t, instance.Add(ctx, run))
	}
	return site{"kind: dagster, reclaim: vacuum, url: '" + server.URL() + "'", func() []string {
		ids, err := sqldb.Column[string](ctx, server, "SELECT id::text FROM event_logs ORDER BY id")
		must(t, err)
		return ids
	}}
}

func redisSite(t *testing.T, _ time.Time) site {
	nodes := testserver.RedisCluster(t, "redis-server")
	for i := range 60 {
		for _, node := range nodes {
			node.Set(t.Context(), fmt.Sprint([]string{"fixed", "sliding", "other"}[i%3], ":", personal, i), "value", 0) // one of them has its slot
		}
	}
	rules := "[{name: fixed, match: 'fixed:*', ttl: 30d}, {name: sliding, match: 'sliding:*', ttl: 30d, sliding: true}]"
	return site{"kind: redis, url: '" + nodes[0].URL() + "', keys: " + rules, func() (keys []string) {
		for _, node := range nodes {
			for _, key := range node.Keys(t.Context(), "*").Val() {
				keys = append(keys, fmt.Sprint(key, " expires: ", node.TTL(t.Context(), key).Val() > 0))
			}
		}
		return slices.Sorted(slices.Values(keys))
	}}
}

func jetstreamSite(t *testing.T, _ time.Time) site {
	server := testserver.NATS(t, "jetstream: {}")
	conn, err := nats.Connect(server.ClientURL())
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := conn.JetStream(nats.MaxWait(time.Minute))
	must(t, err)
	streams := []string{"a" + personal, "b", "c"}
	for i, name := range streams {
		_, err := js.AddStream(&nats.StreamConfig{Name: name})
		for n := 0; n < 4*i+3 && err == nil; n++ {
			_, err = js.Publish(name, []byte("message"))
		}
		must(t, err)
	}
	return site{"kind: jetstream, url: '" + server.ClientURL() + "', streams: [{name: all, match: '*', max_messages: 5, archive: {to: cold}}]", func() (left []string) {
		for _, name := range streams {
			info, err := js.StreamInfo(name)
			must(t, err)
			left = append(left, fmt.Sprint(name, info.Config.MaxMsgs, info.State.FirstSeq, info.State.Msgs))
		}
		return left
	}}
}

func lakefsSite(t *testing.T, now time.Time) site {
	root, long := t.TempDir(), now.AddDate(-1, 0, 0)
	server := httptest.NewServer(standin.New(root, testserver.AccessKeyID, testserver.Password, time.Now))
	t.Cleanup(server.Close)
	names := map[string]string{}
	for _, name := range []string{"one", "two"} {
		r := seed.Create(t.Context(), api.New(server.URL, testserver.AccessKeyID, testserver.Password), name, "local://"+name)
		r.Write = seed.WriteIn(filepath.Join(root, name))
		for round := range 2 {
			for _, path := range []string{"table", "landing/" + personal} {
				names[name+"/"+r.Put("main", path, fmt.Sprint(path, round), long)] = fmt.Sprint(name, path, round)
			}
			r.CommitAt("main", long.AddDate(0, round, 0))
			must(t, r.Write(fmt.Sprintf("data/folder%d/%s", round, personal), "stray", long))
		}
		must(t, r.Err)
	}
	return site{fmt.Sprintf("kind: lakefs, endpoint: '%s', access_key_id: %s, secret_access_key: %s, repositories: ['*'], storage: {local_root: %q}, "+
		"objects: [{name: landing, branches: [main], prefix: landing/, older_than: 90d}], gc: {default_retention: 7d}",
		server.URL, testserver.AccessKeyID, testserver.Password, root), func() (files []string) {
		must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			key := strings.TrimPrefix(path, root+"/")
			if err == nil && !entry.IsDir() && strings.Contains(key, "/data/") {
				files = append(files, key)
				if names[key] != "" {
					files[len(files)-1] = names[key]
				}
			}
			return err
		}))
		return slices.Sorted(slices.Values(files))
	}}
}
