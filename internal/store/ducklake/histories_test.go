package ducklake_test

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

var (
	histories     = flag.Uint64("histories", 3, "how many seeded histories the real extension writes and reads")
	liveHistories = flag.Uint64("live-histories", 1, "how many it goes on writing to during the runs")
	firstSeed     = flag.Uint64("first-seed", 0, "the seed of the first history")
)

// realLake is one that only the real extension has written. Its one table is t, in which each version of a row has its own v.
type realLake struct {
	*world
	random *rand.Rand
	// attach opens it in DuckDB, and storage is the policy's key for its bucket.
	attach, storage string
	// live, if set, writes beside the runs.
	live *liveWriter
}

// newRealLake keeps its files in a directory if newBucket is nil.
func newRealLake(t *testing.T, seed uint64, dialect sqldb.Dialect, newBucket func(testing.TB) testserver.Bucket, options string) *realLake {
	needExtension(t)
	dir := t.TempDir()
	w := &world{Lake: &sample.Lake{Data: blob.Place{Key: dir + "/data/"}}, database: newDatabase(t, dialect, dir), dir: dir, now: time.Now()}
	l := &realLake{world: w, random: rand.New(rand.NewPCG(seed, 14))}
	var access blob.Options
	if newBucket != nil {
		bucket := newBucket(t)
		endpoint, err := config.ParseURL(bucket.Endpoint())
		must(t, err)
		w.Data = blob.Place{Scheme: "s3", Bucket: bucket.Name, Key: "lake/"}
		access = blob.Options{S3Endpoint: endpoint, AccessKeyID: testserver.AccessKeyID, SecretAccessKey: testserver.Password}
		l.storage = fmt.Sprintf("storage: {s3_endpoint: %s, access_key_id: %s, secret_access_key: %s}\n", bucket.Endpoint(), testserver.AccessKeyID, testserver.Password)
		l.attach = fmt.Sprintf("CREATE SECRET (TYPE s3, KEY_ID '%s', SECRET '%s', ENDPOINT '%s', USE_SSL false, URL_STYLE 'path');\n",
			testserver.AccessKeyID, testserver.Password, bucket.Address)
	}
	var err error
	w.Bucket, err = blob.Open(t.Context(), w.Data, access)
	must(t, err)
	address := w.file
	if dialect == sqldb.Postgres {
		address = "postgres:" + w.address()
	}
	l.attach += fmt.Sprintf("ATTACH %s AS lake (DATA_PATH %s%s); USE lake;\n", sqldb.Literal("ducklake:"+address), sqldb.Literal(w.Data.String()), options)
	return l
}

// sql runs statements, and returns the lines that start with >.
func (l *realLake) sql(statements ...string) (lines []string) {
	l.t.Helper()
	cmd := exec.CommandContext(l.t.Context(), "duckdb", "-bail", "-list", "-noheader")
	cmd.Stdin = strings.NewReader("SET threads = 1;\n" + l.attach + strings.Join(statements, ";\n") + ";\n")
	output, err := cmd.CombinedOutput()
	if err != nil {
		l.t.Fatalf("%v: %s\nin: %s", err, output[max(len(output)-2000, 0):], strings.Join(statements, ";\n"))
	}
	for line := range strings.Lines(string(output)) {
		if rest, isAnswer := strings.CutPrefix(line, ">"); isAnswer {
			lines = append(lines, strings.TrimSuffix(rest, "\n"))
		}
	}
	return lines
}

// spreadOverDays gives the newest snapshot yesterday's time, the one before it that of the day before, and so on.
func (l *realLake) spreadOverDays() {
	ids := l.snapshots()
	l.open(func() {
		for _, id := range ids {
			args := sqldb.Args{Dialect: l.dialect}
			at := catalog.TimeValue(l.dialect, l.ago(int(1+ids[len(ids)-1]-id)))
			_, err := l.DB.ExecContext(l.t.Context(), fmt.Sprintf("UPDATE %s SET snapshot_time = %s WHERE snapshot_id = %d", l.Name("snapshot"), args.Add(at), id), args.Values...)
			must(l.t, err)
		}
	})
}

