package lakefs

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"maps"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// tracer finds every version that some paths ever had, and its use. It changes nothing.
type tracer struct {
	*mark
	config *Config
	// chosen picks the branches that the inquiry is about, and wanted its paths.
	chosen, wanted func(string) bool

	now   refs
	dirty map[string]bool
	stays map[string]stay
	uses  []use
	// entries has a file's key, a zero byte, an index into uses and a path, so that they sort by file. The value is the mtime.
	entries spill.Set
}

// trace is one file, with all the entries that name it.
type trace struct {
	use
	// key starts with outside for a file that is not under the namespace's data/.
	key string
	// paths is nearly always one. Of the times, mtime is the earliest.
	paths []string
	mtime int64
}

// outside sorts after dataFolder.
const outside = "outside/"

func (t trace) isOutside() bool { return strings.HasPrefix(t.key, outside) }

// object is the entry under the first path.
func (t trace) object() api.Object { return api.Object{Path: t.paths[0], Mtime: t.mtime} }

// withTracer reads what is staged before the commits, as the mark does. first runs before both.
func (s *store) withTracer(ctx context.Context, run retention.Run, r *repository, t *tracer, first, then func() error) (err error) {
	if t.mark, err = s.newMark(ctx, run, r); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.entries.Close(), t.close()) }()
	t.config, t.dirty = s.config, map[string]bool{}
	if err := first(); err != nil {
		return err
	}
	heads, err := r.Branches(ctx)
	if err != nil {
		return err
	}
	for _, head := range heads {
		if err := t.readStaged(ctx, head.Name); err != nil && !r.Vanished(ctx, head.Name, err) {
			return err
		}
	}
	if err := t.readHistory(ctx); err != nil {
		return err
	}
	if t.now, err = r.refs(ctx); err != nil {
		return err
	}
	if t.stays, err = s.stays(ctx, run, r, t.now.branches); err != nil {
		return err
	}
	if err := t.readCommitted(ctx); err != nil {
		return err
	}
	return then()
}

func (t *tracer) readStaged(ctx context.Context, branch string) (err error) {
	index := len(t.uses)
	t.uses = append(t.uses, t.onBranch(branch))
	t.dirty[branch], err = t.eachStaged(ctx, branch, t.wanted, func(o api.Object) error {
		return t.add(index, ranges.Entry{Path: []byte(o.Path), Address: []byte(o.Address), Mtime: o.Mtime})
	})
	return err
}

// eachStaged visits the wanted objects that are staged on a branch, and reports whether it has any staged change.
func (r *repository) eachStaged(ctx context.Context, branch string, wanted func(path string) bool, visit func(api.Object) error) (dirty bool, err error) {
	cursor := r.Cursor(branch)
	for change, err := range r.Staged(ctx, branch) {
		if err != nil {
			return dirty, err
		}
		dirty = true
		if change.Type == api.Removed || !wanted(change.Path) {
			continue
		}
		o, err := cursor.At(ctx, change.Path)
		if err == nil && o.Path != "" {
			err = visit(o)
		}
		if err != nil {
			return dirty, err
		}
	}
	return dirty, nil
}

func (t *tracer) readCommitted(ctx context.Context) error {
	commits, err := t.commitUses(ctx)
	if err != nil {
		return err
	}
	metaRanges, indexes := map[string]use{}, map[ranges.Range]int{}
	for c, u := range commits {
		metaRanges[c.MetaRange] = metaRanges[c.MetaRange].and(u)
	}
	err = t.namespace.eachRange(ctx, maps.Keys(metaRanges), func(metaRange string, r ranges.Range) {
		if _, known := indexes[r]; !known {
			indexes[r], t.uses = len(t.uses), append(t.uses, use{})
		}
		t.uses[indexes[r]] = t.uses[indexes[r]].and(metaRanges[metaRange])
	})
	if err != nil {
		return err
	}
	return t.namespace.eachEntry(ctx, maps.Keys(indexes), func(r ranges.Range, e ranges.Entry) error {
		if !t.wanted(string(e.Path)) {
			return nil
		}
		return t.add(indexes[r], e)
	})
}

func (t *tracer) add(index int, e ranges.Entry) error {
	inside := false
	record := func(key []byte) error {
		inside = true
		whole := binary.BigEndian.AppendUint32(append(bytes.Clone(key), 0), uint32(index))
		return t.entries.Add(append(whole, e.Path...), spill.Value{e.Mtime})
	}
	if err := eachKey(e.Address, e.AddressType, record); err != nil {
		return err
	}
	_, folder, _ := strings.Cut(strings.TrimRight(t.Namespace, "/"), string(schemeEnd))
	if !inside || bytes.Contains(e.Address, schemeEnd) && !bytes.Contains(e.Address, []byte(folder+"/"+dataFolder)) {
		return record(append([]byte(outside), e.Address...))
	}
	return nil
}

// traces yields the files in the order of their keys, whether or not they are still in storage.
func (t *tracer) traces() iter.Seq2[trace, error] {
	return func(yield func(trace, error) bool) {
		var current trace
		for record, err := range t.entries.All() {
			key, rest, _ := bytes.Cut(record.Key, []byte{0})
			if err == nil && (len(rest) < 4 || int(binary.BigEndian.Uint32(rest)) >= len(t.uses)) {
				err = errors.New("an address has a zero byte in it")
			}
			if err != nil {
				yield(trace{}, err)
				return
			}
			if string(key) != current.key {
				if current.key != "" && !yield(current, nil) {
					return
				}
				current = trace{key: string(key), mtime: record.Value[0]}
			}
			current.use, current.mtime = current.and(t.uses[binary.BigEndian.Uint32(rest)]), min(current.mtime, record.Value[0])
			current.paths = union(current.paths, []string{string(rest[4:])})
		}
		if current.key != "" {
			yield(current, nil)
		}
	}
}
