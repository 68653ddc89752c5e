// Package blob lists, reads, writes and deletes files in a directory, S3, GCS or Azure.
package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/overlap"
)

// Object is one stored file.
type Object struct {
	Key      string
	Size     int64
	Modified time.Time
}

// Bucket is a cloud bucket, or the local file system. A key that is not there gives fs.ErrNotExist.
type Bucket interface {
	// List yields the files under a prefix that is empty or ends in /, in the byte order of their keys.
	// A listing that is cut short ends with an error. Local links are neither listed nor followed.
	List(ctx context.Context, prefix string) iter.Seq2[Object, error]
	Stat(ctx context.Context, key string) (Object, error)
	Read(ctx context.Context, key string) (io.ReadCloser, error)
	// Create writes a new file durably, whole or not at all. If the key exists it gives fs.ErrExist.
	Create(ctx context.Context, key string, content io.Reader) error
	// Delete tries every key. One that is already gone is no error.
	Delete(ctx context.Context, keys []string) error
	// Versioned reports whether deleted files stay as old versions. Only S3 is asked.
	Versioned(ctx context.Context) (bool, error)
	Close() error
}

// Options are the policy keys for S3. Left out, the AWS variables and files apply.
type Options struct {
	S3Endpoint      config.URL    `json:"s3_endpoint"`
	Region          string        `json:"region"`
	PathStyle       *bool         `json:"path_style"`
	AccessKeyID     config.Secret `json:"access_key_id"`
	SecretAccessKey config.Secret `json:"secret_access_key"`
}

// Open opens the bucket that a place is in.
func Open(ctx context.Context, place Place, options Options) (Bucket, error) {
	if place.IsLocal() {
		return local{}, nil
	}
	bucket, err := openCloud(ctx, place, options)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", place.Root(), err)
	}
	return watched{bucket, place.Root()}, nil
}

// parallelRequests hides a cloud's latency without tripping its rate limits.
const parallelRequests = 16

// StatAll returns those of the keys that exist.
func StatAll(ctx context.Context, bucket Bucket, keys []string) (map[string]Object, error) {
	objects := make([]*Object, len(keys))
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	failed := overlap.Each(len(keys), parallelRequests, func(i int) error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		object, err := bucket.Stat(ctx, keys[i])
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			stop(err)
		}
		objects[i] = new(object)
		return err
	})
	if failed != nil {
		return nil, context.Cause(ctx)
	}
	found := map[string]Object{}
	for i, object := range objects {
		if object != nil {
			found[keys[i]] = *object
		}
	}
	return found, nil
}

// deleteEach tries every key, and sums up the failures.
func deleteEach(keys []string, remove func(key string) error) error {
	failures := make([]error, len(keys))
	first := overlap.Each(len(keys), parallelRequests, func(i int) error {
		if err := remove(keys[i]); !errors.Is(err, fs.ErrNotExist) {
			failures[i] = err
		}
		return failures[i]
	})
	if first == nil {
		return nil
	}
	failed := 0
	for _, err := range failures {
		if err != nil {
			failed++
		}
	}
	return fmt.Errorf("%d of %d deletes failed, the first with: %w", failed, len(keys), first)
}