// randomHistory has inserts, deletes and updates on both sides of the inlining limit, compactions, added files and changes of the schema.
func (l *realLake) randomHistory(canAddFiles bool) (script []string) {
	pick := func(choices ...string) string { return choices[l.random.IntN(len(choices))] }
	script = []string{
		"CALL lake.set_option('parquet_compression', '" + pick("uncompressed", "uncompressed", "uncompressed", "snappy", "zstd", "gzip", "lz4", "brotli") + "')",
		"CALL lake.set_option('data_inlining_row_limit', " + pick("0", "10", "10") + ")",
		"CALL lake.set_option('write_deletion_vectors', " + pick("false", "false", "false", "false", "true") + ")",
		"CREATE TABLE t (v BIGINT, secret VARCHAR, part INT, n SMALLINT, at_ TIMESTAMPTZ, price DECIMAL(20, 2), ok BOOLEAN, tags VARCHAR[], s STRUCT(a INT, b DOUBLE[]), m MAP(VARCHAR, INT))",
	}
	isPartitioned := l.random.IntN(3) == 0
	if isPartitioned {
		script = append(script, "ALTER TABLE t SET PARTITIONED BY (part)")
	}
	next, number, extra := 0, "n", ""
	newRows := func(count int, more string) string {
		next += count
		return fmt.Sprintf(`SELECT i AS v, 'secret-' || i || '-' AS secret, (i %% 2)::INT AS part, nullif(i %% 7, 0)::SMALLINT AS %s,
			CASE WHEN i %% 11 > 0 THEN TIMESTAMPTZ '2020-01-01 00:00:00+00' + to_hours(24 * i) END AS at_, (i / 8 - 9)::DECIMAL(20, 2) AS price, i %% 3 = 0 AS ok,
			CASE i %% 4 WHEN 0 THEN NULL WHEN 1 THEN [] ELSE ['secret-' || i || '-', NULL, 'tag'] END AS tags,
			CASE WHEN i %% 5 > 0 THEN {a: i::INT, b: [i / 4, 1]} END AS s, MAP {'k': i::INT, 'l': NULL} AS m%s FROM range(%d, %d) r(i)`, number, more, next-count, next)
	}
	some := func() string {
		first := l.random.IntN(next)
		return pick(fmt.Sprintf("v %% 1000 BETWEEN %d AND %d", first, first+l.random.IntN(45)), fmt.Sprintf("v %% 1000 %% %d = 1", 2+l.random.IntN(30)), fmt.Sprintf("v %% 1000 = %d", first))
	}
	for step := range 16 {
		var more string
		if extra != "" {
			more = ", 'dropped-" + extra + "-' || i AS " + extra
		}
		// DuckDB 1.5.1 can fail to write a very small file in Parquet's second version, so only some of the larger ones are in that.
		count := []int{3, 30, 40}[l.random.IntN(3)]
		choice := l.random.IntN(20)
		switch {
		case step < 2 || choice < 4:
			version := map[bool]string{true: "2", false: "1"}[count == 40 && !isPartitioned]
			script = append(script, "CALL lake.set_option('parquet_version', "+version+")", "INSERT INTO t BY NAME "+newRows(count, more), "CALL lake.set_option('parquet_version', 1)")
		case choice < 9:
			script = append(script, "DELETE FROM t WHERE "+some())
		case choice < 12:
			script = append(script, fmt.Sprintf("UPDATE t SET v = v %% 1000 + %d000, secret = 'secret-' || (v %% 1000 + %[1]d000) || '-', tags = ['new'] WHERE %s", step, some()))
		case choice < 13:
			script = append(script, "CALL ducklake_flush_inlined_data('lake')")
		case choice < 14:
			script = append(script, "CALL ducklake_merge_adjacent_files('lake')")
		case choice < 16:
			script = append(script, "CALL ducklake_rewrite_data_files('lake', 't', delete_threshold => 0)")
		case choice < 18 && extra == "":
			extra = fmt.Sprint("extra", step)
			script = append(script, "ALTER TABLE t ADD COLUMN "+extra+" VARCHAR"+pick("", " DEFAULT 'none'"))
			script = append(script, "INSERT INTO t BY NAME "+newRows(count, ", 'dropped-"+extra+"-' || i AS "+extra))
		case choice < 18:
			script = append(script, "ALTER TABLE t DROP COLUMN "+extra)
			extra = ""
		case choice < 19 && number == "n":
			number = "renamed"
			script = append(script, "ALTER TABLE t RENAME n TO renamed", "ALTER TABLE t ALTER renamed TYPE INT")
		case canAddFiles && !isPartitioned:
			file := sqldb.Literal(l.Data.At(fmt.Sprintf("%sadded-%d.parquet", l.Data.Key, step)).String())
			script = append(script, fmt.Sprintf("COPY (%s) TO %s (COMPRESSION uncompressed)", newRows(25, more), file), "CALL ducklake_add_data_files('lake', 't', "+file+")")
		}
	}
	return script
}

