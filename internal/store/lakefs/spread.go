package lakefs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// lakeFS starts a new folder under data/ every hour and every 50,000 files. A part has as many as
// give wantedParts, and at most maxFolders.
const (
	wantedParts = 16
	maxFolders  = 20
)

// partData is the Data of a part: a repository, or some folders of its storage with its published mark.
type partData struct {
	location
	Folders []retention.ID `json:"folders,omitempty"`
	Nested  nestedFolders  `json:"nested,omitempty"`
	LiveSet string         `json:"live_set,omitempty"`
	// Watermarks are given to a repository's last part.
	Watermarks map[string]string `json:"watermarks,omitempty"`
}

// Split gives each repository a part. Its gc stage then makes the mark, and hands the storage's folders on.
func (s *store) Split(context.Context, retention.Run) (parts []retention.Part, err error) {
	personal, _ := s.personalRepositories() // with none the erasure is scanned whole, which reports the error
	for _, r := range personal {
		parts = append(parts, retention.Part{Name: r.Name, Stages: []string{erasedFilesStage, erasedPathsStage}, Data: storekit.Encode(partData{location: r.location("")})})
	}
	for _, r := range s.selected {
		parts = append(parts, retention.Part{
			Name: r.Name, Stages: []string{objectsStage, branchesStage, gcStage}, Data: storekit.Encode(partData{location: r.location("")}),
		})
	}
	return parts, nil
}

func (s *store) locatePart(data json.RawMessage) (r *repository, part partData, err error) {
	r, _, err = s.locate(retention.Batch{Data: data})
	return r, part, errors.Join(err, json.Unmarshal(data, &part))
}

func (s *store) ScanPart(ctx context.Context, run retention.Run, stage string, part retention.Part, worker retention.Worker, emit retention.Emit) error {
	r, own, err := s.locatePart(part.Data)
	if err != nil || r == nil {
		return err
	}
	switch stage {
	case erasedFilesStage:
		return erasedFiles{s}.scanIn(ctx, run, r, emit)
	case erasedPathsStage:
		return erasedPaths{s}.scanIn(ctx, run, r, emit)
	}
	s.selected = []*repository{r}
	switch stage {
	case objectsStage:
		return objects{s}.Scan(ctx, run, emit)
	case branchesStage:
		return branches{s}.Scan(ctx, run, emit)
	}
	// No part sees enough of the storage for these figures.
	note := run.Note
	run.Note = func(n retention.Note) {
		if !slices.Contains([]string{"forecast", "pins", "waiting"}, n.Topic) {
			note(n)
		}
	}
	return s.scanMarks(ctx, run, func(m *mark) error {
		if own.LiveSet == "" {
			return s.markAndDelegate(ctx, m, worker, emit)
		}
		return m.scanFolders(ctx, own, worker, emit)
	})
}

