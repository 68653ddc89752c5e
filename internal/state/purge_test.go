package state

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// filesHave searches the bytes of the files that the item lists are in.
func filesHave(t *testing.T, db *DB, text string) (found bool) {
	t.Helper()
	if db.Shared() {
		_, err := db.db.ExecContext(t.Context(), `CHECKPOINT`)
		must(t, err)
		must(t, db.db.QueryRowContext(t.Context(),
			`SELECT position($1::bytea IN pg_read_binary_file(pg_relation_filepath('keeptil.item_lists'))) > 0`, []byte(text)).Scan(&found))
		return found
	}
	entries, err := os.ReadDir(db.Dir())
	must(t, err)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".db-shm" { // closing it would drop SQLite's locks
			continue
		}
		content, err := os.ReadFile(filepath.Join(db.Dir(), entry.Name()))
		must(t, err)
		found = found || bytes.Contains(content, []byte(text))
	}
	return found
}

func TestPurgeTakesADeletedListOutOfTheFiles(t *testing.T) {
	const name = "region=someone"
	onEachBackend(t, func(t *testing.T, connect func() *DB) {
		ctx, db := t.Context(), connect()
		deadline := func() (deadline time.Time) {
			must(t, db.Read(ctx, func(tx Tx) (err error) {
				deadline, err = tx.PurgeDeadline(ctx)
				return err
			}))
			return deadline
		}
		must(t, db.Write(ctx, func(tx Tx) error {
			return errors.Join(
				tx.AddItemList(ctx, 1, noon, ItemList{Salt: []byte("salt"), Data: []byte(name)}),
				tx.AddItemList(ctx, 2, noon, ItemList{Salt: []byte("salt"), Data: []byte("young")}))
		}))
		drop := func() {
			must(t, db.Write(ctx, func(tx Tx) error {
				return errors.Join(tx.DropItemList(ctx, 1), tx.PurgeBy(ctx, noon), tx.PurgeBy(ctx, noon.Add(time.Hour)))
			}))
		}
		if db.Shared() { // an older transaction makes PostgreSQL copy the deleted row
			must(t, connect().Read(ctx, func(reader Tx) error {
				_, err := reader.AuditSize(ctx)
				drop()
				return errors.Join(err, db.Purge(ctx, noon))
			}))
		} else {
			drop()
		}
		must(t, db.Purge(ctx, noon.Add(-time.Second)))
		same(t, noon, deadline())
		same(t, true, filesHave(t, db, name))

		must(t, db.Purge(ctx, noon))
		same(t, time.Time{}, deadline())
		same(t, false, filesHave(t, db, name))
		same(t, true, filesHave(t, db, "young"))
	})
}

// SQLite leaves copies behind when it moves rows between pages, which secure_delete never zeroes.
func TestPurgeTakesOutRowsThatWereMovedBetweenPages(t *testing.T) {
	ctx := t.Context()
	db, err := Open(ctx, filepath.Join(t.TempDir(), "state.db"))
	must(t, err)
	defer db.Close()
	random := rand.New(rand.NewPCG(1, 1))
	must(t, db.Write(ctx, func(tx Tx) (err error) {
		for range 2000 {
			number := random.IntN(800)
			word := "public"
			if number%3 == 0 {
				word = "SECRET"
			}
			err = errors.Join(err, tx.saveMemo(ctx, word[:1], strconv.Itoa(number), strings.Repeat(word, 1+random.IntN(60))))
		}
		return errors.Join(err, tx.exec(ctx, `DELETE FROM memos WHERE identity = 'S'`), tx.PurgeBy(ctx, noon))
	}))
	must(t, db.Purge(ctx, noon))
	if filesHave(t, db, "SECRET") || !filesHave(t, db, "public") {
		t.Error("the files have what was deleted, or lack the rest")
	}
}
