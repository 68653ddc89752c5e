package dagster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// ruleKeys are what every rule can state.
type ruleKeys struct {
	OlderThan *window           `json:"older_than"`
	Limits    retention.Limits  `json:"limits"`
	Archive   *config.ArchiveTo `json:"archive"`
}

// optionalRuleKeys are the ruleKeys of a rule that has no default.
type optionalRuleKeys struct {
	OlderThan window            `json:"older_than" policy:"required"`
	Limits    retention.Limits  `json:"limits"`
	Archive   *config.ArchiveTo `json:"archive"`
}

// The rules that are off by default.
const observationsRule, runsRule, ticksRule = "observations", "runs", "ticks"

type logKeys struct {
	Debug   ruleKeys `json:"debug"`
	Info    ruleKeys `json:"info"`
	Warning ruleKeys `json:"warning"`
	// Archive is for the levels that name none of their own.
	Archive *config.ArchiveTo `json:"archive"`
	// These two are here to be refused with a reason.
	Error    *config.Node `json:"error"`
	Critical *config.Node `json:"critical"`
}

type eventKeys struct {
	ruleKeys
	Types []eventType `json:"types"`
}

// rule selects the user log entries of one level, framework events by their type, whole runs, or ticks.
type rule struct {
	name   string
	level  int
	types  []eventType
	window retention.Duration
	// what and source describe the selection, and where the window came from.
	what, source string
	// key sets the window, and variable does where the policy leaves it out.
	key, variable string
	limits        retention.Limits
	archive       string
}

func (r *rule) summary() string {
	return fmt.Sprintf("%s older than %s (%s)", r.what, r.window, r.source)
}

func (r *rule) line() retention.Rule {
	return retention.Rule{Name: r.name, Action: retention.Delete, Summary: r.summary(), Limits: r.limits, Archive: r.archive}
}

// rules are the rules in force. One whose window is "never" is left out.
type rules []*rule

// The default windows, in days.
const debugDays, infoDays, warningDays, eventDays = 7, 60, 60, 30

func (c *Config) readRules(s *config.Section, short []string) {
	doc := c.document
	forAll, forLogs := s.UseArchive("archive", doc.Archive), s.UseArchive("logs.archive", doc.Logs.Archive)
	add := func(r rule, keys ruleKeys, variable string, days int) {
		inherited := forAll
		if r.types == nil {
			inherited = cmp.Or(forLogs, forAll)
		}
		r.archive = cmp.Or(s.UseArchive(r.name+".archive", keys.Archive), inherited)
		r.key = r.name
		if !slices.Contains(short, r.name) {
			r.key += ".older_than"
		}
		if keys.OlderThan == nil && !doc.DefaultRules {
			if keys != (ruleKeys{}) || r.types != nil && doc.Events.Types != nil {
				s.Failf(r.key, "is required, since default_rules is false")
			}
			return
		}
		if keys.OlderThan == nil {
			r.variable = variable
		}
		w, source := chooseWindow(s, r.name, keys.OlderThan, variable, days)
		r.window, r.source, r.limits = w.Duration, source, keys.Limits
		if !w.never {
			c.rules = append(c.rules, &r)
		}
	}
	logs := doc.Logs
	add(rule{name: "logs.debug", level: 10, what: "DEBUG log entries"}, logs.Debug, "DAGSTER_DEBUG_LOG_RETENTION_DAYS", debugDays)
	add(rule{name: "logs.info", level: 20, what: "INFO log entries"}, logs.Info, "DAGSTER_INFO_LOG_RETENTION_DAYS", infoDays)
	add(rule{name: "logs.warning", level: 30, what: "WARNING log entries"}, logs.Warning, "DAGSTER_WARNING_LOG_RETENTION_DAYS", warningDays)
	if logs.Error != nil {
		s.Failf("logs.error", "ERROR entries are never pruned")
	}
	if logs.Critical != nil {
		s.Failf("logs.critical", "CRITICAL entries are never pruned")
	}

	types := doc.Events.Types
	if types == nil {
		types = defaultTypes
	}
	types = slices.Compact(slices.Sorted(slices.Values(types)))
	add(rule{name: "events", types: types, what: strings.Join(typeNames(types), ", ") + " events"},
		doc.Events.ruleKeys, "DAGSTER_UNIMPORTANT_EVENT_RETENTION_DAYS", eventDays)

	optional := func(r rule, keys *optionalRuleKeys) *rule {
		if keys == nil {
			return nil
		}
		r.archive = cmp.Or(s.UseArchive(r.name+".archive", keys.Archive), forAll)
		if keys.OlderThan.never {
			return nil
		}
		r.key, r.source = r.name+".older_than", "from the policy"
		r.window, r.limits = keys.OlderThan.Duration, keys.Limits
		return &r
	}
	observations := optional(rule{name: observationsRule, types: []eventType{observed}, what: "asset observations"}, doc.Observations)
	if observations != nil {
		c.rules = append(c.rules, observations)
	}
	c.runRule = optional(rule{name: runsRule, what: "finished runs, with all their events,"}, doc.Runs)
	c.tickRule = optional(rule{name: ticksRule, what: "ticks of schedules and sensors"}, doc.Ticks)
}

