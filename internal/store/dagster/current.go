package dagster

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"sync"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// stateEvents are the types of event that the asset catalog takes an asset's state from, each with the types that replace it.
var stateEvents = map[eventType]struct {
	noun       string
	replacedBy []eventType
}{
	observed:            {"observation", []eventType{observed}},
	materialized:        {"materialization", []eventType{materialized}},
	oldMaterialized:     {"materialization", []eventType{oldMaterialized, materialized}},
	failedToMaterialize: {"failed materialization", []eventType{failedToMaterialize, materialized}},
}

// currentEvents returns, with the reason, those of some rows of one type that an asset's state rests on.
//
// One is the newest of its asset and partition. The other is the first that reported the data version which the newest
// has. Dagster compares a version with the last one before some id. If it finds none there, it takes the data to have
// changed, shows what depends on it as stale, and may materialize that again.
func (d *decider) currentEvents(ctx context.Context, log eventLog, kind eventType, rows []row) (map[int64]string, error) {
	noun := stateEvents[kind].noun
	reasons := map[int64]string{}
	if known, err := log.knowsAssets(ctx); !known {
		for _, r := range rows {
			reasons[r.id] = noun + " in a log without the columns asset_key and partition"
		}
		return reasons, err
	}
	askIndex, err := d.mustAskIndex(ctx, log)
	if err != nil {
		return nil, err
	}
	among := log.Dialect.Among("e.id", idsOf(rows))
	events, err := log.assetEvents(ctx, kind, nil, among)
	if err != nil {
		return nil, err
	}
	keepNewest := func(e assetEvent) { reasons[e.id] = fmt.Sprintf("newest %s of %s", noun, e.of) }
	history, blame := d.centralLog(), d.inIndex
	if !askIndex {
		history, blame = log, func(err error) error { return err }
		// One query settles these, where an asset with many partitions would take one for each.
		newest, err := log.assetEvents(ctx, kind, stateEvents[kind].replacedBy, among)
		if err != nil {
			return nil, err
		}
		for _, e := range newest {
			keepNewest(e)
		}
		events = storekit.Filter(events, func(e assetEvent) bool { return reasons[e.id] == "" })
	}
	isSame := func(e, inHistory assetEvent) bool {
		return e == inHistory || askIndex && e.run == inHistory.run && e.stamp.Equal(inHistory.stamp)
	}
	err = history.Read(ctx, func(q sqldb.Querier) error {
		for partition, own := range storekit.GroupBy(events, func(e assetEvent) assetPartition { return e.of }) {
			newest, first, err := d.versions.read(ctx, eventSeries{history, q, kind, partition})
			if err != nil {
				return err
			}
			for _, e := range own {
				switch {
				case askIndex && (isSame(e, newest) || e.stamp.After(newest.stamp)): // a run's file is written before the index
					keepNewest(e)
				case isSame(e, first):
					reasons[e.id] = fmt.Sprintf("first %s with the current data version of %s", noun, e.of)
				}
			}
		}
		return nil
	})
	return reasons, blame(err)
}

// eventSeries is the events of one type for one asset and partition.
type eventSeries struct {
	log eventLog
	sqldb.Querier
	kind eventType
	of   assetPartition
}

// find returns the first event that a query's end selects, with its text. The event is zero if there is none.
func (s eventSeries) find(ctx context.Context, end func(args *sqldb.Args) string) (e assetEvent, text []byte, err error) {
	args := &sqldb.Args{Dialect: s.log.Dialect}
	equals := func(column, value string) string {
		condition := column + " = " + args.Add(value)
		if args.Dialect == sqldb.MySQL { // it compares without regard to case
			condition += " AND CAST(" + column + " AS BINARY) = CAST(" + args.Add(value) + " AS BINARY)"
		}
		return condition
	}
	where := fmt.Sprintf("dagster_event_type = '%s' AND %s AND ", s.kind, equals("asset_key", s.of.asset))
	partition := args.Dialect.Quote("partition")
	if s.of.partition == "" {
		where += partition + " IS NULL"
	} else {
		where += equals(partition, s.of.partition)
	}
	query := "SELECT " + s.log.assetColumns() + ", event FROM event_logs WHERE " + where + end(args) + " LIMIT 1"
	err = s.QueryRowContext(ctx, query, args.Values...).Scan(append(e.fields(), &text)...)
	if errors.Is(err, sql.ErrNoRows) {
		return assetEvent{}, nil, nil
	}
	return e, text, err
}

// eventHas is the condition that an event's JSON has a text in it.
func eventHas(args *sqldb.Args, text string) string {
	switch args.Dialect {
	case sqldb.Postgres:
		return "strpos(event, " + args.Add(text) + ") > 0"
	case sqldb.MySQL:
		return "instr(CAST(event AS BINARY), CAST(" + args.Add(text) + " AS BINARY)) > 0"
	default:
		return "instr(event, " + args.Add(text) + ") > 0"
	}
}

// dataVersionTag captures the tag's key, which was dagster/logical_version at first.
var dataVersionTag = regexp.MustCompile(`("dagster/(?:data|logical)_version":)\s*"(?:[^"\\]|\\.)*"`)

// versionStarts remembers where each data version began, since finding that can read all of an asset's events.
type versionStarts struct {
	lock  sync.Mutex
	known map[dataVersion]assetEvent
}

type dataVersion struct {
	file string
	kind eventType
	of   assetPartition
	// tag is the key and the value, as an event's JSON spells them.
	tag string
}

// read returns the newest event of a series. If that has a data version, it also returns the first event since the version last changed.
func (v *versionStarts) read(ctx context.Context, series eventSeries) (newest, first assetEvent, err error) {
	newest, text, err := series.find(ctx, func(*sqldb.Args) string { return " ORDER BY id DESC" })
	match := dataVersionTag.FindSubmatch(text)
	if err != nil || match == nil {
		return newest, assetEvent{}, err
	}
	tag, key := string(match[0]), string(match[1])
	v.lock.Lock()
	defer v.lock.Unlock()
	if v.known == nil {
		v.known = map[dataVersion]assetEvent{}
	}
	first, err = storekit.Cached(v.known, dataVersion{series.log.file, series.kind, series.of, tag}, func() (assetEvent, error) {
		other, _, err := series.find(ctx, func(args *sqldb.Args) string {
			return fmt.Sprintf(" AND id < %d AND %s AND NOT (%s) ORDER BY id DESC", newest.id, eventHas(args, key), eventHas(args, tag))
		})
		if err != nil {
			return assetEvent{}, err
		}
		next, _, err := series.find(ctx, func(args *sqldb.Args) string {
			return fmt.Sprintf(" AND id > %d AND %s ORDER BY id", other.id, eventHas(args, tag))
		})
		return next, err
	})
	return newest, first, err
}
