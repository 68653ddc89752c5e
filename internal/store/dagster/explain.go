package dagster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// account sums up the rows of one run.
type account struct {
	retention.Explanation
	// counts are by rule; nil for the rows that none covers.
	counts map[*rule]ruleCount
	// stuck is set when a covered row cannot go.
	stuck bool
	// delayed is when the last delay ends.
	delayed time.Time
}

type ruleCount struct {
	rows, due int64
	newest    time.Time
}

// Explain implements retention.Explainer.
func (s *store) Explain(ctx context.Context, run retention.Run, name string) (retention.Explanation, error) {
	id, named := strings.CutPrefix(name, runPrefix)
	if !named {
		return retention.Explanation{}, retention.Usagef("in Dagster an item is %sRUN_ID; write %q", runPrefix, runPrefix+name)
	}
	a := &account{counts: map[*rule]ruleCount{}, Explanation: retention.Explanation{Standing: retention.Gone}}
	a.In = func(_ string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(item retention.Item) bool { return string(item.ID) == name })
	}
	judge := s.newJudge(run, s.Protect)
	// With a cutoff beyond every row, this one says what will keep those that are still young.
	ahead := s.newJudge(run, s.Protect)
	for r := range ahead.cutoffs {
		ahead.cutoffs[r] = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	err := s.eachPageOf(ctx, id, func(log *database, rows []row) error {
		if err := log.readEntries(ctx, rows, judge.inDoubt); err != nil {
			return err
		}
		verdicts, err := ahead.weighWithoutDelays(ctx, log, rows)
		for i, v := range verdicts {
			v.young = v.rule != nil && !rows[i].at.Before(judge.cutoffs[v.rule])
			a.add(rows[i], v, run.Holds)
			if v.rule != nil {
				a.addDelays(judge.delays(log.file, rows[i], v.rule), v.rule.window.After(rows[i].at))
			}
		}
		return err
	})
	a.conclude(run.Now)
	return a.Explanation, err
}

// eachPageOf visits the rows of one run, in its own log and in those that runs share.
func (s *store) eachPageOf(ctx context.Context, run string, visit func(*database, []row) error) error {
	files, err := s.files()
	for i := 0; err == nil && i < len(files); i++ {
		if owner, own := ownerOf(files[i]); own && owner != run {
			continue
		}
		err = s.withLog(ctx, files[i], func(log *database) error {
			list, args := log.list([]string{run})
			if run == "" {
				list += " OR run_id IS NULL"
			}
			for after := int64(-1); ; {
				var rows []row
				err := log.read(ctx, func(q sqldb.Querier) error {
					return log.eachRow(ctx, q, func(r row) { rows = append(rows, r) }, fmt.Sprintf("(run_id IN %s) AND id > %d ORDER BY id LIMIT %d", list, after, rangeSize), args...)
				})
				if err != nil || len(rows) == 0 {
					return err
				}
				after = rows[len(rows)-1].id
				if err := visit(log, filter(rows, func(r row) bool { return r.run == run })); err != nil { // MySQL ignores case
					return err
				}
			}
		})
	}
	return err
}

func (a *account) add(r row, v verdict, holds retention.Holds) {
	count := a.counts[v.rule]
	count.rows, count.newest, a.Time = count.rows+1, later(count.newest, r.at), later(a.Time, r.at)
	if v.selected() && !r.at.IsZero() {
		count.due++
	}
	a.counts[v.rule], a.stuck = count, a.stuck || v.status != retention.Due
	for _, hold := range holds {
		if hold.Spans(r.at) && hold.Match.Match(r.name()) {
			a.keep(retention.Keeper{Kind: "hold", Name: hold.Name})
		}
	}
	if v.status == retention.Blocked {
		a.keep(retention.Keeper{Kind: "protection", Name: v.reason})
	}
}

// addDelays takes those that outlast a row's window.
func (a *account) addDelays(delays []delay, due time.Time) {
	for _, d := range delays {
		if d.Until.IsZero() || d.Until.After(due) {
			a.keep(d.Keeper)
			a.stuck = a.stuck || d.Until.IsZero()
			a.delayed = later(a.delayed, d.Until)
		}
	}
}

// keep lists each keeper once, with the latest time at which it lets a row go.
func (a *account) keep(keeper retention.Keeper) {
	i := slices.IndexFunc(a.KeptBy, func(k retention.Keeper) bool { return k.Kind == keeper.Kind && k.Name == keeper.Name })
	if i < 0 {
		a.KeptBy = append(a.KeptBy, keeper)
	} else {
		a.KeptBy[i].Until = later(a.KeptBy[i].Until, keeper.Until)
	}
}

// conclude gives as Earliest the time from which all the rows that rules cover can be gone.
func (a *account) conclude(now time.Time) {
	if len(a.counts) > 0 {
		a.Standing = retention.Live
	}
	rest := a.counts[nil].rows
	delete(a.counts, nil)
	for _, r := range slices.SortedFunc(maps.Keys(a.counts), func(a, b *rule) int { return strings.Compare(a.name, b.name) }) {
		count := a.counts[r]
		if count.due > 0 {
			a.Standing = retention.Expired
		}
		until := r.window.After(count.newest)
		if until.After(now) {
			a.keep(retention.Keeper{Kind: "rule", Name: r.name, Until: until})
		}
		if !a.stuck {
			a.Earliest = slices.MaxFunc([]time.Time{a.Earliest, until, a.delayed, now}, time.Time.Compare)
		}
		a.Rules, a.Details = append(a.Rules, r.name), append(a.Details, fmt.Sprintf("rows under %s: %d, with %d past its window of %s", r.name, count.rows, count.due, r.window))
	}
	if rest > 0 {
		a.Details = append(a.Details, fmt.Sprintf("rows that no rule covers: %d, which stay until the run is deleted in Dagster", rest))
	}
}
