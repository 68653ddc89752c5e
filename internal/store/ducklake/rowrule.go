package ducklake

import (
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/scalar"
	"github.com/keeptil/keeptil/internal/store/ducklake/where"
	"github.com/keeptil/keeptil/internal/storekit"
)

// RowRule deletes a table's old rows.
type RowRule struct {
	Name      string             `json:"name"`
	Table     string             `json:"table" policy:"required"`
	Time      timeColumn         `json:"time" policy:"required"`
	OlderThan retention.Duration `json:"older_than" policy:"required"`
	Where     *where.Condition   `json:"where"`
	Archive   *config.ArchiveTo  `json:"archive"`
	Limits    retention.Limits   `json:"limits"`

	// key is the rule's path in the policy, and archive the name of its archive.
	key, archive string
}

// timeColumn is where a row has its time.
type timeColumn struct {
	Column string   `json:"column" policy:"required"`
	As     timeUnit `json:"as,omitempty"`
}

// timeUnit says how a number or a text gives a time.
type timeUnit string

const isoText timeUnit = "iso"

var timeUnits = map[timeUnit]time.Duration{"seconds": time.Second, "millis": time.Millisecond, "micros": time.Microsecond, "nanos": time.Nanosecond}

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *timeUnit) UnmarshalText(text []byte) error {
	return retention.OneOf(u, text, "seconds", "millis", "micros", "nanos", isoText)
}

// check makes sure that the unit suits a column's type.
func (u timeUnit) check(column catalog.Column) error {
	class := scalar.ClassOf(column.Type)
	isInteger := class == scalar.Exact && !strings.HasPrefix(column.Type, "decimal") && !strings.HasSuffix(column.Type, "128")
	if class == scalar.Time && u == "" || isInteger && timeUnits[u] != 0 || class == scalar.Text && u == isoText {
		return nil
	}
	return fmt.Errorf("column %q has the type %s; a date or a timestamp takes no `as`, an integer needs seconds, millis, micros or nanos, and a text needs iso", column.Name, column.Type)
}

// read reports false for a null, and for a value that is no time.
func (u timeUnit) read(text sql.NullString) (_ time.Time, isTime bool) {
	if timeUnits[u] == 0 {
		value, ok := scalar.Parse("timestamptz", text.String)
		return value.Time, ok && text.Valid
	}
	count, err := strconv.ParseInt(text.String, 10, 64)
	inSecond := int64(time.Second / timeUnits[u])
	const farAway = 1 << 50 // more seconds could overflow
	return time.Unix(min(max(count/inSecond, -farAway), farAway), count%inSecond*int64(timeUnits[u])).UTC(), err == nil && text.Valid
}

func checkRowRules(s *config.Section, rules []RowRule) []RowRule {
	names := config.Names{Section: s, Taken: append([]string{StageRows}, stageOrder...)}
	for i := range rules {
		r := &rules[i]
		r.key = fmt.Sprint(StageRows, ".", i)
		r.Name = names.Claim(r.key, r.Name)
		r.archive = s.UseArchive(r.key+".archive", r.Archive)
		if r.Table != "" && !strings.Contains(r.Table, ".") {
			r.Table = "main." + r.Table
		}
	}
	return rules
}

func (r RowRule) String() string {
	text := fmt.Sprintf("delete the rows of %s whose %s is older than %s", r.Table, r.Time.Column, r.OlderThan)
	if r.Where != nil {
		text += ", where " + r.Where.String()
	}
	if r.archive != "" {
		text += ", after copying them to archive " + r.archive
	}
	return text + "; time travel still reaches them, and this frees no storage by itself"
}

func (r RowRule) isOnTableOf(other RowRule) bool { return strings.EqualFold(r.Table, other.Table) }

// findTable goes by the table's name in the newest snapshot.
func (r RowRule) findTable(tables catalog.Tables) (catalog.Table, error) {
	live := tables.Live()
	at := slices.IndexFunc(live, func(t catalog.Table) bool { return strings.EqualFold(t.FullName(), r.Table) })
	if at >= 0 {
		return live[at], nil
	}
	var known []string
	for _, table := range live {
		known = append(known, table.FullName())
	}
	return catalog.Table{}, fmt.Errorf("the lake has no table %q%s", r.Table, retention.Suggest(r.Table, known))
}

func (j Job) rowRuleNames() []string {
	return storekit.Map(j.Rows, func(r RowRule) string { return r.Name })
}

func (j Job) rowRule(name string) (_ RowRule, found bool) {
	at := slices.IndexFunc(j.Rows, func(r RowRule) bool { return r.Name == name })
	if at < 0 {
		return RowRule{}, false
	}
	return j.Rows[at], true
}

// liveRowsOf returns the rule whose live rows a minimum is about. That one asks for no snapshots.
func liveRowsOf(m retention.Minimum) (_ RowRule, found bool) {
	c, isLake := m.Config.(*Config)
	if !isLake || m.From == retention.FromDeleted {
		return RowRule{}, false
	}
	if table, isTable := tableRule(m.Rule); isTable {
		return table, true
	}
	return c.Job.rowRule(m.Rule)
}

// historyMinimums are those that say how long time travel must reach a row.
func historyMinimums(run retention.Run) retention.Minimums {
	return run.Minimums.Where(func(m retention.Minimum) bool {
		_, isOnLiveRows := liveRowsOf(m)
		return !isOnLiveRows
	})
}

// minimums are those that keep the rule from deleting a row. A row that is archived first is not the last copy.
func (r RowRule) minimums(run retention.Run) retention.Minimums {
	return run.Minimums.Where(func(m retention.Minimum) bool {
		covered, isOnLiveRows := liveRowsOf(m)
		isOnStore := m.Rule == "" && m.From != retention.FromDeleted
		isOwn := isOnLiveRows && covered.Name == r.Name
		// The archive only keeps a segment for the minimums that cover the rule which wrote it.
		if isOnStore || isOwn {
			return r.archive == ""
		}
		return isOnLiveRows && covered.isOnTableOf(r)
	})
}
