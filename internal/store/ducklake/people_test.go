package ducklake_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	byCustomer  = "personal: [{table: t, find: {user: customer}}]\n"
	coldArchive = "archives: {cold: {url: cold, keep: 1y}}\n"
)

func user(id int64) string { return "user=" + person(id) }

// strayWith puts down a file of some people's rows, which the catalog does not name.
func (w *world) strayWith(name string, days int, ids ...int64) string {
	var rows []sample.Row
	for _, id := range ids {
		rows = append(rows, sample.Row{ID: id, Customer: person(id)})
	}
	content, err := sample.Parquet(rows)
	must(w.t, err)
	key := "main/t/ducklake-" + name + ".parquet"
	must(w.t, w.Put(w.t.Context(), key, content))
	must(w.t, os.Chtimes(w.Data.Key+key, w.ago(days), w.ago(days)))
	return key
}

// hasNoTraceOf looks at the bytes of every file of the lake and of the state.
func (w *world) hasNoTraceOf(b *storetest.Bench, texts ...string) {
	w.t.Helper()
	for _, text := range texts {
		equal(w.t, "the state's files with "+text, nil, b.FilesWith(text))
		for _, path := range filesUnder(w.t, w.dir) {
			content, err := os.ReadFile(path)
			must(w.t, err)
			equal(w.t, "whether "+path+" has "+text, false, bytes.Contains(content, []byte(text)))
		}
	}
}

func tryToApply(b *storetest.Bench) { b.Try(engine.ApplyRequest{Stores: b.Policy.Stores}) }

func TestAPersonLeavesEverySnapshotInOneRun(t *testing.T) {
	for _, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) {
			w := newWorld(t, dialect)
			w.insertPeople(100, "t", 5, 10)
			w.commit(99, func(c *sample.Commit) { c.Drop("t") })
			w.insertPeople(90, "t", 6, 9)
			w.commit(80, func(c *sample.Commit) {
				c.Insert("t", sample.Row{ID: 70, Customer: person(70)}, sample.Row{ID: 71}, sample.Row{ID: 72, Customer: "PERSON-7-"})
			})
			w.deletePeople(70, "t", 7, 8)
			w.insertPeople(60, "t", 7, 8)
			w.commit(50, func(c *sample.Commit) { c.Rename("t", "renamed") })
			w.strayWith("theirs", 3, 7, 8)
			others := w.strayWith("others", 3, 8)
			before := w.history(t, w.dir)
			b := w.bench(byCustomer)
			_, exported := b.Find(false, user(7))
			equal(t, "the records", 4, len(exported))
			b.Erase("ticket", user(7))
			b.MustApply()
			b.RequireStatus("ticket", erasure.Done)
			after := w.history(t, w.dir)
			for id, rows := range before {
				maps.DeleteFunc(rows, func(_ string, r row) bool { return r["1"] == "7" })
				equal(t, fmt.Sprint("snapshot ", id), rows, after[id])
			}
			equal(t, "who is stored", []int64{5, 6, 8, 9, 70}, w.storedPeople(99))
			equal(t, "whether another orphan stays", true, slices.Contains(w.stored(), others))
			equal(t, "the queue", nil, w.column("files_scheduled_for_deletion", "SELECT path FROM {}"))
			w.hasNoTraceOf(b, person(7))
		})
	}
}

func TestAnErasureLearnsAndClears(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.commit(9, func(c *sample.Commit) {
		c.Insert("users", sample.Row{ID: 7, Customer: "Ann@Example.com"}, sample.Row{ID: 70, Customer: "bob@example.com"})
		c.Insert("t", sample.Row{ID: 1, Customer: person(7), Cents: 7}, sample.Row{ID: 2, Customer: person(70), Cents: 70})
	})
	b := storetest.NewBench(t, ducklake.Kind).Load(w.policy(
		"personal:\n  - {table: users, find: {email: customer}, learn: {user: id}}\n  - {table: t, find: {user: cents}, clear: [customer]}\n",
	) + promise("table/main.t", "keep_at_least: 10y"))
	b.Erase("ticket", "email=ann@example.COM")
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	equal(t, "the first snapshot", map[string]row{
		"1/1": {"1": "70", "2": "bob@example.com", "3": "0"}, "2/0": {"1": "1", "2": "<null>", "3": "7"}, "2/1": {"1": "2", "2": person(70), "3": "70"},
	}, w.history(t, w.dir)[1])
	w.hasNoTraceOf(b, person(7), "Ann@Example.com", "ann@example.com")
}

