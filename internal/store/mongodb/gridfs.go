package mongodb

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// GridFS keeps a file as one document in BUCKET.files, and its content as many in BUCKET.chunks. Deleting
// only the first strands the content, and deleting any of the others corrupts the file.

const chunkKey fieldPath = "files_id"

const (
	chunkTime = "time: {field: _id, as: objectid}"
	// longestUpload is how long chunks may lack their file, whose document is written last.
	longestUpload = retention.Day
)

// gridFS is a bucket's two collections.
type gridFS struct{ files, chunks collectionName }

// gridFSOf returns the bucket that a collection is part of. The names alone do not tell, so it looks at a chunk.
func (d database) gridFSOf(ctx context.Context, name collectionName) (g gridFS, found bool, err error) {
	bucket, named := strings.CutSuffix(string(name), ".files")
	if !named {
		bucket, named = strings.CutSuffix(string(name), ".chunks")
	}
	if !named {
		return gridFS{}, false, nil
	}
	g = gridFS{files: collectionName(bucket + ".files"), chunks: collectionName(bucket + ".chunks")}
	err = d.each(ctx, g.chunks, bson.D{}, func(chunk bson.Raw) error {
		found = found || !chunk.Lookup(string(chunkKey)).IsZero() && !chunk.Lookup("n").IsZero()
		return nil
	}, only(chunkKey, "n"), options.Find().SetLimit(sampledDocuments))
	return g, found, err
}

// isTiedBy reports whether a link is the one from the bucket's chunks to its files.
func (g gridFS) isTiedBy(l link) bool {
	return l.Parent == g.files && l.Child == g.chunks && l.Key == chunkKey && l.ParentKey == ""
}

// asChildren is the entry of `children` that makes chunks go with their file.
func (g gridFS) asChildren() string {
	return fmt.Sprintf("{collection: %s, key: %s, %s}", config.Quote(string(g.chunks)), chunkKey, chunkTime)
}

// fileRule is the rule that deletes whole files.
func (g gridFS) fileRule(olderThan, archive string) string {
	return fmt.Sprintf("{collection: %s, time: {field: uploadDate}, older_than: %s, children: [%s]%s}",
		config.Quote(string(g.files)), olderThan, g.asChildren(), archiveKey(archive))
}

// orphanRule is the rule that deletes the chunks whose file is gone.
func (g gridFS) orphanRule(archive string) string {
	return fmt.Sprintf("{collection: %s, %s, older_than: 1d, orphans_of: {collection: %s, key: %s}%s}",
		config.Quote(string(g.chunks)), chunkTime, config.Quote(string(g.files)), chunkKey, archiveKey(archive))
}

func archiveKey(archive string) string {
	if archive == "" {
		return ""
	}
	return ", archive: {to: " + archive + "}"
}

func (r *rule) outwaitsUploads(now time.Time) bool {
	return !r.OlderThan.Before(now).After(now.Add(-longestUpload))
}

// doubtGridFS blocks a rule that would take only a part of a file.
func (s *store) doubtGridFS(ctx context.Context, r *rule, now time.Time) (ruleDoubt, error) {
	for _, name := range r.deletesFrom() {
		g, found, err := s.db.gridFSOf(ctx, name)
		if err != nil {
			return ruleDoubt{}, err
		}
		var doubt ruleDoubt
		switch {
		case found && name == g.chunks:
			doubt = g.doubtChunks(r, now)
		case found:
			doubt = g.doubtFiles(r, s.Rules, now)
		}
		if doubt.why != "" {
			return doubt, nil
		}
	}
	return ruleDoubt{}, nil
}

// doubtChunks lets chunks go only with their file, or after it.
func (g gridFS) doubtChunks(r *rule, now time.Time) ruleDoubt {
	switch {
	case !slices.ContainsFunc(r.links(), g.isTiedBy):
		return ruleDoubt{
			why:    fmt.Sprintf("deleting from %s would corrupt the GridFS files in %s", g.chunks, g.files),
			remedy: "delete whole files with the rule " + g.fileRule(r.OlderThan.String(), r.archive),
		}
	case r.OrphansOf != nil && !r.outwaitsUploads(now):
		return ruleDoubt{
			why:    fmt.Sprintf("a chunk in %s that has no file yet may be part of an upload", g.chunks),
			remedy: "set its older_than to 1d or more",
		}
	}
	return ruleDoubt{}
}

