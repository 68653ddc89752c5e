package cluster

import (
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/parquet-go/parquet-go"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/sqldb"
	dagstersample "github.com/keeptil/keeptil/internal/store/dagster/sample"
	lakesample "github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// These sites have three people, and more of the one who is erased than fits in one batch.

const (
	heldUser  = "johnheld"
	otherUser = "joeother"
)

var users = []string{personal, heldUser, otherUser}

func peopleInDagster(t *testing.T, now time.Time) site {
	ctx, server := t.Context(), testserver.Postgres(t)
	instance := dagstersample.Instance{Server: server.DB}
	must(t, instance.Create(ctx))
	for i, user := range users {
		event := dagstersample.Event{Level: 20, Message: user, Time: now.Add(-time.Hour)}
		run := dagstersample.Run{ID: fmt.Sprint("run", i), Status: "SUCCESS", Tags: map[string]string{"user": user}, Events: []dagstersample.Event{event}}
		if user == personal {
			run.Events = slices.Repeat(run.Events, 4001)
		}
		must(t, instance.Add(ctx, run))
	}
	return site{"kind: dagster, personal: [{find: {user: user}}], url: '" + server.URL() + "'", func() []string {
		messages, err := sqldb.Column[string](ctx, server, "SELECT event::json->>'user_message' FROM event_logs ORDER BY id")
		must(t, err)
		return messages
	}}
}

// peopleSegments is how many rules archive Redis keys, each to a segment of its own.
const peopleSegments = 11

func peopleInRedis(t *testing.T, _ time.Time) site {
	nodes := testserver.RedisCluster(t, "redis-server")
	var rules []string
	for i := range peopleSegments {
		rules = append(rules, fmt.Sprintf("{name: cart%d, match: 'cart%[1]d:*', ttl: 30d, archive: {to: cold, before: 3d}}", i))
		for _, user := range users {
			for _, node := range nodes {
				node.Set(t.Context(), fmt.Sprint("cart", i, ":", user), "value", 48*time.Hour) // one of them has its slot
			}
		}
	}
	keys := "personal: [{match: 'cart*:{user}'}], keys: [" + strings.Join(rules, ", ") + "]"
	return site{"kind: redis, url: '" + nodes[0].URL() + "', " + keys, func() (keys []string) {
		for _, node := range nodes {
			keys = append(keys, node.Keys(t.Context(), "cart*").Val()...)
		}
		return slices.Sorted(slices.Values(keys))
	}}
}

func peopleInJetStream(t *testing.T, _ time.Time) site {
	const streams = 2
	server := testserver.NATS(t, "jetstream: {}")
	conn, err := nats.Connect(server.ClientURL())
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := conn.JetStream(nats.MaxWait(time.Minute))
	must(t, err)
	for i := range streams {
		_, err := js.AddStream(&nats.StreamConfig{Name: fmt.Sprint("S", i), Subjects: []string{fmt.Sprint("s", i, ".>")}})
		must(t, err)
		for _, user := range users {
			_, err := js.Publish(fmt.Sprint("s", i, ".said.", user), []byte("message"))
			must(t, err)
		}
	}
	return site{"kind: jetstream, personal: [{match: 'S*/s*.said.{user}'}], url: '" + server.ClientURL() + "'", func() (left []string) {
		for i := range streams {
			info, err := js.StreamInfo(fmt.Sprint("S", i), &nats.StreamInfoRequest{SubjectsFilter: ">"})
			must(t, err)
			left = append(left, fmt.Sprint(info.State.Subjects))
		}
		return left
	}}
}

// readFiles describes each file under a folder, in an order that does not depend on their names.
func readFiles(t *testing.T, root string, describe func(path string) (string, error)) (files []string) {
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := describe(path)
		files = append(files, text)
		return err
	}))
	return slices.Sorted(slices.Values(files))
}