func TestQueuedFilesAndStatisticsLoseAPerson(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 1, 3)
	w.insertPeople(90, "t", 8, 10)
	w.deletePeople(80, "t", 8, 9)
	b := w.bench("snapshots: {older_than: 30d}\n" + byCustomer)
	b.MustApply()
	folder := w.Data.Key + "main/t/day=1/customer=" + person(9)
	must(t, os.MkdirAll(folder, 0o700))
	b.Erase("ticket", user(9))
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	w.hasNoTraceOf(b, person(9))
	_, err := os.Stat(folder)
	equal(t, "whether the folder is gone", true, errors.Is(err, os.ErrNotExist))
}

func TestStatisticsLoseThePersonsOtherValues(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.commit(100, func(c *sample.Commit) { c.Insert("t", sample.Row{ID: 1}, sample.Row{ID: 9}) })
	w.insertPeople(90, "t", 5, 6)
	w.deletePeople(80, "t", 5)
	b := w.bench("snapshots: {older_than: 30d}\npersonal: [{table: t, find: {user: id}}]")
	b.MustApply()
	b.Erase("ticket", "user=5")
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	w.hasNoTraceOf(b, person(5))
}

func TestInitGuessesWherePeopleAre(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "users", 6, 9)
	w.insertPeople(90, "prices", 1, 2)
	w.exec("column", "UPDATE {} SET column_name = 'Email' WHERE column_name = 'customer' AND table_id = 1")
	draft := discover(t, w.address())[0].Text
	equal(t, "whether prices has a guess", false, strings.Contains(draft, "prices"))
	b := storetest.NewBench(t, ducklake.Kind).Load(storetest.Policy("ducklake", strings.ReplaceAll(draft, config.Guess, "")))
	_, exported := b.Find(false, "email="+person(7))
	equal(t, "the records", 1, len(exported))
}

func TestInitGuessesNobodyElsesRows(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	for i, table := range [][2]string{{"users", "customer_id"}, {"customers", "email"}, {"fct_orders", "customer_id"}, {"clicks", "user_key"}} {
		w.insertPeople(100-i, table[0], 1, 2)
		w.exec("column", fmt.Sprintf("UPDATE {} SET column_name = '%s' WHERE column_name = 'customer'", table[1]))
	}
	draft := discover(t, w.address())[0].Text
	mentions(t, draft, `{table: "main.users", find: {user: "id"}}`, `{table: "main.customers", find: {customer: "id", email: "email"}, learn:`,
		`{table: "main.clicks", find: {user_key: "user_key"}}`, "# main.fct_orders names people")
	equal(t, "whether orders would be deleted", false, strings.Contains(draft, `"main.fct_orders"`))
	storetest.NewBench(t, ducklake.Kind).Load(storetest.Policy("ducklake", strings.ReplaceAll(draft, config.Guess, "")))
}

func TestWhatAWriterMayCommitOrNobodyCanReadKeepsARequestOpen(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 6, 9)
	young := w.strayWith("young", 0, 7)
	b := w.bench(byCustomer)
	b.Erase("ticket", user(7))
	b.MustApply()
	mentions(t, fmt.Sprint(b.RequireStatus("ticket", erasure.Open).Places), "min_age")
	equal(t, "the rows", []int64{6, 8}, w.idsAt(t, 1))
	damaged := w.stray("main/t/ducklake-damaged.parquet", 3)
	must(t, os.Chtimes(w.Data.Key+young, w.ago(1), w.ago(1)))
	tryToApply(b)
	mentions(t, b.RequireStatus("ticket", erasure.Open).Why(), "ducklake-damaged.parquet")
	must(t, os.Remove(w.Data.Key+damaged))
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	w.hasNoTraceOf(b, person(7))
}

