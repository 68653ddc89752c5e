package sqldb

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
)

var (
	// prefixForm matches the names that DuckDB, SQLAlchemy and JDBC put first. SQLAlchemy may add its driver's.
	prefixForm  = regexp.MustCompile(`(?i)^(ducklake|jdbc|postgres|postgresql|mysql|mariadb|sqlite|sqlite3|duckdb|md|motherduck|quack)(?:_scanner|\+\w+)?:`)
	keywordForm = regexp.MustCompile(`^\s*[\w-]+\s*=`)
	attachForm  = regexp.MustCompile(`(?i)^(attach\s.*)?['"]ducklake:|^attach\s.*'`)
	serverWords = regexp.MustCompile(`(?i)(^|[\s?&;:'"])(host|hostaddr|port|user|dbname|database|service)\s*=`)
	secretWords = regexp.MustCompile(`(?i)(password|passwd|pwd|token|secret|secret_access_key|accountkey)\s*=`)
)

// These errors quote nothing, since any part of a bad address may be its password.
var (
	errSecret = errors.New("keeptil cannot read DuckDB's secrets, so give the secret's METADATA_PATH and what it needs to connect, " +
		"as in postgres:dbname=lake host=db.internal")
	errRemoteDuckDB = errors.New("keeptil cannot reach a database through MotherDuck (md:) or Quack (quack:), which only DuckDB's own extensions speak")
	errAttach       = errors.New("give only the text between the quotes of ATTACH; its DATA_PATH and METADATA_SCHEMA are the keys data_path and metadata_schema")
	errForm         = errors.New("a database is written as postgres://USER:PASSWORD@HOST/DATABASE, mysql://USER:PASSWORD@HOST/DATABASE, " +
		"postgres:KEY=VALUE ..., mysql:KEY=VALUE ..., or the path of a file on this machine")
)

// LooksLikeServer reports whether text that should be a path reads like a server's address, which can have a password in it.
func LooksLikeServer(path string) bool {
	prefix, _ := cutPrefix(path)
	hasServersPrefix := !slices.Contains([]string{"", "ducklake", "sqlite", "sqlite3", "duckdb"}, prefix)
	return hasServersPrefix || strings.Contains(path, "://") || config.HasCredentials(path) || serverWords.MatchString(path) || secretWords.MatchString(path)
}

// NamesDatabase reports whether text says itself that it is a SQL database's address, by a prefix or by libpq's keywords. A bare path does not.
func NamesDatabase(text string) bool {
	text = strings.TrimSpace(text)
	return prefixForm.MatchString(text) || attachForm.MatchString(text) || isKeywords(text)
}

func isKeywords(text string) bool {
	return keywordForm.MatchString(text) && (serverWords.MatchString(text) || secretWords.MatchString(text))
}

// cutPrefix gives the prefix in lower case, without its colon and its driver.
func cutPrefix(text string) (prefix, rest string) {
	found := prefixForm.FindStringSubmatch(text)
	if found == nil {
		return "", text
	}
	return strings.ToLower(found[1]), text[len(found[0]):]
}

func parseAddress(text string) (a Address, err error) {
	text = strings.TrimSpace(text)
	if attachForm.MatchString(text) {
		return a, errAttach
	}
	prefix, rest := cutPrefix(text)
	isJDBC := prefix == "jdbc"
	for prefix == "ducklake" || prefix == "jdbc" {
		text = rest
		prefix, rest = cutPrefix(text)
	}
	switch {
	case prefix == "md" || prefix == "motherduck" || prefix == "quack":
		return a, errRemoteDuckDB
	case prefix == "sqlite" || prefix == "sqlite3":
		return fileAddress(SQLite, rest)
	case prefix == "duckdb":
		return fileAddress(DuckDB, rest)
	case prefix != "":
		a.URL, err = serverURL(text, isJDBC)
	case isJDBC:
		return a, errForm
	case text == "":
		return a, errors.New("names no database: " + errSecret.Error())
	case isKeywords(text):
		a.URL, err = libpqURL(text)
	default:
		return unprefixedFile(text)
	}
	if err == nil {
		a.Dialect, err = DialectOf(a.URL)
	}
	return a, err
}

