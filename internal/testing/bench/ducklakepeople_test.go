package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	erasureRequests = 1000
	peopleFiles     = 100
)

// newPeopleLake has the table events, and the table old, whose rows are all due for the archive.
// A person has about ten rows in each. The first, user0, has a row in each hundredth of both, and so in every file and segment.
func newPeopleLake(t *testing.T, duckdb string, rows, archived int) eventLake {
	l := eventLake{t, duckdb, t.TempDir()}
	var script strings.Builder
	insert := func(table string, total, files int) {
		fmt.Fprintf(&script, "CREATE TABLE %s (id BIGINT, seen TIMESTAMPTZ, kind VARCHAR, email VARCHAR, amount DOUBLE);", table)
		for file := range files {
			fmt.Fprintf(&script, `INSERT INTO %s SELECT i, to_timestamp(1500000000 + i), ['view', 'click', 'buy'][1 + i %% 3],
				'user' || CASE WHEN i %% %d = 0 THEN 0 ELSE 1 + hash(i) %% %d END || '@example.com', hash(i, 1) %% 100000 / 100 FROM range(%d, %d) r(i);`,
				table, total/peopleFiles, max(total/10, 2*erasureRequests), total/files*file, total/files*(file+1))
		}
	}
	insert("events", rows, peopleFiles)
	insert("old", archived, 10)
	l.ask(script.String())
	return l
}

const peoplePolicy = `archives: {cold: {url: cold, keep: 100y}}
stores:
  warehouse:
    kind: ducklake
    catalog: %q
    rows: [{name: old, table: old, time: {column: seen}, older_than: 1y, archive: {to: cold}}]
    compact: {erase_deleted: 0s}
    files: {older_than: 0s}
    personal: [{table: events, find: {email: email}}, {table: old, find: {email: email}}]
`

// erasePeople measures the one apply that finishes the requests of the first few people.
func erasePeople(t *testing.T, duckdb string, rows, archived, people int) cost {
	l := newPeopleLake(t, duckdb, rows, archived)
	p := newProject(t, fmt.Sprint("ducklake-people-", people), peoplePolicy, filepath.Join(l.dir, "catalog.ducklake"))
	for range 3 { // the old rows go to the archive, then out of history, and then out of storage
		p.apply()
	}
	theirs := fmt.Sprintf("regexp_extract(email, '[0-9]+')::INT < %d", people)
	const digest = "SELECT count(*), sum(hash(rowid, events)) FROM events"
	want := l.ask(digest + " WHERE NOT " + theirs)
	var requests strings.Builder
	for i := range people {
		fmt.Fprintf(&requests, `{"name": "ticket-%d", "who": {"email": "user%[1]d@example.com"}}`+"\n", i)
	}
	must(t, os.WriteFile(filepath.Join(p.dir, "requests.jsonl"), []byte(requests.String()), 0o600))
	measure(t, p.command("erase", "add", "--from", "requests.jsonl", "--yes"))
	spent, _ := p.apply()
	var list strings.Builder
	cmd := p.command("erase", "list", "--json")
	cmd.Stdout = &list
	measure(t, cmd)
	same(t, "the requests that are done", strings.Count(strings.ReplaceAll(list.String(), " ", ""), `"status":"done"`), people)
	same(t, "the rows", l.ask(digest), want)
	return spent
}

func TestDuckLake_people(t *testing.T) {
	duckdb, err := exec.LookPath("duckdb")
	if err != nil {
		t.Skip("`duckdb` is not on PATH, and it writes this job's lake")
	}
	rows := scaled(t, 10_000_000)
	archived := scaled(t, 1_000_000)
	one := erasePeople(t, duckdb, rows, archived, 1)
	all := erasePeople(t, duckdb, rows, archived, erasureRequests)
	job := fmt.Sprintf("DuckLake: %s requests to erase, in %s rows and %s archived records", count(erasureRequests), count(rows), count(archived))
	printRow(job, all, one.of("One request that touches the same files"), slowdown(all, one, 2), memory(all, 512))
}
