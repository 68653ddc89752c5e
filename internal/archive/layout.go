package archive

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"iter"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

// A segment is STORE/RULE/DAY/TIME-RANDOM with these endings.
const (
	plainEnding     = ".jsonl.zst"
	encryptedEnding = ".jsonl.zst.age"
	manifestEnding  = ".manifest.json"

	nameTimeLayout = "20060102T150405.000000Z"
)

// ownFile matches what keeptil writes and nothing else, so that no other file in the folder is ever deleted.
// A .partial file is what a killed run leaves in a directory.
var ownFile = regexp.MustCompile(`^(([^/]+)/[^/]+/(\d{4}-\d\d-\d\d)/(?:(\d{8}T\d{6}\.\d{6}Z)-[a-z2-7]{8}|\.partial-\d+))` +
	`(\.jsonl\.zst|\.jsonl\.zst\.age|\.manifest\.json|)$`)

// newSegment returns a name that is new, and that sorts after those made before it.
func (a *Archive) newSegment(origin Origin, now time.Time) (string, time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now = now.UTC().Truncate(time.Microsecond)
	if !now.After(a.last) {
		now = a.last.Add(time.Microsecond)
	}
	a.last = now
	return segmentName(origin, now), now
}

func segmentName(origin Origin, archivedAt time.Time) string {
	name := archivedAt.Format(nameTimeLayout) + "-" + strings.ToLower(rand.Text()[:8])
	return strings.Join([]string{origin.Store, origin.Rule, archivedAt.Format(time.DateOnly), name}, "/")
}

// HoldCopiesOf is the line under which the held items of a rule are copied. The rule may be empty.
func HoldCopiesOf(rule string) string {
	if rule == "" {
		return retention.NoRuleCopies
	}
	return rule + "." + retention.NoRuleCopies
}

// IsHoldCopy reports whether a segment has copies that holds made. It stays for as long as they do, whatever the archive's keep.
func IsHoldCopy(segment string) bool {
	return strings.HasSuffix(RuleOf(segment), retention.NoRuleCopies)
}

// FolderOf is the folder that has all the segments of a segment's store and rule.
func FolderOf(segment string) string { return path.Dir(path.Dir(segment)) + "/" }

// RuleOf returns the rule that wrote a segment, which its name tells even when its manifest is gone.
func RuleOf(segment string) string {
	_, inStore, _ := strings.Cut(segment, "/")
	rule, _, _ := strings.Cut(inStore, "/")
	return rule
}

// Entry is a segment as a listing shows it.
type Entry struct {
	Segment string
	// Store is the name that its store had.
	Store      string
	ArchivedAt time.Time
	// Bytes is the size of all its files.
	Bytes int64
	// File is the path of its records; empty if they are missing.
	File        string
	HasManifest bool
}

func parseEntry(file string) (Entry, bool) {
	parts := ownFile.FindStringSubmatch(file)
	if parts == nil {
		return Entry{}, false
	}
	entry := Entry{Segment: parts[1], Store: parts[2]}
	day := parts[3]
	written := parts[4]
	ending := parts[5]
	entry.HasManifest = ending == manifestEnding
	if !entry.HasManifest {
		entry.File = file
	}
	var err error
	if written == "" {
		entry.ArchivedAt, err = time.Parse(time.DateOnly, day)
		entry.ArchivedAt = entry.ArchivedAt.Add(retention.Day)
	} else {
		entry.ArchivedAt, err = time.Parse(nameTimeLayout, written)
	}
	return entry, err == nil && (written == "") == (ending == "")
}

func (e *Entry) merge(other Entry) {
	e.Bytes += other.Bytes
	e.HasManifest = e.HasManifest || other.HasManifest
	if other.File != "" {
		e.File = other.File
	}
}

// List yields every segment, by store, rule and time. A folder that does not exist yet has none.
func (a *Archive) List(ctx context.Context) iter.Seq2[Entry, error] { return a.ListFolder(ctx, "") }

// ListFolder is List for the segments under a path that ends in /.
func (a *Archive) ListFolder(ctx context.Context, folder string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		var pending Entry
		for object, err := range a.Bucket.List(ctx, a.key(folder)) {
			if a.Place.IsLocal() && errors.Is(err, fs.ErrNotExist) {
				break
			}
			if err != nil {
				yield(Entry{}, a.failed(err))
				return
			}
			entry, own := parseEntry(strings.TrimPrefix(object.Key, a.Place.Key))
			entry.Bytes = object.Size
			switch {
			case !own:
			case entry.Segment == pending.Segment:
				pending.merge(entry)
			case pending.Segment != "" && !yield(pending, nil):
				return
			default:
				pending = entry
			}
		}
		if pending.Segment != "" {
			yield(pending, nil)
		}
	}
}

// keysOf returns the keys that the segments' files can have. A name that is no segment's has none.
func (a *Archive) keysOf(segments []string, endings ...string) []string {
	var keys []string
	for _, segment := range segments {
		for _, ending := range endings {
			if entry, own := parseEntry(segment + ending); own && entry.Segment == segment && !strings.Contains("/"+segment, "/../") {
				keys = append(keys, a.key(segment+ending))
			}
		}
	}
	return keys
}

// listedFrom is the number of segments from which a listing is cheaper than four requests for each.
const listedFrom = 100

// Find returns those of the segments of which any file exists.
func (a *Archive) Find(ctx context.Context, segments []string) (map[string]Entry, error) {
	keys := a.keysOf(segments, "", plainEnding, encryptedEnding, manifestEnding)
	var objects map[string]blob.Object
	var err error
	if len(segments) < listedFrom {
		objects, err = blob.StatAll(ctx, a.Bucket, keys)
	} else {
		objects, err = a.Bucket.Current(ctx, keys)
	}
	found := map[string]Entry{}
	for key, object := range objects {
		entry, _ := parseEntry(strings.TrimPrefix(key, a.Place.Key))
		entry.Bytes = object.Size
		entry.merge(found[entry.Segment])
		found[entry.Segment] = entry
	}
	return found, a.failed(err)
}

// Delete removes segments. The manifests go last, since they say whose the records are.
func (a *Archive) Delete(ctx context.Context, segments []string) error {
	if err := a.Bucket.Delete(ctx, a.keysOf(segments, "", plainEnding, encryptedEnding)); err != nil {
		return a.failed(err)
	}
	return a.failed(a.Bucket.Delete(ctx, a.keysOf(segments, manifestEnding)))
}

// HalfWritten names what a killed run has left of a segment in a directory, so that Delete can take it.
func (a *Archive) HalfWritten(ctx context.Context, segment string) (names []string, err error) {
	if !a.Place.IsLocal() {
		return nil, nil
	}
	keys := a.keysOf([]string{segment}, plainEnding, encryptedEnding, manifestEnding)
	for entry, err := range a.ListFolder(ctx, path.Dir(segment)+"/") {
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(path.Base(entry.Segment), blob.PartialName(key)) }) {
			names = append(names, entry.Segment)
		}
	}
	return names, nil
}
