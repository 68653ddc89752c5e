package ducklake_test

import (
	"context"
	"errors"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
)

// worldStorage is a purge.Storage.
type worldStorage struct{ w *world }

func (s worldStorage) Locate(p catalog.Path) (blob.Place, error) {
	return s.w.Data.At(s.w.Data.Key + p.Text), nil
}

func (s worldStorage) Bucket(context.Context, blob.Place) (blob.Bucket, error) {
	return s.w.Bucket, nil
}

// preparePurge writes the files that take the second row, and the column customer, from the first file of the only table. It returns their commit.
func (w *world) preparePurge(t *testing.T) (commit func() error) {
	ctx := t.Context()
	c, err := catalog.Open(ctx, sqldb.Address{Dialect: w.dialect, File: w.file}, "", true)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	var layout catalog.Layout
	files, err := catalog.Get(ctx, c, func(tx catalog.Tx, ctx context.Context) ([]catalog.FileState, error) {
		tables, err := tx.Tables(ctx)
		must(t, err)
		layout, err = tx.Layout(ctx, tables[0])
		must(t, err)
		return tx.FileStates(ctx, tables[0], []int64{0})
	})
	must(t, err)
	table := purge.NewTable(layout, worldStorage{w})
	second := func(context.Context, *purge.Source) (*roaring64.Bitmap, error) { return roaring64.BitmapOf(1), nil }
	result := table.Prepare(ctx, []purge.Job{{File: files[0], Rows: second, Clear: map[int32]bool{2: true}}})[0]
	must(t, result.Err)
	return func() error {
		return table.Commit(ctx, c, catalog.Purge{Table: layout.Table, Files: []catalog.Replacement{*result.Replacement}, Restate: true, Now: w.now})
	}
}

func twoFilesOfPeople(t *testing.T) *world {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(9, "t", 0, 4)
	w.insertPeople(8, "t", 4, 6)
	w.deletePeople(7, "t", 2)
	return w
}

func TestAPurgeTakesEffectAtOnceAndPassesOtherWrites(t *testing.T) {
	w := twoFilesOfPeople(t)
	before := w.history(t, w.dir)
	commit := w.preparePurge(t)
	equal(t, "the history if the run is killed here", before, w.history(t, w.dir))
	w.insertPeople(1, "t", 6, 9)
	w.deletePeople(1, "t", 4)
	must(t, commit())
	equal(t, "the first snapshot", map[string]row{
		"1/0": {"1": "0", "2": "<null>", "3": "0"}, "1/2": {"1": "2", "2": "<null>", "3": "2"}, "1/3": {"1": "3", "2": "<null>", "3": "3"},
	}, w.history(t, w.dir)[1])
	equal(t, "the live rows", []int64{0, 3, 5, 6, 7, 8}, w.liveIDs(t))
	equal(t, "the greatest id in the statistics", []string{"8"}, w.column("table_column_stats", "SELECT max_value FROM {} WHERE column_id = 1"))
	w.hasNoOrphans()
}

func TestAPurgeYieldsToADeleteFromItsFile(t *testing.T) {
	w := twoFilesOfPeople(t)
	commit := w.preparePurge(t)
	w.deletePeople(1, "t", 3)
	before := w.dump()
	if err := commit(); !errors.Is(err, catalog.ErrTouched) {
		t.Fatal("the commit gave", err)
	}
	equal(t, "the catalog", before, w.dump())
	w.hasNoOrphans()
}
