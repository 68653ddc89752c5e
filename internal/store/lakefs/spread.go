package lakefs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// lakeFS starts a new folder under data/ every hour and every 50,000 files. A part has as many as
// give wantedParts, and at most maxFolders.
const (
	wantedParts = 16
	maxFolders  = 20
)

// portion is the Data of a part: a repository, or some folders of its storage with its published mark.
type portion struct {
	site
	Folders []retention.ID `json:"folders,omitempty"`
	Nested  []retention.ID `json:"nested,omitempty"`
	LiveSet string         `json:"live_set,omitempty"`
}

func convert[To, From ~string](from []From) (to []To) {
	for _, text := range from {
		to = append(to, To(text))
	}
	return to
}

// Split gives each repository a part. Its gc stage then makes the mark, and hands the storage's folders on.
func (s *store) Split(context.Context, retention.Run) (parts []retention.Part, err error) {
	for _, r := range s.selected {
		parts = append(parts, retention.Part{
			Name: r.Name, Stages: []string{objects{s}.Info().Name, branchesStage, gcStage}, Data: encode(portion{site: r.site("")}),
		})
	}
	return parts, nil
}

func (s *store) ScanPart(ctx context.Context, run retention.Run, stage string, part retention.Part, worker retention.Worker) iter.Seq2[retention.Batch, error] {
	var own portion
	r, _, err := s.locate(retention.Batch{Data: part.Data})
	if err = errors.Join(err, json.Unmarshal(part.Data, &own)); err != nil || r == nil {
		return retention.Walking(func(retention.Emit) error { return err })
	}
	if s.selected = []*repository{r}; stage == branchesStage {
		return branches{s}.Scan(ctx, run)
	} else if stage != gcStage {
		return objects{s}.Scan(ctx, run)
	}
	// No part sees enough of the storage for these figures.
	note := run.Note
	run.Note = func(n retention.Note) {
		if n.Topic != "forecast" && n.Topic != "pins" {
			note(n)
		}
	}
	return s.scanMarks(ctx, run, func(m *mark, emit retention.Emit) error {
		if own.LiveSet == "" {
			return s.markAndDelegate(ctx, m, worker, emit)
		}
		return m.siftFolders(ctx, own, worker, emit)
	})
}

// listing is a bucket with another answer to List.
type listing struct {
	blob.Bucket
	objects iter.Seq2[blob.Object, error]
}

func (l listing) List(context.Context, string) iter.Seq2[blob.Object, error] { return l.objects }

// listOnly is list for some of the storage.
func (n namespace) listOnly(ctx context.Context, objects iter.Seq2[blob.Object, error], files *spill.Set, nested nests) (nests, error) {
	n.bucket = listing{n.bucket, objects}
	return n.list(ctx, files, nested)
}

// markAndDelegate itself sifts only the files that lie directly in data/.
//
// The folders are listed after the mark. A file that comes between the two is younger than the run's instant, so its grace keeps it.
func (s *store) markAndDelegate(ctx context.Context, m *mark, worker retention.Worker, emit retention.Emit) error {
	var loose spill.Set
	defer loose.Close()
	var folders []string
	data := m.namespace.place.Key + dataFolder
	level := retention.Walking(func(found func(blob.Object) error) error {
		return blob.Level(ctx, m.namespace.bucket, data, func(object blob.Object) error {
			// data/_lakefs/ goes to list, which then knows all of data/ for another repository's namespace.
			if !strings.HasSuffix(object.Key, "/") || object.Key == data+metaFolder {
				return found(object)
			}
			folders = append(folders, strings.TrimPrefix(object.Key, m.namespace.place.Key))
			return nil
		})
	})
	nested, err := s.nestedIn(m.repository, m.namespace)
	if err == nil {
		nested, err = m.namespace.listOnly(ctx, level, &loose, nested)
	}
	if err == nil {
		err = m.build(ctx)
	}
	if err != nil {
		return err
	}
	m.advise(ctx, nested)
	if err := m.sift(&loose, nested, emit); err != nil || len(folders) == 0 {
		return err
	}
	ref, err := m.publish(ctx, worker, false)
	if err != nil {
		return err
	}
	slices.Sort(folders)
	for some := range slices.Chunk(folders, min(len(folders)/wantedParts+1, maxFolders)) {
		worker.Delegate(retention.Part{Name: m.Name + "/" + some[0], Stages: []string{gcStage}, Data: encode(portion{
			site: m.site(""), Folders: convert[retention.ID](some), Nested: convert[retention.ID](nested), LiveSet: ref,
		})})
	}
	return nil
}