func TestAnEntryThatDoesNotSuitTheLakeIsAnError(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 6, 9)
	for entry, says := range map[string]string{
		"{table: u, find: {email: customer}}":              `no table "main.u"`,
		"{table: t, find: {email: custmer}}":               `did you mean "customer"`,
		"{table: t, find: {user: customer}, clear: [cnt]}": `no column "cnt"`,
	} {
		found, _ := w.bench("personal: [{table: t, find: {user: customer}}, "+entry+"]").Find(false, user(1))
		mentions(t, fmt.Sprint(found.Failures), says)
	}
}

func TestHoldsAndMinimumsKeepAPersonRowByRow(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.commit(9, func(c *sample.Commit) {
		c.Insert("t", sample.Row{ID: 1, Customer: person(7), Cents: w.ago(300).Unix()}, sample.Row{ID: 2, Customer: person(7), Cents: w.ago(20).Unix()},
			sample.Row{ID: 3, Customer: person(8), Cents: w.ago(300).Unix()}, sample.Row{ID: 4, Customer: person(9), Cents: w.ago(300).Unix()})
	})
	keys := "rows: [{name: events, table: t, time: {column: cents, as: seconds}, older_than: 10y}]\n" + byCustomer
	b := storetest.NewBench(t, ducklake.Kind).Load(w.policy(keys) + promise("events", "keep_at_least: 30d"))
	b.HoldPerson("case", user(8))
	for id := int64(7); id <= 9; id++ {
		b.Erase(fmt.Sprint("ticket-", id), user(id))
	}
	b.MustApply()
	equal(t, "the rows", []int64{2, 3}, w.idsAt(t, 1))
	b.RequireStatus("ticket-7", erasure.Held)
	b.RequireStatus("ticket-8", erasure.Held)
	b.RequireStatus("ticket-9", erasure.Done)
	b.Release("case")
	b.Hold("snapshot", "snapshot/1")
	w.applyOn(b, 11)
	equal(t, "the rows of a held snapshot", []int64{2, 3}, w.idsAt(t, 1))
	b.Release("snapshot")
	w.applyOn(b, 12)
	b.RequireStatus("ticket-7", erasure.Done)
	b.RequireStatus("ticket-8", erasure.Done)
	w.hasNoTraceOf(b, person(7), person(8), person(9))
}

func TestAHoldOnAPersonKeepsTheirRowsFromEveryRule(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "other", 0, 1)
	w.insertPeople(99, "t", 6, 9)
	w.deletePeople(98, "t", 6, 7, 8)
	w.insertPeople(97, "t", 1, 3)
	orphan := w.strayWith("held", 90, 7, 3)
	w.strayWith("other", 90, 4)
	b := w.bench(oldEvents("") + "snapshots: {older_than: 1d}\nfiles: {older_than: 0s}\norphans: {older_than: 1d}\ncompact: {erase_deleted: 1d}\n" + byCustomer)
	b.HoldPerson("case", user(7))
	w.commit(96, func(c *sample.Commit) {
		c.Insert("t", sample.Row{ID: 77, Customer: person(7)}, sample.Row{ID: 9, Customer: person(9)})
	})
	report := w.applyOn(b, 0)
	equal(t, "the rows deleted and held", []int64{3, 1}, []int64{ruleIn(t, report, "events").Done.Items, ruleIn(t, report, "events").Held.Items})
	w.applyOn(b, 3, 6)
	equal(t, "the work that is left", 0, ruleIn(t, w.applyOn(b, 9), "compact").Done.Items)
	equal(t, "who is stored", []int64{0, 3, 7}, w.storedPeople(10))
	equal(t, "the oldest snapshot", 2, w.snapshots()[0])
	equal(t, "what it reads", []int64{0, 7}, w.idsAt(t, 2))
	equal(t, "the live rows", []int64{0, 77}, w.liveIDs(t))
	equal(t, "whether the orphan stays", true, slices.Contains(w.stored(), orphan))
	b.Release("case")
	w.applyOn(b, 10, 13, 16)
	equal(t, "who is stored after the release", []int64{0}, w.storedPeople(10))
}

