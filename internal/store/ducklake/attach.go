package ducklake

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/duckfile"
)

// attach starts a script that opens a DuckDB file as this lake's catalog, at the data path that we resolved, and never migrates it.
// The statements in first come before that.
func (l *Lake) attach(first []string, file, option string) script {
	s := script{program: l.config.DuckDB, dir: l.storage.base, setup: append([]string{"LOAD ducklake"}, first...), columns: 5}
	options := []string{option, "CREATE_IF_NOT_EXISTS false"}
	if semver.MajorMinor(l.duckDBVersion) == "v1.4" {
		options = append(options, "MIGRATE_IF_REQUIRED false")
	} else {
		options = append(options, "AUTOMATIC_MIGRATION false")
	}
	recorded, _ := l.options.Global("data_path")
	if l.config.DataPath != "" || !duckDBReads(recorded) {
		options = append(options, "OVERRIDE_DATA_PATH true", "DATA_PATH "+duckfile.Literal(forDuckDB(l.storage.root)))
	}
	s.addS3Secret(l)
	s.setup = append(s.setup, fmt.Sprintf("ATTACH %s AS lake (%s)", duckfile.Literal("ducklake:duckdb:"+file), strings.Join(options, ", ")))
	return s
}

// duckDBSchemes are those for which DuckDB loads a file system that can write, or fails. It takes an address
// with any other scheme, and one of these in capitals, for a local folder.
var duckDBSchemes = []string{"file", "s3", "s3a", "s3n", "r2", "gs", "gcs", "az", "azure", "abfss"}

// duckDBReads reports whether DuckDB takes an address for the place that we take it for.
func duckDBReads(address string) bool {
	scheme, _, isURL := strings.Cut(address, "://")
	return !isURL || strings.Contains(scheme, "/") || slices.Contains(duckDBSchemes, scheme)
}

// forDuckDB spells a place as DuckDB reads it.
func forDuckDB(place blob.Place) string {
	if place.Scheme == "azblob" {
		return "az" + strings.TrimPrefix(place.String(), place.Scheme)
	}
	return place.String()
}

// duckDBReaches reports whether DuckDB would write a table's files to the table's folder. Only the data path can be respelt for it.
func duckDBReaches(table catalog.Table) bool {
	return table.Dir.Relative || duckDBReads(table.Dir.Text)
}

// addS3Secret passes on the policy's storage keys. Without them DuckDB uses its own secrets.
func (s *script) addS3Secret(l *Lake) {
	storage, settings := l.config.Storage, ""
	if storage.AccessKeyID != "" {
		s.env = append(s.env, "KEEPTIL_S3_KEY="+storage.AccessKeyID.Reveal(), "KEEPTIL_S3_SECRET="+storage.SecretAccessKey.Reveal())
		settings += ", KEY_ID getenv('KEEPTIL_S3_KEY'), SECRET getenv('KEEPTIL_S3_SECRET')"
	} else {
		settings += ", PROVIDER credential_chain"
	}
	if storage.Region != "" {
		settings += ", REGION " + duckfile.Literal(storage.Region)
	}
	scheme, host, custom := strings.Cut(storage.S3Endpoint.String(), "://")
	if custom {
		settings += fmt.Sprintf(", ENDPOINT %s, USE_SSL %t", duckfile.Literal(strings.TrimRight(host, "/")), scheme == "https")
	}
	if *cmp.Or(storage.PathStyle, new(!storage.S3Endpoint.IsZero())) {
		settings += ", URL_STYLE 'path'"
	}
	if l.storage.root.Scheme == "s3" && storage != (blob.Options{}) {
		s.setup = append(s.setup, "CREATE TEMPORARY SECRET keeptil (TYPE s3"+settings+")")
	}
}
