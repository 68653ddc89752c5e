package bucket

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// entry is one thing that is stored under a key: the current object, an old version, an unfinished upload, or a delete marker that hides nothing.
type entry struct {
	blob.Version
	isUpload bool
}

// entryData is what a plan's item has of an entry that it names by an id.
type entryData struct {
	Version   string    `json:"version,omitempty"`
	Written   time.Time `json:"written,omitzero"`
	IsUpload  bool      `json:"upload,omitempty"`
	IsCurrent bool      `json:"current,omitempty"`
}

func current(o blob.Object) entry { return entry{Version: blob.Version{Object: o, IsCurrent: true}} }

func (e entry) isObject() bool { return e.IsCurrent && !e.IsMarker }

// since is what the entry's age counts from. It is zero where storage does not tell.
func (e entry) since() time.Time {
	if e.IsCurrent || e.isUpload {
		return sweep.Written(e.Object)
	}
	return e.NoncurrentSince
}

// suffix follows the name in an item's ID, as in the URL of an S3 request.
func (e entry) suffix() string {
	switch {
	case e.ID == "":
		return ""
	case e.isUpload:
		return "?uploadId=" + e.ID
	}
	return "?versionId=" + e.ID
}

// namesOf has the time in which the entry was current, which is what a hold's period asks for.
func (s *store) namesOf(e entry) retention.Names {
	return retention.Names{{Text: s.nameOf(e.Key), Time: sweep.Written(e.Object), Until: cmp.Or(e.NoncurrentSince, retention.StillCurrent)}}
}

func (s *store) itemOf(e entry) retention.Item {
	item := retention.Item{ID: retention.ID(s.nameOf(e.Key) + e.suffix()), Version: e.Tag, Time: e.since()}
	if !e.isUpload { // its parts would take a request to add up
		item.Bytes = new(e.Size)
	}
	if e.ID != "" {
		item.Data = storekit.Encode(entryData{Version: e.ID, Written: e.Modified, IsUpload: e.isUpload, IsCurrent: e.IsCurrent})
	}
	return item
}

// entryOf undoes itemOf, as far as naming, deciding and deleting need.
func (s *store) entryOf(item retention.Item) entry {
	data := entryData{Written: item.Time, IsCurrent: true}
	if item.Data != nil {
		data = entryData{}
		_ = json.Unmarshal(item.Data, &data) // an item that cannot be read then matches nothing that is stored
	}
	e := entry{Version: blob.Version{ID: data.Version, IsCurrent: data.IsCurrent}, isUpload: data.IsUpload}
	e.Object = blob.Object{Key: s.folder.Key + strings.TrimSuffix(string(item.ID), e.suffix()), Modified: data.Written, Tag: item.Version}
	if item.Bytes != nil {
		e.Size = *item.Bytes
	}
	if !e.IsCurrent && !e.isUpload {
		e.NoncurrentSince = item.Time
	}
	return e
}

// entriesOf leaves out the markers of a key that has content. Deleting one would bring a file back, or make a version look younger.
func entriesOf(history blob.History) (all []entry) {
	hasContent := history.HasContent()
	for _, version := range history.Versions {
		if !version.IsMarker || !hasContent {
			all = append(all, entry{Version: version})
		}
	}
	return all
}

// eachUpload visits the unfinished uploads whose names start with a prefix.
func (s *store) eachUpload(ctx context.Context, prefix string, visit func(entry) error) error {
	return storekit.Each(s.bucket.ListUploads(ctx, s.folderOf(prefix)), func(upload blob.Upload) error {
		if !strings.HasPrefix(upload.Key, s.folder.Key+prefix) {
			return nil
		}
		return visit(entry{Version: blob.Version{Object: blob.Object{Key: upload.Key, Modified: upload.Started}, ID: upload.ID}, isUpload: true})
	})
}

// eachVersion visits the objects and old versions whose names a pattern may match.
func (s *store) eachVersion(ctx context.Context, reach retention.Glob, visit func(entry) error) error {
	key := s.folder.Key + reach.Prefix()
	switch {
	case reach.IsLiteral() && s.ownership()(key) && s.mayBeFile(key):
		return s.versionsAt(ctx, []string{key}, visit)
	case reach.IsLiteral():
		return nil
	case !s.versioning.MayHaveVersions():
		return s.eachObject(ctx, reach, visit)
	}
	return storekit.Each(under(ctx, s, reach.Prefix(), s.bucket.ListVersions), func(history blob.History) error {
		return s.visitHistory(history, visit)
	})
}

func (s *store) eachEntry(ctx context.Context, reach retention.Glob, visit func(entry) error) error {
	if err := s.eachVersion(ctx, reach, visit); err != nil {
		return err
	}
	return s.eachUpload(ctx, reach.Prefix(), visit)
}

func (s *store) eachObject(ctx context.Context, reach retention.Glob, visit func(entry) error) error {
	return storekit.Each(under(ctx, s, reach.Prefix(), s.bucket.List), func(o blob.Object) error {
		if s.isMarker(o.Key) {
			return nil
		}
		return visit(current(o))
	})
}

func (s *store) visitHistory(history blob.History, visit func(entry) error) (err error) {
	for _, e := range entriesOf(history) {
		if err == nil && !s.isMarker(e.Key) {
			err = visit(e)
		}
	}
	return err
}

// The three that follow visit what is now stored under some keys.

func (s *store) objectsAt(ctx context.Context, keys []string, visit func(entry) error) error {
	objects, err := s.bucket.Current(ctx, keys)
	for _, o := range objects {
		if err == nil {
			err = visit(current(o))
		}
	}
	return err
}

func (s *store) versionsAt(ctx context.Context, keys []string, visit func(entry) error) error {
	if !s.versioning.MayHaveVersions() {
		return s.objectsAt(ctx, keys, visit)
	}
	histories, err := s.bucket.VersionsOf(ctx, keys)
	for _, history := range histories {
		if err == nil {
			err = s.visitHistory(history, visit)
		}
	}
	return err
}

func (s *store) uploadsAt(ctx context.Context, _ []string, visit func(entry) error) error {
	return s.eachUpload(ctx, "", visit)
}
