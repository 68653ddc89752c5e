package server

import (
	"fmt"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestASecondCopyTakesOverOnPostgres(t *testing.T) {
	t.Parallel()
	// What the database sees of a copy that died, and of one that is paused.
	for name, fate := range map[string]string{
		"died":   `SELECT pg_terminate_backend(pid, 60000) FROM pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()`,
		"paused": `UPDATE keeptil.leases SET expires_at = 0`,
	} {
		t.Run(name, func(t *testing.T) {
			r, database := newFixture(t, ""), testserver.Postgres(t)
			r.policy(fmt.Sprintf("state: %q\n", database.URL()) + hourly + storeA)
			one, two := r.start("one"), r.start("two")
			one.s.Engine.Margins.Lease = time.Hour
			two.s.Engine.Clock = func() time.Time { return r.now().Add(3 * time.Hour) }
			resume := one.pauseInRun()
			two.tick()
			two.s.jobs.Wait()
			r.wantFiles("a", everyFile) // by its own clock the lease lapsed long ago

			_, err := database.ExecContext(t.Context(), fate)
			r.must(err)
			two.after(2 * time.Minute)
			r.wantFiles("a", "young")

			r.putOld("a", "1", "2", "3", "4")
			resume()
			one.s.jobs.Wait()
			r.wantFiles("a", "4 young") // it had recorded the batch of the first three, and no other
			intents := two.records(audit.Intent)
			if len(intents) != 3 {
				t.Errorf("the intents are %v", intents)
			}
			db := two.s.Engine.State
			log, err := audit.Open(t.Context(), db, "")
			r.must(err)
			r.must(db.Read(t.Context(), func(tx state.Tx) error {
				_, err := audit.Verify(t.Context(), tx, log.PublicKey(), nil)
				return err
			}))
		})
	}
}
