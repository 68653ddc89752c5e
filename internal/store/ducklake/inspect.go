package ducklake

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

// maxSnapshotsNamed bounds the keepers of a dropped table, which can be in every snapshot of a busy lake.
const maxSnapshotsNamed = 20

// inspection is one call of Inspect, on one view of the catalog.
//
// The items of a lake are its snapshots and tables. Their files and rows are parts, which carry the clock that counts from a deletion.
type inspection struct {
	*Lake
	snapshotRules
	query  retention.Query
	owners owners
	// asked are the tables that a query for a table's name is about. It is nil for any other query.
	asked map[int64]bool
	found func(retention.Finding)
}

// Inspect implements retention.Store.
func (l *Lake) Inspect(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (retention.Method, error) {
	method := retention.Method{How: "listed the data path, and read the catalog", NotObserved: []string{
		"backups and replicas", "disk blocks that the file system has freed",
	}}
	if l.job.Erase == nil {
		method.NotObserved = append(method.NotObserved, "dropped columns and values in column statistics, which are only erased with compact.erase_deleted")
	}
	if err := checkName(query.Name); err != nil {
		return method, err
	}
	unscrubbed, err := l.unobservedInCatalog(ctx)
	if err != nil {
		return method, err
	}
	method.NotObserved = append(method.NotObserved, unscrubbed...)
	if !l.storage.root.IsLocal() {
		method.NotObserved = append(method.NotObserved, "empty partition folders, in a bucket that has real folders")
	}
	// A verb's job leaves stages out, and yet its run may have a new hold to count.
	if l.job.Expire == nil || l.job.Cleanup == nil {
		view := *l
		view.job.Expire = cmp.Or(l.job.Expire, &Expiry{})
		view.job.Cleanup = cmp.Or(l.job.Cleanup, &keep.Cutoff{})
		l = &view
	}
	// A hold counts no parts, and must not wait for a listing.
	var listed *listing
	if !query.ForHolds() && !strings.HasPrefix(query.Name, snapshotPrefix) {
		listed, err = l.list(ctx, run)
		if err != nil {
			return method, err
		}
	}
	return method, l.catalog.Read(ctx, func(tx catalog.Tx) error {
		snapshots, err := tx.Snapshots(ctx)
		if err != nil {
			return err
		}
		h, err := l.readHistory(ctx, tx, run, snapshots)
		if err != nil {
			return err
		}
		h.people, err = l.readHeldPeople(ctx, tx, run)
		if err != nil {
			return err
		}
		in := inspection{Lake: l, snapshotRules: newSnapshotRules(h, l.job, run), query: query, found: found}
		in.owners = l.newOwners(run.Holds, h.withForgotten(h.tables), h.expiredSpans())
		if strings.HasPrefix(query.Name, tablePrefix) {
			in.asked = in.owners.named(query.Name)
		}
		countsTables := false
		if query.ForHolds() {
			countsTables = in.countSnapshots()
		} else {
			in.reportSnapshots()
		}
		in.reportTables(countsTables)
		in.reportHeldPeople()
		if listed == nil {
			return nil
		}
		return in.reportParts(ctx, tx, listed)
	})
}

func checkName(name string) error {
	number, isSnapshot := strings.CutPrefix(name, snapshotPrefix)
	id, err := strconv.ParseUint(number, 10, 63)
	switch {
	case name == "":
	case isSnapshot && err == nil && snapshotName(int64(id)) == name:
	case strings.HasPrefix(name, tablePrefix) && strings.Contains(name, "."):
	case filepath.IsAbs(name) || strings.Contains(name, ":"):
	default:
		return retention.Usagef("in a DuckLake an item is snapshot/ID or table/SCHEMA.TABLE, or a file's full address, which %q is not", name)
	}
	return nil
}

// rules returns those of the stages that the policy has.
func (in inspection) rules(stages ...string) []string { return storekit.Filter(stages, in.job.has) }

func (in inspection) isAsked(table int64) bool { return in.asked == nil || in.asked[table] }

// reportSnapshots gives a snapshot the names of its held tables too, since a hold on one keeps the whole snapshot.
func (in inspection) reportSnapshots() {
	name := in.query.Name
	switch {
	case in.query.Deadline != nil: // one hold is enough to show that a snapshot is held
		for i, s := range in.snapshots {
			by, _ := in.held.keeping(s.ID)
			in.found(in.snapshotFinding(i, in.held.namesAt(i, []stretch{by})))
		}
	case name == "" || strings.HasPrefix(name, snapshotPrefix):
		in.held.eachAlike(func(begin, end int, by []stretch) {
			for i := begin; i < end; i++ {
				if name == "" || name == snapshotName(in.snapshots[i].ID) {
					in.found(in.snapshotFinding(i, in.held.namesAt(i, by)))
				}
			}
		})
	}
	if strings.HasPrefix(name, snapshotPrefix) {
		in.found(retention.Finding{Names: retention.Names{{Text: name}}, Rules: []string{StageSnapshots}, Standing: retention.Gone})
	}
}

// countSnapshots makes one finding of snapshots that follow each other and have the same holds.
// With too many held tables, a count for each hold would cost holds times tables. Their holds then count the tables themselves.
func (in inspection) countSnapshots() (countsTables bool) {
	held := resolveHolds(in.query.Holds, in.tables).onSnapshots(in.snapshots)
	countsTables = held.hasTooManyTables()
	if countsTables {
		held.stretches = slices.DeleteFunc(held.stretches, func(s stretch) bool { return s.table != 0 })
	}
	held.eachAlike(func(begin, end int, by []stretch) {
		if len(by) > 0 {
			f := in.snapshotFinding(begin, held.namesAt(begin, by))
			f.Count = int64(end - begin)
			in.found(f)
		}
	})
	return countsTables
}

func (in inspection) snapshotFinding(i int, names retention.Names) retention.Finding {
	s := in.snapshots[i]
	f := retention.Finding{
		Names: names, Rules: []string{StageSnapshots}, Standing: retention.Live,
		Times: retention.Times{Created: s.Time, LastActivity: s.Time}, Current: true, Bytes: new(int64(0)), Keepers: in.keepersAt(i),
	}
	if s != in.newest() && in.job.Expire.OlderThan.Passed(s.Time, in.run.Now) {
		f.Standing = retention.Expired
	}
	if in.query.Name != "" && in.job.Cleanup.Age != nil {
		f.Details = []string{fmt.Sprintf("once it has expired, files that no other snapshot has wait %s in the deletion queue", in.job.Cleanup.Age)}
	}
	return f
}

func (in inspection) reportTables(areCounted bool) {
	histories := in.tables.Histories()
	for _, table := range in.tables {
		rows := histories[table.ID]
		if table == rows[len(rows)-1] && in.isAsked(table.ID) {
			f := in.tableFinding(table, catalog.Span{Begin: rows[0].Begin, End: table.End})
			f.Part = !areCounted
			in.found(f)
		}
	}
}

// tableFinding is a table's entry in the catalog. It has no rows of its own, and so starts no clock when it is dropped.
func (in inspection) tableFinding(table catalog.Table, life catalog.Span) retention.Finding {
	created, _ := in.timeOf(life.Begin)
	f := retention.Finding{
		Names: in.lifeOfStored(life, life).dateNames(in.owners.names[table.ID], in.run.Holds),
		Rules: in.rules(StageCompact, StageSnapshots, StageFiles), Standing: retention.Live,
		Times: retention.Times{Created: created, LastActivity: created}, Current: true, Bytes: new(int64(0)),
	}
	if in.asked != nil && !f.Names.Own().Is(in.query.Name) {
		f.Details = append(f.Details, "it was renamed to "+table.FullName())
	}
	in.applyHolds(&f, life, life)
	if life.End == catalog.Current {
		f.Keepers = append(f.Keepers, in.inUse())
		return f
	}

	f.Standing = retention.Expired
	f.Times.LastActivity, _ = in.timeOf(life.End)
	first, _ := in.find(life.Begin)
	end, _ := in.find(life.End)
	for i := max(first, end-maxSnapshotsNamed); i < end; i++ {
		keeper := retention.Keeper{Kind: bySnapshot, Name: snapshotName(in.snapshots[i].ID)}
		_, held := in.held.keeping(in.snapshots[i].ID)
		if !held {
			keeper.Until = retention.FreeAt(in.keepersAt(i), in.run.Now)
		}
		f.Keepers = append(f.Keepers, keeper)
	}
	f.Keepers = append(f.Keepers, in.withGrace(in.keepersOfSpan(life))...)
	f.Details = append(f.Details, fmt.Sprintf("it was dropped in %s; snapshots that still have it: %d", snapshotName(life.End), end-first))
	return f
}

const bySnapshot retention.KeeperKind = "snapshot"

// inUse is the keeper of all that the newest snapshot has.
func (in inspection) inUse() retention.Keeper {
	return retention.Keeper{Kind: bySnapshot, Name: snapshotName(in.newest().ID)}
}

// withGrace adds the wait in the queue to the keepers of a file's snapshots.
func (in inspection) withGrace(keepers []retention.Keeper) []retention.Keeper {
	queued := retention.FreeAt(keepers, in.run.Now)
	if queued.IsZero() {
		return keepers
	}
	return append(keepers, in.grace(in.run, queued)...)
}
