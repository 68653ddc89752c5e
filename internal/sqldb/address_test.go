package sqldb

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{
		"lake.ducklake", "ducklake:sqlite:a.db", "postgres://u:p@h/d", "ducklake:postgres:dbname=a", "sqlite://a", "mysql://h", "sqlite:////a%20b.db",
		"host=a,b port=1,2 dbname='a b'", `mysql:host=h db="a b" passwd=p`, "jdbc:postgresql://h/d?ssl=true&currentSchema=s", "postgresql+psycopg2://u@h/d",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var a Address
		if a.UnmarshalText([]byte(text)) != nil {
			return
		}
		inFile := a.Dialect == SQLite || a.Dialect == DuckDB
		if a.Dialect == "" || inFile != (a.File != "") || inFile != a.URL.IsZero() {
			t.Errorf("%q is a %q catalog in the file %q, at %q", text, a.Dialect, a.File, a.URL)
		}
	})
}

// FuzzKeywords quotes any three values as each client's manual says, and expects the driver to be given exactly those.
func FuzzKeywords(f *testing.F) {
	f.Add("ann", "hunter2", "lake")
	f.Add("a@b", `it's "a" \\ p=w%20+`, "a/b?c#d")
	libpq := strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace
	duckDB := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	f.Fuzz(func(t *testing.T, user, password, database string) {
		want := [3]string{user, password, database}
		all := user + " " + database
		// Such a name is refused, since it may be a password in the wrong place.
		isSuspect := secretWords.MatchString(all) || strings.Contains(all, "://")
		if user == "" || password == "" || database == "" || isSuspect || !utf8.ValidString(all+" "+password) || strings.ContainsRune(all+password, 0) {
			return
		}
		read := func(text string) (a Address) {
			if err := a.UnmarshalText([]byte(text)); err != nil {
				t.Fatalf("%q is refused: %v", text, err)
			}
			return a
		}
		postgres, err := PostgresConfig(read("postgres:host=db user='" + libpq(user) + "' password='" + libpq(password) + "' dbname='" + libpq(database) + "' sslmode=disable").URL)
		if err != nil {
			t.Fatalf("PostgreSQL's driver refuses %q: %v", want, err)
		}
		got := [3]string{postgres.User, postgres.Password, postgres.Database}
		if got != want || postgres.Host != "db" {
			t.Errorf("PostgreSQL's driver gets %q on %q, not %q", got, postgres.Host, want)
		}
		mysql, err := MySQLConfig(read(`mysql:host=db port=1 user="` + duckDB(user) + `" password="` + duckDB(password) + `" db="` + duckDB(database) + `"`).URL)
		if err != nil {
			t.Fatalf("MySQL's driver refuses %q: %v", want, err)
		}
		got = [3]string{mysql.User, mysql.Passwd, mysql.DBName}
		if got != want || mysql.Addr != "db:1" {
			t.Errorf("MySQL's driver gets %q on %q, not %q", got, mysql.Addr, want)
		}
	})
}

// FuzzParameters expects that no parameter moves a connection to another database, unless it names one.
func FuzzParameters(f *testing.F) {
	for _, seed := range []string{"ssl=false&options=-c+a%3Db", "keepalives=1&keepalives_idle=5", "useSSL=true&connectTimeout=500", "hostaddr=192.0.2.1", "a=/b?c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, query string) {
		var postgres, mysql Address
		if namesFileOrDatabase.MatchString(query) || postgres.UnmarshalText([]byte("postgres://db/lake?"+query)) != nil {
			return
		}
		if c, err := PostgresConfig(postgres.URL); err == nil && c.Database != "lake" {
			t.Errorf("with %q PostgreSQL's database is %q", query, c.Database)
		}
		if mysql.UnmarshalText([]byte("mysql://db/lake?"+query)) != nil {
			return
		}
		if c, err := MySQLConfig(mysql.URL); err == nil && c.DBName != "lake" {
			t.Errorf("with %q MySQL's database is %q", query, c.DBName)
		}
	})
}

// namesFileOrDatabase also matches a percent-encoded letter, which could spell either.
var namesFileOrDatabase = regexp.MustCompile(`(?i)dbname|database|service|file|cert|key=|ca=|%[4-7]`)
