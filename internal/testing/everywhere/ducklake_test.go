package everywhere

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
)

func init() { platforms["warehouse"] = platform{kind: ducklake.Kind, plant: plantLake} }

// A sample table has one text. So the table keys leads from a user to a number, and events has that number and the marker.
const lakeKeys = `catalog: %q
rows: [{name: old-events, table: events, time: {column: cents, as: seconds}, older_than: 1y, archive: {to: cold}}]
personal:
  - {table: keys, find: {user: customer}, learn: {lake_key: id}}
  - {table: events, find: {lake_key: id}}
`

// plantLake gives each person a row in a dropped table, a deleted one, an old one, a new one and one in an orphan.
func plantLake(t *testing.T, now time.Time, people []person) planted {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	catalog := filepath.Join(dir, "lake.sqlite")
	check(os.WriteFile(catalog, nil, 0o600))
	db, err := sqldb.OpenSQLite(t.Context(), catalog, true)
	check(err)
	defer db.Close()
	lake := &sample.Lake{DB: db, Data: blob.Place{Key: dir + "/data/"}}
	lake.Bucket, err = blob.Open(t.Context(), lake.Data, blob.Options{})
	check(err)
	at := now.AddDate(0, 0, -30)
	check(lake.Create(t.Context(), lake.Data.String(), at))
	rows := func(at time.Time, text func(person) string) (rows []sample.Row) {
		for i, p := range people {
			rows = append(rows, sample.Row{ID: int64(i), Customer: text(p), Cents: at.Unix()})
		}
		return rows
	}
	events := func(at time.Time) []sample.Row { return rows(at, func(p person) string { return p.marker }) }
	for _, work := range []func(*sample.Commit){
		func(c *sample.Commit) { c.Insert("keys", rows(at, func(p person) string { return p.user })...) },
		func(c *sample.Commit) { c.Insert("events", events(at)...) },
		func(c *sample.Commit) { c.Drop("events") },
		func(c *sample.Commit) { c.Insert("events", append(events(at), events(now)...)...) },
		func(c *sample.Commit) { c.Delete("events", func(r sample.Row) bool { return r.Cents == at.Unix() }) },
		func(c *sample.Commit) { c.Insert("events", events(now.AddDate(-2, 0, 0))...) },
	} {
		check(lake.Commit(t.Context(), at, work))
	}
	for _, row := range events(at) {
		orphan := fmt.Sprintf("main/events/ducklake-orphan-%d.parquet", row.ID)
		content, err := sample.Parquet([]sample.Row{row})
		check(errors.Join(err, lake.Put(t.Context(), orphan, content), os.Chtimes(lake.Data.Key+orphan, at, at)))
	}
	return planted{keys: fmt.Sprintf(lakeKeys, catalog), dump: func() string {
		text, err := dumpLake(dir, people)
		check(err)
		return text
	}}
}

// dumpLake has the decoded rows of each data file, and each marker that the bytes of any file have, the catalog's too.
// That comes only once, since statistics repeat a value more or less often.
func dumpLake(dir string, people []person) (string, error) {
	var text strings.Builder
	var raw []byte
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		raw = append(raw, content...)
		if err != nil || filepath.Ext(path) != ".parquet" || strings.HasSuffix(path, "-delete.parquet") {
			return err
		}
		rows, err := parquet.Read[struct {
			Customer string `parquet:"customer"`
		}](bytes.NewReader(content), int64(len(content)))
		fmt.Fprintln(&text, rows)
		return err
	})
	for _, p := range people {
		if bytes.Contains(raw, []byte(p.marker)) {
			fmt.Fprintln(&text, p.marker)
		}
	}
	return text.String(), err
}
