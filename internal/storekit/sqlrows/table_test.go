package sqlrows

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// The names work only if every statement quotes them.
const (
	oddTable = "Log \"ins\"; `x"
	oddKey   = "Row No"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireSame[T any](t *testing.T, want, got T) {
	t.Helper()
	diff := cmp.Diff(want, got, cmpopts.EquateEmpty())
	if diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

// newTable makes an empty table with the columns oddKey, note and at.
func newTable(t *testing.T, dialect sqldb.Dialect) Table {
	t.Helper()
	db := openEmpty(t, dialect)
	t.Cleanup(func() { _ = db.Close() })
	table := Table{DB: db, Name: oddTable, Key: oddKey}
	key := map[sqldb.Dialect]string{sqldb.Postgres: "bigserial", sqldb.MySQL: "bigint AUTO_INCREMENT", sqldb.SQLite: "integer"}[dialect]
	must(t, db.Write(t.Context(), fmt.Sprintf("CREATE TABLE %s (%s %s PRIMARY KEY, note text, at timestamp(6) NULL)", table.quotedName(), table.quotedKey(), key)))
	return table
}

func openEmpty(t *testing.T, dialect sqldb.Dialect) *DB {
	t.Helper()
	if dialect == sqldb.SQLite {
		path := filepath.Join(t.TempDir(), "app.db")
		must(t, os.WriteFile(path, nil, 0o600))
		db, err := OpenFile(t.Context(), path, FileOptions{Write: true, LockTimeout: time.Second})
		must(t, err)
		return db
	}
	start := testserver.Postgres
	if dialect == sqldb.MySQL {
		start = testserver.MySQL
	}
	address, err := config.ParseURL(start(t).URL())
	must(t, err)
	db, err := OpenServer(t.Context(), address, time.Second)
	must(t, err)
	return db
}

func onEach(t *testing.T, test func(t *testing.T, table Table), dialects ...sqldb.Dialect) {
	t.Helper()
	if dialects == nil {
		dialects = []sqldb.Dialect{sqldb.Postgres, sqldb.MySQL, sqldb.SQLite}
	}
	for _, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) { test(t, newTable(t, dialect)) })
	}
}

func add(t *testing.T, table Table, note string, ids ...int64) {
	t.Helper()
	for _, id := range ids {
		must(t, table.Write(t.Context(), fmt.Sprintf("INSERT INTO %s (%s, note) VALUES (%d, '%s')", table.quotedName(), table.quotedKey(), id, note)))
	}
}

func requireIDs(t *testing.T, table Table, want ...int64) {
	t.Helper()
	got, err := Column[int64](t.Context(), table.DB, "SELECT "+table.quotedKey()+" FROM "+table.quotedName()+" ORDER BY 1")
	must(t, err)
	requireSame(t, want, got)
}

func TestDeleteSparesWhatNoLongerMeetsTheCondition(t *testing.T) {
	onEach(t, func(t *testing.T, table Table) {
		add(t, table, "due", 1, 2, 9)
		add(t, table, "changed", 3)
		ids, condition := IDs{1, 2, 3, 4}, "note = 'other' OR note = 'due'"

		refusal := errors.New("no")
		err := table.Delete(t.Context(), ids, condition, func(sqldb.Querier, IDs) error { return refusal })
		requireSame(t, true, errors.Is(err, refusal))
		requireIDs(t, table, 1, 2, 3, 9)

		var left IDs
		must(t, table.Delete(t.Context(), ids, condition, func(_ sqldb.Querier, remaining IDs) error {
			left = remaining
			return nil
		}))
		requireSame(t, IDs{3}, left)
		requireIDs(t, table, 3, 9)
	})
}

func TestDeleteChildrenTakesOnlyThoseOfTheParents(t *testing.T) {
	onEach(t, func(t *testing.T, table Table) {
		add(t, table, "", 1, 2, 3, 4)
		for _, parents := range []IDs{nil, {7}, {1, 3}} {
			must(t, table.Transact(t.Context(), func(tx sqldb.Querier) error { return table.DeleteChildren(t.Context(), tx, oddKey, parents) }))
		}
		requireIDs(t, table, 2, 4)
	})
}

func TestADeleteThatWaitsForALockCanBeTriedAgain(t *testing.T) {
	onEach(t, func(t *testing.T, table Table) {
		add(t, table, "due", 1)
		remove := func() error {
			return table.Delete(t.Context(), IDs{1}, "TRUE", func(sqldb.Querier, IDs) error { return nil })
		}
		must(t, table.InTx(t.Context(), nil, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(t.Context(), "UPDATE "+table.quotedName()+" SET note = 'locked'")
			requireSame(t, true, retention.IsTransient(remove()))
			return err
		}))
		must(t, remove())
		requireIDs(t, table)
	}, sqldb.Postgres, sqldb.MySQL)
}

func TestRangesSkipGapsAndEndAtTheLargestID(t *testing.T) {
	onEach(t, func(t *testing.T, table Table) {
		ranges := func(span Range, known int64) (all []Range) {
			for r, err := range table.Ranges(t.Context(), span, func(first int64) bool { return first == known }) {
				must(t, err)
				all = append(all, r)
			}
			return all
		}
		last, err := table.LastID(t.Context())
		must(t, err)
		requireSame(t, nil, ranges(Range{0, last}, -1))

		add(t, table, "", 5, 3*RangeWidth+1, math.MaxInt64)
		last, err = table.LastID(t.Context())
		must(t, err)
		want := []Range{{0, RangeWidth - 1}, {3 * RangeWidth, 4*RangeWidth - 1}, {rangeStart(math.MaxInt64), math.MaxInt64}}
		requireSame(t, want, ranges(Range{0, last}, -1))
		requireSame(t, Range{RangeWidth, 2*RangeWidth - 1}, ranges(Range{0, last}, RangeWidth)[1])

		spans, err := table.Split(t.Context(), 4)
		must(t, err)
		var bySpan []Range
		for _, span := range spans {
			bySpan = append(bySpan, ranges(span, -1)...)
		}
		requireSame(t, 4, len(spans))
		requireSame(t, want, bySpan)
	})
}

func TestARowComesBackExactlyAndOverwritesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, table Table) {
		text := func(value string) *retention.Bytes { return new(retention.Bytes(value)) }
		restore := func(row Row) (written bool) {
			must(t, table.Transact(t.Context(), func(tx sqldb.Querier) (err error) {
				written, err = table.Restore(t.Context(), tx, row)
				return err
			}))
			return written
		}
		want := []Row{
			{oddKey: text("7"), "note": text(`'); \ "é"`), "at": text("2030-01-02 03:04:05.000006")},
			{oddKey: text("8"), "note": text(""), "at": nil},
		}
		requireSame(t, []bool{true, true, false}, []bool{restore(want[0]), restore(want[1]), restore(Row{oddKey: text("7")})})

		var got []Row
		isTime := func(column string) bool { return column == "at" }
		must(t, table.EachRow(t.Context(), oddKey, IDs{7, 8}, isTime, func(_ int64, row Row) error {
			got = append(got, row)
			return nil
		}))
		requireSame(t, want, got)

		must(t, table.Insert(t.Context(), table.DB, Row{"note": text("the application's next row")}))
		requireIDs(t, table, 7, 8, 9)
	})
}

// memos are a state's, in memory.
type memos map[string]string

func (m memos) Load(context.Context, string) (map[string]string, error) { return m, nil }

func (m memos) Save(_ context.Context, changes map[string]string) error {
	for key, value := range changes {
		m[key] = value
		if value == "" {
			delete(m, key)
		}
	}
	return nil
}

func newReclaimer(t *testing.T, db *DB, method ReclaimMethod, notes *retention.Notes) Reclaimer {
	t.Helper()
	run := retention.Run{Now: time.Now(), Memos: memos{}, Note: notes.Add}
	replicas, err := OpenReplicas(t.Context(), run, db, Pacing{})
	must(t, err)
	return Reclaimer{Method: method, Run: run, Replicas: replicas, Memo: "backlog", Interrupt: t.Context()}
}

func TestTheBacklogAddsUpUntilItIsCleared(t *testing.T) {
	r := newReclaimer(t, nil, Vacuum, new(retention.Notes))
	failure := errors.New("disk full")
	for i, step := range []struct {
		freed   int64
		cleared bool
		err     error
		// want is nil where there is no work.
		want *Backlog
	}{
		{freed: 0, cleared: true, want: &Backlog{Unknown: true}},
		{freed: 0},
		{freed: 5, want: &Backlog{Bytes: 5}},
		{freed: 2, cleared: true, want: &Backlog{Bytes: 7}},
		{freed: 1, err: failure, want: &Backlog{Bytes: 1}},
		{freed: 0, want: &Backlog{Unknown: true}},
	} {
		var got *Backlog
		err := r.Reclaim(t.Context(), step.freed, func(_ context.Context, backlog Backlog) (bool, error) {
			got = &backlog
			return step.cleared, step.err
		})
		if !errors.Is(err, step.err) || !cmp.Equal(step.want, got) {
			t.Fatalf("step %d gave %+v, %v", i, got, err)
		}
	}
}

func TestAnInterruptStopsReclaimingAndLeavesItToTheNextRun(t *testing.T) {
	r := newReclaimer(t, nil, Vacuum, new(retention.Notes))
	saved := memos{"backlog": "5"}
	r.Run.Memos = saved
	var interrupt context.CancelFunc
	r.Interrupt, interrupt = context.WithCancel(t.Context())
	must(t, r.Reclaim(t.Context(), 0, func(ctx context.Context, _ Backlog) (bool, error) {
		interrupt()
		<-ctx.Done()
		return false, ctx.Err()
	}))
	requireSame(t, memos{}, saved)
}

func TestEachMethodRunsOnATableWithAnOddName(t *testing.T) {
	for how, c := range map[string]struct {
		dialect sqldb.Dialect
		method  ReclaimMethod
	}{"VACUUM": {sqldb.Postgres, Vacuum}, "pg_repack": {sqldb.Postgres, Repack}, "OPTIMIZE TABLE": {sqldb.MySQL, Vacuum}} {
		t.Run(how, func(t *testing.T) {
			table := newTable(t, c.dialect)
			if c.method == Repack {
				testserver.Need(t, "pg_repack")
				must(t, table.Write(t.Context(), "CREATE EXTENSION pg_repack"))
			}
			add(t, table, "", 1)
			must(t, table.CheckVisible(t.Context()))
			var notes retention.Notes
			cleared, err := newReclaimer(t, table.DB, c.method, &notes).ReclaimTable(t.Context(), table, Backlog{Unknown: true})
			must(t, err)
			if !cleared || len(notes) != 1 || !strings.HasPrefix(notes[0].Text, "ran "+how) {
				t.Errorf("cleared is %v, with %+v", cleared, notes)
			}
			requireIDs(t, table, 1)
		})
	}
}
