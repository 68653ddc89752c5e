package sqldb_test

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func parse(t *testing.T, text string) (a sqldb.Address) {
	t.Helper()
	if err := a.UnmarshalText([]byte(text)); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return a
}

func open(t *testing.T, text string) *sqldb.DB {
	t.Helper()
	db, err := parse(t, text).Open(t.Context(), false)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestEachClientsFormIsTaken(t *testing.T) {
	t.Setenv("HOME", "/home/ann")
	t.Setenv("MYSQL_DATABASE", "shop")
	for text, want := range map[string]string{
		"lake.ducklake": "duckdb lake.ducklake", "ducklake:duckdb:lake": "duckdb lake", " ducklake:sqlite:a b.db": "sqlite a b.db",
		"lake.SQLITE": "sqlite lake.SQLITE", "DuckLake:sqlite3:a.db": "sqlite a.db", "jdbc:sqlite:a.db": "sqlite a.db",
		"sqlite:///app.db": "sqlite app.db", "sqlite+pysqlite:////srv/app.db": "sqlite /srv/app.db", "year=2026/a.db": "duckdb year=2026/a.db",
		"ducklake:~/a.ducklake": "duckdb /home/ann/a.ducklake", "ducklake:file:///srv/a.ducklake": "duckdb /srv/a.ducklake",

		"Postgresql://u:hunter2@h:5432/d?b=1&a=2":                           "postgres Postgresql://h:5432/d?b=1&a=2",
		"ducklake:postgres:postgresql://u:hunter2@h/d":                      "postgres postgresql://h/d",
		"postgresql+psycopg2://u:hunter2@h/d":                               "postgres postgresql://h/d",
		"ducklake:postgres:dbname=lake host=h user=u password='a hunter2'":  "postgres postgres://h/lake",
		"host = a,::1 port=1,2 dbname='my db' sslpassword=hunter2":          "postgres postgres://a:1,[::1]:2/my%20db",
		"postgres:host=/run/postgresql dbname=d":                            "postgres postgres:///d?host=/run/postgresql",
		"service=prod":                                                      "postgres postgres:///?service=prod",
		"jdbc:postgresql://h/d?password=hunter2&ssl=true&currentSchema=etl": "postgres postgresql://h/d?search_path=etl&sslmode=verify-full",
		`ducklake:mysql:db=lake HOST=h port=0 user=u passwd="a \"=hunter2"`: "mysql mysql://h/lake",
		"mysql:socket=/run/mysqld.sock":                                     "mysql mysql://localhost/shop?socket=/run/mysqld.sock",
		"ducklake:mysql:u:hunter2@h:3307/d":                                 "mysql mysql://h:3307/d",
		"mysql+mysqlconnector://u:hunter2@h/d":                              "mysql mysql://h/d",
		"jdbc:mariadb://h/d?user=u&password=hunter2":                        "mysql mariadb://h/d?user=u",
	} {
		a := parse(t, text)
		got := fmt.Sprint(a.Dialect, " ", a)
		if got != want {
			t.Errorf("%s gives %s, not %s", text, got, want)
		}
		if strings.Contains(text, "hunter2") != strings.Contains(fmt.Sprint(a.Secrets()), "hunter2") {
			t.Errorf("%s has the secrets %q", text, a.Secrets())
		}
		again := parse(t, a.WithoutSecrets())
		if again.String() != a.String() {
			t.Errorf("%s is read back as %s", a, again)
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedWithItsCause(t *testing.T) {
	t.Setenv("PGDATABASE", "")
	t.Setenv("PGSERVICE", "")
	existing := filepath.Join(t.TempDir(), "a.db")
	if err := os.WriteFile(existing, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"ducklake:": "DuckDB's secrets", "ducklake:postgres:": "DuckDB's secrets", "ducklake:md:lake?motherduck_token=hunter2": "MotherDuck",
		"ATTACH 'ducklake:postgres:password=hunter2' AS lake": "between the quotes", "ducklake::memory:": "in memory",
		"sqlite://x": "ambiguous", "sqlite://" + existing: "ambiguous", "sqlite:": "names no file", "sqlite:///a.db?mode=ro": "no parameters",
		"oracle://u:hunter2@h/d": "is written as", "jdbc:oracle:thin:u/hunter2@h": "is written as", "jdbc:mysql:replication://h/d": "one server",
		"host=h db=d": "db is no keyword", "host=h password=a hunter2=b": "after the password", "host=h password=a hunter2": "single quotes",
		"host= password=hunter2": "value of host", "host=h;password=hunter2": "value of host", "dbname=postgres://u:hunter2@h/d": "value of dbname",
		"host=u:hunter2@h": "host takes", "host=a,b,c port=1,2": "2 ports for 3 hosts", "mysql:db=d password=hunter2=": "double quotes",
		"mysql:lake password=hunter2":          "is written as",
		"host=h password=hunter2 sslcrl=a.crl": "sslcrl", "postgres://h/d?gssencmode=require": "gssencmode", "host=h sslmode=never": "sslmode",
		"postgres://h/d?password=hunter2%": "NAME=VALUE", "mysql://a,b/d": "one host", "mysql://h/d?ssl_cipher=x": "ssl_cipher",
		"mysql://h/d?ssl-mode=maybe": "VERIFY_CA", "mysql://h/d?unix_socket=/s": "both a host and a socket",
	} {
		var a sqldb.Address
		err := a.UnmarshalText([]byte(text))
		switch a.Dialect {
		case sqldb.Postgres:
			_, err = sqldb.PostgresConfig(a.URL)
		case sqldb.MySQL:
			_, err = sqldb.MySQLConfig(a.URL)
		case sqldb.SQLite, sqldb.DuckDB:
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(fmt.Sprint(err, a), "hunter2") {
			t.Errorf("%s gives %s and %v, not %q", text, a, err, want)
		}
	}
}

func TestKeywordsMeanWhatTheyMeanToTheDriver(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "é", " ", "'", `\`, `\'`, `\\`, `\ `, "=", "@", "/", "?", "#", "%41", "&", "+", ":", ","}
	value := func() (text string) {
		for range 1 + random.IntN(4) {
			text += pieces[random.IntN(len(pieces))]
		}
		return fmt.Sprintf([]string{"%s", "'%s'"}[random.IntN(2)], text)
	}
	taken := 0
	for range 2000 {
		text := fmt.Sprintf("host=h user=%s dbname = %s password=%s application_name=%s sslmode=disable", value(), value(), value(), value())
		var a sqldb.Address
		if a.UnmarshalText([]byte(text)) != nil {
			continue
		}
		taken++
		want, wantErr := pgx.ParseConfig(text)
		got, err := sqldb.PostgresConfig(a.URL)
		if wantErr != nil || err != nil {
			t.Fatalf("%s: %v, %v", text, wantErr, err)
		}
		if got.User != want.User || got.Password != want.Password || got.Database != want.Database || fmt.Sprint(got.RuntimeParams) != fmt.Sprint(want.RuntimeParams) {
			t.Fatalf("%s gives %s", text, a.URL.Reveal())
		}
	}
	if taken < 400 {
		t.Errorf("only %d were taken", taken)
	}
}

func TestASQLiteFileNeedsNoPrefix(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "lake.db"), []byte("SQLite format 3\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		a := parse(t, "ducklake:lake.db").From(dir)
		if a.Dialect != sqldb.SQLite {
			t.Errorf("it is taken for a file of %s", a.Dialect)
		}
	}
}

// filler puts a server's own values in an address. Nothing listens on the port CLOSED.
func filler(t *testing.T, server testserver.Database) *strings.Replacer {
	host, port, _ := strings.Cut(server.Address, ":")
	return strings.NewReplacer("NAME", server.Name, "HOST", host, "PORT", port, "SECRET", testserver.Password, "CLOSED", testserver.FreePort(t))
}

func TestEachFormReachesPostgres(t *testing.T) {
	server := testserver.Postgres(t)
	fill := filler(t, server)
	for variable, content := range map[string]string{
		"PGSERVICEFILE": "[etl]\nhost=HOST\nport=PORT\ndbname=NAME\nuser=keeptil\nkeepalives=1\noptions=-csearch_path=etl\n",
		"PGPASSFILE":    "HOST:PORT:*:keeptil:SECRET\n",
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(fill.Replace(content)), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv(variable, path)
	}
	reaches := func(form string) {
		t.Helper()
		got, err := sqldb.Column[string](t.Context(), open(t, fill.Replace(form)), "SELECT current_database() || ' ' || current_setting('search_path')")
		if err != nil || got[0] != server.Name+" etl" {
			t.Errorf("%s reaches %v (%v)", form, got, err)
		}
	}
	for _, form := range []string{
		"postgresql://keeptil:SECRET@HOST:PORT/NAME?options=-csearch_path=etl",
		"postgresql://keeptil:SECRET@HOST:PORT/NAME?options=-c search_path=etl&keepalives=1&keepalives_idle=30&gssencmode=disable&client_encoding=auto",
		"postgresql+psycopg2://keeptil:SECRET@/NAME?host=HOST:CLOSED&host=HOST:PORT&options=-c+search_path%3Detl+-c+jit%3Doff",
		"ducklake:postgres:host=HOST,HOST port=CLOSED,PORT dbname=NAME user=keeptil password=SECRET options='-c search_path=etl' target_session_attrs=read-write",
		"hostaddr=HOST port=PORT dbname=NAME user=keeptil search_path=etl fallback_application_name=x ssl_min_protocol_version=TLSv1.3",
		"host=db.invalid hostaddr=HOST port=PORT dbname=NAME user=keeptil password=SECRET search_path=etl",
		"jdbc:postgresql://HOST:PORT/NAME?user=keeptil&password=SECRET&currentSchema=etl&ApplicationName=a+b&targetServerType=primary&ssl=false",
		"service=etl",
	} {
		reaches(form)
	}
	t.Setenv("PGSERVICE", "etl")
	reaches("ducklake:postgres:")
}

func TestEachFormReachesMySQL(t *testing.T) {
	server := testserver.RealMySQL(t) // it makes its own certificates
	fill := filler(t, server)
	var socket, folder string
	if err := server.QueryRowContext(t.Context(), "SELECT @@socket, @@datadir").Scan(&socket, &folder); err != nil {
		t.Fatal(err)
	}
	t.Setenv("MYSQL_PWD", testserver.Password)
	user := testserver.Name()
	err := sqldb.ExecAll(t.Context(), server, "CREATE USER "+user+" IDENTIFIED BY '"+testserver.Password+"'", "GRANT SELECT ON "+server.Name+".* TO "+user)
	if err != nil {
		t.Fatal(err)
	}
	const base = "mysql://keeptil:SECRET@HOST:PORT/NAME?"
	authority := "ssl_ca=" + filepath.Join(folder, "ca.pem")
	for form, wantTLS := range map[string]bool{
		"ducklake:mysql:db=NAME host=HOST port=PORT user=keeptil ssl_mode=required":                true,
		"mysql:database=NAME user=" + user + " socket=" + socket:                                   false,
		"jdbc:mysql://HOST:PORT/NAME?user=keeptil&password=SECRET&useSSL=false&serverTimezone=UTC": false,
		base + "charset=utf8mb4,utf8&connect_timeout=5&ssl-mode=PREFERRED":                         true,
		base + authority: true,
	} {
		var name, cipher string
		err := open(t, fill.Replace(form)).QueryRowContext(t.Context(), "SHOW STATUS LIKE 'Ssl_cipher'").Scan(&name, &cipher)
		if err != nil || (cipher != "") != wantTLS {
			t.Errorf("%s has the cipher %q (%v)", form, cipher, err)
		}
	}
	for _, parameters := range []string{"ssl-mode=VERIFY_CA", "ssl-mode=VERIFY_IDENTITY&" + authority} {
		_, err := parse(t, fill.Replace(base+parameters)).Open(t.Context(), false)
		if err == nil || !strings.Contains(err.Error(), "x509") {
			t.Errorf("%s takes a certificate that does not pass: %v", parameters, err)
		}
	}
}

func TestTLSChecksTheNamedHost(t *testing.T) {
	my, err := sqldb.MySQLConfig(parse(t, "mysql://db.invalid/d?tls=true").URL)
	if err != nil || my.TLS.ServerName != "db.invalid" {
		t.Errorf("MySQL has %+v (%v)", my, err)
	}
	pg, err := sqldb.PostgresConfig(parse(t, "host=db.invalid hostaddr=127.0.0.1 sslmode=verify-full ssl_min_protocol_version=TLSv1.3").URL)
	if err != nil || pg.TLSConfig.ServerName != "db.invalid" || pg.TLSConfig.MinVersion != tls.VersionTLS13 {
		t.Errorf("PostgreSQL has %+v (%v)", pg, err)
	}
}