func TestArchivedRowsLoseAPersonUnderFormerNames(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertAged(300, 250, 200)
	b := storetest.NewBench(t, ducklake.Kind).Load(w.policy(oldEvents(", archive: {to: cold}")) + coldArchive)
	b.MustApply()
	w.exec("table", "INSERT INTO {} SELECT table_id, table_uuid, 2, NULL, schema_id, 'events', path, path_is_relative FROM {}")
	w.exec("table", "UPDATE {} SET end_snapshot = 2 WHERE table_name = 't'")
	w.exec("column", "INSERT INTO {} (column_id, begin_snapshot, table_id, column_order, column_name, column_type, nulls_allowed) VALUES (2, 2, 1, 2, 'buyer', 'varchar', TRUE)")
	w.exec("column", "UPDATE {} SET end_snapshot = 2 WHERE column_name = 'customer'")
	b.Load(w.policy("personal:\n  - {table: events, find: {user: buyer}}\n  - {table: events, find: {order: id}, clear: [buyer]}\n") + coldArchive)
	b.Erase("deleted", user(300))
	b.Erase("cleared", "order=250")
	b.MustApply()
	b.RequireStatus("deleted", erasure.Done)
	b.RequireStatus("cleared", erasure.Done)
	found, _ := b.Archived(archive.Query{})
	equal(t, "the records", 2, len(found))
	equal(t, "the cleared one", fmt.Sprintf(`{"row_id":1,"row":{"id":250,"customer":null,"cents":%d}}`, w.ago(250).Unix()), string(found[0].Data))
	w.hasNoTraceOf(b, person(300), person(250))
}

func TestAnErasureThatFailsAtAnyStepIsFinishedByTheNextRun(t *testing.T) {
	for failing := 1; failing <= 3; failing++ {
		w := newWorld(t, sqldb.SQLite)
		w.insertPeople(100, "t", 6, 9)
		w.deletePeople(90, "t", 6)
		acts := 0
		b := storetest.NewBench(t, storetest.Intercept(ducklake.Kind, func(step storetest.Step) error {
			if step.Call == storetest.Act {
				acts++
			}
			if step.Call == storetest.Act && acts == failing {
				return errors.New("the disk is full")
			}
			return nil
		})).Load(w.policy(byCustomer))
		b.HoldPerson("case", user(8))
		b.Erase("ticket", user(7))
		tryToApply(b)
		b.RequireStatus("ticket", erasure.Open)
		b.MustApply()
		b.RequireStatus("ticket", erasure.Done)
		equal(t, "the rows", []int64{6, 8}, w.idsAt(t, 1))
		w.hasNoTraceOf(b, person(7))
	}
}

func TestFindingEverywhereShowsWhatThePolicyMisses(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 6, 9)
	w.commit(90, func(c *sample.Commit) {
		c.Insert("notes", sample.Row{Customer: "call " + person(7) + " back"}, sample.Row{Customer: person(70)})
	})
	w.strayWith("orphan", 3, 7)
	found, _ := w.bench(byCustomer).Find(true, user(7))
	mentions(t, string(storekit.Encode(found)), "column customer of table main.notes", "column customer of the queued, orphaned and deleted files")
}