// sighting is one version of a row, as one query gave it.
type sighting struct {
	// Query is at, insertions or deletions.
	Query              string
	Snapshot, RowID, V int64
	Values             string
}

// read gives all that time travel and the change feed show.
func (l *realLake) read(ids []int64) (all []sighting) {
	var queries []string
	for _, id := range ids {
		queries = append(queries, fmt.Sprintf("SELECT '>at', %d, rowid, v, snapshot_id || to_json(t) FROM t AT (VERSION => %[1]d)", id))
		for _, feed := range []string{"insertions", "deletions"} {
			queries = append(queries, fmt.Sprintf("SELECT '>%s', %d, rowid, v, snapshot_id FROM ducklake_table_%[1]s('lake', 'main', 't', %[2]d, %[2]d)", feed, id))
		}
	}
	for _, line := range l.sql(queries...) {
		parts := strings.SplitN(line, "|", 5)
		number := func(i int) int64 {
			n, err := strconv.ParseInt(parts[i], 10, 64)
			must(l.t, err)
			return n
		}
		all = append(all, sighting{parts[0], number(1), number(2), number(3), parts[4]})
	}
	sortSightings(all)
	return all
}

func at(all []sighting, snapshot int64) []sighting {
	return slices.DeleteFunc(slices.Clone(all), func(s sighting) bool { return s.Query != "at" || s.Snapshot != snapshot })
}

// hasRevivedRows reports whether a version of a row comes back after a snapshot without it, or comes twice.
func hasRevivedRows(all []sighting) bool {
	last := map[int64]int64{}
	for _, s := range all {
		if s.Query != "at" {
			continue
		}
		if before, seen := last[s.V]; seen && before != s.Snapshot-1 {
			return true
		}
		last[s.V] = s.Snapshot
	}
	return false
}

// allBytes are those of storage and of the catalog's rows.
func (l *realLake) allBytes() []byte {
	all := bytes.NewBufferString(fmt.Sprint(l.dump()))
	for _, key := range l.stored() {
		content, err := l.Bucket.Read(l.t.Context(), l.Data.Key+key)
		must(l.t, err)
		_, err = io.Copy(all, content)
		must(l.t, err)
		must(l.t, content.Close())
	}
	return all.Bytes()
}

// staysUsable has the extension filter by statistics, write, compact and expire. The rows and their ids must come through.
func (l *realLake) staysUsable() {
	l.t.Helper()
	// The extension's own merge can renumber the rows that an UPDATE wrote.
	const digest = "SELECT '>', count(*), sum(hash(CASE WHEN v < 1000 THEN rowid END, to_json(t))) FROM t WHERE v >= 0"
	var filters []string
	for _, column := range []string{"v", "secret", "at_", "price", "s.a"} {
		for _, bound := range []string{"min", "max"} {
			filters = append(filters, fmt.Sprintf(`SET VARIABLE bound = (SELECT %s(%s) FROM plain);
				SELECT '>', (SELECT count(*) FROM t WHERE %[2]s = getvariable('bound')) = (SELECT count(*) FROM plain WHERE %[2]s = getvariable('bound'))
					AND (SELECT %[1]s(%[2]s) FROM t) IS NOT DISTINCT FROM getvariable('bound')`, bound, column))
		}
	}
	answers := l.sql(slices.Concat([]string{"CREATE TEMP TABLE plain AS FROM t"}, filters, []string{
		digest, "INSERT INTO t (v, part) SELECT -range, 0 FROM range(1, 30)", "CALL ducklake_flush_inlined_data('lake')", "CALL ducklake_merge_adjacent_files('lake')", digest,
		"DELETE FROM t WHERE v < -9", "CALL ducklake_rewrite_data_files('lake', 't', delete_threshold => 0)",
		"CALL ducklake_expire_snapshots('lake', older_than => now() + INTERVAL 1 YEAR)", "CALL ducklake_cleanup_old_files('lake', cleanup_all => true)", digest,
	})...)
	before := answers[len(filters)]
	equal(l.t, "what the extension answers afterwards", append(slices.Repeat([]string{"|true"}, len(filters)), before, before, before), answers)
}

