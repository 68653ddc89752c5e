package demo

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/parquet-go/parquet-go"

	"github.com/keeptil/keeptil/internal/sqldb"
	lake "github.com/keeptil/keeptil/internal/store/ducklake/sample"
)

// The demo erases one of the shop's users. Her address is in the lake's orders, her old logins are in the archive, and her support thread is in the stream.
const (
	erasedAddress = "cleo@example.com"
	erasureName   = "ticket-4711"
	// oldSnapshot is from three months ago, and is one that the policy keeps.
	oldSnapshot = 24
)

// erasureSteps read an old snapshot before and after, to show that time travel stays.
func erasureSteps(dir string) []Step {
	readOld := func(ctx context.Context) (string, error) { return readOldSnapshot(ctx, dir) }
	return []Step{
		{
			Story: "A customer asks to be erased. Her address leads to her other records, also in the archive.",
			Args:  []string{"erase", "add", erasureName, "--who", "email=" + erasedAddress, "--yes"}, Remark: readOld,
		},
		{Args: []string{"apply", "--yes"}, Tail: 2, Remark: readOld},
		{Args: []string{"erase", "show", erasureName}},
	}
}

// readOldSnapshot reads table orders as a query AT (VERSION => ...) would. The sample never deletes from that table, so it has no delete files.
func readOldSnapshot(ctx context.Context, dir string) (_ string, err error) {
	db, err := openCatalog(ctx, dir, false)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	name := (&lake.Lake{DB: db}).Name
	files, err := sqldb.Column[string](ctx, db, `SELECT t.path || f.path FROM `+name("data_file")+` f JOIN `+name("table")+` t USING (table_id)
		JOIN `+name("snapshot")+` s ON s.snapshot_id >= f.begin_snapshot AND (f.end_snapshot IS NULL OR s.snapshot_id < f.end_snapshot)
		WHERE t.table_name = 'orders' AND s.snapshot_id = ?`, oldSnapshot)
	if err != nil {
		return "", err
	}
	var all, hers int
	for _, file := range files {
		rows, err := parquet.ReadFile[lake.Row](filepath.Join(dir, "warehouse", "main", file))
		if err != nil {
			return "", err
		}
		all += len(rows)
		for _, row := range rows {
			if row.Customer == erasedAddress {
				hers++
			}
		}
	}
	return fmt.Sprintf("At snapshot %d, of three months ago, the lake's table orders reads %d rows, and %d are hers.", oldSnapshot, all, hers), nil
}