// In each recorded lake, the person is a value of the first column of the first table.
func TestErasingAPersonInTheRecordedLakes(t *testing.T) {
	root := testserver.Fixture(t, "fixtures/ducklake")
	for _, name := range []string{"compaction", "dml-sqlite", "dml-v03", "inlining-sqlite", "partitions"} {
		f := loadFixture(t, filepath.Join(root, name))
		t.Run(name, func(t *testing.T) {
			d := f.restore(t)
			table := d.dump()["table"][0]
			column := d.dump().where("column", "table_id", table["table_id"])[0]
			schema := d.dump().where("schema", "schema_id", table["schema_id"])[0]
			before := d.history(t, ".")
			isTheirs := func(key string, r row) bool {
				return strings.HasPrefix(key, table["table_id"]+"/") && r[column["column_id"]] == "2"
			}
			b := storetest.NewBench(t, ducklake.Kind).Load(storetest.Policy("ducklake", fmt.Sprintf(
				"catalog: %q\nsnapshots: {min_age: 0s}\npersonal: [{table: %q, find: {user: %q}}]", d.address(), schema["schema_name"]+"."+table["table_name"], column["column_name"])))
			added := b.Erase("ticket", "user=2")
			equal(t, "whether anything is found", true, added.Total().Remaining > 0)
			b.MustApply()
			b.RequireStatus("ticket", erasure.Done)
			after := d.history(t, ".")
			for id, rows := range before {
				// The plain reader has no values of inlined rows, so those are compared below.
				isInlined := func(_ string, r row) bool { return r["inlined"] != "" }
				maps.DeleteFunc(rows, isTheirs)
				maps.DeleteFunc(rows, isInlined)
				maps.DeleteFunc(after[id], isInlined)
				equal(t, fmt.Sprint("snapshot ", id), rows, after[id])
			}
			for inlined := range d.dump() {
				if strings.HasPrefix(inlined, "inlined_data_"+table["table_id"]+"_") {
					equal(t, "their rows in "+inlined, nil, d.dump().where(inlined, column["column_name"], "2"))
				}
			}
		})
	}
}

func TestAnErasureLeavesNoVersionInABucket(t *testing.T) {
	bucket := testserver.MinIO(t, testserver.Versioned)
	w := newWorld(t, sqldb.SQLite, func(w *world) {
		var err error
		w.Data = bucket.Place("lake/")
		w.Bucket, err = blob.Open(t.Context(), w.Data, bucket.Options())
		must(t, err)
	})
	keysWithBytes := func() (keys []string) {
		for history, err := range w.Bucket.ListVersions(t.Context(), "lake/") {
			must(t, err)
			if history.HasContent() {
				keys = append(keys, strings.TrimPrefix(history.Key, "lake/"))
			}
		}
		return keys
	}
	w.insertPeople(100, "t", 1, 3)
	w.deletePeople(90, "t", 1, 2)
	// This file is larger than the end that comes with its footer.
	w.insertPeople(80, "t", 7, 20_000)
	storage := fmt.Sprintf("storage: {s3_endpoint: %s, access_key_id: %s, secret_access_key: %s, versions: {older_than: 0s}}\n",
		bucket.Endpoint(), testserver.AccessKeyID, testserver.Password)
	b := w.bench(storage + byCustomer)
	b.Erase("ticket", user(7))
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	successor := "main/t/" + w.column("data_file", "SELECT path FROM {} WHERE record_count = 19992")[0]
	both := w.needed([]int64{1}, successor)
	equal(t, "the keys that have bytes", both, keysWithBytes())

	// The first file becomes an old version, which a hold on someone in it then keeps.
	b.Load(w.policy(strings.Replace(storage, ", versions: {older_than: 0s}", "", 1) + "snapshots: {older_than: 30d}\nfiles: {older_than: 0s}\n" + byCustomer)).MustApply()
	equal(t, "the current files", []string{successor}, w.stored())
	b.Load(w.policy(storage + byCustomer))
	b.HoldPerson("case", user(1))
	b.MustApply()
	equal(t, "the keys that have bytes under the hold", both, keysWithBytes())
	b.Release("case")

	// No rule takes the version now, and it is all that is left of that person.
	b.Load(w.policy(strings.Replace(storage, ", versions: {older_than: 0s}", "", 1) + byCustomer))
	if b.Erase("another", user(1)).Total().Remaining == 0 {
		t.Error("the old version is not searched")
	}
	b.MustApply()
	b.RequireStatus("another", erasure.Done)
	for _, key := range keysWithBytes() {
		if slices.Contains(both, key) && key != successor {
			t.Errorf("%s still has bytes", key)
		}
	}
}
