package ducklake

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	stageScrub = "scrub"
	lineScrub  = StageCompact + "." + stageScrub
	// freePages is the name of what a scrub removes.
	freePages = "catalog:free-pages"
)

// scrubStage rewrites the catalog's database without the bytes of what has been erased from it. It has at most one item.
type scrubStage struct{ *Lake }

// scrubs is true of a policy that erases deleted rows. A verb leaves the scrub to the policy's next run.
func (j Job) scrubs() bool { return !j.Direct && j.Erase != nil }

// noteErasure goes in every transaction that takes values out of the catalog. The stage's Scan sets plansErasure, so that the same run scrubs.
func (l *Lake) noteErasure(ctx context.Context, tx catalog.Tx) error {
	if !l.job.scrubs() {
		return nil
	}
	return tx.NoteErasure(ctx)
}

// noteExpiry keeps an expiry that erases nothing from looking like another program's, of which we cannot tell.
func (l *Lake) noteExpiry(ctx context.Context, tx catalog.Tx, snapshots int, erases bool) error {
	if l.job.scrubs() && !erases {
		return tx.NoteEmptyExpiry(ctx, snapshots)
	}
	return l.noteErasure(ctx, tx)
}

// expiryErases reports whether an expiry that leaves some snapshots calls for a scrub.
func (l *Lake) expiryErases(ctx context.Context, remaining []int64) (bool, error) {
	if !l.job.scrubs() || remaining == nil {
		return false, nil
	}
	return catalog.Get(ctx, l.catalog, func(tx catalog.Tx, ctx context.Context) (bool, error) { return tx.ErasesWithout(ctx, remaining) })
}

func (s scrubStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: stageScrub}
	if !s.job.scrubs() {
		return info
	}
	how := map[sqldb.Dialect]string{
		sqldb.DuckDB:   "replace the catalog's file with a fresh copy",
		sqldb.SQLite:   "vacuum the catalog's file and empty its write-ahead log",
		sqldb.Postgres: "vacuum those of the catalog's tables that this role may",
		sqldb.MySQL:    "rebuild those of the catalog's tables that this role may",
	}[s.catalog.Address.Dialect]
	info.Rules = []retention.Rule{{Name: lineScrub, Action: retention.Rewrite, Harmless: true, Summary: "once something has been erased, " + how}}
	return info
}

// decide gives the item, whose Data is the number of scrubs so far.
func (s scrubStage) decide(ctx context.Context) (item retention.Item, needed bool, err error) {
	err = s.catalog.Read(ctx, func(tx catalog.Tx) error {
		record, err := tx.ScrubRecord(ctx)
		if err != nil {
			return err
		}
		item = retention.Item{ID: freePages, Bytes: new(int64(0)), Data: storekit.Encode(record.Scrubs)}
		needed, err = tx.NeedsScrub(ctx)
		return err
	})
	return item, needed, err
}

func (s scrubStage) Scan(ctx context.Context, _ retention.Run, emit retention.Emit) error {
	return s.scan(lineScrub, 1, emit, func(out *storekit.Batcher) error {
		out.Batch.Covered = 1
		item, needed, err := s.decide(ctx)
		if err != nil || !needed && !s.plansErasure {
			return err
		}
		return out.Add(item)
	})
}

// Look goes by the catalog's record, which is written once the database has said that the scrub is complete.
func (s scrubStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	var before int64
	if err := json.Unmarshal(batch.Items[0].Data, &before); err != nil {
		return batch, err
	}
	record, err := catalog.Get(ctx, s.catalog, catalog.Tx.ScrubRecord)
	return batch.Keep(func(retention.Item) bool { return record.Scrubs <= before }), err
}

func (s scrubStage) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	return retention.Applier{
		Check: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			item, needed, err := s.decide(ctx)
			if !needed {
				return batch.With(nil), err
			}
			return batch.With([]retention.Item{item}), err
		},
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			err := s.catalog.Scrub(ctx)
			if retry.IsBusy(err) {
				run.Warnf("catalog_busy", "Erased values may stay in the catalog until the next run, since it could not be scrubbed (%v). End any long transaction on it.", err)
				return batch.With(nil), nil
			}
			if err != nil {
				return batch, fmt.Errorf("scrub the catalog: %w", err)
			}
			record, err := catalog.Get(ctx, s.catalog, catalog.Tx.ScrubRecord)
			for _, left := range unscrubbedTables(record) {
				run.Warnf("not_scrubbed", "Erased values can stay in %s. Have the owner rewrite those tables with VACUUM FULL or OPTIMIZE TABLE.", left)
			}
			return batch, err
		},
	}, nil
}

func unscrubbedTables(record catalog.ScrubRecord) (phrases []string) {
	for _, reason := range slices.Sorted(maps.Keys(record.Left)) {
		phrases = append(phrases, fmt.Sprintf("the free pages of each table that was not rewritten because %s (%s)", reason, record.Left[reason]))
	}
	return phrases
}

// unobservedInCatalog are the places in the catalog's database that no scrub reaches.
func (l *Lake) unobservedInCatalog(ctx context.Context) ([]string, error) {
	switch {
	case !l.job.scrubs():
		return []string{"the catalog's free pages and write-ahead log, which are only scrubbed with compact.erase_deleted"}, nil
	case l.catalog.Address.File != "":
		return nil, nil
	}
	record, err := catalog.Get(ctx, l.catalog, catalog.Tx.ScrubRecord)
	return append(unscrubbedTables(record), "the catalog server's logs and its planner's statistics"), err
}

// reportFreePages has no time to give: what is left there can be of any row that was erased since the last scrub.
func (in inspection) reportFreePages(ctx context.Context, tx catalog.Tx) error {
	if !in.job.scrubs() {
		return nil
	}
	needed, err := tx.NeedsScrub(ctx)
	if needed {
		names := life{atMost: instant(in.run.Now)}.dateNames(retention.Names{{Text: freePages}}, in.run.Holds)
		in.found(retention.Finding{
			Names: names, Rules: in.job.rulesOnData(), Standing: retention.Unreferenced, Part: true,
			Details: []string{"the catalog's database may still have the bytes of erased values, which the next run scrubs"},
		})
	}
	return err
}
