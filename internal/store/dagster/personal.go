package dagster

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// runIdentifier is what a person's run teaches. An event names only its run, and Dagster may delete the run's tags.
const runIdentifier = retention.OwnIdentifier + "run"

// personalEntries are the store's `personal` key. Their fields are run tags.
type personalEntries []personal.Fields

func (entries personalEntries) check(s *config.Section) {
	for i, e := range entries {
		path := fmt.Sprintf("personal.%d", i)
		e.Check(s, path)
		if e.Clear != nil {
			s.Failf(path+".clear", "a log entry has no fields to clear, and Dagster needs a run's tags; leave it out")
		}
	}
}

// keys lists the tags that the entries name.
func (entries personalEntries) keys() (keys []string) {
	for _, e := range entries {
		keys = append(keys, e.All()...)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// mayFind reports whether any of the people has a value that an entry looks for.
func (entries personalEntries) mayFind(people retention.People) bool {
	return slices.ContainsFunc(entries, func(e personal.Fields) bool {
		return slices.ContainsFunc(people.Identifiers(), func(identifier string) bool { return e.Find[identifier] != "" })
	})
}

// runTags are some tags of one run. Nothing in Dagster's schema keeps a key from having several values.
type runTags map[string][]string

// read tells whose a run is, by its tags or by its id.
func (entries personalEntries) read(people retention.People, run string, tags runTags) (whose retention.Whose) {
	for _, e := range entries {
		found := e.Read(people, func(key string) []string { return tags[key] })
		whose.By = append(whose.By, found.By...)
		whose.Learnt = append(whose.Learnt, found.Learnt...)
	}
	if len(whose.By) > 0 {
		whose.Learnt = append(whose.Learnt, retention.Who{Identifier: runIdentifier, Value: run})
	}
	whose.By = append(whose.By, people.Having(runIdentifier, run)...)
	return whose
}

func personalOf(from retention.Config) *retention.Personal {
	entries := from.(*Config).Personal
	keys := personal.ByFields(entries)
	if keys == nil {
		return nil
	}
	for i := range keys.Entries {
		keys.Entries[i].Learns = append(keys.Entries[i].Learns, runIdentifier)
	}
	// Dagster needs nothing that is in an archive, so all of a run goes from there: its framework events and its record too.
	keys.ReadRecord = func(people retention.People, record retention.Record) (retention.RecordHit, error) {
		var data struct {
			PersonalTags runTags       `json:"personal_tags"`
			RunTags      []sqlrows.Row `json:"run_tags"`
		}
		data.PersonalTags = runTags{}
		err := json.Unmarshal(record.Data, &data)
		for _, tag := range data.RunTags {
			data.PersonalTags[tag.Text("key")] = append(data.PersonalTags[tag.Text("key")], tag.Text("value"))
		}
		return retention.RecordHit{Whose: entries.read(people, strings.TrimPrefix(string(record.Name), runPrefix), data.PersonalTags)}, err
	}
	return keys
}

// eachPersonalTag visits the tags that `personal` names, among the rows of run_tags in which a column has one of some values.
func (s *store) eachPersonalTag(ctx context.Context, column string, values []string, visit func(run, key, value string)) error {
	keys := s.Personal.keys()
	quote := s.runs.Dialect.Quote
	for chunk := range slices.Chunk(values, sqlrows.MaxValues) {
		list, args := s.runs.List(chunk...)
		query := fmt.Sprintf("SELECT COALESCE(run_id, ''), COALESCE(%s, ''), COALESCE(value, '') FROM run_tags WHERE %s IN %s", quote("key"), quote(column), list)
		err := s.runs.Each(ctx, func(rows *sql.Rows) error {
			var run, key, value string
			err := rows.Scan(&run, &key, &value)
			// MySQL compares without regard to case. A tag with no run must not lead to all the events that have none.
			if run != "" && slices.Contains(keys, key) {
				visit(run, key, value)
			}
			return err
		}, query, args...)
		if err != nil {
			return s.inShared(s.runsPath(), fmt.Errorf("read the runs' tags: %w", err))
		}
	}
	return nil
}

// personalTagsOf gives the tags that `personal` names, by run.
func (s *store) personalTagsOf(ctx context.Context, runs []string) (map[string]runTags, error) {
	if len(s.Personal) == 0 {
		return nil, nil
	}
	if found, err := s.runs.Has(ctx, runTagsTable); !found {
		return nil, foreign(err)
	}
	byRun := map[string]runTags{}
	err := s.eachPersonalTag(ctx, "run_id", runs, func(run, key, value string) {
		if byRun[run] == nil {
			byRun[run] = runTags{}
		}
		byRun[run][key] = slices.Compact(slices.Sorted(slices.Values(append(byRun[run][key], value))))
	})
	return byRun, err
}

// unsearchableError says why the `personal` key cannot find anybody.
type unsearchableError struct{ error }

func unsearchable(format string, args ...any) error {
	return unsearchableError{fmt.Errorf("`personal` cannot be searched: "+format, args...)}
}

// runsOfPeople tells whose each of the people's runs is. It reads the tags once, however many the people are.
func (s *store) runsOfPeople(ctx context.Context, people retention.People) (map[string]retention.Whose, error) {
	if err := s.checkRunRecords(ctx); err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	runs := people.Values(runIdentifier)
	err := s.eachPersonalTag(ctx, "key", s.Personal.keys(), func(run, key, value string) {
		seen[key] = true
		for _, e := range s.Personal {
			for identifier, tag := range e.Find {
				if tag == key && len(people.Having(identifier, value)) > 0 {
					runs = append(runs, run)
				}
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if err := s.checkTagsExist(ctx, seen); err != nil {
		return nil, err
	}
	runs = slices.Compact(slices.Sorted(slices.Values(runs)))
	tags, err := s.personalTagsOf(ctx, runs)
	whose := map[string]retention.Whose{}
	for _, run := range runs {
		whose[run] = s.Personal.read(people, run, tags[run])
	}
	maps.DeleteFunc(whose, func(_ string, w retention.Whose) bool { return len(w.By) == 0 })
	return whose, err
}

func (s *store) checkRunRecords(ctx context.Context) error {
	for _, table := range []string{runsTable, runTagsTable} {
		found, err := s.runs.Has(ctx, table)
		if err != nil {
			return err
		}
		if !found {
			return unsearchable("the table %s is not with the event log", table)
		}
	}
	return errors.Join(s.runTable(runsTable).CheckVisible(ctx), s.runTable(runTagsTable).CheckVisible(ctx))
}

// checkTagsExist refuses a tag that no run has, since a misspelt one would pass for "nothing found".
func (s *store) checkTagsExist(ctx context.Context, seen map[string]bool) error {
	missing := slices.DeleteFunc(s.Personal.keys(), func(key string) bool { return seen[key] })
	if len(missing) == 0 {
		return nil
	}
	first, err := sqlrows.Column[int64](ctx, s.runs, "SELECT id FROM runs LIMIT 1")
	if err != nil || len(first) == 0 {
		return err
	}
	return unsearchable("no run has the tag %q", missing[0])
}
