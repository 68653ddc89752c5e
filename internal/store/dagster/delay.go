package dagster

import (
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// delay keeps a row beyond its rule's window: an obligation, or a restore.
type delay struct {
	retention.Keeper
	reason string
}

// delays lists what still keeps a row from the rule that selects it.
func (j *judge) delays(file string, r row, taker *rule) []delay {
	var all []delay
	now := j.run.Now
	for _, m := range j.minimumsOn(r, taker) {
		if !m.Keeps(retention.Times{Created: r.at, LastActivity: r.at, Deleted: now}, now) {
			continue
		}
		keeper := retention.Keeper{Kind: "obligation", Name: m.Obligation}
		if m.From != retention.FromDeleted && !r.at.IsZero() {
			keeper.Until = m.Length.After(r.at)
		}
		all = append(all, delay{keeper, m.Reason()})
	}
	if len(j.run.Restored) == 0 {
		return all
	}
	record := recordID(file, r)
	reason, keeps := j.run.Restored.Keeping(record, now)
	if keeps {
		all = append(all, delay{retention.Keeper{Kind: "restore", Name: "archive restore", Until: j.run.Restored[record]}, reason})
	}
	return all
}

// minimumsOn returns the obligations that cover a row. None binds a rule that archives, which never takes the last copy.
func (j *judge) minimumsOn(r row, taker *rule) retention.Minimums {
	if taker.archive != "" || len(j.run.Minimums) == 0 {
		return nil
	}
	return j.run.Minimums.Where(func(m retention.Minimum) bool {
		// The obligation's store may be another on this instance, whose rule of that name lists other types.
		covered, known := m.Config.(*Config)
		if m.Rule == "" || !known {
			return true
		}
		rule := covered.rules.covering(r)
		return rule != nil && rule.name == m.Rule
	})
}

// nearAMinimum reports whether a time zone could decide whether an obligation keeps the row.
func (j *judge) nearAMinimum(r row) bool {
	return slices.ContainsFunc(j.run.Minimums, func(m retention.Minimum) bool { return near(m.Length.After(r.stamp), j.run.Now) })
}
