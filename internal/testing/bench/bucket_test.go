package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// bucketOf has objects in folders of at most 10,000, of which every other one is 60 days old.
// Only the first folder is uploaded. The others are copies of it on MinIO's disk, which takes a tenth of the time.
func bucketOf(t *testing.T, objects int) testserver.Bucket {
	bucket := testserver.MinIO(t, testserver.Plain)
	inFolder := min(objects, 10_000)
	same(t, "objects beyond the last full folder", objects%inFolder, 0)
	must(t, overlap.Each(inFolder, 16, func(i int) error {
		written := time.Now().AddDate(0, 0, -60*(i%2)).UTC().Format(time.RFC3339Nano)
		input := &s3.PutObjectInput{Bucket: &bucket.Name, Key: new(fmt.Sprintf("logs/000/%08d.json", i)), Body: strings.NewReader("{}")}
		// This is how MinIO's replication keeps an object's time.
		_, err := bucket.Client.PutObject(t.Context(), input, s3.WithAPIOptions(smithyhttp.AddHeaderValue("X-Minio-Source-Mtime", written)))
		return err
	}))
	folder := func(i int) string { return filepath.Join(bucket.DataDir, bucket.Name, "logs", fmt.Sprintf("%03d", i)) }
	must(t, overlap.Each(objects/inFolder-1, 2, func(i int) error { return os.CopyFS(folder(i+1), os.DirFS(folder(0))) }))
	syscall.Sync() // or writing them out would slow down one side
	return bucket
}

// eachOld lists a bucket, and hands on its old objects a thousand at a time. It returns how many are young.
func eachOld(t *testing.T, bucket testserver.Bucket, visit func([]types.ObjectIdentifier)) (young int) {
	cutoff := time.Now().AddDate(0, 0, -30)
	var old []types.ObjectIdentifier
	for pages := s3.NewListObjectsV2Paginator(bucket.Client, &s3.ListObjectsV2Input{Bucket: &bucket.Name}); pages.HasMorePages(); {
		page, err := pages.NextPage(t.Context())
		must(t, err)
		for _, object := range page.Contents {
			if object.LastModified.After(cutoff) {
				young++
				continue
			}
			old = append(old, types.ObjectIdentifier{Key: object.Key})
			if len(old) == 1000 {
				visit(old)
				old = nil
			}
		}
	}
	if old != nil {
		visit(old)
	}
	return young
}

func requireOnlyYoung(t *testing.T, bucket testserver.Bucket, objects int) {
	young := eachOld(t, bucket, func(old []types.ObjectIdentifier) { t.Fatalf("%s is left", *old[0].Key) })
	same(t, "young objects", young, objects/2)
}

func expireBucket(t *testing.T, objects int) cost {
	bucket := bucketOf(t, objects)
	p := newProject(t, "bucket", `stores: {logs: {kind: bucket, url: "s3://%s", objects: [{match: "logs/*", older_than: 30d}],
  storage: {s3_endpoint: %q, region: us-east-1, access_key_id: %s, secret_access_key: %s}}}`, bucket.Name, bucket.Endpoint(), testserver.AccessKeyID, testserver.Password)
	ours, done := p.apply()
	same(t, "objects reported as done", done, objects/2)
	requireOnlyYoung(t, bucket, objects)
	p.verifyLog()
	return ours
}

func TestBucket(t *testing.T) {
	objects := scaled(t, 100_000)
	bucket := bucketOf(t, objects)
	baseline := timed(func() {
		eachOld(t, bucket, func(old []types.ObjectIdentifier) {
			_, err := bucket.Client.DeleteObjects(t.Context(), &s3.DeleteObjectsInput{Bucket: &bucket.Name, Delete: &types.Delete{Objects: old, Quiet: new(true)}})
			must(t, err)
		})
	})
	requireOnlyYoung(t, bucket, objects)
	ours := expireBucket(t, objects)
	printRow(fmt.Sprintf("Bucket: half of %s objects on MinIO", count(objects)), ours, baseline.of("a list and bulk deletes"), slowdown(ours, baseline, 1.5), memory(ours, 256))
}

func TestBucket_million(t *testing.T) {
	objects := scaled(t, 1_000_000)
	ours := expireBucket(t, objects)
	printRow(fmt.Sprintf("Bucket: half of %s objects on MinIO", count(objects)), ours, "none", memory(ours, 256))
}
