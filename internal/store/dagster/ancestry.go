package dagster

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// ancestry has the runs whose outputs an unfinished run reads, or a retry of a failed or cancelled one would.
type ancestry struct {
	// ancestors has one such reader for each of them.
	ancestors map[string]string
	// followed are the runs whose parents have been read. A run's parent never changes.
	followed map[string]bool
	// complete is set by the first update that succeeds.
	complete bool
}

func newAncestry() ancestry {
	return ancestry{ancestors: map[string]string{}, followed: map[string]bool{}}
}

// update adds the ancestors of runs that have come, or been resumed, since it was last called.
func (a *ancestry) update(ctx context.Context, records runRecords) error {
	next, err := sqldb.Column[string](ctx, records, "SELECT run_id FROM runs WHERE run_id <> '' AND (status <> 'SUCCESS' OR status IS NULL)")
	if err != nil {
		return fmt.Errorf("read the runs that have not succeeded: %w", err)
	}
	// Runs count as followed only once the walk has ended. After a failure, the next try must read them again.
	walked := map[string]bool{}
	for len(next) > 0 {
		runs := slices.DeleteFunc(next, func(run string) bool { return a.followed[run] || walked[run] })
		for _, run := range runs {
			walked[run] = true
		}
		links, err := records.parentsOf(ctx, runs)
		if err != nil {
			return fmt.Errorf("read the runs' parents: %w", err)
		}
		next = nil
		for _, link := range links {
			a.ancestors[link.parent] = cmp.Or(a.ancestors[link.parent], a.ancestors[link.run], link.run)
			next = append(next, link.parent)
		}
	}
	maps.Copy(a.followed, walked)
	a.complete = true
	return nil
}

// A run's config may use the same key. Taking every match can only keep more.
var parentInBody = regexp.MustCompile(`"parent_run_id":\s*"([^"]+)"`)

type parentLink struct{ run, parent string }

// parentsOf returns the parents of some runs. Dagster names a parent in the run's body, and usually in a tag too.
func (r runRecords) parentsOf(ctx context.Context, all []string) ([]parentLink, error) {
	var parents []parentLink
	for runs := range slices.Chunk(all, sqlrows.MaxValues) {
		list, args := r.db.List(runs...)
		err := sqldb.Each(ctx, r, func(rows *sql.Rows) error {
			var run string
			var body sql.RawBytes
			err := rows.Scan(&run, &body)
			for _, match := range parentInBody.FindAllSubmatch(body, -1) {
				parents = append(parents, parentLink{run, string(match[1])})
			}
			return err
		}, "SELECT run_id, run_body FROM runs WHERE run_id IN "+list+" AND "+hasText(r.db.Dialect, "run_body", "parent_run_id")+" ORDER BY id", args...)
		if err != nil {
			return nil, err
		}
		if !r.tagged {
			continue
		}
		inTags, err := sqldb.All(ctx, r, func(link *parentLink) []any { return []any{&link.run, &link.parent} },
			"SELECT run_id, value FROM run_tags WHERE run_id IN "+list+" AND "+r.db.Dialect.Quote("key")+" = '"+parentTag+"' AND value <> '' ORDER BY id", args...)
		if err != nil {
			return nil, err
		}
		parents = append(parents, inTags...)
	}
	return parents, nil
}

// hasText is the condition that a column of JSON has the key with a string for its value, at any depth.
func hasText(dialect sqldb.Dialect, column, key string) string {
	if dialect == sqldb.Postgres { // its LIKE starts a match at each quote
		return fmt.Sprintf(`(strpos(%[1]s, '"%[2]s": "') > 0 OR strpos(%[1]s, '"%[2]s":"') > 0)`, column, key)
	}
	return fmt.Sprintf(`(%[1]s LIKE '%%"%[2]s": "%%' OR %[1]s LIKE '%%"%[2]s":"%%')`, column, key)
}
