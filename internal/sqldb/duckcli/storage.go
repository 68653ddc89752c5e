package duckcli

import (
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

// UseS3 makes the script reach S3 as keeptil does. Of DuckDB's own secrets, only one that is scoped to a path goes before it.
func (s *Script) UseS3(access blob.S3Access) {
	settings := []string{
		"TYPE s3", "REGION " + sqldb.Literal(access.Region),
		"KEY_ID " + s.pass("KEEPTIL_S3_KEY", access.AccessKeyID),
		"SECRET " + s.pass("KEEPTIL_S3_SECRET", access.SecretAccessKey),
		"SESSION_TOKEN " + s.pass("KEEPTIL_S3_TOKEN", access.SessionToken),
	}
	scheme, host, isCustom := strings.Cut(access.Endpoint, "://")
	if isCustom {
		settings = append(settings, "ENDPOINT "+sqldb.Literal(strings.TrimRight(host, "/")), fmt.Sprint("USE_SSL ", scheme == "https"))
	}
	if access.PathStyle {
		settings = append(settings, "URL_STYLE 'path'")
	}
	s.Setup = slices.Insert(s.Setup, 0, "CREATE TEMPORARY SECRET keeptil ("+strings.Join(settings, ", ")+")")
}
