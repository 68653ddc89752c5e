package bucket_test

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/bucket"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

type backend string

const (
	directory backend = "directory"
	plain     backend = "MinIO"
	versioned backend = "versioned MinIO"
	locking   backend = "MinIO with Object Lock"
)

// site is a store that a test writes and reads with none of keeptil's code.
type site struct {
	*storetest.Bench
	t   *testing.T
	now time.Time
	// dir is empty for a store in s3.
	dir      string
	s3       testserver.Bucket
	endpoint string
	// prefix is where the store is in its bucket. Each has its own, since MinIO lists the uploads of all buckets together.
	prefix string
}

// file is one version with content. left is when it stopped being current.
type file struct {
	name          string
	size          int64
	written, left time.Time
}

func newSite(t *testing.T, b backend) *site {
	s := &site{t: t, now: time.Now().UTC().Truncate(time.Second), prefix: testserver.Name() + "/"}
	if b == directory {
		s.dir = filepath.Join(must(filepath.EvalSymlinks(t.TempDir())), s.prefix)
		check(t, os.Mkdir(s.dir, 0o755))
		return s
	}
	s.s3 = testserver.MinIO(t, map[backend]testserver.Protection{versioned: testserver.Versioned, locking: testserver.ObjectLock}[b])
	s.endpoint = s.s3.Endpoint()
	return s
}

func on(t *testing.T, test func(*site), backends ...backend) {
	t.Parallel()
	for _, b := range backends {
		t.Run(string(b), func(t *testing.T) { test(newSite(t, b)) })
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.SortSlices(strings.Compare))
	if diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// keys says where a folder of the site is, as a flow mapping's inside or as lines.
func (s *site) keys(folder, separator string) string {
	if s.dir != "" {
		return "url: " + config.Quote(filepath.Join(s.dir, folder)) + separator
	}
	return fmt.Sprintf("url: 's3://%s/%s%s'%sstorage: {s3_endpoint: '%s', region: us-east-1, access_key_id: %s, secret_access_key: %s}%s",
		s.s3.Name, s.prefix, folder, separator, s.endpoint, testserver.AccessKeyID, testserver.Password, separator)
}

func (s *site) policy(rules string) string { return storetest.Policy("bucket", s.keys("", "\n")+rules) }

// onOurClock is the kind without the server's clock, which a test cannot move.
func onOurClock() config.Kind {
	kind := bucket.Kind
	kind.Wrap = func(inner retention.Store) retention.Store { return clockless{inner} }
	return kind
}

type clockless struct{ retention.Store }

func (c clockless) Describe(ctx context.Context) (retention.Description, error) {
	description, err := c.Store.Describe(ctx)
	description.Now = time.Time{}
	return description, err
}

// use loads a policy. More stores, and then more top-level keys, can follow the rules.
func (s *site) use(rules string, more ...string) *site {
	if s.Bench == nil {
		s.Bench = storetest.NewBench(s.t, onOurClock())
	}
	s.Load(s.policy(rules) + strings.Join(more, ""))
	return s
}

// ago is six hours more than a number of days, and so never on a cutoff.
func (s *site) ago(days int) time.Time { return s.now.AddDate(0, 0, -days).Add(-6 * time.Hour) }

// dated uses the header with which MinIO's replication keeps an object's time.
func dated(at time.Time) func(*s3.Options) {
	return s3.WithAPIOptions(smithyhttp.AddHeaderValue("X-Minio-Source-Mtime", at.Format(time.RFC3339Nano)))
}

func (s *site) write(name, content string, at time.Time) {
	s.t.Helper()
	if s.dir == "" {
		must(s.s3.Client.PutObject(s.t.Context(), &s3.PutObjectInput{Bucket: &s.s3.Name, Key: new(s.prefix + name), Body: strings.NewReader(content)}, dated(at)))
		return
	}
	path := filepath.Join(s.dir, name)
	check(s.t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(s.t, os.WriteFile(path, []byte(content), 0o644))
	check(s.t, os.Chtimes(path, at, at))
}

func (s *site) put(days int, names ...string) {
	s.t.Helper()
	for _, name := range names {
		s.write(name, "planted-payload", s.ago(days))
	}
}

func (s *site) remove(name string, at time.Time) {
	if s.dir != "" {
		check(s.t, os.Remove(filepath.Join(s.dir, name)))
		return
	}
	must(s.s3.Client.DeleteObject(s.t.Context(), &s3.DeleteObjectInput{Bucket: &s.s3.Name, Key: new(s.prefix + name)}, dated(at)))
}

// stored returns all versions, and the names that have a delete marker. It leaves out the holds' markers.
func (s *site) stored() (files []file, markers []string) {
	if s.dir != "" {
		check(s.t, filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				info := must(entry.Info())
				files = append(files, file{name: strings.TrimPrefix(path, s.dir+"/"), size: info.Size(), written: info.ModTime().UTC()})
			}
			return err
		}))
	} else {
		files, markers = s.storedInS3()
	}
	return slices.DeleteFunc(files, func(f file) bool { return strings.HasPrefix(f.name, ".keeptil-holds/") }), markers
}

func (s *site) storedInS3() (files []file, markers []string) {
	listed := must(s.s3.Client.ListObjectVersions(s.t.Context(), &s3.ListObjectVersionsInput{Bucket: &s.s3.Name, Prefix: new(s.prefix)}))
	changes := map[string][]time.Time{}
	for _, marker := range listed.DeleteMarkers {
		changes[*marker.Key] = append(changes[*marker.Key], *marker.LastModified)
		markers = append(markers, strings.TrimPrefix(*marker.Key, s.prefix))
	}
	for _, version := range listed.Versions {
		changes[*version.Key] = append(changes[*version.Key], *version.LastModified)
	}
	for _, version := range listed.Versions {
		f := file{name: strings.TrimPrefix(*version.Key, s.prefix), size: *version.Size, written: *version.LastModified}
		for _, at := range changes[*version.Key] {
			if at.After(f.written) && (f.left.IsZero() || at.Before(f.left)) {
				f.left = at
			}
		}
		files = append(files, f)
	}
	return files, markers
}

// wantStored takes the current files by their names, and each old version as "old NAME".
func (s *site) wantStored(want ...string) {
	s.t.Helper()
	files, _ := s.stored()
	var got []string
	for _, f := range files {
		if !f.left.IsZero() {
			f.name = "old " + f.name
		}
		got = append(got, f.name)
	}
	equal(s.t, "what is stored", got, want)
}

func (s *site) startUpload(name string) {
	must(s.s3.Client.CreateMultipartUpload(s.t.Context(), &s3.CreateMultipartUploadInput{Bucket: &s.s3.Name, Key: new(s.prefix + name)}))
}

func (s *site) uploads() (names []string) {
	for _, upload := range must(s.s3.Client.ListMultipartUploads(s.t.Context(), &s3.ListMultipartUploadsInput{Bucket: &s.s3.Name})).Uploads {
		if name, isOurs := strings.CutPrefix(*upload.Key, strings.TrimSuffix(s.prefix, "/")); isOurs {
			names = append(names, strings.TrimPrefix(name, "/"))
		}
	}
	return names
}

// reasons has the reason of each item that a plan does not have as due.
func (s *site) reasons() map[string]string {
	reasons := map[string]string{}
	for _, e := range s.Entries(s.MakePlan()) {
		reasons[string(e.ID)] = strings.Replace(e.Reason, strings.TrimSuffix(s.dir, strings.TrimSuffix(s.prefix, "/"))+s.prefix, "", 1)
	}
	maps.DeleteFunc(reasons, func(_, reason string) bool { return reason == "" })
	return reasons
}
