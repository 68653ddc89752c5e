package lakefs

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// gcStage names the stage and its one rule.
const gcStage = "gc"

// gc is the stage that deletes files from storage.
type gc struct{ *store }

func (s gc) Info() retention.StageInfo {
	info := retention.StageInfo{Name: gcStage}
	if rule := s.config.GC; rule != nil {
		info.Rules = []retention.Rule{{Name: gcStage, Action: retention.Delete, Summary: rule.summary(), Limits: rule.Limits}}
	}
	return info
}

func (s gc) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return s.scanMarks(ctx, run, func(m *mark, emit retention.Emit) error {
		// Storage is listed first, so that every file in the list was there to be named when the mark was made.
		var files spill.Set
		defer files.Close()
		nested, err := s.nestedIn(m.repository, m.namespace)
		if err == nil {
			nested, err = m.namespace.list(ctx, &files, nested)
		}
		if err == nil {
			err = m.buildFor(ctx, &files)
		}
		if err != nil {
			return err
		}
		m.advise(ctx, nested)
		return m.sift(&files, nested, emit)
	})
}

// scanMarks gives work an empty mark for each repository that gc covers.
func (s *store) scanMarks(ctx context.Context, run retention.Run, work func(*mark, retention.Emit) error) iter.Seq2[retention.Batch, error] {
	return s.scanEach(run, gcStage, func(r *repository, emit retention.Emit) error {
		if !s.config.GC.covers(r.Name) {
			return nil
		}
		m, err := s.newMark(ctx, run, r)
		if err != nil {
			return err
		}
		defer m.close()
		return work(m, emit)
	})
}

func (s *store) newMark(ctx context.Context, run retention.Run, r *repository) (*mark, error) {
	if r.periods.negative() {
		return nil, repositoryErrorf("its GC rules have a negative number of days (%s)", describeRules(r.periods.own))
	}
	ns, err := s.config.Storage.open(ctx, r.Namespace)
	if err != nil {
		return nil, err
	}
	holds := slices.DeleteFunc(slices.Clone(run.Holds), func(hold retention.Hold) bool { return !r.concerns(hold) })
	minimums := r.minimums(run)
	return &mark{
		repository: r, namespace: ns, run: run, holds: holds, minimums: minimums, reasons: reasonsOf(minimums), references: s.references,
		claims: spill.Set{Combine: combineClaims}, pins: map[string]pin{}, listed: map[string]bool{}, read: map[string]reach{},
	}, nil
}

// nests are the folders under data/ that are other repositories' namespaces.
type nests []string

func (n nests) contain(key []byte) bool {
	return slices.ContainsFunc(n, func(folder string) bool { return bytes.HasPrefix(key, []byte(folder)) })
}

func (s *store) nestedIn(r *repository, ns *namespace) (nests, error) {
	var nested nests
	for _, other := range s.all {
		place, err := s.config.Storage.locate(other.Namespace)
		if other == r || err != nil || !ns.place.Contains(place) {
			continue // one that cannot be located is in another kind of storage
		}
		switch folder := strings.TrimPrefix(place.Key, ns.place.Key); {
		case folder == "":
			return nil, sharedNamespaceError(other.Name)
		case strings.HasPrefix(folder, dataFolder):
			nested = append(nested, folder)
		}
	}
	return nested, nil
}

// list adds the files under data/ to a set, with their sizes and times. It also finds
// the namespaces of repositories that this server, or this key, does not know.
func (n *namespace) list(ctx context.Context, files *spill.Set, nested nests) (nests, error) {
	for object, err := range n.bucket.List(ctx, n.place.Key+dataFolder) {
		if errors.Is(err, fs.ErrNotExist) {
			break // nothing was uploaded yet, or the place is wrong, which the mark will show
		} else if err != nil {
			return nil, repositoryErrorf("list the storage: %w", err)
		}
		key := strings.TrimPrefix(object.Key, n.place.Key)
		folder, _, isMeta := strings.Cut(key, "/"+metaFolder)
		if !isMeta {
			folder, isMeta = strings.CutSuffix(key, "/dummy") // where earlier releases marked a namespace
		}
		if isMeta && !nested.contain([]byte(key)) {
			nested = append(nested, folder+"/")
		}
		var modified int64
		if !object.Modified.IsZero() {
			modified = object.Modified.UnixMicro()
		}
		if err := files.Add([]byte(key), spill.Value{object.Size, modified}); err != nil {
			return nil, err
		}
	}
	return nested, nil
}

