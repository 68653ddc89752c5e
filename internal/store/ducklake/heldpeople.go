package ducklake

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// heldRows are the rows of held people in one data file, or in one inlined table.
type heldRows struct {
	// positions are in the file. An inlined table has its rows' ids.
	positions *roaring64.Bitmap
	// by is one of the holds.
	by heldBy
	// lives counts the rows by the snapshots that read them, and by their names. alike has one row's names for each.
	lives map[heldLife]int64
	alike map[string]retention.Names
	// versions has each inlined row's id and first snapshot.
	versions map[[2]int64]bool
}

// heldBy is a hold on a person, and the name by which it reaches their rows. The zero value is no hold.
type heldBy struct{ hold, name string }

type heldLife struct {
	catalog.Span
	names string
}

func (h *heldRows) add(run retention.Run, t *personalTable, row storedRow, span catalog.Span) {
	whose, _ := t.read(run.HeldPeople, row.cells)
	names := retention.PersonNames(whose.By, time.Time{})
	if len(names) == 0 {
		return
	}
	slices.SortFunc(names, func(a, b retention.Name) int { return cmp.Compare(a.Text, b.Text) })
	if h.positions == nil {
		*h = heldRows{positions: roaring64.New(), lives: map[heldLife]int64{}, alike: map[string]retention.Names{}, versions: map[[2]int64]bool{}}
		hold, _ := run.Holds.Covering(names[0])
		h.by = heldBy{hold: hold.Name, name: names[0].Text}
	}
	key := fmt.Sprint(names)
	h.positions.Add(uint64(row.position))
	h.lives[heldLife{Span: span, names: key}]++
	h.alike[key] = slices.Compact(names)
}

// heldInFile is nil for a file that has no held person's row. It fails for one that cannot be read, since that may have some.
func (t *personalTable) heldInFile(ctx context.Context, run retention.Run, people sought, f catalog.FileState) (*heldRows, error) {
	source := t.Sparse(f)
	defer source.Close()
	positions, err := t.positionsIn(ctx, source, people)
	if t.isGone(f, noteMissing(err)) || err == nil && positions.IsEmpty() {
		return nil, nil
	}
	var spans rowSpans
	if err == nil {
		spans, err = t.spansIn(ctx, source, positions)
	}
	held := &heldRows{}
	if err == nil {
		err = t.eachAt(ctx, source, positions, rowReading{}, func(row storedRow) error {
			held.add(run, t, row, spans.at(row.position))
			return nil
		})
	}
	if err != nil {
		return nil, fmt.Errorf("a hold is on a person, and %q cannot be searched for their rows: %w", f.Path.Text, err)
	}
	return held.orNil(), nil
}

func (h *heldRows) orNil() *heldRows {
	if h.positions == nil {
		return nil
	}
	return h
}

func (t *personalTable) heldInlined(ctx context.Context, tx catalog.Tx, run retention.Run, table catalog.InlinedTable) (*heldRows, error) {
	held := &heldRows{}
	err := t.eachInlined(ctx, tx, table, run.HeldPeople, rowReading{}, func(row storedRow, span catalog.Span) error {
		held.add(run, t, row, t.within(span))
		held.versions[[2]int64{row.position, span.Begin}] = true
		return nil
	})
	return held.orNil(), err
}

// heldPeople is where the catalog's tables have rows of people who are under a hold. The zero value has none.
type heldPeople struct {
	tables  personalTables
	files   map[int64]*heldRows
	inlined map[string]*heldRows
	// inlinedIn has the table of each of inlined.
	inlinedIn map[string]int64
}

// withoutHeldPeople remembers the files that have none of some held people. A file's rows never change.
type withoutHeldPeople struct {
	people string
	files  map[int64]bool
}

