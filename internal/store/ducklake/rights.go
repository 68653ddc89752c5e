package ducklake

import (
	"context"
	"path/filepath"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// checkRights warns of what `apply` would be refused. A check that fails says nothing: the stages report a catalog that cannot be read.
func (l *Lake) checkRights(ctx context.Context, run retention.Run) error {
	if l.job.Direct {
		return nil
	}
	erases := l.job.Erase != nil || run.Erasing.Len() > 0 && len(l.config.Personal) > 0
	writes := catalog.Writes{
		Notes:   erases || run.Holds.Len() > 0,
		Unqueue: erases || l.job.Cleanup != nil && l.job.Cleanup.IsSet(),
		Expire:  l.job.Expire != nil && l.job.Expire.OlderThan.IsSet(),
		Delete:  len(l.job.Rows) > 0,
		Rewrite: erases || l.job.Compact != nil,
	}
	if l.config.Catalog.File == "" {
		l.checkGrants(ctx, run, writes)
	} else if writes != (catalog.Writes{}) {
		checkCatalogFile(run, l.config.Catalog.File)
	}
	if writes.Unqueue || writes.Delete || writes.Rewrite || l.job.Orphans != nil {
		l.checkFolders(ctx, run)
	}
	if l.job.Compact != nil {
		l.hasDuckDB(ctx, run)
	}
	return ctx.Err()
}

func (l *Lake) checkGrants(ctx context.Context, run retention.Run, writes catalog.Writes) {
	lacks, _ := l.catalog.Lacks(ctx, writes)
	for _, lack := range lacks {
		lack.Warn(run, storekit.FirstFew(lack.Tables))
	}
	if !writes.Expire {
		return
	}
	tables, err := catalog.Get(ctx, l.catalog, catalog.Tx.Undroppable)
	if err == nil && len(tables) > 0 {
		run.Warnf("rights", "`apply` will fail when it expires a dropped table, since this user may not drop %s. Make the user a member of the role that owns the catalog.",
			storekit.FirstFew(tables))
	}
}

// checkCatalogFile looks at the folder too, where the database puts its log.
func checkCatalogFile(run retention.Run, path string) {
	switch {
	case blob.Unwritable(path):
		sqldb.Lack{ReadOnly: "the file " + path}.Warn(run, "")
	case blob.Unwritable(filepath.Dir(path)):
		sqldb.Lack{ReadOnly: "the folder " + filepath.Dir(path)}.Warn(run, "")
	}
}

// checkFolders looks at the tables' local folders. A bucket cannot tell what it would refuse.
func (l *Lake) checkFolders(ctx context.Context, run retention.Run) {
	tables, _ := catalog.Get(ctx, l.catalog, catalog.Tx.Tables)
	var refused []string
	for _, table := range lastNames(tables) {
		folder, err := l.storage.locate(table.Dir)
		if err == nil && folder.IsLocal() && blob.Unwritable(folder.Key) {
			refused = storekit.Union(refused, folder.Key)
		}
	}
	if len(refused) > 0 {
		run.Warnf("rights", "`apply` will fail, since this user may not write or delete files in %s. Give it write access there, or run `apply` as the lake's owner.",
			storekit.FirstFew(refused))
	}
}
