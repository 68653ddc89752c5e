package ducklake

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

func TestDuckDBNeverGetsABucketAsALocalFolder(t *testing.T) {
	for _, c := range []struct{ recorded, given, want string }{
		{"data/", "az://box/lake", "az://box/lake/"},
		{"data/", "azblob://box/lake", "az://box/lake/"},
		{"data/", "abfss://box@acct.dfs.core.windows.net/lake", "az://acct.blob.core.windows.net/box/lake/"},
		{"data/", "gcs://box/lake", "gs://box/lake/"},
		{"azblob://box/lake/", "", "az://box/lake/"},
		{"abfs://box/lake/", "", "az://box/lake/"},
		{"https://acct.blob.core.windows.net/box/lake/", "", "az://acct.blob.core.windows.net/box/lake/"},
		{"S3://box/lake/", "", "s3://box/lake/"},
		{"abfss://box/lake/", "", ""},
		{"data/", "", ""},
	} {
		config := &Config{}
		if err := config.SetPaths(c.given, "", "/"); err != nil {
			t.Fatal(err)
		}
		l := &Lake{config: config, options: catalog.Options{{Key: "data_path", Value: c.recorded}}}
		l.storage = newStorage(c.recorded, config.DataPath, "/", blob.Options{})
		_, got, _ := strings.Cut(strings.Join(l.attach(nil, "file", "").Setup, ";"), ", DATA_PATH '")
		if strings.TrimSuffix(got, "')") != c.want {
			t.Errorf("for %+v DuckDB gets %q", c, got)
		}
	}
}
