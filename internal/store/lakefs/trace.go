package lakefs

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/maphash"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// pathFilter picks paths, all of which start with its prefix. The zero filter picks every path.
type pathFilter struct {
	prefix string
	match  func(path string) bool
}

func (f pathFilter) picks(path string) bool { return f.match == nil || f.match(path) }

// fileSource says how a tracer learns which files are in storage.
type fileSource int

const (
	fromListing fileSource = iota
	// fromStats looks up each file by itself, which suits the few versions of one path.
	fromStats
	// fromServer needs no way into the storage. It sees only what a ref leads to, and takes all of that to be there.
	fromServer
)

// tracer finds every version that some paths ever had, and its usage. It changes nothing.
type tracer struct {
	*mark
	config   *Config
	paths    pathFilter
	source   fileSource
	statuses map[string]branchStatus

	listing    *listing
	listed     *spill.Cursor
	versioning sweep.Versioning
	// old are the files of which only old versions are left. They are in the listing too. oldErr says why they are not known.
	old     map[string]sweep.Old
	oldErr  error
	ledger  *sweep.Ledger
	dirty   map[string]bool
	classes map[string]*branchClass
	usages  []usage
	// heldNames are those of the held branches and tags, and heldKeys their indexes.
	heldNames retention.Names
	heldKeys  map[retention.Name]int
	// A key of entries is a file's key, a zero byte, an index into usages and a path, so that they sort by file.
	// The value is the mtime and the size. traced has the files' keys alone.
	entries, traced spill.Set
}

// trace is one file, with all the entries that name it.
type trace struct {
	usage
	// key starts with outside for a file that is not under the namespace's data/.
	key string
	// objects is nearly always one, and nil for a file that nothing names.
	objects []api.Object
	// tenures has one for each of the objects: a file can be current under one path, and long replaced under another.
	tenures []tenure
}

// outside cannot be the start of a key under data/.
const outside = "outside/"

func (t trace) isOutside() bool { return strings.HasPrefix(t.key, outside) }

// object is the oldest of the file's entries.
func (t trace) object() api.Object { return t.objects[0] }

// read goes in gc's order, for the same reasons: the storage, then what is staged, then the commits.
func (t *tracer) read(ctx context.Context, s *store, run retention.Run, r *repository) (err error) {
	t.dirty = map[string]bool{}
	t.classes = map[string]*branchClass{}
	t.heldKeys = map[retention.Name]int{}
	t.listing = &listing{}
	if t.source == fromServer {
		t.mark = s.markIn(run, r, &namespace{server: &r.Repository})
	} else if err := t.openStorage(ctx, s, run, r); err != nil {
		return err
	}
	err = r.eachBranch(ctx, func(branch string) (err error) {
		t.dirty[branch], err = r.eachStaged(ctx, branch, t.adderOn(branch))
		return err
	})
	if err == nil {
		err = t.readHistory(ctx)
	}
	if err == nil {
		err = t.readCommitted(ctx)
	}
	if err == nil {
		err = t.readHiddenUploads(ctx)
	}
	t.listed = t.listing.files.Cursor()
	return err
}

func (t *tracer) openStorage(ctx context.Context, s *store, run retention.Run, r *repository) (err error) {
	t.mark, err = s.newMark(ctx, run, r)
	if err != nil {
		return err
	}
	t.versioning = t.namespace.versioning(ctx)
	t.listing, err = s.newListing(r, t.namespace)
	if err == nil && t.source == fromListing {
		err = t.listing.addFolder(ctx, dataFolder)
	}
	if err == nil {
		t.readOldVersions(ctx)
	}
	return err
}

// adderOn returns a function that takes in the objects that a branch has now.
func (t *tracer) adderOn(branch string) func(api.Object) error {
	index := len(t.usages)
	t.usages = append(t.usages, t.onBranch(branch))
	return func(o api.Object) error {
		return t.add(index, ranges.Entry{Path: []byte(o.Path), Address: []byte(o.Address), Mtime: o.Mtime, Size: o.Size})
	}
}

func (t *tracer) readCommitted(ctx context.Context) error {
	commits, err := t.commitUsages(ctx)
	if err != nil {
		return err
	}
	metaRanges := map[string]usage{}
	for c, u := range commits {
		metaRanges[c.MetaRange] = metaRanges[c.MetaRange].and(u)
	}
	indexes := map[ranges.Range]int{}
	err = t.namespace.eachRange(ctx, maps.Keys(metaRanges), func(metaRange string, r ranges.Range) {
		if _, known := indexes[r]; !known {
			indexes[r] = len(t.usages)
			t.usages = append(t.usages, usage{})
		}
		t.usages[indexes[r]] = t.usages[indexes[r]].and(metaRanges[metaRange])
	})
	if err != nil {
		return err
	}
	return t.namespace.eachEntry(ctx, maps.Keys(indexes), func(r ranges.Range, e ranges.Entry) error { return t.add(indexes[r], e) })
}

