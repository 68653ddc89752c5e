package state

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	sqlitedriver "modernc.org/sqlite"
	sqlitecodes "modernc.org/sqlite/lib"

	"github.com/keeptil/keeptil/internal/stall"
)

// Error is a fault of the state itself. Without the name, "database is locked" would pass for a store's.
type Error struct {
	Name string
	Err  error
}

func (e Error) Error() string { return "state " + e.Name + ": " + e.Err.Error() + adviceFor(e.Err) }

func (e Error) Unwrap() error { return e.Err }

func failed(name string, err error) error {
	if _, named := errors.AsType[Error](err); err == nil || named {
		return err
	}
	return Error{Name: name, Err: err}
}

func adviceFor(err error) string {
	cause, ok := errors.AsType[*sqlitedriver.Error](err)
	if !ok {
		return ""
	}
	switch cause.Code() & 0xff { // the low byte is the primary result code
	case sqlitecodes.SQLITE_BUSY:
		return "; end the program that has a transaction open on it"
	case sqlitecodes.SQLITE_READONLY, sqlitecodes.SQLITE_CANTOPEN:
		return "; let this user write the file and its folder"
	}
	return ""
}

// isOfDatabase tells what a driver said from what the work inside a transaction refused by itself.
func isOfDatabase(err error) bool {
	_, fromSQLite := errors.AsType[*sqlitedriver.Error](err)
	_, fromPostgres := errors.AsType[*pgconn.PgError](err)
	_, fromNetwork := errors.AsType[*net.OpError](err)
	lostConnection := []error{driver.ErrBadConn, sql.ErrConnDone, pgconn.ErrConnClosed, io.ErrUnexpectedEOF, stall.Err}
	return fromSQLite || fromPostgres || fromNetwork || slices.ContainsFunc(lostConnection, func(cause error) bool { return errors.Is(err, cause) })
}
