package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/sqldb"
)

func TestMigrationsRunOnceAndWhole(t *testing.T) {
	ctx, path := t.Context(), backends["sqlite"](t)
	db := openAt(t, path)
	must(t, db.Memos("s").Save(ctx, map[string]string{"k": "v"}))
	later := fstest.MapFS{"migrations/998.sql": {Data: []byte("ALTER TABLE memos ADD extra TEXT")}, "migrations/999.sql": {Data: []byte("nonsense")}}
	released, err := fs.Glob(migrations, "migrations/*")
	must(t, err)
	for _, name := range released {
		later[name] = &fstest.MapFile{Data: []byte("must not run again")}
	}
	if err := migrate(ctx, db.db, later); err == nil || !strings.Contains(err.Error(), "999.sql") {
		t.Fatalf("a broken migration gives %v", err)
	}
	openAt(t, path) // it is still of the old format
	delete(later, "migrations/999.sql")
	must(t, errors.Join(migrate(ctx, db.db, later), migrate(ctx, db.db, later)))
	values, err := sqldb.Column[string](ctx, db.db, "SELECT value FROM memos WHERE extra IS NULL")
	must(t, err)
	same(t, []string{"v"}, values)

	if _, err := Open(ctx, path); err == nil || !strings.Contains(err.Error(), "upgrade keeptil") {
		t.Errorf("a newer state gives %v", err)
	}
}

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

func TestRivalsMakeOnePrivateState(t *testing.T) {
	path := backends["sqlite"](t)
	var rivals errgroup.Group
	for range 4 {
		rivals.Go(func() error {
			db, err := Open(t.Context(), path)
			if err != nil {
				return err
			}
			return errors.Join(db.Memos("s").Save(t.Context(), map[string]string{"k": "v"}), db.Close())
		})
	}
	must(t, rivals.Wait())
	info, err := os.Stat(path)
	must(t, err)
	same(t, 0o600, info.Mode().Perm())
}

func TestADeadHoldersLeaseIsFreeAtOnce(t *testing.T) {
	db := openAt(t, backends["sqlite"](t))
	dead, next := holder(t, db, "dead"), holder(t, db, "next")
	must(t, dead.Acquire(t.Context(), "a", noon, noon.Add(time.Hour)))
	must(t, dead.life.Close()) // as the kernel does
	must(t, errors.Join(next.Acquire(t.Context(), "a", noon, noon.Add(time.Hour)), next.Close(t.Context())))
}
