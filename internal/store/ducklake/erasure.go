package ducklake

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

// Erasure takes deleted rows and dropped columns out of all history.
type Erasure struct {
	// Age is how long after their deletion they go. Without one, they go once no snapshot has them.
	Age *retention.Duration
}

func (e Erasure) String() string {
	when := "once no snapshot has them"
	if e.Age != nil {
		when = "once they were deleted over " + e.Age.String() + " ago"
	}
	return "take deleted rows and dropped columns out of all history " + when
}

// eraseKey is the policy's erase_deleted: true, false or an age.
type eraseKey struct{ erasure *Erasure }

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *eraseKey) UnmarshalText(text []byte) error {
	switch strings.ToLower(strings.TrimSpace(string(text))) {
	case "true", "yes", "on":
		k.erasure = &Erasure{}
	case "false", "no", "off":
		k.erasure = nil
	default:
		age, err := retention.ParseDuration(string(text))
		k.erasure = &Erasure{Age: &age}
		return err
	}
	return nil
}

// String is the setting that saved plans and workers compare.
func (k eraseKey) String() string {
	if k.erasure == nil || k.erasure.Age == nil {
		return strconv.FormatBool(k.erasure != nil)
	}
	return k.erasure.Age.String()
}

// erasureRules says when something that was deleted may leave history, and when it must. The plan and Inspect both go by it.
type erasureRules struct {
	snapshotRules
	age *retention.Duration
	// readers are the snapshots whose rows count as still wanted: all but those that only the hold on some table keeps.
	readers []int64
	// heldTables names a hold for each table that has one. Nothing is erased there.
	heldTables map[int64]string
	// lastInserts has, for a file with the rows of several snapshots, the last of them.
	lastInserts map[int64]int64
}

func (l *Lake) newErasureRules(ctx context.Context, tx catalog.Tx, rules snapshotRules) (e erasureRules, err error) {
	e = erasureRules{snapshotRules: rules, age: l.job.Erase.Age, heldTables: rules.held.onTables(rules.tables, nil)}
	for i, s := range e.snapshots {
		by, isHeld := e.held.keeping(s.ID)
		isNamed := len(e.held.within(e.held.named, catalog.Span{Begin: s.ID, End: s.ID + 1}, 1)) > 0
		if !isHeld || isNamed || by.table == 0 || len(e.keepersAt(i)) > 0 {
			e.readers = append(e.readers, s.ID)
		}
	}
	e.lastInserts, err = tx.LastInserts(ctx)
	return e, err
}

func (l *Lake) readErasureRules(ctx context.Context, tx catalog.Tx, run retention.Run) (erasureRules, error) {
	snapshots, err := tx.Snapshots(ctx)
	if err != nil {
		return erasureRules{}, err
	}
	h, err := l.readHistory(ctx, tx, run, snapshots)
	if err != nil {
		return erasureRules{}, err
	}
	h.people, err = l.readHeldPeople(ctx, tx, run)
	if err != nil {
		return erasureRules{}, err
	}
	return l.newErasureRules(ctx, tx, newSnapshotRules(h, l.job, run))
}

// remains are deleted rows, or a dropped column's values, that are still stored.
type remains struct {
	// Span has the snapshots that can read them. The one at its end deleted them.
	catalog.Span
	// lastInsert is the latest snapshot that can have written them.
	lastInsert int64
	// deleted is when that was. Unless isExact is set, it is only the latest that it can have been.
	deleted time.Time
	isExact bool
	// heldBy is set if a hold on a person keeps them.
	heldBy heldBy
}

func (e erasureRules) remainsOf(span catalog.Span, lastInsert int64) remains {
	r := remains{Span: span, lastInsert: min(lastInsert, span.End)}
	r.deleted, r.isExact = e.timeOf(span.End)
	return r
}

func (e erasureRules) isReadable(r remains) bool { return r.HasAny(e.readers) }

// holdOn names a hold on a snapshot that can read the remains.
func (e erasureRules) holdOn(r remains) string {
	for _, named := range e.held.within(e.held.named, r.Span, 1) {
		return named.hold.Name
	}
	return ""
}

// waits are all that the remains wait for before they are due, apart from holds.
func (e erasureRules) waits(r remains) []retention.Keeper {
	isReadable := e.isReadable(r)
	switch {
	// With its snapshot gone, a delete would look younger at every run. Nobody can miss the rows, so they need not wait.
	case !isReadable && (e.age == nil || !r.isExact):
		return nil
	case e.age == nil:
		expiry := retention.Keeper{Kind: retention.ByRule, Name: keyErase, Until: e.run.Now.Add(time.Nanosecond)}
		return append(e.keepersOfSpan(r.Span), expiry)
	}
	keepers := keep.Cutoff{Age: e.age}.Keepers(e.run, keyErase, r.deleted)
	if isReadable {
		written, _ := e.timeOf(r.lastInsert)
		deleted, _ := e.timeOf(r.End)
		keepers = append(keepers, e.minimums.Keepers(retention.Times{Created: written, LastActivity: written, Deleted: deleted}, e.run.Now)...)
	}
	return keepers
}

// mayGo reports whether a rewrite takes the remains along. Those that no snapshot has need not be due for that.
func (e erasureRules) mayGo(r remains) bool {
	return r.heldBy.hold == "" && r.End <= e.newest().ID && (!e.isReadable(r) || e.holdOn(r) == "" && len(e.waits(r)) == 0)
}

// decide gives an item the status of some remains. They are not selected while a rule still keeps them.
func (e erasureRules) decide(r remains, item retention.Item) (_ retention.Item, selected bool) {
	item, selected = storekit.Decide(e.run, retention.Finding{Keepers: e.waits(r)}, item)
	hold := cmp.Or(e.holdOn(r), r.heldBy.hold)
	switch {
	case r.isNeighbour():
		item = item.Block(retention.Neighbour(r.heldBy.hold, "file").String())
	case hold != "":
		item = item.Hold(hold)
	}
	return item, selected
}

// isDue reports whether the remains are reason to rewrite their file now.
func (e erasureRules) isDue(r remains) bool {
	return r.heldBy.hold == "" && len(e.waits(r)) == 0 && e.mayGo(e.remainsOf(r.Span, r.lastInsert))
}

// isAboutToExpire reports whether an expiry will free all of a span, so that a rewrite would be wasted.
func (e erasureRules) isAboutToExpire(span catalog.Span) bool {
	i, _ := e.find(span.Begin)
	hasSnapshot := i < len(e.snapshots) && e.snapshots[i].ID < span.End
	return span.End != catalog.Current && hasSnapshot && !span.HasAny(e.kept) && len(e.held.within(e.held.kept, span, 1)) == 0
}

// lastNames has each table once, under the last name that it had.
func lastNames(tables catalog.Tables) catalog.Tables {
	histories := tables.Histories()
	return slices.DeleteFunc(slices.Clone(tables), func(t catalog.Table) bool { return t != histories[t.ID][len(histories[t.ID])-1] })
}
