package state

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/keeptil/keeptil/internal/sqldb"
)

func TestOtherFilesAreRefusedAndLeftAlone(t *testing.T) {
	catalog, text := filepath.Join(t.TempDir(), "lake.sqlite"), filepath.Join(t.TempDir(), "keeptil.yaml")
	must(t, errors.Join(os.WriteFile(catalog, nil, 0o600), os.WriteFile(text, []byte("version: 1\n"), 0o600)))
	db, err := sqldb.OpenSQLite(t.Context(), catalog, true)
	must(t, err)
	_, err = db.ExecContext(t.Context(), "CREATE TABLE theirs (x)")
	must(t, errors.Join(err, db.Close()))
	for _, path := range []string{catalog, text} {
		before, err := os.ReadFile(path)
		must(t, err)
		if _, err := Open(t.Context(), path); err == nil {
			t.Errorf("%s opens as a state", path)
		}
		after, err := os.ReadFile(path)
		must(t, err)
		same(t, before, after)
	}
}

func TestTheFileIsPrivate(t *testing.T) {
	path := backends["sqlite"](t)
	openAt(t, path)
	info, err := os.Stat(path)
	must(t, err)
	same(t, 0o600, info.Mode().Perm())
}
