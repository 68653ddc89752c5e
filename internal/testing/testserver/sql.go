package testserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// Database is an empty database of one test's own, on a server whose time zone is not UTC.
type Database struct {
	*sqldb.DB
	Name string
	// Address is host:port.
	Address string
}

// URL includes Password.
func (d Database) URL() string { return d.URLAt(d.Address) }

// URLAt is the URL by way of another address, such as a proxy's.
func (d Database) URLAt(address string) string {
	url := fmt.Sprintf("%s://keeptil:%s@%s/%s", d.Dialect, Password, address, d.Name)
	if d.Dialect == sqldb.Postgres {
		url += "?sslmode=disable"
	}
	return url
}

// Postgres returns a new PostgreSQL database. Its user is a superuser.
func Postgres(t testing.TB) Database {
	t.Helper()
	return postgres(t).create(t)
}

// MySQL returns a new MariaDB database. Its user may do everything.
func MySQL(t testing.TB) Database {
	t.Helper()
	return mariadb(t).create(t)
}

// RealMySQL returns a new database on MySQL itself. Its user may do everything.
func RealMySQL(t testing.TB) Database {
	t.Helper()
	if isMariaDB(Need(t, "mysqld")) {
		const why = "the mysqld on PATH is MariaDB's"
		if os.Getenv("CI") == "true" {
			t.Fatal(why + ", and CI must have MySQL's")
		}
		Skip(t, why)
	}
	return mysqld(t).create(t)
}

// isMariaDB goes by the link that MariaDB installs under MySQL's name.
func isMariaDB(program string) bool {
	target, _ := filepath.EvalSymlinks(program) // one that leads nowhere fails to start
	return filepath.Base(target) == "mariadbd"
}

func (d Database) create(t testing.TB) Database {
	t.Helper()
	d.Name = Name()
	if _, err := d.ExecContext(t.Context(), "CREATE DATABASE "+d.Name); err != nil {
		t.Fatal(err)
	}
	if err := d.connect(t.Context()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func (d *Database) connect(ctx context.Context) error {
	url, err := config.ParseURL(d.URL())
	if err != nil {
		return err
	}
	db, err := sqldb.OpenServer(ctx, url)
	if err == nil {
		d.DB = db
	}
	return err
}

var postgres = Share("initdb", func(ctx context.Context, dir, initdb string) (Database, []*localserver.Server, error) {
	passwordFile := filepath.Join(dir, "password")
	if err := os.WriteFile(passwordFile, []byte(Password), 0o644); err != nil {
		return Database{}, nil, err
	}
	return startSQL(ctx, dir, unprivileged, sqldb.Postgres, "postgres",
		[]string{initdb, "-D", "data", "-U", "keeptil", "--pwfile", passwordFile, "-A", "password", "-E", "UTF8", "--locale", "C", "--no-sync"},
		func(port string) localserver.Spec {
			return localserver.Spec{Program: "postgres", StopSignal: syscall.SIGQUIT, Args: []string{
				"-D", "data", "-h", localserver.Host, "-p", port, "-k", "", "-F", "-c", "timezone=Asia/Kolkata", "-c", "max_connections=200",
			}}
		})
})

var mariadb = Share("mariadb-install-db", func(ctx context.Context, dir, install string) (Database, []*localserver.Server, error) {
	if err := writeGrants(dir); err != nil {
		return Database{}, nil, err
	}
	// A server that starts deletes all temporary tables in its tmpdir, even those of another server.
	common := []string{"--no-defaults", "--datadir=" + dir + "/data", "--tmpdir=" + dir, "--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"}
	return startSQL(ctx, dir, unprivileged, sqldb.MySQL, "mysql", append([]string{install}, append(common, "--skip-test-db")...),
		func(port string) localserver.Spec {
			return localserver.Spec{Program: "mariadbd", StopSignal: syscall.SIGKILL, Args: append(common,
				"--bind-address="+localserver.Host, "--port="+port, "--socket="+dir+"/socket", "--skip-name-resolve",
				"--init-file="+dir+"/init.sql", "--default-time-zone=+05:30", "--character-set-server=utf8mb4")}
		})
})

var mysqld = Share("mysqld", func(ctx context.Context, dir, program string) (Database, []*localserver.Server, error) {
	if err := writeGrants(dir); err != nil {
		return Database{}, nil, err
	}
	common := []string{
		"--no-defaults", "--datadir=" + dir + "/data", "--innodb-redo-log-capacity=16M", "--innodb-flush-log-at-trx-commit=2",
		"--innodb-doublewrite=OFF", "--innodb-flush-method=nosync", "--skip-log-bin", "--performance-schema=OFF",
	}
	// This program is in the checkout, which another user may not be able to reach. It agrees to be root when told so.
	if os.Geteuid() == 0 {
		common = slices.Clip(append(common, "--user=root"))
	}
	sameUser := func(string) (*syscall.Credential, error) { return nil, nil }
	return startSQL(ctx, dir, sameUser, sqldb.MySQL, "mysql", append([]string{program}, append(common, "--initialize-insecure")...),
		func(port string) localserver.Spec {
			return localserver.Spec{Program: program, StopSignal: syscall.SIGKILL, Args: append(common,
				"--bind-address="+localserver.Host, "--port="+port, "--socket="+dir+"/socket", "--skip-name-resolve", "--loose-mysqlx=OFF",
				"--init-file="+dir+"/init.sql", "--default-time-zone=+05:30")}
		})
})

// writeGrants writes the file of statements that MySQL or MariaDB runs as it starts.
func writeGrants(dir string) error {
	grant := fmt.Sprintf("CREATE USER keeptil@'%s' IDENTIFIED BY '%s';\nGRANT ALL ON *.* TO keeptil@'%[1]s' WITH GRANT OPTION;\n", localserver.Host, Password)
	return os.WriteFile(filepath.Join(dir, "init.sql"), []byte(grant), 0o644)
}

// runAs gives the user of a server whose files are in dir, or nil for the tests' own.
type runAs func(dir string) (*syscall.Credential, error)

func startSQL(ctx context.Context, dir string, as runAs, dialect sqldb.Dialect, name string, setup []string, spec func(port string) localserver.Spec) (Database, []*localserver.Server, error) {
	owner, err := as(dir)
	if err != nil {
		return Database{}, nil, err
	}
	cmd := exec.CommandContext(ctx, setup[0], setup[1:]...)
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: owner}
	if output, err := cmd.CombinedOutput(); err != nil {
		return Database{}, nil, fmt.Errorf("%s: %w\n%s", setup[0], err, output)
	}
	ports, err := localserver.FreePorts(ctx, 1)
	if err != nil {
		return Database{}, nil, err
	}
	admin := Database{DB: &sqldb.DB{Dialect: dialect}, Name: name, Address: localserver.Host + ":" + ports[0]}
	run := spec(ports[0])
	run.Dir, run.User, run.Ready = dir, owner, admin.connect
	server, err := localserver.Start(ctx, run)
	if err == nil {
		admin.SetMaxIdleConns(0) // one that a restart has broken would fail the next test
	}
	return admin, []*localserver.Server{server}, err
}

// unprivileged hands dir to nobody when the tests run as root, which database servers refuse to be.
func unprivileged(dir string) (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, os.Chown(dir, uid, gid)
}
