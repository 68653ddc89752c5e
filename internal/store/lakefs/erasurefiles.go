package lakefs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/managed"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// personalFile is a file that one of a person's paths has had, and of which storage still has some bytes.
type personalFile struct {
	retention.Hit
	key        string
	isReadable bool
}

// eachPersonalFile traces every path, since only that shows whether another has the same file.
func (s *store) eachPersonalFile(ctx context.Context, run retention.Run, r *repository, people retention.People, visit func(personalFile, *namespace) error) error {
	now, err := r.refs(ctx)
	if err != nil {
		return err
	}
	statuses, err := s.branchStatuses(ctx, run, r, now.branches)
	if err != nil {
		return err
	}
	t := &tracer{config: s.config, statuses: statuses, source: fromStats}
	defer t.close()
	if err := t.read(ctx, s, run, r); err != nil {
		return err
	}
	search := fileSearch{store: s, tracer: t, people: people, visit: visit}
	chunks := storekit.Chunker[trace]{MaxItems: api.MaxPage, Emit: func(chunk []trace) error { return search.visitStored(ctx, chunk) }}
	err = chunks.Finish(t.eachTrace(func(found trace) error {
		if !search.isPersonal(found) {
			return nil
		}
		return chunks.Add(found, 0)
	}))
	if err != nil {
		return err
	}
	return t.namespace.requireDumpFile(ctx) // or an unmounted disk would pass for an empty one
}

type fileSearch struct {
	store  *store
	tracer *tracer
	people retention.People
	visit  func(personalFile, *namespace) error
}

func (x fileSearch) isTheirs(o api.Object) bool {
	return len(x.store.whose(x.people, x.tracer.repository, o.Path).By) > 0
}

// isPersonal is false for a file that a branch has now under another path. It is that path's too, and stays.
func (x fileSearch) isPersonal(found trace) bool {
	if !slices.ContainsFunc(found.objects, x.isTheirs) {
		return false
	}
	for i, o := range found.objects {
		if found.tenures[i].Left == history.Never && !x.isTheirs(o) {
			return false
		}
	}
	return true
}