func TestSeededHistories(t *testing.T) {
	needExtension(t)
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			dialect := sqldb.DuckDB
			if seed%3 == 1 {
				dialect = sqldb.Postgres
			}
			var newBucket func(testing.TB) testserver.Bucket
			if seed%12 == 1 {
				newBucket = testserver.S3
			}
			l, ids, seen := newHistory(t, seed, dialect, newBucket)
			// Twice, so that files which keeptil wrote are rewritten too.
			newest := ids[len(ids)-1]
			middle := 2 + l.random.Int64N(newest-1)
			seen = l.erasesUpTo(middle, ids, seen)
			seen = l.deletesOldRows(newest, seen)
			l.spreadOverDays()
			ids = l.snapshots()[1:]
			l.erasesUpTo(ids[len(ids)-1], ids, seen)
			l.staysUsable()
		})
	}
}

// newHistory has the extension write a lake. It returns the snapshots that have the table, and what they show.
func newHistory(t *testing.T, seed uint64, dialect sqldb.Dialect, newBucket func(testing.TB) testserver.Bucket) (*realLake, []int64, []sighting) {
	isEncrypted, options := seed%5 == 2, ""
	if isEncrypted {
		options = ", ENCRYPTED"
	}
	l := newRealLake(t, seed, dialect, newBucket, options)
	script := l.randomHistory(!isEncrypted)
	must(t, os.Mkdir(l.dir+"/data", 0o700))
	l.sql(script...)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(regexp.MustCompile(`(?s)SELECT i AS v.*?FROM range`).ReplaceAllString(strings.Join(script, ";\n"), "... range"))
		}
	})
	l.spreadOverDays()
	ids := l.snapshots()[1:]
	seen := l.read(ids)
	if hasRevivedRows(seen) {
		t.Skip("the extension's own time travel shows a deleted row again, as after a flush of the deletes of a rewritten file")
	}
	return l, ids, seen
}

// olderThan is the age that selects the rows up to so many days into 2020.
func (l *realLake) olderThan(days int64) string {
	return fmt.Sprintf("%dh", int(l.now.Sub(time.Date(2020, 1, 1+int(days), 12, 0, 0, 0, time.UTC)).Hours()))
}

// deletesOldRows applies a rule on rows, and returns what the lake then shows. The next erasure checks that the earlier snapshots are as they were.
func (l *realLake) deletesOldRows(newest int64, before []sighting) []sighting {
	// A row's time is so many days into 2020 as its first v says, unless that is a multiple of 11.
	days, condition := l.random.Int64N(120), l.random.IntN(3)
	where := []string{"", ", where: part = 1", `, where: "NOT ok AND secret NOT LIKE '%7-'"`}[condition]
	var want, deleted []int64
	for _, s := range at(before, newest) {
		i := s.V % 1000
		if i%11 > 0 && i <= days && []bool{true, i%2 == 1, i%3 != 0 && i%10 != 7}[condition] {
			deleted = append(deleted, s.RowID)
		} else {
			want = append(want, s.RowID)
		}
	}
	b := storetest.NewBench(l.t, ducklake.Kind).Load(l.policy(l.storage+fmt.Sprintf(
		"rows: [{table: t, time: {column: at_}, older_than: %s, archive: {to: cold}%s}]", l.olderThan(days), where)) + "archives: {cold: {url: cold}}\n")
	equal(l.t, "the rows deleted", int64(len(deleted)), b.MustApply().Rules[0].Done.Items)
	records, _ := b.Archived(archive.Query{})
	var archived, live []int64
	for _, record := range records {
		data := decode[struct {
			RowID int64 `json:"row_id"`
			Row   struct {
				V      int64
				Secret string
			}
		}](l.t, record.Data)
		equal(l.t, "an archived value", fmt.Sprintf("secret-%d-", data.Row.V), data.Row.Secret)
		archived = append(archived, data.RowID)
	}
	ids := slices.DeleteFunc(l.snapshots(), func(id int64) bool { return id <= newest })
	after := slices.Concat(before, l.read(ids))
	sortSightings(after)
	for _, s := range at(after, slices.Max(append(ids, newest))) {
		live = append(live, s.RowID)
	}
	equal(l.t, "the live rows", want, live)
	equal(l.t, "the archived rows", deleted, slices.Sorted(slices.Values(archived)))
	for _, id := range deleted {
		if !slices.ContainsFunc(after, func(s sighting) bool { return s.Query == "deletions" && s.Snapshot > newest && s.RowID == id }) {
			l.t.Errorf("the change feed lacks the delete of row %d", id)
		}
	}
	return after
}

