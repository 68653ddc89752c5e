package dagster

import (
	"context"
	"database/sql"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// The places that a search lists.
const (
	entriesPlace = "log entries in " + eventsTable
	runsPlace    = "run records"
	unreadPlace  = "run files that cannot be read"
)

var stays = []string{
	"Each run keeps its row in runs, with its config, and its tags in run_tags, also the tag that names the person. Dagster needs them to show and retry the run.",
	"Each run keeps its framework events, such as the starts and results of steps with their errors, outputs, and materializations with their metadata. " +
		"Dagster builds retries, statistics and the asset catalog from them. Deleting the run in Dagster removes these and its record.",
}

// search finds the log entries of some people's runs, for Find, the plan and the check alike.
type search struct {
	*decider
	whose map[string]retention.Whose
}

func (d *decider) newSearch(ctx context.Context, people retention.People) (search, error) {
	if d.Home == "" {
		if err := d.centralLog().CheckVisible(ctx); err != nil {
			return search{}, err
		}
	}
	whose, err := d.runsOfPeople(ctx, people)
	return search{decider: d, whose: whose}, err
}

func (q search) runIDs() []string { return slices.Sorted(maps.Keys(q.whose)) }

// eachPageOfHits visits the people's log entries, each with its hit.
func (q search) eachPageOfHits(ctx context.Context, visit func(eventLog, []row, []retention.Hit) error, unread func(fileError) error) error {
	if len(q.whose) == 0 {
		return nil
	}
	return q.eachPage(ctx, selection{listed: true, ids: q.runIDs()}, func(log eventLog, rows []row) error {
		entries, hits, err := q.hitsAmong(ctx, log, rows)
		if err != nil || len(entries) == 0 {
			return err
		}
		return visit(log, entries, hits)
	}, unread)
}

// hitsAmong picks the people's log entries, of any level or of none that can be read, from rows in id order.
func (q search) hitsAmong(ctx context.Context, log eventLog, rows []row) (entries []row, hits []retention.Hit, err error) {
	entries = filter(rows, func(r row) bool { return !r.typed && len(q.whose[r.run].By) > 0 })
	isInDoubt := func(r row) bool { return r.lacksLevel() || len(q.run.Minimums) > 0 || q.periods.near(r) }
	if err := log.readEntries(ctx, entries, isInDoubt); err != nil {
		return nil, nil, err
	}
	entries = filter(entries, func(r row) bool { return !r.lacksType() })
	var u usage
	err = q.readRuns(ctx, func(records runRecords) (err error) {
		u.statuses, err = records.statusesOf(ctx, runsOf(entries))
		return err
	})
	for _, r := range entries {
		f := retention.Finding{Names: q.held.namesOf(r), Standing: retention.Live, Bytes: new(r.bytes), Keepers: q.minimumsOn(r)}
		if u.isUnfinished(r.run) {
			f.Keepers = append(f.Keepers, protection("unfinished run %q, which may still write more", r.run))
		}
		hits = append(hits, retention.Hit{Finding: f, Whose: q.whose[r.run], Place: entriesPlace})
	}
	return entries, hits, err
}

// find reports the people's runs, which only teach, and then their log entries.
func (s *store) find(ctx context.Context, run retention.Run, asked retention.Search, found func(retention.Hit) error) (retention.Searched, error) {
	searched := retention.Searched{
		Places: []string{entriesPlace, runsPlace}, Stays: stays,
		NotObserved: append(slices.Clone(unseenCopies), "stored outputs", "the events of a run whose tags Dagster has deleted, unless an archive has those"),
	}
	d, err := s.newDecider(ctx, run, protections{})
	if err != nil {
		return searched, err
	}
	q, err := d.newSearch(ctx, asked.People)
	if err != nil {
		return searched, err
	}
	if err := q.findRuns(ctx, asked.WithData, found); err != nil {
		return searched, err
	}
	// A search that fails stops all deletion in the store while a hold on a person is in force. That hold
	// learns nothing from a run's file, so there the file is a hit in doubt, which keeps a request open too.
	unread := func(failed fileError) error {
		owner, _ := ownerOf(failed.file)
		if asked.WithData || len(q.held[owner]) == 0 {
			return s.unlessLeftOut(run, failed)
		}
		if !slices.Contains(searched.Places, unreadPlace) {
			searched.Places = append(searched.Places, unreadPlace)
		}
		return found(retention.Hit{Finding: q.unreadFinding(failed), Whose: q.whose[owner], Place: unreadPlace})
	}
	err = q.eachPageOfHits(ctx, func(log eventLog, entries []row, hits []retention.Hit) (err error) {
		var texts map[int64]json.RawMessage
		if asked.WithData {
			texts, err = log.textsOf(ctx, entries)
		}
		for i := 0; err == nil && i < len(hits); i++ {
			hits[i].Data = texts[entries[i].id]
			err = foreign(found(hits[i]))
		}
		return err
	}, unread)
	return searched, err
}

func (q search) findRuns(ctx context.Context, withData bool, found func(retention.Hit) error) error {
	records := map[string]json.RawMessage{}
	if withData {
		err := q.eachRunRecord(ctx, q.runIDs(), func(id string, record retention.Record) error {
			records[id] = record.Data
			return nil
		})
		if err != nil {
			return err
		}
	}
	for _, id := range q.runIDs() {
		f := retention.Finding{Names: retention.Named(runPrefix+id, time.Time{}), Standing: retention.Gone}
		if err := found(retention.Hit{Finding: f, Whose: q.whose[id], Place: runsPlace, Data: records[id]}); err != nil {
			return err
		}
	}
	return nil
}

// textsOf gives the entries of some rows, by id. One that is not JSON becomes a string.
func (l eventLog) textsOf(ctx context.Context, rows []row) (map[int64]json.RawMessage, error) {
	texts := map[int64]json.RawMessage{}
	err := l.Each(ctx, func(result *sql.Rows) error {
		var id int64
		var text []byte
		err := result.Scan(&id, &text)
		if !json.Valid(text) {
			text = storekit.Encode(string(text))
		}
		texts[id] = text
		return err
	}, "SELECT id, event FROM event_logs WHERE "+l.Dialect.Among("id", idsOf(rows)))
	return texts, err
}