// serverURL reads text that starts with a prefix of PostgreSQL or MySQL.
func serverURL(text string, isJDBC bool) (config.URL, error) {
	prefix, rest := cutPrefix(text)
	isPostgres := strings.HasPrefix(prefix, "postgres")
	inner, afterInner := cutPrefix(rest)
	switch {
	case strings.HasPrefix(rest, "//") && isPostgres && isJDBC:
		return jdbcURL(prefix + ":" + rest)
	case strings.HasPrefix(rest, "//") && strings.EqualFold(text, prefix+":"+rest):
		return config.ParseURL(text) // as it was written, since memos and leases are kept under it
	case strings.HasPrefix(rest, "//"):
		return config.ParseURL(prefix + ":" + rest)
	case inner != "" && strings.HasPrefix(afterInner, "//") && isPostgres == strings.HasPrefix(inner, "postgres"):
		return serverURL(rest, isJDBC)
	case isJDBC:
		return config.URL{}, errors.New("a JDBC address must name one server, as in jdbc:postgresql://HOST/DATABASE or jdbc:mysql://HOST/DATABASE")
	case strings.TrimSpace(rest) == "" && isPostgres && cmp.Or(os.Getenv("PGDATABASE"), os.Getenv("PGSERVICE")) == "":
		return config.URL{}, errors.New("names no database, and neither PGDATABASE nor PGSERVICE is set: " + errSecret.Error())
	case isPostgres:
		return libpqURL(rest)
	case strings.TrimSpace(rest) == "" || keywordForm.MatchString(rest):
		return mysqlURL(rest)
	case serverWords.MatchString(strings.Split(rest, "?")[0]) || secretWords.MatchString(strings.Split(rest, "?")[0]):
		return config.URL{}, errForm
	}
	return config.ParseURL("mysql://" + rest) // DuckDB lets a MySQL URL leave out its scheme
}

// unprefixedFile is DuckDB's, unless its name or its first bytes say SQLite.
func unprefixedFile(path string) (Address, error) {
	if strings.HasPrefix(path, "file:///") {
		path = strings.TrimPrefix(path, "file://")
	}
	if slices.Contains([]string{".sqlite", ".sqlite3"}, strings.ToLower(filepath.Ext(path))) {
		return pathAddress(SQLite, path)
	}
	a, err := pathAddress(DuckDB, path)
	a.unprefixed = true
	return a, err
}

// fileAddress reads what follows sqlite: or duckdb:. After three slashes SQLAlchemy has a relative path, so an absolute one makes four.
func fileAddress(dialect Dialect, rest string) (Address, error) {
	if !strings.HasPrefix(rest, "//") {
		return pathAddress(dialect, rest)
	}
	ambiguous := errors.New("is ambiguous: write " + string(dialect) + ":PATH, without the //")
	path, isSQLAlchemys := strings.CutPrefix(rest, "///")
	if !isSQLAlchemys {
		return Address{}, ambiguous
	}
	if strings.Contains(path, "?") {
		return Address{}, errors.New("a file's address takes no parameters, so leave out the ? and what follows it")
	}
	path, err := url.PathUnescape(path)
	if err != nil {
		return Address{}, ambiguous
	}
	// Other programs read three slashes as the start of an absolute path.
	info, err := os.Stat("/" + path)
	if err == nil && !info.IsDir() && !filepath.IsAbs(path) {
		return Address{}, ambiguous
	}
	return pathAddress(dialect, path)
}

func pathAddress(dialect Dialect, path string) (Address, error) {
	switch {
	case path == "":
		return Address{}, errors.New("names no file")
	case strings.HasPrefix(path, ":memory:"):
		return Address{}, errors.New("names a database in memory, which only the program that made it can reach")
	case LooksLikeServer(path):
		return Address{}, errForm
	case strings.HasPrefix(path, "~/"):
		home, err := os.UserHomeDir()
		return Address{Dialect: dialect, File: filepath.Join(home, path[1:])}, err
	}
	return Address{Dialect: dialect, File: path}, nil
}
