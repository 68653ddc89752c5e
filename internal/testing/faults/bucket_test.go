package faults

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/transport/http"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

func (w *scenario) openBucket(place blob.Place, options blob.Options) blob.Bucket {
	bucket, err := blob.Open(w.ctx(), place, options)
	must(w.t, err)
	w.t.Cleanup(func() { _ = bucket.Close() })
	return bucket
}

func bucketInDirectory(w *scenario) {
	place := blob.Place{Key: w.dir + "/"}
	bucket := w.openBucket(place, blob.Options{})
	w.keys = fmt.Sprintf("url: %q", w.dir)
	bucketScenario(w, bucket, place.Key, func(key, text string, at time.Time) error {
		return errors.Join(bucket.Create(w.ctx(), place.Key+key, strings.NewReader(text)), os.Chtimes(place.Key+key, at, at))
	})
}

func bucketOnS3(w *scenario) {
	server := w.s3()
	w.keys = "url: s3://" + server.Name + storageKeys(server)
	w.changing = regexp.MustCompile(`^DELETE |<Delete`)
	bucketScenario(w, w.openBucket(server.Place(""), server.Options()), "", func(key, text string, at time.Time) error {
		// MinIO takes an object's time from this header, for replicas.
		dated := s3.WithAPIOptions(http.SetHeaderValue("X-Minio-Source-Mtime", at.UTC().Format(time.RFC3339Nano)))
		_, err := server.Client.PutObject(w.ctx(), &s3.PutObjectInput{Bucket: &server.Name, Key: &key, Body: strings.NewReader(text)}, dated)
		return err
	})
}

// bucketScenario has logs, and dumps of which the last two stay. An object's name is its key.
func bucketScenario(w *scenario, bucket blob.Bucket, prefix string, put func(key, text string, at time.Time) error) {
	w.kind = "bucket"
	w.rules = `objects:
  - {name: logs, match: "logs/*", older_than: 30d}
  - {name: dumps, match: "dumps/*", older_than: 30d, keep_last: 2}`
	w.hold.patterns = []string{"logs/*5", "dumps/70"}
	logs := w.promise("logs", "created", 30)
	for days := 20; days < 100; days += 5 {
		key := fmt.Sprint("logs/", days)
		must(w.t, put(key, "text", daysAgo(days)))
		w.add(days >= 30, key)
		logs.covers(days, key)
		addIf(days >= 30 && days%10 == 5, &w.hold.covers, key)
	}
	for days := 40; days < 100; days += 10 {
		key := fmt.Sprint("dumps/", days)
		must(w.t, put(key, "text", daysAgo(days)))
		w.add(days > 50, key)
		addIf(days == 70, &w.hold.covers, key)
	}
	list := func() (keys []string, err error) {
		for object, err := range bucket.List(w.ctx(), prefix) {
			if err != nil {
				return nil, err
			}
			keys = append(keys, strings.TrimPrefix(object.Key, prefix))
		}
		return keys, nil
	}
	w.present = func() (names []string, err error) {
		keys, err := list()
		for _, key := range keys {
			addIf(!strings.HasPrefix(key, "people/"), &names, key)
		}
		return names, err
	}
	w.write = func(name string) ([]string, error) {
		return []string{"logs/" + name}, put("logs/"+name, "text", time.Now())
	}
	w.logged = func(_ *entry, item retention.Item) []string { return []string{string(item.ID)} }
	if !w.has(erasing) {
		return
	}
	for _, p := range everybody {
		for _, record := range []string{"photo", "letter"} {
			must(w.t, put(fmt.Sprintf("people/%d/%s", p, p.mark(record)), "text", time.Now()))
		}
	}
	w.people.keys = `personal: [{match: "people/{user}/*"}]`
	w.people.dump = func() (string, error) {
		keys, err := list()
		return strings.Join(keys, "\n"), err
	}
}
