package duckcli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// schemes are those for which DuckDB loads a file system that can write, or fails. It takes an address
// with any other scheme, and one of these in capitals, for a local folder.
var schemes = []string{"file", "s3", "s3a", "s3n", "r2", "gs", "gcs", "az", "azure", "abfss"}

// Reads reports whether DuckDB takes an address for the place that keeptil takes it for.
func Reads(address string) bool {
	scheme, _, isURL := strings.Cut(address, "://")
	return !isURL || strings.Contains(scheme, "/") || slices.Contains(schemes, scheme)
}

// Spell writes a place as DuckDB reads it.
func Spell(place blob.Place) string {
	if place.Scheme == "azblob" {
		return "az" + strings.TrimPrefix(place.String(), place.Scheme)
	}
	return place.String()
}

// UseStorage passes on the policy's storage keys for a place in S3. Without them DuckDB uses its own secrets.
func (s *Script) UseStorage(place blob.Place, storage blob.Options) {
	if place.Scheme != "s3" || storage == (blob.Options{}) {
		return
	}
	settings := ", PROVIDER credential_chain"
	if storage.AccessKeyID != "" {
		s.Env = append(s.Env, "KEEPTIL_S3_KEY="+storage.AccessKeyID.Reveal(), "KEEPTIL_S3_SECRET="+storage.SecretAccessKey.Reveal())
		settings = ", KEY_ID getenv('KEEPTIL_S3_KEY'), SECRET getenv('KEEPTIL_S3_SECRET')"
	}
	if storage.Region != "" {
		settings += ", REGION " + sqldb.Literal(storage.Region)
	}
	scheme, host, custom := strings.Cut(storage.S3Endpoint.String(), "://")
	if custom {
		settings += fmt.Sprintf(", ENDPOINT %s, USE_SSL %t", sqldb.Literal(strings.TrimRight(host, "/")), scheme == "https")
	}
	if *cmp.Or(storage.PathStyle, new(!storage.S3Endpoint.IsZero())) {
		settings += ", URL_STYLE 'path'"
	}
	s.Setup = append(s.Setup, "CREATE TEMPORARY SECRET keeptil (TYPE s3"+settings+")")
}