func listedFile(record spill.Record) blob.Object {
	file := blob.Object{Key: string(record.Key), Size: record.Value[0]}
	if record.Value[1] > 0 {
		file.Modified = time.UnixMicro(record.Value[1]).UTC()
	}
	return file
}

// sift compares the listing with the mark.
func (m *mark) sift(files *spill.Set, nested nests, emit retention.Emit) error {
	at := m.site("")
	at.Namespace, at.Witness = m.Namespace, m.namespace.witness
	batcher := storekit.Batcher{
		Batch: retention.Batch{Rule: gcStage, Scope: m.Name, Data: encode(at), Facts: map[string]string{"repository": m.Name}},
		Size:  batchSize, Emit: emit,
	}
	outlook, claims := newForecast(m), m.claims.Cursor()
	for record, err := range files.All() {
		if err != nil {
			return err
		} else if nested.contain(record.Key) {
			continue
		}
		value, _, err := claims.Get(record.Key)
		if err != nil {
			return err
		}
		batcher.Batch.Covered++
		c, file := unpack(value), listedFile(record)
		item, selected := m.decide(file, c)
		if outlook.count(file, c, item, selected); selected {
			if err := batcher.Add(item); err != nil {
				return err
			}
		}
	}
	outlook.report()
	return batcher.Flush()
}

// decide returns the item for a file, and whether it is both unused and past its grace.
func (m *mark) decide(file blob.Object, c claim) (item retention.Item, selected bool) {
	if c.is(live) {
		return item, false
	}
	item = retention.Item{ID: retention.ID(file.Key), Time: file.Modified, Bytes: new(file.Size)}
	switch {
	case c.hold > 0:
		item = item.Hold(m.holds[c.hold-1].Name)
	case c.is(referenced):
		item = item.Block("another repository has it by its full address")
	case c.minimum > 0:
		item = item.Block(m.reasons[c.minimum-1])
	case foreignName([]byte(file.Key)):
		item = item.Block("lakeFS did not name this file, so it may be an import's or someone else's")
	case file.Modified.IsZero():
		item = item.Block("the storage gives no time for it")
	case len(m.holds) > 0 && !c.is(committed):
		item = item.Block("it was never committed, so it cannot be told from what hold " + m.holds[0].Name + " covers")
	case !c.is(committed) && m.periods.policy.graceIsShort() && m.run.Now.Sub(file.Modified) < linkWindow:
		item = item.Block("it may be an upload in progress, which lakeFS gives 24 hours")
	}
	return item, !file.Modified.After(m.periods.policy.grace().Before(m.run.Now))
}

// Look asks the storage, since lakeFS goes on listing an object whose file is gone.
func (s gc) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	_, at, err := s.locate(batch)
	if err != nil {
		return batch, err
	}
	ns, err := s.config.Storage.open(ctx, at.Namespace)
	if err != nil {
		return batch, err
	}
	defer ns.bucket.Close()
	found, err := ns.stat(ctx, batch)
	if ns.witness = at.Witness; err == nil {
		err = ns.requireWitness(ctx) // or an unmounted disk would pass for an empty one
	}
	return batch.Keep(func(item retention.Item) bool { return found[item.ID].Key != "" }), err
}

func (n *namespace) keys(batch retention.Batch) []string {
	keys := make([]string, len(batch.Items))
	for i, item := range batch.Items {
		keys[i] = n.place.Key + string(item.ID)
	}
	return keys
}

// stat returns the batch's files that exist.
func (n *namespace) stat(ctx context.Context, batch retention.Batch) (map[retention.ID]blob.Object, error) {
	objects, err := blob.StatAll(ctx, n.bucket, n.keys(batch))
	found := make(map[retention.ID]blob.Object, len(objects))
	for key, object := range objects {
		object.Key = strings.TrimPrefix(key, n.place.Key)
		found[retention.ID(object.Key)] = object
	}
	return found, err
}