func sortSightings(all []sighting) {
	slices.SortFunc(all, func(a, b sighting) int {
		return cmp.Or(cmp.Compare(a.Snapshot, b.Snapshot), cmp.Compare(a.Query, b.Query), cmp.Compare(a.RowID, b.RowID), cmp.Compare(a.V, b.V), cmp.Compare(a.Values, b.Values))
	})
}

// erasesUpTo erases all that was deleted by a snapshot, and returns what the lake then shows.
func (l *realLake) erasesUpTo(last int64, ids []int64, before []sighting) []sighting {
	t := l.t
	newest := ids[len(ids)-1]
	lastSeen, dropped := map[int64]int64{}, map[string]int64{}
	extraName := regexp.MustCompile(`"(extra\d+)":`)
	for _, s := range before {
		if s.Query != "at" {
			continue
		}
		lastSeen[s.V] = max(lastSeen[s.V], s.Snapshot)
		for _, match := range extraName.FindAllStringSubmatch(s.Values, -1) {
			dropped[match[1]] = max(dropped[match[1]], s.Snapshot)
		}
	}
	var gone []string
	want := slices.DeleteFunc(slices.Clone(before), func(s sighting) bool { return lastSeen[s.V] < last })
	for v, snapshot := range lastSeen {
		if snapshot < last {
			gone = append(gone, fmt.Sprintf("secret-%d-", v))
		}
	}

	hours := 24*(newest-last) + 12
	b := storetest.NewBench(t, l.live.kind()).Load(l.policy(l.storage+fmt.Sprintf("compact: {erase_deleted: %dh}\nsnapshots: {older_than: 1y}\nfiles: {older_than: 0s}\n", hours)) +
		"schedule: 1h\n" + storetest.Promise("compact", fmt.Sprintf("from: deleted, gone_within: %dh", hours+2)))
	if len(want) < len(before) {
		b.WantProof(obligation.Breached, "schedule")
	}
	if l.live != nil {
		l.live.writeBeside(b) // which can leave the table for the next run
	}
	b.MustApply()
	equal(t, "what a second run finds to erase", 0, b.MustApply().Rules[0].Done.Items)
	b.WantProof(obligation.Met, "")

	got := l.read(ids)
	after := slices.Clone(got)
	for name, snapshot := range dropped {
		if snapshot >= last || len(at(before, snapshot+1)) == 0 { // an empty snapshot does not show its columns
			if snapshot < last {
				forgetColumn(name, `"[^"]*"`, want, got)
			}
			continue
		}
		gone = append(gone, "dropped-"+name+"-")
		forgetColumn(name, `"[^"]*"`, want)
		forgetColumn(name, `"none"`, got)
	}
	equal(t, fmt.Sprint("history without what was deleted by snapshot ", last), want, got)
	everything := l.allBytes()
	equal(t, "the erased values that are still stored", nil, slices.DeleteFunc(gone, func(value string) bool { return !bytes.Contains(everything, []byte(value)) }))
	return after
}

// forgetColumn makes some of a column's values null.
func forgetColumn(name, values string, lists ...[]sighting) {
	pattern := regexp.MustCompile(`"` + name + `":` + values)
	for _, list := range lists {
		for i := range list {
			list[i].Values = pattern.ReplaceAllString(list[i].Values, `"`+name+`":null`)
		}
	}
}

const eraseAtOnce = "compact: {erase_deleted: 0s}\nsnapshots: {older_than: 1y}\nfiles: {older_than: 0s}\n"