// doubtFiles lets a file's document go only if this rule or another takes all its chunks, and into the same archive.
func (g gridFS) doubtFiles(r *rule, rules []*rule, now time.Time) ruleDoubt {
	takesOrphans := func(other *rule) bool {
		return other.OrphansOf != nil && g.isTiedBy(other.links()[0]) && len(other.selects()) == 0 &&
			other.outwaitsUploads(now) && (r.archive == "" || other.archive == r.archive)
	}
	if slices.ContainsFunc(r.links(), g.isTiedBy) || slices.ContainsFunc(rules, takesOrphans) {
		return ruleDoubt{}
	}
	why := fmt.Sprintf("deleting from %s would strand the GridFS chunks in %s", g.files, g.chunks)
	if r.Collection == g.files && r.OrphansOf == nil {
		return ruleDoubt{why: why, remedy: "give it children: [" + g.asChildren() + "]"}
	}
	return ruleDoubt{why: why, remedy: "add the rule " + g.orphanRule(r.archive)}
}

// warnOfHeldGridFS says where a hold's copy of a file would lack its content. reached are all the collections that the hold may cover.
func (s *store) warnOfHeldGridFS(ctx context.Context, run retention.Run, hold retention.Hold, name collectionName, reached []collectionName) error {
	if run.HoldArchive == "" {
		return nil
	}
	g, found, err := s.db.gridFSOf(ctx, name)
	if found && !slices.Contains(reached, g.chunks) {
		run.Warnf("gridfs", "Hold %s will copy GridFS files of %s without their content, since no rule links their chunks. Add the rule %s.",
			hold.Name, g.files, g.orphanRule(""))
	}
	return err
}

// doubtPersonalGridFS says why an erasure would take only a part of a file, if it would.
func (s *store) doubtPersonalGridFS(ctx context.Context) (ruleDoubt, error) {
	key := s.personalKey()
	for _, name := range key.collections() {
		g, found, err := s.db.gridFSOf(ctx, name)
		if err != nil {
			return ruleDoubt{}, err
		}
		if found && !g.isErasedWhole(key) {
			return ruleDoubt{
				why: fmt.Sprintf("`personal` would find only a part of a GridFS file in %s", g.files),
				remedy: fmt.Sprintf("give the entry of %s learn: {file: _id}, and find the chunks only with {collection: %s, find: {file: %s}}",
					g.files, config.Quote(string(g.chunks)), chunkKey),
			}, nil
		}
	}
	return ruleDoubt{}, nil
}

// isErasedWhole reports whether the `personal` key deletes a file's chunks if, and only if, it deletes the file.
func (g gridFS) isErasedWhole(key personalKey) bool {
	files := key.entriesOn([]collectionName{g.files})
	chunks := key.entriesOn([]collectionName{g.chunks})
	// leadsTo is true where the file's _id is the identifier by which the chunks are found.
	leadsTo := func(file personalEntry, p probe) bool {
		return p.field == chunkKey && (file.Learn[p.identifier] == string(idField) || file.Find[p.identifier] == string(idField))
	}
	probes := key.probesOn([]collectionName{g.chunks})
	isLinked := slices.ContainsFunc(key.links, g.isTiedBy)
	for _, file := range files {
		takesChunks := slices.ContainsFunc(probes, func(p probe) bool { return leadsTo(file, p) })
		if file.deletes() && !takesChunks && !isLinked || !file.deletes() && takesChunks {
			return false
		}
	}
	for _, p := range probes {
		if !slices.ContainsFunc(files, func(file personalEntry) bool { return leadsTo(file, p) }) {
			return false
		}
	}
	// A link can make either collection the child of a third, which an erasure then follows.
	for _, l := range linksTo(key.links, key.collections()) {
		if l.Child == g.chunks && !g.isTiedBy(l) || l.Child == g.files && !isLinked {
			return false
		}
	}
	return !slices.ContainsFunc(chunks, func(e personalEntry) bool { return !e.deletes() })
}