func (m *mark) siftFolders(ctx context.Context, own portion, scratch retention.Scratch, emit retention.Emit) error {
	set, err := getJSON[liveSet](ctx, scratch, own.LiveSet)
	if err != nil {
		return err
	}
	b, err := m.borrow(ctx, scratch, set)
	if err != nil {
		return err
	}
	inFolders := func(yield func(blob.Object, error) bool) {
		for _, folder := range own.Folders {
			for object, err := range m.namespace.bucket.List(ctx, m.namespace.place.Key+string(folder)) {
				if !errors.Is(err, fs.ErrNotExist) && !yield(object, err) {
					return
				}
			}
		}
	}
	var files spill.Set
	defer files.Close()
	nested, err := m.namespace.listOnly(ctx, inFolders, &files, convert[string](own.Nested))
	if err != nil {
		return err
	}
	for _, folder := range nested[len(own.Nested):] {
		m.run.Infof("nested", "%s of %s is another repository's namespace, and is left alone", folder, m.Name)
	}
	for file, err := range files.All() {
		if err == nil {
			err = b.load(ctx, file.Key)
		}
		if err != nil {
			return err
		}
	}
	return m.sift(&files, nested, emit)
}

// Sharing leaves objects and branches to one worker: after a crash, Recover must find no other at work on a hidden branch.
func (*store) Sharing(stage string) retention.Sharing {
	if stage == gcStage {
		return retention.ByBatch
	}
	return retention.Unshared
}

// Prepare marks a repository afresh for its sweep. It returns no mark for one in which gc is stopped.
func (s *store) Prepare(ctx context.Context, run retention.Run, _, scope string, scratch retention.Scratch) (json.RawMessage, error) {
	i := slices.IndexFunc(s.all, func(r *repository) bool { return r.Name == scope })
	if i < 0 {
		return nil, nil
	}
	own := portion{site: s.all[i].site("")}
	m, err := s.newMark(ctx, run, s.all[i])
	defer m.close()
	if err == nil {
		err = m.build(ctx)
	}
	if err == nil {
		own.LiveSet, err = m.publish(ctx, scratch, true)
	}
	if _, alone := errors.AsType[repositoryError](err); alone {
		run.Failf("repository_failed", "gc is stopped for repository %s: %v", scope, err)
		err = nil
	}
	return encode(own), err
}

// sharedSweeper is a sweeper on a published mark. It still looks at the refs around each batch, and adds what they have come to reach.
type sharedSweeper struct {
	*sweeper
	borrowed *borrowed
}

func (s *store) OpenShare(ctx context.Context, run retention.Run, _ retention.Stage, prepared json.RawMessage, scratch retention.Scratch) (_ retention.Applier, err error) {
	own := &sweeper{store: s, run: run, stopped: map[*repository]bool{}}
	applier := retention.Applier{Check: own.Check, Act: own.Act, Close: own.Close}
	if len(prepared) == 0 {
		return applier, nil
	}
	var given portion
	r, _, err := s.locate(retention.Batch{Data: prepared})
	if err = errors.Join(err, json.Unmarshal(prepared, &given)); err != nil || r == nil {
		return applier, err
	}
	if own.stopped[r] = given.LiveSet == ""; own.stopped[r] {
		return applier, nil
	}
	set, err := getJSON[liveSet](ctx, scratch, given.LiveSet)
	if err != nil {
		return retention.Applier{}, fmt.Errorf("read the mark of %s: %w", r.Name, err)
	}
	concerning := slices.DeleteFunc(slices.Clone(run.Holds), func(hold retention.Hold) bool { return !r.concerns(hold) })
	sameHolds := slices.EqualFunc(set.Holds, concerning, func(a, b retention.Hold) bool { return a.ID == b.ID })
	if !sameHolds || !slices.Equal(set.Reasons, reasonsOf(r.minimums(run))) {
		return applier, nil // the mark knows nothing of a new hold or obligation, so the sweeper makes its own
	}
	if own.mark, err = s.newMark(ctx, run, r); err != nil {
		return retention.Applier{}, err
	}
	b, err := own.mark.borrow(ctx, scratch, set)
	if err == nil {
		own.nested, err = s.nestedIn(r, own.mark.namespace)
	}
	if err != nil {
		return retention.Applier{}, errors.Join(err, own.Close(ctx))
	}
	applier.Check = sharedSweeper{own, b}.Check
	return applier, nil
}

func (s sharedSweeper) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	for _, item := range batch.Items {
		if err := s.borrowed.load(ctx, []byte(item.ID)); err != nil {
			return batch, fmt.Errorf("read the mark of %s: %w", s.borrowed.Name, err)
		}
	}
	return s.sweeper.Check(ctx, batch)
}
