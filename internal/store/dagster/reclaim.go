package dagster

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/stall"
)

// reclaimMethod is how space is given back after rows are deleted. Empty is not at all.
type reclaimMethod string

const (
	vacuum reclaimMethod = "vacuum"
	repack reclaimMethod = "repack"
)

func (m *reclaimMethod) UnmarshalText(text []byte) error {
	return retention.OneOf(m, text, vacuum, repack)
}

const (
	// owedMemo is the payload deleted since space was last given back. Without it, the next run gives space back in any case.
	owedMemo = "reclaim/owed"
	// A table or file is copied only for a tenth of its size, or each scheduled run would copy it.
	worthCopying = 10
)

var errBusy = errors.New("event_logs was not vacuumed, because another session is vacuuming, indexing or locking it")

func (a *applier) reclaim(ctx context.Context) error {
	memos, err := a.run.Memos.Load(ctx, owedMemo)
	if err != nil || a.Reclaim == "" && len(memos) == 0 {
		return err
	}
	remember := func(owed string) error { return a.run.Memos.Save(ctx, map[string]string{owedMemo: owed}) }
	if a.Reclaim == "" {
		return remember("")
	}
	owed, err := strconv.ParseInt(memos[owedMemo], 10, 64)
	first := err != nil
	for _, bytes := range a.freed {
		owed += bytes
	}
	if !first && owed == 0 {
		return nil
	}
	if a.lag.gaveUp != nil { // the run has failed for that already
		return remember("")
	}

	work, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-a.interrupted:
			cancel()
		case <-work.Done():
		}
	}()
	var done bool
	if a.Home != "" {
		done, err = true, a.vacuumFiles(work, first)
	} else {
		done, err = a.reclaimTable(work, first, owed)
	}
	switch {
	case work.Err() != nil:
		return remember("")
	case errors.Is(err, errBusy):
		a.run.Warnf("not_reclaimed", "%v; the next run tries again", err)
		return remember("")
	case err != nil:
		return errors.Join(fmt.Errorf("reclaim: %w", err), remember(""))
	case done:
		owed = 0
	}
	return remember(strconv.FormatInt(owed, 10))
}

func (a *applier) reclaimTable(ctx context.Context, first bool, owed int64) (done bool, err error) {
	db := a.central
	before, err := db.space(ctx)
	if err != nil {
		return false, err
	}
	how, work := "VACUUM, which frees space for new rows and rarely shrinks the file", a.slowly((*database).vacuum)
	switch {
	case db.Dialect == sqldb.Postgres && a.Reclaim == vacuum:
	case !first && owed < before.Bytes/worthCopying:
		return false, nil
	case a.Reclaim == repack:
		how, work = "pg_repack", a.repack
	default:
		how, work = "OPTIMIZE TABLE", a.slowly((*database).optimize)
	}
	if err := a.lag.wait(ctx); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, reclaimTimeout())
	defer cancel()
	if err := work(ctx); err != nil {
		return false, err
	}
	after, err := db.space(ctx)
	if err == nil {
		a.reportReclaimed(how, before, after)
	}
	return true, err
}

// reclaimTimeout takes the place of the limit on a server's silence, since rewriting a large table is one long statement.
// By default it is six hours.
func reclaimTimeout() time.Duration { return 36 * stall.Limit() }

// slowly runs work on a connection of its own, which waits that long.
func (s *store) slowly(work func(*database, context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		db, err := openSlowServer(ctx, s.URL, s.LockTimeout.Fixed, reclaimTimeout())
		if err != nil {
			return err
		}
		return errors.Join(work(db, ctx), db.Close())
	}
}

func (a *applier) reportReclaimed(how string, before, after space) {
	note(a.run, retention.Info, "reclaimed", fmt.Sprintf("ran %s: %s before, %s after", how, size(before.Bytes), size(after.Bytes)), after)
}

func (d *database) vacuum(ctx context.Context) error {
	// For anyone else PostgreSQL skips the table, and reports success.
	var allowed bool
	err := d.QueryRowContext(ctx, `SELECT pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE')
		OR CASE WHEN current_setting('server_version_num')::int >= 170000 THEN has_table_privilege(c.oid, 'MAINTAIN') ELSE false END
		FROM pg_class c, pg_database WHERE c.oid = 'event_logs'::regclass AND datname = current_database()`).Scan(&allowed)
	if err != nil {
		return err
	}
	if !allowed {
		return errors.New("only the owner of event_logs can vacuum it")
	}
	// VACUUM cannot run in a transaction, where our lock timeout is set, and SKIP_LOCKED skips in silence. So wait for its lock first.
	if err := d.exec(ctx, "LOCK TABLE event_logs IN SHARE UPDATE EXCLUSIVE MODE"); retention.IsTransient(err) {
		return errBusy
	} else if err != nil {
		return err
	}
	_, err = d.ExecContext(ctx, "VACUUM (ANALYZE, SKIP_LOCKED) event_logs")
	return err
}

// optimize reads the result, since that is where MySQL puts a failure. ANALYZE refreshes the size that it reports.
func (d *database) optimize(ctx context.Context) error {
	for _, statement := range []string{"OPTIMIZE TABLE event_logs", "ANALYZE TABLE event_logs"} {
		err := d.each(ctx, func(rows *sql.Rows) error {
			var table, op, level, text string
			if err := rows.Scan(&table, &op, &level, &text); err != nil || level != "error" && level != "Error" {
				return err
			}
			return fmt.Errorf("%s: %s", statement, text)
		}, statement)
		if err != nil {
			return err
		}
	}
	return nil
}

// vacuumFiles takes the files that this run deleted from, and the first time all of them.
func (a *applier) vacuumFiles(ctx context.Context, first bool) (err error) {
	files := slices.Sorted(maps.Keys(a.freed))
	if first {
		if files, err = a.files(); err != nil {
			return err
		}
	}
	var before, after space
	for _, file := range files {
		err := a.withLog(ctx, file, func(log *database) error {
			was, err := log.space(ctx)
			if err != nil || was.Dead == 0 && a.freed[file] == 0 || file == indexFile && was.Dead < was.Bytes/worthCopying {
				return err
			}
			if _, err := log.ExecContext(ctx, "VACUUM"); err != nil {
				return err
			}
			is, err := log.space(ctx)
			before.add(was)
			after.add(is)
			return err
		})
		if err != nil {
			return err
		}
	}
	if before.Bytes > 0 {
		a.reportReclaimed("VACUUM on the files with dead space", before, after)
	}
	return nil
}
