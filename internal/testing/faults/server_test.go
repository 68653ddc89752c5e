package faults

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// server is where a store or a state is. What a trial makes on a shared server is removed again, since there are thousands.
type server struct {
	t       testing.TB
	address string
	// crash ends the server, and resume starts it again. They are nil for a shared server or a stand-in.
	crash, resume func()
}

// commits matches the requests that may change a database.
var commits = regexp.MustCompile(`(?i)\b(commit|delete from)\b`)

// isAt notes the address of a server from package testserver, and how to crash it if it is a spare one.
func (s *server) isAt(address string, end func(*localserver.Server)) {
	s.address = address
	spare, isSpare := s.t.(*testserver.Spare)
	if isSpare && spare.Server != nil {
		s.crash = func() { end(spare.Server) }
		s.resume = func() { must(s.t, spare.Server.Resume(s.t.Context())) }
	}
}

func (s *server) postgres() testserver.Database {
	db := testserver.Postgres(s.t)
	// Stop is PostgreSQL's immediate shutdown, which takes its backends along and needs crash recovery.
	s.isAt(db.Address, (*localserver.Server).Stop)
	s.dropAtEnd(db, "postgres", " WITH (FORCE)")
	return db
}

func (s *server) mysql() testserver.Database {
	db := testserver.MySQL(s.t)
	s.isAt(db.Address, (*localserver.Server).Kill)
	s.dropAtEnd(db, "mysql", "")
	return db
}

func (s *server) dropAtEnd(db testserver.Database, from, options string) {
	statement := "DROP DATABASE " + db.Name + options
	db.Name = from
	url, err := config.ParseURL(db.URL())
	must(s.t, err)
	s.t.Cleanup(func() {
		ctx := context.WithoutCancel(s.t.Context())
		admin, err := sqldb.OpenServer(ctx, url)
		if err == nil {
			err = errors.Join(sqldb.ExecAll(ctx, admin, statement), admin.Close())
		}
		if err != nil {
			s.t.Logf("%s: %v", statement, err)
		}
	})
}

func (s *server) s3() testserver.Bucket {
	bucket := testserver.MinIO(s.t, testserver.Plain)
	s.isAt(bucket.Address, (*localserver.Server).Kill)
	s.t.Cleanup(func() { _ = os.RemoveAll(filepath.Join(bucket.DataDir, bucket.Name)) })
	return bucket
}

func storageKeys(bucket testserver.Bucket) string {
	return "\nstorage: {s3_endpoint: '" + bucket.Endpoint() + "', region: us-east-1, access_key_id: " + testserver.AccessKeyID + ", secret_access_key: " + testserver.Password + "}"
}

// database lends a connection. A file is open only meanwhile, so that the test keeps no lock on it.
type database func(work func(*sqldb.DB) error) error

func onServer(db testserver.Database) database {
	return func(work func(*sqldb.DB) error) error { return work(db.DB) }
}

func inFile(open func() (*sqldb.DB, error)) database {
	return func(work func(*sqldb.DB) error) error {
		db, err := open()
		if err != nil {
			return err
		}
		return errors.Join(work(db), db.Close())
	}
}

func (w *scenario) sqlite(path string, pragmas ...string) database {
	must(w.t, os.WriteFile(path, nil, 0o600))
	return inFile(func() (*sqldb.DB, error) {
		return sqldb.OpenSQLite(w.ctx(), path, true, append(pragmas, "synchronous(0)")...)
	})
}

func (d database) exec(ctx context.Context, statements ...string) error {
	return d(func(db *sqldb.DB) error { return sqldb.ExecAll(ctx, db, statements...) })
}

func (d database) texts(ctx context.Context, query string) (texts []string, err error) {
	err = d(func(db *sqldb.DB) error {
		texts, err = sqldb.Column[string](ctx, db, query)
		return err
	})
	return texts, err
}