// readHiddenUploads finds what no diff shows: a staged upload with the same content as the committed object.
// That takes a listing of every branch, so it is done only where some file may still lack its entry.
func (t *tracer) readHiddenUploads(ctx context.Context) error {
	// A table of hashes bounds the memory. A false hit only adds an entry that is known already.
	untraced, seed := make([]bool, 1<<20), maphash.MakeSeed()
	slot := func(key string) *bool {
		return &untraced[maphash.String(seed, key[strings.LastIndexByte(key, '/')+1:])%uint64(len(untraced))]
	}
	needed := t.source != fromListing
	err := t.eachUntraced(func(file blob.Object) {
		needed = true
		*slot(file.Key) = true
	})
	if err != nil || !needed {
		return err
	}
	return t.eachBranch(ctx, func(branch string) error {
		add := t.adderOn(branch)
		return storekit.Each(t.Objects(ctx, branch, t.paths.prefix), func(o api.Object) error {
			if isWorkBranch(branch) || t.source == fromListing && !*slot(o.Address) {
				return nil
			}
			return add(o)
		})
	})
}

// add takes in an entry that has the usage at the given index.
func (t *tracer) add(index int, e ranges.Entry) error {
	if !t.paths.picks(string(e.Path)) {
		return nil
	}
	inside := false
	record := func(key []byte) error {
		inside = true
		whole := binary.BigEndian.AppendUint32(append(bytes.Clone(key), 0), uint32(index))
		return errors.Join(t.traced.Add(key, spill.Value{}), t.entries.Add(append(whole, e.Path...), spill.Value{e.Mtime, e.Size}))
	}
	_, folder, _ := strings.Cut(strings.TrimRight(t.Namespace, "/"), string(schemeEnd))
	isImport := bytes.Contains(e.Address, schemeEnd) && !bytes.Contains(e.Address, []byte(folder+"/"+dataFolder))
	if isImport && t.source == fromServer { // with no listing to tell, one entry must not count as two files
		return record(append([]byte(outside), e.Address...))
	}
	if err := eachKey(e.Address, e.AddressType, record); err != nil || inside && !isImport {
		return err
	}
	return record(append([]byte(outside), e.Address...))
}

// eachTrace visits the files in the order of their keys, whether or not they are still in storage.
func (t *tracer) eachTrace(visit func(trace) error) error {
	var current trace
	err := storekit.Each(t.entries.All(), func(record spill.Record) error {
		key, rest, _ := bytes.Cut(record.Key, []byte{0})
		if len(rest) < 4 || int(binary.BigEndian.Uint32(rest)) >= len(t.usages) {
			return errors.New("an address has a zero byte in it")
		}
		if string(key) != current.key && current.key != "" {
			if err := visit(current); err != nil {
				return err
			}
			current = trace{}
		}
		current.key = string(key)
		used := t.usages[binary.BigEndian.Uint32(rest)]
		current.usage = current.and(used)
		current.addObject(api.Object{Path: string(rest[4:]), Mtime: record.Value[0], Size: record.Value[1]}, used.tenure)
		return nil
	})
	if err != nil || current.key == "" {
		return err
	}
	return visit(current)
}

// addObject keeps the oldest entry first.
func (t *trace) addObject(o api.Object, lasted tenure) {
	known := slices.Index(t.objects, o)
	if known >= 0 {
		t.tenures[known] = t.tenures[known].and(lasted)
		return
	}
	at := len(t.objects)
	if at > 0 && o.Mtime < t.objects[0].Mtime {
		at = 0
	}
	t.objects = slices.Insert(t.objects, at, o)
	t.tenures = slices.Insert(t.tenures, at, lasted)
}

// stat returns a traced file as storage has it, or fs.ErrNotExist. Files must come in the order of their keys.
func (t *tracer) stat(ctx context.Context, found trace) (file blob.Object, err error) {
	old, isOld := t.old[found.key]
	switch {
	case isOld:
		file = old.File()
	case found.isOutside() || t.source == fromServer:
		file.Size = found.object().Size
	case t.source == fromStats:
		file, err = t.namespace.bucket.Stat(ctx, t.namespace.place.Key+found.key)
	default:
		value, listed, err := t.listed.Get([]byte(found.key))
		if err == nil && !listed {
			err = fs.ErrNotExist
		}
		return listedFile(spill.Record{Key: []byte(found.key), Value: value}), err
	}
	file.Key = found.key
	return file, err
}

// eachUntraced visits the listed files that no entry so far names.
func (t *tracer) eachUntraced(visit func(blob.Object)) error {
	traced := t.traced.Cursor()
	return t.listing.each(func(record spill.Record) error {
		_, found, err := traced.Get(record.Key)
		if err == nil && !found {
			visit(listedFile(record))
		}
		return err
	})
}

func (t *tracer) close() error {
	return errors.Join(t.entries.Close(), t.traced.Close(), t.listing.close(), t.mark.close())
}
