package dagster

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// diagnose warns of the rights that apply will need and this user lacks. Where the server cannot tell, it says nothing.
func (s *store) diagnose(ctx context.Context, run retention.Run) error {
	tables := s.tablesToChange(run)
	switch {
	case len(tables) == 0:
	case s.Home != "":
		s.checkFileRights(run)
	default:
		s.checkServerRights(ctx, run, tables)
	}
	return ctx.Err()
}

// tablesToChange lists the tables that apply reads and deletes from.
func (s *store) tablesToChange(run retention.Run) (tables []string) {
	switch {
	case s.runRule != nil:
		tables = []string{eventsTable, tagsTable, runsTable, runTagsTable, checksTable}
	case len(s.rules) > 0:
		tables = []string{eventsTable, tagsTable}
	case len(s.Personal) > 0 && run.Erasing.Len() > 0:
		tables = []string{eventsTable}
	}
	if s.tickRule != nil {
		tables = append(tables, ticksTable)
	}
	return tables
}

func (s *store) checkFileRights(run retention.Run) {
	shared := []string{s.runsPath(), filepath.Join(s.logDir(), indexFile), filepath.Join(s.logDir(), consolidatedFile)}
	if s.tickRule != nil {
		shared = append(shared, s.ticksPath())
	}
	warnOfReadOnly(run, storekit.Filter(shared, sqlrows.IsReadOnlyFile))
}

func warnOfReadOnly(run retention.Run, paths []string) {
	if len(paths) > 0 {
		run.Warnf("rights", "`apply` will fail, since this user may not write %s. Run keeptil as Dagster's user, with write access to the files and their folders.", storekit.FirstFew(paths))
	}
}

func (s *store) checkServerRights(ctx context.Context, run retention.Run, tables []string) {
	var lacks []sqldb.Lack
	lacking := map[string][]string{}
	for _, table := range tables {
		lack := s.lacks(ctx, table, sqldb.Select, sqldb.Delete)
		if lacking[lack.List()] == nil {
			lacks = append(lacks, lack)
		}
		lacking[lack.List()] = append(lacking[lack.List()], table)
	}
	for _, lack := range lacks {
		lack.Warn(run, strings.Join(lacking[lack.List()], ", "))
	}
	isPostgres := s.central.Dialect == sqldb.Postgres
	if s.Reclaim == "" || len(s.rules) == 0 && s.runRule == nil {
		return
	}
	if isPostgres && s.mayNotVacuum(ctx) {
		run.Warnf("rights", "`apply` will fail to reclaim space, since this user does not own event_logs. Connect as its owner, or remove reclaim.")
	}
	if !isPostgres && len(s.lacks(ctx, eventsTable, sqldb.Insert).Rights) > 0 {
		run.Warnf("rights", "`apply` will fail to reclaim space, since OPTIMIZE TABLE needs the right to INSERT. Grant it with GRANT INSERT ON event_logs.")
	}
	if _, err := exec.LookPath("pg_repack"); err != nil && s.Reclaim == sqlrows.Repack {
		run.Warnf("rights", "`apply` will fail to reclaim space, since pg_repack is not on the PATH. Install it, or set reclaim: vacuum.")
	}
}

// lacks is empty where the server gives no answer.
func (s *store) lacks(ctx context.Context, table string, wanted ...sqldb.Right) sqldb.Lack {
	lack, _ := s.central.Lacks(ctx, "", table, wanted...)
	return lack
}

func (s *store) mayNotVacuum(ctx context.Context) bool {
	var allowed bool
	err := s.central.QueryRowContext(ctx, `SELECT pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE')
		OR CASE WHEN current_setting('server_version_num')::int >= 170000 THEN has_table_privilege(c.oid, 'MAINTAIN') ELSE false END
		FROM pg_class c, pg_database WHERE c.oid = 'event_logs'::regclass AND datname = current_database()`).Scan(&allowed)
	return err == nil && !allowed
}
