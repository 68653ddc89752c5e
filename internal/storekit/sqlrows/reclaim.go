package sqlrows

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/stall"
)

// ReclaimMethod is the policy's reclaim: how space is given back after rows are deleted. Empty is not at all.
type ReclaimMethod string

// The methods. On MySQL, Vacuum is OPTIMIZE TABLE. Repack is only for PostgreSQL.
const (
	Vacuum ReclaimMethod = "vacuum"
	Repack ReclaimMethod = "repack"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *ReclaimMethod) UnmarshalText(text []byte) error {
	return retention.OneOf(m, text, Vacuum, Repack)
}

// Rule is the line of a plan that announces the method. It has no items.
func (m ReclaimMethod) Rule(table string) retention.Rule {
	summary := fmt.Sprintf("gives back the space of %s after the deletions (reclaim: %s)", table, m)
	return retention.Rule{Name: "reclaim", Action: retention.Rewrite, Summary: summary, Harmless: true}
}

// WorthCopying reports whether a table or file should be copied to win back some of its bytes.
// It takes a tenth of them, or each scheduled run would copy it.
func WorthCopying(freed, size int64) bool { return freed >= size/10 }

// Backlog is what has been deleted since space was last given back.
type Backlog struct {
	Bytes int64
	// Unknown is set the first time and after a failure. Space is then given back in any case.
	Unknown bool
}

// Reclaimer gives space back at the end of a run, and keeps count of what is left for later runs.
type Reclaimer struct {
	Method   ReclaimMethod
	Run      retention.Run
	Replicas *Replicas
	// Memo is the key under which the Backlog is kept.
	Memo string
	// Interrupt ends when the run is asked to stop, which the context of an Applier's Close does not show.
	Interrupt context.Context
}

// Reclaim adds the bytes that this run freed to the backlog. Unless that is empty, it calls work, which reports whether it cleared it.
func (r Reclaimer) Reclaim(ctx context.Context, freed int64, work func(context.Context, Backlog) (cleared bool, err error)) error {
	memos, err := r.Run.Memos.Load(ctx, r.Memo)
	if err != nil || r.Method == "" && len(memos) == 0 {
		return err
	}
	save := func(bytes string) error { return r.Run.Memos.Save(ctx, map[string]string{r.Memo: bytes}) }
	forget := func() error { return save("") }
	if r.Method == "" || r.Replicas.gaveUp != nil { // a run whose replicas lag has failed for that already
		return forget()
	}
	earlier, err := strconv.ParseInt(memos[r.Memo], 10, 64)
	backlog := Backlog{Bytes: earlier + freed, Unknown: err != nil}
	if backlog == (Backlog{}) {
		return nil
	}

	working, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWatching := context.AfterFunc(r.Interrupt, cancel)
	defer stopWatching()
	cleared, err := work(working, backlog)
	switch {
	case working.Err() != nil:
		return forget()
	case errors.Is(err, errBusy):
		r.Run.Warnf("not_reclaimed", "The space stays taken until a later run gives it back, since this one failed with: %v. Mend that, or turn reclaim off.", err)
		return forget()
	case err != nil:
		return errors.Join(fmt.Errorf("reclaim: %w", err), forget())
	case cleared:
		return save("0")
	}
	return save(strconv.FormatInt(backlog.Bytes, 10))
}

// ReclaimTable is Reclaim's work for a table on a server. A method that copies the table waits until that is worth it.
func (r Reclaimer) ReclaimTable(ctx context.Context, table Table, backlog Backlog) (cleared bool, err error) {
	before, err := table.Space(ctx)
	if err != nil {
		return false, err
	}
	var how string
	var work func(Table, context.Context) error
	switch {
	case table.Dialect == sqldb.Postgres && r.Method == Vacuum:
		how, work = "VACUUM, which frees space for new rows and rarely shrinks the file", patiently(Table.vacuum)
	case !backlog.Unknown && !WorthCopying(backlog.Bytes, before.Bytes):
		return false, nil
	case r.Method == Repack:
		how, work = "pg_repack", Table.repack
	default:
		how, work = "OPTIMIZE TABLE", patiently(Table.optimize)
	}
	if err := r.Replicas.Wait(ctx); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, reclaimTimeout())
	defer cancel()
	if err := work(table, ctx); err != nil {
		return false, err
	}
	after, err := table.Space(ctx)
	if err == nil {
		r.Report(how, before, after)
	}
	return true, err
}

// Report tells the run's reader what was won.
func (r Reclaimer) Report(how string, before, after Space) {
	after.note(r.Run, "reclaimed", fmt.Sprintf("ran %s: %s before, %s after", how, before.Size(), after.Size()))
}

// reclaimTimeout takes the place of the limit on a server's silence, since rewriting a large table is one long statement.
// By default it is six hours.
func reclaimTimeout() time.Duration { return 36 * stall.Limit() }

// patiently runs work on a connection of its own, which waits for reclaimTimeout.
func patiently(work func(Table, context.Context) error) func(Table, context.Context) error {
	return func(table Table, ctx context.Context) error {
		db, err := openServer(ctx, table.address, table.lockTimeout, reclaimTimeout())
		if err != nil {
			return err
		}
		table.DB = db
		return errors.Join(work(table, ctx), db.Close())
	}
}