// markAndDelegate itself decides only on the files that lie directly in data/.
//
// The folders are listed after the mark. A file that comes between the two is younger than the run's instant, so its grace keeps it.
func (s *store) markAndDelegate(ctx context.Context, m *mark, worker retention.Worker, emit retention.Emit) error {
	loose, err := s.newListing(m.repository, m.namespace)
	if err != nil {
		return err
	}
	defer loose.close()
	var folders []retention.ID
	data := m.namespace.place.Key + dataFolder
	err = blob.Level(ctx, m.namespace.bucket, data, func(object blob.Object) error {
		// data/_lakefs/ goes to the listing, which then knows all of data/ for another repository's namespace.
		if !strings.HasSuffix(object.Key, "/") || object.Key == data+metaFolder {
			return loose.add(object)
		}
		folders = append(folders, retention.ID(strings.TrimPrefix(object.Key, m.namespace.place.Key)))
		return nil
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return repositoryErrorf("list the storage: %w", err)
	}
	if err := m.buildForParts(ctx); err != nil {
		return err
	}
	m.advise(ctx, loose.nested)
	if len(folders) == 0 {
		return m.selectFiles(ctx, loose, m.watermarks(), emit)
	}
	if err := m.selectFiles(ctx, loose, nil, emit); err != nil {
		return err
	}
	ref, err := m.publish(ctx, worker, false)
	if err != nil {
		return err
	}
	slices.Sort(folders)
	for some := range slices.Chunk(folders, min(len(folders)/wantedParts+1, maxFolders)) {
		part := partData{location: m.location(""), Folders: some, Nested: loose.nested, LiveSet: ref}
		if some[len(some)-1] == folders[len(folders)-1] {
			part.Watermarks = m.watermarks()
		}
		worker.Delegate(retention.Part{Name: m.Name + "/" + string(some[0]), Stages: []string{gcStage}, Data: storekit.Encode(part)})
	}
	return nil
}

func (m *mark) scanFolders(ctx context.Context, own partData, scratch retention.Scratch, emit retention.Emit) error {
	set, err := storekit.GetJSON[liveSet](ctx, scratch, own.LiveSet)
	if err != nil {
		return err
	}
	claims, err := m.borrow(ctx, scratch, set)
	if err != nil {
		return err
	}
	files := &listing{namespace: m.namespace, nested: own.Nested}
	defer files.close()
	for _, folder := range own.Folders {
		if err := files.addFolder(ctx, string(folder)); err != nil {
			return err
		}
	}
	m.noteNested(files.nested[len(own.Nested):])
	if err := files.each(func(file spill.Record) error { return claims.Load(ctx, file.Key) }); err != nil {
		return err
	}
	return m.selectFiles(ctx, files, own.Watermarks, emit)
}

// Sharing leaves objects and branches to one worker: after a crash, Recover must find no other at work on a hidden branch.
// That goes for erased paths too. Erased files stay together by repository, since each worker must trace all of it.
func (*store) Sharing(stage string) retention.Sharing {
	switch stage {
	case gcStage:
		return retention.ByBatch
	case erasedFilesStage:
		return retention.ByScope
	}
	return retention.Unshared
}

// Prepare marks a repository afresh for its sweep. It returns no mark for one in which gc is stopped.
func (s *store) Prepare(ctx context.Context, run retention.Run, stage, scope string, scratch retention.Scratch) (json.RawMessage, error) {
	r := storekit.First(s.all, func(r *repository) bool { return r.Name == scope })
	if r == nil || stage != gcStage {
		return nil, nil
	}
	own := partData{location: r.location("")}
	m, err := s.newMark(ctx, run, r)
	defer m.close()
	if err == nil {
		err = m.build(ctx)
	}
	if err == nil {
		own.LiveSet, err = m.publish(ctx, scratch, true)
	}
	return storekit.Encode(own), r.contain(run, gcStage, err)
}

// OpenShare opens a sweeper on a published mark. It still looks at the refs around each batch, and adds what they have come to reach.
func (s *store) OpenShare(ctx context.Context, run retention.Run, stage retention.Stage, prepared json.RawMessage, scratch retention.Scratch) (retention.Applier, error) {
	if stage.Info().Erases {
		return stage.Open(ctx, run)
	}
	own := &sweeper{store: s, run: run, stopped: map[*repository]bool{}}
	applier := retention.Applier{Check: own.Check, Act: own.Act, Close: own.Close}
	if len(prepared) == 0 {
		return applier, nil
	}
	r, given, err := s.locatePart(prepared)
	if err != nil || r == nil {
		return applier, err
	}
	if given.LiveSet == "" {
		own.stopped[r] = true
		return applier, nil
	}
	set, err := storekit.GetJSON[liveSet](ctx, scratch, given.LiveSet)
	if err != nil {
		return retention.Applier{}, fmt.Errorf("read the mark of %s: %w", r.Name, err)
	}
	sameHolds := slices.EqualFunc(set.Holds.All(), run.Holds.Where(r.concerns).All(), func(a, b retention.Hold) bool { return a.ID == b.ID })
	if !sameHolds || !slices.Equal(set.Reasons, reasonsOf(r.minimums(run))) {
		return applier, nil // the mark knows nothing of a new hold or obligation, so the sweeper makes its own
	}
	var claims *spill.Loader
	err = own.start(ctx, r)
	if err == nil {
		claims, err = own.mark.borrow(ctx, scratch, set)
	}
	if err != nil {
		return retention.Applier{}, errors.Join(err, own.Close(ctx))
	}
	applier.Check = func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
		for _, item := range batch.Items {
			if err := claims.Load(ctx, []byte(item.ID)); err != nil {
				return batch, fmt.Errorf("read the mark of %s: %w", r.Name, err)
			}
		}
		return own.Check(ctx, batch)
	}
	return applier, nil
}
