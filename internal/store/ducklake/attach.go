package ducklake

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/sqldb/duckcli"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// attach starts a script that opens a DuckDB file as this lake's catalog, at the data path that we resolved, and never migrates it.
// The statements in first come before that.
func (l *Lake) attach(first []string, file, option string) duckcli.Script {
	s := duckcli.Script{Program: l.config.DuckDB, Dir: l.storage.base, Setup: append([]string{"LOAD ducklake"}, first...), Columns: 5}
	options := []string{option, "CREATE_IF_NOT_EXISTS false"}
	if semver.MajorMinor(l.duckDBVersion) == "v1.4" {
		options = append(options, "MIGRATE_IF_REQUIRED false")
	} else {
		options = append(options, "AUTOMATIC_MIGRATION false")
	}
	recorded, _ := l.options.Global("data_path")
	if l.config.DataPath != "" || !duckcli.Reads(recorded) {
		options = append(options, "OVERRIDE_DATA_PATH true", "DATA_PATH "+sqldb.Literal(duckcli.Spell(l.storage.root)))
	}
	s.Setup = append(s.Setup, fmt.Sprintf("ATTACH %s AS lake (%s)", sqldb.Literal("ducklake:duckdb:"+file), strings.Join(options, ", ")))
	return s
}

// duckDBReaches reports whether DuckDB would write a table's files to the table's folder. Only the data path can be respelt for it.
func duckDBReaches(table catalog.Table) bool {
	return table.Dir.Relative || duckcli.Reads(table.Dir.Text)
}

// FindDuckDB returns the version of a duckdb program that has the DuckLake extension, or says what to install.
func FindDuckDB(ctx context.Context, program string) (string, error) {
	const advice = "install the DuckDB command line (duckdb.org/install), run `duckdb -c 'INSTALL ducklake'`, and put it on PATH or name it with --duckdb or the policy's duckdb key"
	version, err := duckDBVersion(ctx, program)
	if err != nil {
		return "", fmt.Errorf("writing Parquet needs DuckDB with its DuckLake extension (%w); %s", err, advice)
	}
	return version, nil
}

func duckDBVersion(ctx context.Context, program string) (string, error) {
	rows, err := duckcli.Script{Program: program, Limit: time.Minute, Setup: []string{"LOAD ducklake"}, Queries: []string{"SELECT version() AS version"}}.Run(ctx)
	switch {
	case err != nil:
		return "", err
	case len(rows) != 1 || semver.Compare(semver.MajorMinor(rows[0][0]), "v1.4") < 0:
		return "", fmt.Errorf("%s is not DuckDB 1.4 or later, and older ones migrate a catalog unasked", program)
	}
	return rows[0][0], nil
}