func peopleInLakeFS(t *testing.T, now time.Time) site {
	root := t.TempDir()
	server := httptest.NewServer(standin.New(root, testserver.AccessKeyID, testserver.Password, time.Now))
	t.Cleanup(server.Close)
	for _, name := range []string{"one", "two"} {
		r := seed.Create(t.Context(), api.New(server.URL, testserver.AccessKeyID, testserver.Password), name, "local://"+name)
		r.Write = seed.WriteIn(filepath.Join(root, name))
		for _, user := range users {
			r.Put("main", "uploads/"+user+"/photo", user, now.Add(-time.Hour))
		}
		r.CommitAt("main", now.Add(-time.Hour))
		must(t, r.Err)
	}
	read := func(path string) (string, error) {
		content, err := os.ReadFile(path)
		return string(content), err
	}
	return site{fmt.Sprintf("kind: lakefs, endpoint: '%s', access_key_id: %s, secret_access_key: %s, repositories: ['*'], storage: {local_root: %q}, "+
		"personal: [{match: 'one/uploads/{user}/*'}, {match: 'two/uploads/{user}/*'}]", server.URL, testserver.AccessKeyID, testserver.Password, root), func() []string {
		return append(readFiles(t, filepath.Join(root, "one", "data"), read), readFiles(t, filepath.Join(root, "two", "data"), read)...)
	}}
}

// The second rule selects the rows of the first too, and must not archive them again.
const lakeKeys = `compact: {erase_deleted: 7d}, personal: [{table: orders, find: {user: customer}}, {table: carts, find: {user: customer}}], rows: [
    {name: old-visits, table: visits, time: {column: cents, as: seconds}, older_than: 2y, archive: {to: cold}},
    {name: recent-visits, table: visits, time: {column: cents, as: seconds}, older_than: 1y, archive: {to: cold}}]`

func peopleInDuckLake(t *testing.T, now time.Time) site {
	ctx, server := t.Context(), testserver.Postgres(t)
	lake := &lakesample.Lake{DB: server.DB, Data: blob.Place{Key: t.TempDir() + "/"}}
	var err error
	lake.Bucket, err = blob.Open(ctx, lake.Data, blob.Options{})
	must(t, err)
	at := now.AddDate(0, 0, -30)
	must(t, lake.Create(ctx, lake.Data.String(), at))
	insert := func(c *lakesample.Commit, table string, files int, customers ...string) {
		for file := range files {
			var rows []lakesample.Row
			for i, customer := range customers {
				rows = append(rows, lakesample.Row{ID: int64(10*file + i), Customer: customer, Cents: now.AddDate(0, -18*i, 0).Unix()})
			}
			c.Insert(table, rows...)
		}
	}
	must(t, lake.Commit(ctx, at, func(c *lakesample.Commit) {
		insert(c, "orders", 201, personal, otherUser)
		insert(c, "carts", 2, users...)
		insert(c, "visits", 101, "new", "recent", "old")
		insert(c, "notes", 2, "kept", "deleted")
		insert(c, "drafts", 2, "kept", "deleted")
	}))
	must(t, lake.Commit(ctx, at, func(c *lakesample.Commit) {
		c.Delete("notes", func(row lakesample.Row) bool { return row.Customer == "deleted" })
		c.Delete("drafts", func(row lakesample.Row) bool { return row.Customer == "deleted" })
	}))
	return site{"kind: ducklake, catalog: '" + server.URL() + "', " + lakeKeys, func() []string {
		left := readFiles(t, lake.Data.Key, func(path string) (string, error) {
			if strings.HasSuffix(path, "-delete.parquet") {
				return "deletes", nil
			}
			rows, err := parquet.ReadFile[struct {
				ID       int64  `parquet:"id"`
				Customer string `parquet:"customer"`
			}](path)
			return fmt.Sprint(rows), err
		})
		for _, query := range []string{
			"SELECT concat_ws(' ', table_id, begin_snapshot, record_count) FROM ducklake_data_file",
			"SELECT concat_ws(' ', table_id, delete_count) FROM ducklake_delete_file",
			"SELECT t::text FROM ducklake_table_column_stats t",
			"SELECT concat_ws(' ', table_id, record_count) FROM ducklake_table_stats",
			"SELECT changes_made FROM ducklake_snapshot_changes",
			"SELECT count(*)::text FROM ducklake_files_scheduled_for_deletion",
		} {
			rows, err := sqldb.Column[string](ctx, server, query+" ORDER BY 1")
			must(t, err)
			left = append(left, rows...)
		}
		return left
	}}
}
