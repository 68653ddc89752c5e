package sql_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

var mysqlTypes = []string{
	"SET SESSION sql_mode = 'NO_AUTO_VALUE_ON_ZERO'",
	`CREATE TABLE a (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, at TIMESTAMP(6) NULL, f FLOAT, d DOUBLE, n DECIMAL(40, 20), bits BIT(64), raw BLOB,
		fixed BINARY(3), j JSON, e ENUM('z', 'a'), s SET('x', 'y'), y YEAR, t TIME(3), day DATE, latin VARCHAR(9) CHARACTER SET latin1, g POINT,
		z INT(5) ZEROFILL, fallback INT DEFAULT 7, twice DOUBLE AS (d / 2) STORED, body TEXT)`,
	`INSERT INTO a (id, at, f, d, n, bits, raw, fixed, j, e, s, y, t, day, latin, g, z, fallback, body) VALUES
		(18446744073709551614, '2001-02-03 04:05:06.789012', 1.2345678, 0.1e0 + 0.2e0, 12345678901234567890.12345678901234567890, ~0, x'00ff27', x'61',
		'{"a": [1.0, 12345678901234567890]}', 'a', 'x,y', 2001, '-838:00:00.5', '0000-00-00', 'é', POINT(1, 2), 42, NULL, 'base64:😀\\\0'),
		(0, $OLD, NULL, NULL, NULL, 0, '', NULL, 'null', NULL, '', 0, NULL, NULL, '', NULL, NULL, 1, '')`,
}

const mysqlRows = "SELECT id, at, f + 0e0, d, n, HEX(bits), HEX(raw), HEX(fixed), j, e, s, y, t, CAST(day AS CHAR), HEX(latin), HEX(g), z, fallback, twice, HEX(body) FROM a ORDER BY id"

func TestTheArchiveRestoresEveryType(t *testing.T) {
	for engine, c := range map[string]struct {
		setup []string
		rows  string
	}{
		"postgres": {[]string{
			"CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (a int, b text); CREATE DOMAIN short AS varchar(3)",
			`CREATE TABLE a (id bigint GENERATED ALWAYS AS IDENTITY, u uuid DEFAULT gen_random_uuid(), at timestamptz, naive timestamp, f real, d float8, n numeric,
				raw bytea, raws bytea[], j json, jb jsonb, list text[], m mood, p pair, s short, c char(4), bits bit(3), ip inet, span interval, r tstzrange,
				yes boolean, cash money, pt point, words tsvector, fallback int DEFAULT 7, twice float8 GENERATED ALWAYS AS (d * 2) STORED, body text, PRIMARY KEY (u, id))`,
			`INSERT INTO a (at, naive, f, d, n, raw, raws, j, jb, list, m, p, s, c, bits, ip, span, r, yes, cash, pt, words, fallback, body) VALUES
				('2001-02-03 04:05:06.789012+05', '0044-03-15 BC', 1.2345678, 0.1::float8 + 0.2, 1.10000000000000000000000000010, '\x00ff', '{"\\x00",NULL}', '{"b": 1.0,  "b": 2}',
				'null', '[0:1]={"a\"b",NULL}', 'glad', '(1,"x y")', 'abc', 'a', B'101', '10.0.0.1', '-1 year 2 days -3 seconds', '[2001-01-01,infinity)', true, 1.5, '(1,2)', 'a:1',
				NULL, E'base64:"\\ 😀\n')`,
			"INSERT INTO a (at, f, d, n, raw, body) VALUES ($OLD, 'NaN', '-0', 'NaN', '', 'NULL')",
			// What the role's own settings would print cannot be read back.
			`DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET extra_float_digits = -5; ALTER DATABASE %1$I SET DateStyle = German', current_database()); END $$`,
		}, "SELECT md5(record_send(a)) FROM a ORDER BY id"},
		"mysql":   {mysqlTypes, mysqlRows},
		"mariadb": {mysqlTypes, mysqlRows},
		"sqlite": {[]string{
			"CREATE TABLE a (id PRIMARY KEY, at DATETIME, v, day DATE, fallback DEFAULT 7, twice AS (v || v) STORED)",
			`INSERT INTO a (id, at, v, day, fallback) VALUES (1, $OLD, 1, '2001-02-03', NULL), ('1', $OLD, '1', '2001-02-03T04:05:06+01:00', 1), (x'31', $OLD, x'', 5, 1),
				(1.5, $OLD, 0.1 + 0.2, 'x', 1), (2, $OLD, 1.0, '', 1), (3, $OLD, CAST(x'ff0061' AS TEXT), x'00', 9e999), (4, $OLD, '', -9223372036854775808, 1)`,
		}, "SELECT quote(id), quote(at), quote(v), hex(v), quote(day), quote(fallback), hex(twice) FROM a ORDER BY id"},
	} {
		t.Run(engine, func(t *testing.T) {
			d := newDatabase(t, engine)
			d.SetMaxOpenConns(1) // for the session's settings
			d.exec(c.setup...)
			before := d.text(c.rows)
			b := d.bench("table: a, archive: {to: cold}")
			b.MustApply()
			d.wantIDs("a", "")
			b.MustRestore(archive.Query{})
			d.want(c.rows, before)
		})
	}
}

func TestARowThatChangesAfterItsArchivingStays(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.exec("CREATE TABLE a (id INTEGER PRIMARY KEY, at $TIME, body TEXT)", "INSERT INTO a VALUES (1, $OLD, 'a'), (2, $OLD, 'a')")
	d.before(storetest.Act, "table: a, archive: {to: cold}", func() { d.exec("UPDATE a SET body = 'b' WHERE id = 2") }).MustApply()
	d.wantIDs("a", "2")
}

func TestClearingLeavesMySQLsStampAlone(t *testing.T) {
	d := newDatabase(t, "mysql")
	d.exec("CREATE TABLE a (id INTEGER PRIMARY KEY, at TIMESTAMP DEFAULT NOW() ON UPDATE NOW(), phone TEXT)", "INSERT INTO a VALUES (1, '2001-01-01', '5')")
	d.bench("table: a, clear: [phone]").MustApply()
	d.want("SELECT YEAR(at), phone FROM a", "2001:null")
}