// allRules has those for runs and ticks too.
func (c *Config) allRules() rules {
	return storekit.Filter(append(slices.Clone(c.rules), c.runRule, c.tickRule), func(r *rule) bool { return r != nil })
}

// expandLevels rewrites `debug: 7d` as `debug: {older_than: 7d}`. It copies, since an alias may share the nodes.
// It returns the rules whose window was read in that short form.
func expandLevels(s *config.Section) (short []string) {
	var root *config.Node
	config.Decode(s, &root)
	for i, child := range root.Children {
		if child.Key != "logs" {
			continue
		}
		logs := *child
		logs.Children = slices.Clone(child.Children)
		for j, level := range logs.Children {
			if level.Shape == config.Scalar && slices.Contains([]string{"debug", "info", "warning"}, level.Key) {
				if len(level.Unset) == 0 {
					short = append(short, "logs."+level.Key)
				}
				value := *level
				value.Key = "older_than"
				logs.Children[j] = &config.Node{
					Position: level.Position, Shape: config.Mapping, Key: level.Key, KeyPosition: level.KeyPosition,
					Children: []*config.Node{&value},
				}
			}
		}
		root.Children[i] = &logs
	}
	return short
}

func (rs rules) named(name string) *rule {
	return rs.first(func(r *rule) bool { return r.name == name })
}

func (rs rules) first(match func(*rule) bool) *rule {
	i := slices.IndexFunc(rs, match)
	if i < 0 {
		return nil
	}
	return rs[i]
}

// covering returns the rule that a row falls under, if any.
func (rs rules) covering(r row) *rule {
	switch {
	case r.typed:
		return rs.first(func(c *rule) bool { return slices.Contains(c.types, r.kind) })
	case r.level >= 0:
		return rs.first(func(c *rule) bool { return c.types == nil && c.level == r.level })
	}
	// An entry that may have any level is counted, and kept, by the first rule that could want it.
	logs := slices.DeleteFunc(slices.Clone(rs), func(c *rule) bool { return c.types != nil })
	if len(logs) == 0 {
		return nil
	}
	return slices.MinFunc(logs, func(a, b *rule) int {
		return cmp.Compare(a.window.After(r.stamp).Unix(), b.window.After(r.stamp).Unix())
	})
}

// mayCover names the rule that covers a row. For a damaged row it names all that might, since each one's deadline could bind it.
func (rs rules) mayCover(r row) (names []string) {
	covering := rs.covering(r)
	for _, c := range rs {
		isForLogs := c.types == nil
		if c == covering || isForLogs && r.lacksLevel() || !isForLogs && r.lacksType() {
			names = append(names, c.name)
		}
	}
	return names
}
