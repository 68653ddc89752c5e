package ducklake

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/duckfile"
)

// attach starts a script that opens this lake, at the data path that we resolved, and never migrates it.
func (l *Lake) attach(version string) (script, error) {
	s := script{program: l.config.DuckDB, dir: l.storage.base, setup: []string{"LOAD ducklake"}}
	target, err := s.catalogTarget(l.catalog.Address)
	if err != nil {
		return s, err
	}
	options := "CREATE_IF_NOT_EXISTS false, AUTOMATIC_MIGRATION false"
	if semver.MajorMinor(version) == "v1.4" {
		options = "CREATE_IF_NOT_EXISTS false, MIGRATE_IF_REQUIRED false"
	}
	if l.config.DataPath != "" {
		options += ", OVERRIDE_DATA_PATH true, DATA_PATH " + duckfile.Literal(l.config.DataPath)
	}
	if l.catalog.Schema != "" {
		options += ", METADATA_SCHEMA " + duckfile.Literal(l.catalog.Schema)
	}
	s.addS3Secret(l)
	s.setup = append(s.setup, fmt.Sprintf("ATTACH %s AS lake (%s)", duckfile.Literal("ducklake:"+target), options))
	return s, nil
}

func (s *script) catalogTarget(address catalog.Address) (string, error) {
	switch address.Dialect {
	case sqldb.Postgres:
		config, err := sqldb.PostgresConfig(address.URL)
		if err != nil {
			return "", err
		}
		s.env = append(s.env, "PGUSER="+config.User, "PGPASSWORD="+config.Password)
		public, _, _ := strings.Cut(address.URL.String(), "?")
		query := url.Values{}
		if parsed, err := url.Parse(address.URL.String()); err == nil {
			query = parsed.Query()
			query.Del("search_path") // libpq refuses it, and METADATA_SCHEMA says the same
		}
		return "postgres:" + public + "?" + strings.ReplaceAll(query.Encode(), "+", "%20"), nil
	case sqldb.MySQL:
		config, err := sqldb.MySQLConfig(address.URL)
		if err != nil {
			return "", err
		}
		host, port, err := net.SplitHostPort(config.Addr)
		s.env = append(s.env, "MYSQL_HOST="+host, "MYSQL_TCP_PORT="+port, "MYSQL_USER="+config.User, "MYSQL_PWD="+config.Passwd, "MYSQL_DATABASE="+config.DBName)
		return "mysql:", err
	default:
		return string(address.Dialect) + ":" + address.File, nil
	}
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
	if scheme, host, custom := strings.Cut(storage.S3Endpoint.String(), "://"); custom {
		settings += fmt.Sprintf(", ENDPOINT %s, USE_SSL %t", duckfile.Literal(strings.TrimRight(host, "/")), scheme == "https")
	}
	if *cmp.Or(storage.PathStyle, new(!storage.S3Endpoint.IsZero())) {
		settings += ", URL_STYLE 'path'"
	}
	if l.storage.root.Scheme == "s3" && storage != (blob.Options{}) {
		s.setup = append(s.setup, "CREATE TEMPORARY SECRET keeptil (TYPE s3"+settings+")")
	}
}