// readHeldPeople reads the columns by which people are found, in every file of their tables. Without a hold on a person it reads nothing.
func (l *Lake) readHeldPeople(ctx context.Context, tx catalog.Tx, run retention.Run) (held heldPeople, err error) {
	if run.HeldPeople.Len() == 0 {
		return held, nil
	}
	tables, err := l.requirePersonalTables(ctx, tx)
	if err != nil {
		return held, err
	}
	people := fmt.Sprint(run.HeldPeople.All())
	if l.withoutHeld.people != people {
		l.withoutHeld = withoutHeldPeople{people: people, files: map[int64]bool{}}
	}
	held = heldPeople{tables: tables, files: map[int64]*heldRows{}, inlined: map[string]*heldRows{}, inlinedIn: map[string]int64{}}
	for _, t := range tables {
		if err := l.readHeldIn(ctx, tx, run, t, held); err != nil {
			return held, fmt.Errorf("table %s: %w", t.name(), err)
		}
	}
	return held, nil
}

func (l *Lake) readHeldIn(ctx context.Context, tx catalog.Tx, run retention.Run, t *personalTable, into heldPeople) error {
	for _, inlined := range t.Inlined {
		rows, err := t.heldInlined(ctx, tx, run, inlined)
		if err != nil {
			return err
		}
		if rows != nil {
			into.inlined[inlined.Name] = rows
			into.inlinedIn[inlined.Name] = t.id()
		}
	}
	ids, err := tx.FileIDs(ctx, t.id(), -1)
	if err != nil {
		return err
	}
	files, err := tx.FileStates(ctx, t.Layout.Table, storekit.Filter(ids, func(id int64) bool { return !l.withoutHeld.files[id] }))
	if err != nil {
		return err
	}
	people := newSought(run.HeldPeople)
	var mutex sync.Mutex
	return overlap.Each(len(files), filesAtOnce(), func(i int) error {
		rows, err := t.heldInFile(ctx, run, people, files[i])
		mutex.Lock()
		defer mutex.Unlock()
		if rows != nil {
			into.files[files[i].ID] = rows
		}
		l.withoutHeld.files[files[i].ID] = rows == nil && err == nil
		return err
	})
}

func (p heldPeople) all() []*heldRows {
	return slices.AppendSeq(slices.Collect(maps.Values(p.files)), maps.Values(p.inlined))
}

// withPeople lets each held person keep the snapshots that read their rows, as a held table keeps its own. A person's id is negative.
func (hs holds) withPeople(people heldPeople) holds {
	spans := map[string][]catalog.Span{}
	for _, rows := range people.all() {
		for life := range rows.lives {
			for _, name := range rows.alike[life.names] {
				spans[name.Text] = append(spans[name.Text], life.Span)
			}
		}
	}
	for i, text := range slices.Sorted(maps.Keys(spans)) {
		id := int64(-1 - i)
		hs.names[id] = retention.Names{{Text: text}}
		matching := hs.all.Matching(hs.names[id]...)
		for _, life := range joinSpans(spans[text]) {
			hs.tables = append(hs.tables, heldTable{id: id, life: life, holds: matching})
		}
	}
	return hs
}

// joinSpans makes one of those that overlap.
func joinSpans(spans []catalog.Span) (joined []catalog.Span) {
	slices.SortFunc(spans, func(a, b catalog.Span) int { return cmp.Compare(a.Begin, b.Begin) })
	for _, span := range spans {
		last := len(joined) - 1
		if last >= 0 && span.Begin <= joined[last].End {
			joined[last].End = max(joined[last].End, span.End)
		} else {
			joined = append(joined, span)
		}
	}
	return joined
}

// addDeadRows names a hold for each table that has a held person's inlined row which no held snapshot reads. An expiry would sweep that.
func (p heldPeople) addDeadRows(tables map[int64]string, held heldSnapshots) {
	for name, rows := range p.inlined {
		for life := range rows.lives {
			if life.End != catalog.Current && len(held.within(held.kept, life.Span, 1)) == 0 {
				tables[p.inlinedIn[name]] = rows.by.hold
			}
		}
	}
}

// reportHeldPeople counts the stored versions of their rows. Those start no clock here, since their files' findings have it.
func (in inspection) reportHeldPeople() {
	if in.query.Name != "" || in.query.Deadline != nil {
		return
	}
	for _, rows := range in.people.all() {
		for life, count := range rows.lives {
			f := retention.Finding{Standing: retention.Live, Current: true, Count: count, Bytes: new(int64(0))}
			f.Names = in.lifeOf(life.Span).atMost.on(rows.alike[life.names])
			if life.End != catalog.Current {
				f.Standing = retention.Expired
			}
			in.found(f)
		}
	}
}