func (x fileSearch) visitStored(ctx context.Context, chunk []trace) error {
	ns := x.tracer.namespace
	inside := storekit.Filter(chunk, func(found trace) bool { return !found.isOutside() })
	histories, err := ns.storage.Histories(ctx, storekit.Map(inside, func(found trace) blob.Place { return ns.at(found.key) }))
	if err != nil {
		return repositoryError{err}
	}
	for _, found := range chunk {
		stored, isStored := histories[ns.at(found.key)]
		if !isStored && (!found.isOutside() || x.importIsGone(ctx, found)) {
			continue
		}
		file, err := x.describe(ctx, found, stored)
		if err == nil {
			err = x.visit(file, ns)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// importIsGone is true only where the file's own bucket says so.
func (x fileSearch) importIsGone(ctx context.Context, found trace) bool {
	place, err := blob.Locate(strings.TrimPrefix(found.key, outside), "/")
	if err != nil || place.IsLocal() {
		return false
	}
	left, err := x.tracer.namespace.storage.Histories(ctx, []blob.Place{place})
	return err == nil && len(left) == 0
}

// describe is all that is known of a person's file. Both Find and the plan go by it.
func (x fileSearch) describe(ctx context.Context, found trace, stored blob.History) (personalFile, error) {
	t := x.tracer
	current, isReadable := stored.Current()
	file := personalFile{key: found.key, isReadable: isReadable}
	file.Place = t.filesPlace()
	file.Finding = retention.Finding{Names: t.names(found, current.Object), Standing: retention.Live, Bytes: new(stored.Bytes())}
	found.setTimes(&file.Finding, current.Object)
	for _, o := range found.objects {
		file.By = append(file.By, x.store.whose(x.people, t.repository, o.Path).By...)
	}
	doubts, err := x.doubts(ctx, found, stored)
	file.Keepers = slices.Concat(t.minimumsOnErased(found, file.Times), doubts)
	if !t.run.Holds.Cover(file.Names...) {
		file.Keepers = append(file.Keepers, t.doubtsOfHolds(found, current.Object)...)
	}
	return file, err
}

func (x fileSearch) doubts(ctx context.Context, found trace, stored blob.History) ([]retention.Keeper, error) {
	t := x.tracer
	doubt := func(why string) []retention.Keeper { return []retention.Keeper{retention.Doubt(why)} }
	switch {
	case t.ReadOnly:
		return []retention.Keeper{t.readOnlyKeeper()}, nil
	case found.isOutside(), foreignName([]byte(found.key)), t.listing.nested.contain([]byte(found.key)):
		return doubt("the place that it was imported from, where keeptil deletes nothing"), nil
	case slices.ContainsFunc(found.objects, func(o api.Object) bool { return !x.isTheirs(o) }):
		return doubt("an earlier commit that has it under another path, until gc takes it"), nil
	}
	for _, branch := range storekit.Union(found.branches, t.DefaultBranch) {
		owners, err := t.guardOn(ctx, branch).Keepers(ctx, found.object().Path)
		if err != nil || owners != nil {
			return managed.Doubts(owners), err
		}
	}
	holder, err := x.store.references.holderOf(ctx, t.repository, found.key)
	if err != nil || holder != "" {
		return doubt("repository " + holder + ", which has it by its full address"), err
	}
	return t.namespace.storage.Obstacles(ctx, t.namespace.at(found.key), stored.Versions...), nil
}

// minimumsOnErased has the obligations that cover a file. The rules of another store on the server count wherever their paths reach.
func (t *tracer) minimumsOnErased(found trace, times retention.Times) []retention.Keeper {
	objectRules, branchRules := t.rulesOver(found)
	var covering retention.Minimums
	for _, m := range t.minimums {
		isOnRule := m.objects == nil && m.branches == nil || m.config != t.config || slices.Contains(slices.Concat(objectRules, branchRules), m.Rule)
		if isOnRule && slices.ContainsFunc(found.objects, func(o api.Object) bool { return m.coversPath(o.Path) }) {
			covering = append(covering, m.Minimum)
		}
	}
	for _, o := range found.objects {
		times.Created = retention.Latest(times.Created, o.Time())
		times.LastActivity = times.Created
	}
	times.Deleted = cmp.Or(times.Deleted, t.run.Now)
	return covering.Keepers(times, t.run.Now)
}

// erasedFiles is the stage that deletes people's files from storage, whatever commit or tag has them.
type erasedFiles struct{ *store }

func (s erasedFiles) Info() retention.StageInfo {
	info := personal.StageInfo(len(s.config.Personal) > 0, "the file of every version of those people's objects, tagged or not")
	info.Name = erasedFilesStage
	for i := range info.Rules {
		info.Rules[i].Name = erasedFilesStage
	}
	return info
}

func (s erasedFiles) eachItem(ctx context.Context, run retention.Run, r *repository, visit func(retention.Item, *namespace) error) error {
	return s.eachPersonalFile(ctx, run, r, run.Erasing, func(file personalFile, ns *namespace) error {
		item, selected := personal.Decide(run, file.Hit, retention.Item{ID: retention.ID(file.key), Time: file.Times.Created, Bytes: file.Bytes})
		if !selected {
			return nil
		}
		return visit(item, ns)
	})
}

func (s erasedFiles) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scanPersonal(func(r *repository) error { return s.scanIn(ctx, run, r, emit) })
}

func (s erasedFiles) scanIn(ctx context.Context, run retention.Run, r *repository, emit retention.Emit) error {
	batcher := storekit.Batcher{Batch: retention.Batch{Rule: erasedFilesStage, Scope: r.Name}, Size: batchSize, Emit: emit}
	err := batcher.Finish(s.eachItem(ctx, run, r, func(item retention.Item, ns *namespace) error {
		if batcher.Batch.Data == nil {
			batcher.Batch.Data = storekit.Encode(location{Repository: r.Name, Created: r.Created, Namespace: r.Namespace, DumpFile: ns.dumpFile})
		}
		return batcher.Add(item)
	}))
	return r.endScan(run, erasedFilesStage, err)
}

// inNamespace opens a batch's storage, and makes sure afterwards that it is the repository's.
func (s erasedFiles) inNamespace(ctx context.Context, batch retention.Batch, work func(*namespace) error) error {
	_, at, err := s.locate(batch)
	if err != nil {
		return err
	}
	ns, err := s.config.Storage.open(ctx, at.Namespace)
	if err != nil {
		return err
	}
	ns.dumpFile = at.DumpFile
	return errors.Join(work(ns), ns.requireDumpFile(ctx), ns.close())
}

func (s erasedFiles) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	left := batch
	err := s.inNamespace(ctx, batch, func(ns *namespace) (err error) {
		left, err = ns.files().LookAtVersions(ctx, batch)
		return err
	})
	return left, err
}

// Open traces each repository once more, when its first batch comes.
func (s erasedFiles) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	decided := map[*repository]map[retention.ID]retention.Item{}
	check := func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
		r, at, err := s.locateToChange(batch)
		if err != nil || r == nil || r.Namespace != at.Namespace {
			return batch.With(nil), err
		}
		items, err := storekit.Cached(decided, r, func() (map[retention.ID]retention.Item, error) {
			items := map[retention.ID]retention.Item{}
			return items, s.eachItem(ctx, run, r, func(item retention.Item, _ *namespace) error {
				items[item.ID] = item
				return nil
			})
		})
		batch = batch.Keep(func(planned retention.Item) bool { return items[planned.ID].ID != "" })
		return batch.With(storekit.Map(batch.Items, func(planned retention.Item) retention.Item { return items[planned.ID] })), err
	}
	act := func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
		return batch, s.inNamespace(ctx, batch, func(ns *namespace) error { return ns.files().Erase(ctx, batch) })
	}
	return retention.Applier{Check: check, Act: act}, nil
}
