package dagster

import (
	"os"
	"path/filepath"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/keeptil/keeptil/internal/config"
)

// FuzzSettingsFile expects an error, or a draft that is valid YAML, from any dagster.yaml.
func FuzzSettingsFile(f *testing.F) {
	for _, seed := range []string{
		"storage: {postgres: {postgres_db: {username: u, password: {env: P}, hostname: h, db_name: d, port: 1, params: {sslmode: require}}}}",
		"a: &a {mysql_url: 'mysql://u:p@h/d'}\nstorage: {mysql: {<<: *a}}",
		"storage: {sqlite: {base_dir: {env: D}}}",
		"event_log_storage: {config: {postgres_url: {env: URL}}}",
		"storage: &a {postgres: *a}",
	} {
		f.Add(seed)
	}
	home := f.TempDir()
	at := config.Environment{Source: config.Source{LookupEnv: func(string) (string, bool) { return "value", true }}}
	f.Fuzz(func(t *testing.T, settings string) {
		if err := os.WriteFile(filepath.Join(home, settingsFile), []byte(settings), 0o600); err != nil {
			t.Fatal(err)
		}
		found, err := locate(home, at)
		if err != nil {
			return
		}
		var keys map[string]yaml.Node
		if err := yaml.Unmarshal([]byte(found.draft.Text), &keys); err != nil || len(keys) != 1 || (found.home == "") == found.url.IsZero() {
			t.Errorf("%q is at %q or %q, with the draft %q (%v)", settings, found.home, found.url, found.draft.Text, err)
		}
	})
}
