package mongodb

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	filesAlone  = "\n  - {name: files, collection: fs.files, time: {field: uploadDate}, older_than: 30d}"
	chunksAlone = "\n  - {name: chunks, collection: fs.chunks, time: {field: _id, as: objectid}, older_than: 30d}"
	lostChunks  = "\n  - {name: lost, collection: fs.chunks, time: {field: _id, as: objectid}, older_than: 1d, orphans_of: {collection: fs.files, key: files_id}}"
)

// upload writes a GridFS file of two chunks, and returns the names of its documents.
func (w *world) upload(n, days int) []string {
	w.t.Helper()
	w.insert("fs.files", d("_id", oid(n), "length", int64(6), "chunkSize", 3, "uploadDate", w.ago(days), "filename", "a", "metadata", d("user_id", fmt.Sprint("u", n))))
	names := []string{"fs.files/" + oid(n).Hex()}
	for i, data := range []string{"abc", "def"} {
		id := bson.NewObjectIDFromTimestamp(w.ago(days))
		w.insert("fs.chunks", d("_id", id, "files_id", oid(n), "n", i, "data", []byte(data)))
		names = append(names, "fs.chunks/"+id.Hex())
	}
	return names
}

func (w *world) requireDownload(n int) {
	w.t.Helper()
	file, err := w.db.GridFSBucket(options.GridFSBucket()).OpenDownloadStream(w.t.Context(), oid(n))
	w.must(err)
	content, err := io.ReadAll(file)
	if string(content) != "abcdef" {
		w.t.Errorf("file %d has %q (%v)", n, content, err)
	}
}

// advice returns the keys that a plan's first warning gives for a blocked rule.
func (w *world) advice(report *engine.Report) string {
	w.t.Helper()
	for _, note := range report.Stores[0].Notes {
		keys := regexp.MustCompile(`\{collection: .*\}|children: \[.*\]`).FindString(note.Text)
		if note.Topic == "rule_blocked" && keys != "" {
			return keys
		}
	}
	w.t.Fatalf("nothing is advised in %s", report.Stores[0].Notes)
	return ""
}

func TestNoRuleStrandsOrCorruptsGridFSFiles(t *testing.T) {
	const filesAsChildren = "\n  - {collection: threads, time: {field: created_at}, older_than: 30d, children: [{collection: fs.files, key: _id, time: {field: uploadDate}}]}"
	chunksOfOthers := strings.Replace(filesAsChildren, "fs.files, key: _id, time: {field: uploadDate}", "fs.chunks, key: files_id, time: {field: _id, as: objectid}", 1)
	withChildren := strings.Replace(filesAlone, "30d", "30d, ADVICE", 1)
	for rules, mended := range map[string]string{
		filesAlone:               withChildren,
		filesAlone + chunksAlone: withChildren,
		filesAlone + strings.Replace(lostChunks, "1d", "1h", 1): withChildren,
		chunksAlone:     "\n  - ADVICE",
		chunksOfOthers:  "\n  - ADVICE",
		filesAsChildren: filesAsChildren + "\n  - ADVICE",
	} {
		w := newWorld(t, rules)
		old := w.upload(1, 50)
		w.upload(2, 0)
		w.conversation(1, 50)
		w.rules(strings.Replace(mended, "ADVICE", w.advice(w.applyRemoves()), 1))
		w.MustApply()
		w.MustApply()
		left := w.contents()
		if slices.ContainsFunc(old, func(name string) bool { return left[name] != "" }) {
			t.Errorf("the advice for %s leaves some of %s", rules, old)
		}
		w.requireDownload(2)
	}
}

func TestGridFSChunksMayFollowTheirFiles(t *testing.T) {
	w := newWorld(t, filesAlone+lostChunks)
	old := w.upload(1, 50)
	w.upload(2, 5)
	w.applyRemoves(old[0])
	w.applyRemoves(old[1:]...)
	w.requireDownload(2)
}

func TestAGridFSFileIsArchivedWhole(t *testing.T) {
	w := newWorld(t, "")
	load := func(rules string) { w.Load(policyFor(w.db.URL(), w.db.Name(), rules) + provenRest) }
	old := w.upload(1, 50)
	archiving := strings.Replace(filesAlone, "30d", "30d, archive: {to: cold}", 1)
	load(archiving + lostChunks) // the chunks would not be archived
	load(strings.Replace(archiving, "30d", "30d, "+w.advice(w.applyRemoves()), 1))
	w.applyRemoves(old...)
	w.MustRestore(archive.Query{})
	w.requireDownload(1)
}

func TestAHoldCopiesAGridFSFileWholeOrSaysSo(t *testing.T) {
	w := newWorld(t, "")
	file := w.upload(1, 50)
	archives := storetest.Archives(t)
	w.Load(policyFor(w.db.URL(), w.db.Name(), "") + archives)
	w.requireNotes(w.Hold("first", file[0]).Notes, "gridfs", "without their content")
	w.Load(policyFor(w.db.URL(), w.db.Name(), lostChunks) + archives)
	w.MustApply()
	copied := storekit.Map(w.HoldCopies(), func(r retention.Record) string { return string(r.Name) })
	if slices.ContainsFunc(file, func(name string) bool { return !slices.Contains(copied, name) }) {
		t.Errorf("the copies are %s, want %s", copied, file)
	}
	w.requireNotes(w.Hold("second", file[0]).Notes, "gridfs")
}

func TestCollectionsThatAreOnlyNamedLikeGridFS(t *testing.T) {
	w := newWorld(t, filesAlone)
	w.insert("fs.files", d("_id", 1, "uploadDate", w.ago(50)))
	w.insert("fs.chunks", d("text", "a paragraph"))
	w.applyRemoves("fs.files/1")
}

func TestErasureTakesAGridFSFileWhole(t *testing.T) {
	const files = "\n  - {collection: fs.files, find: {user: metadata.user_id}}"
	const chunks = "\n  - {collection: fs.chunks, find: {file: files_id}}"
	w := newWorld(t, "").personal("", strings.Replace(files, "}}", "}, learn: {file: _id}}", 1)+chunks)
	theirs := w.upload(1, 5)
	w.upload(2, 5)
	w.upload(3, 5)
	w.erases("user=u1", theirs...)

	w.Erase("second", "user=u2")
	before := w.contents()
	w.personal("", files)
	w.requireNotes(w.Try(engine.ApplyRequest{}).Stores[0].Notes, "not_erased", "find: {file: files_id}")
	w.requireContents(before)
}