func TestErasureKeepsEveryType(t *testing.T) {
	l := newRealLake(t, 0, sqldb.DuckDB, nil, ", DATA_INLINING_ROW_LIMIT 0")
	l.sql(`CREATE TABLE t AS SELECT i::INT AS v, i::UBIGINT + 9223372036854775800 AS big, i::HUGEINT AS huge, (i * 1.1)::FLOAT AS f, CASE WHEN i = 7 THEN 'nan' ELSE i * 1e20 END::DOUBLE AS d,
			(i / -70)::DECIMAL(4, 2) AS small, (i / -7)::DECIMAL(30, 3) AS wide, repeat('é', 200) || i AS long, '' AS empty, ('\xAA' || i)::BLOB AS bytes, uuid() AS u,
			CASE WHEN i = 8 THEN 'infinity' WHEN i = 9 THEN '0044-03-15 (BC)' ELSE DATE '2020-01-01' + i::INT END::DATE AS day, TIME '01:02:03.5' + to_seconds(i) AS clock, TIMETZ '01:02:03+02' AS zoned,
			'2020-01-01 00:00:00.123456789'::TIMESTAMP_NS AS ns, '1950-01-01 00:00:00.1'::TIMESTAMP_MS AS ms, to_days(i::INT) AS span, [[i], [], NULL] AS lists,
			{a: i, secret: 'member-' || i} AS s, '{"a":1}'::JSON AS j, NULL::INT AS nothing, i::VARIANT AS any_, ('POINT(' || i || ' 2)')::GEOMETRY AS place FROM range(5000) r(i)`,
		"DELETE FROM t WHERE v IN (0, 4999) OR v BETWEEN 1000 AND 3000", "ALTER TABLE t DROP COLUMN s.secret")
	const rows = "SELECT '>', count(*), sum(hash(rowid, COLUMNS(*)::VARCHAR)) FROM t"
	var filters []string
	for _, column := range []string{"big", "huge", "f", "d", "small", "wide", "long", "empty", "bytes", "u", "day", "clock", "ns", "ms"} {
		filters = append(filters, fmt.Sprintf("SET VARIABLE x = (SELECT %s FROM t WHERE v = 4998); SELECT '>%[1]s', count(*) FROM t WHERE %[1]s = getvariable('x')", column))
	}
	before := l.sql(append(filters, rows)...)
	b := l.bench(eraseAtOnce)
	b.MustApply()
	b.MustApply()
	equal(t, "the rows", before, l.sql(append(filters, rows)...))
	equal(t, "the first snapshot", []string{"|2997|0"}, l.sql("SELECT '>', count(*), count(s.secret) FROM t AT (VERSION => 1)"))
	equal(t, "whether the catalog has an erased value", false, regexp.MustCompile(`member-|\b4999(\.0+)?\b`).MatchString(fmt.Sprint(l.dump())))
	equal(t, "the rows after an insert", []string{"|1|1|2998"}, l.sql("INSERT INTO t (v, any_, place) VALUES (9000, 9000, 'POINT(9000 1)')",
		"SELECT '>', (SELECT count(*) FROM t WHERE any_::INT = 5), (SELECT count(*) FROM t WHERE v = 5), count(place) FROM t"))
}

func TestErasureInFilesWhoseFoldersHaveValues(t *testing.T) {
	l := newRealLake(t, 0, sqldb.DuckDB, nil, ", DATA_INLINING_ROW_LIMIT 0")
	l.sql("CREATE TABLE t (v INT, region VARCHAR, day DATE, n INT)",
		"COPY (SELECT i::INT AS v, 'eu/west' AS region, DATE '2020-01-02' AS day, nullif(i % 2, 0)::INT AS n, 'x' AS unused FROM range(20) r(i)) TO "+sqldb.Literal(l.dir+"/theirs")+" (FORMAT parquet, PARTITION_BY (region, day, n))",
		"CALL ducklake_add_data_files('lake', 't', "+sqldb.Literal(l.dir+"/theirs/**/*.parquet")+", hive_partitioning => true, ignore_extra_columns => true)",
		"DELETE FROM t WHERE v < 4",
		"CREATE TABLE p (v INT, town VARCHAR)", "ALTER TABLE p SET PARTITIONED BY (town)", "INSERT INTO p VALUES (1, 'Ankh')", "ALTER TABLE p RESET PARTITIONED BY", "ALTER TABLE p DROP town")
	const rows = "SELECT '>', rowid, * FROM t ORDER BY v; SELECT '>', * FROM p"
	before := l.sql(rows)
	b := l.bench(eraseAtOnce + "owned_paths: [" + l.dir + "/theirs]")
	b.MustApply()
	b.MustApply()
	equal(t, "the rows", before, l.sql(rows))
	equal(t, "the files that were added", nil, filesUnder(t, l.dir+"/theirs"))
	equal(t, "whether the dropped partition is named", false, strings.Contains(fmt.Sprint(l.dump(), l.stored()), "Ankh"))
}

func TestErasureReadsADeletionVectorInABucket(t *testing.T) {
	l := newRealLake(t, 0, sqldb.DuckDB, testserver.S3, ", DATA_INLINING_ROW_LIMIT 0")
	l.sql("CALL lake.set_option('write_deletion_vectors', true)", "CREATE TABLE t AS SELECT range AS v FROM range(5)", "DELETE FROM t WHERE v = 2")
	l.bench(l.storage + eraseAtOnce).MustApply()
	equal(t, "the first snapshot", []string{"|0 1 3 4"}, l.sql("SELECT '>', string_agg(rowid, ' ' ORDER BY v) FROM t AT (VERSION => 1)"))
}
