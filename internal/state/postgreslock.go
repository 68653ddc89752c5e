package state

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// errPooled means that a lock cannot show this process to be alive. A pooler's session outlives
// its client, serves others in between, and can be closed while the client still works.
var errPooled = errors.New("the state is behind a connection pooler")

// lockSession is a connection that holds an advisory lock. The server drops the lock when the connection ends.
type lockSession struct {
	db   *sqldb.DB
	lock int64
	conn *sql.Conn
}

func (p postgres) takeLivenessLock(ctx context.Context, holder string) (livenessLock, error) {
	session := &lockSession{db: p.db, lock: p.lockID(holder)}
	return session, session.keep(ctx)
}

// keep takes the lock again after the server has restarted.
func (s *lockSession) keep(ctx context.Context) (err error) {
	if s.conn != nil && s.conn.PingContext(ctx) == nil {
		return nil
	}
	s.drop()
	s.conn, err = s.db.Conn(ctx)
	if err != nil {
		return err
	}
	err = s.take(ctx)
	if err != nil {
		s.drop()
	}
	return err
}

func (s *lockSession) take(ctx context.Context) error {
	if err := checkDirect(ctx, s.conn); err != nil {
		return err
	}
	// The session is ours alone and ends with the lock, so these settings reach nobody else. It is idle by design.
	_, err := s.conn.ExecContext(ctx, `SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
		SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'`)
	if err != nil {
		return err
	}
	_, err = s.conn.ExecContext(ctx, `SELECT pg_advisory_lock($1)`, s.lock)
	return err
}

// checkDirect fails with errPooled unless the connection ends at the server itself. A server greets a client with
// its process id. A pooler makes one up, since it has not yet chosen a process.
func checkDirect(ctx context.Context, conn *sql.Conn) error {
	var answering uint32
	if err := conn.QueryRowContext(ctx, `SELECT pg_backend_pid()`).Scan(&answering); err != nil {
		return err
	}
	return conn.Raw(func(driverConn any) error {
		pgx, ok := driverConn.(*stdlib.Conn)
		if !ok || pgx.Conn().PgConn().PID() != answering {
			return errPooled
		}
		return nil
	})
}

func (s *lockSession) drop() {
	if s.conn != nil {
		_ = s.conn.Raw(func(any) error { return driver.ErrBadConn }) // closes it, where Close would return it to the pool with its lock
		s.conn = nil
	}
}

func (s *lockSession) end(bool) error {
	s.drop()
	return nil
}

func (p postgres) dead(ctx context.Context, t Tx, holder string) (free bool, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT pg_try_advisory_xact_lock($1)`, p.lockID(holder)).Scan(&free)
	return free, err
}
