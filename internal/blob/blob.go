// Package blob lists, reads, writes and deletes files in a directory, S3, GCS or Azure.
package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/overlap"
)

// Object is one stored file.
type Object struct {
	Key      string
	Size     int64
	Modified time.Time
	// Tag changes whenever the key is written again. Keys leaves it out.
	Tag string
}

// isStill reports whether a file is as it was listed. GCS dates a file anew when its metadata changes, and leaves its tag.
// Times are compared in whole seconds, since some requests tell no more.
func (o Object) isStill(listed Object) bool {
	return o.Tag == listed.Tag && (listed.Modified.IsZero() || o.Modified.Unix() <= listed.Modified.Unix())
}

// These say why a file or a version stays.
var (
	ErrChanged = errors.New("it has changed since it was listed")
	ErrLocked  = errors.New("the bucket protects it from deletion")
)

// Bucket is a cloud bucket, or the local file system.
//
// Only a key that is surely not there gives fs.ErrNotExist. A refused request or a missing bucket does not.
//
// A method that returns []error has one entry for each input: nil if the call removed it,
// fs.ErrNotExist if it was gone already, and otherwise why it stays.
type Bucket interface {
	// List yields the files under a prefix that is empty or ends in /, in the byte order of their keys.
	// In a long listing, ADLS and SeaweedFS may put a folder a/ before its neighbour a.b; inside a folder the order holds.
	// A listing that is cut short ends with an error. Local links are neither listed nor followed.
	List(ctx context.Context, prefix string) iter.Seq2[Object, error]
	Stat(ctx context.Context, key string) (Object, error)
	// Current returns those of the keys that exist. For keys that lie close together it is far cheaper than StatAll.
	Current(ctx context.Context, keys []string) (map[string]Object, error)
	Read(ctx context.Context, key string) (io.ReadCloser, error)
	// ReadRange reads length bytes from an offset inside the file, or fewer if the file ends first.
	ReadRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
	// Create writes a new file durably, whole or not at all. If the key exists it gives fs.ErrExist.
	Create(ctx context.Context, key string, content io.Reader) error
	// Delete tries every key. One that is already gone is no error.
	Delete(ctx context.Context, keys []string) error
	// DeleteUnchanged deletes the files that still have the given Key and Tag, and are no newer than any given time. It looks at them first.
	DeleteUnchanged(ctx context.Context, objects []Object) []error

	// Now is the server's clock, which dates its files, as a listing of a prefix tells it. It is zero for a directory.
	Now(ctx context.Context, prefix string) (time.Time, error)

	Versions
	Uploads
	Protections

	Close() error
}

// Open opens the bucket that a place is in.
func Open(ctx context.Context, place Place, options Options) (Bucket, error) {
	if place.IsLocal() {
		return local{}, nil
	}
	service, err := openProvider(ctx, place, options)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", place.Root(), notAboutTheKey(err))
	}
	return &cloud{provider: service, root: place.Root()}, nil
}

// parallelRequests hides a cloud's latency without tripping its rate limits.
const parallelRequests = 16

// StatAll returns those of the keys that exist.
func StatAll(ctx context.Context, bucket Bucket, keys []string) (map[string]Object, error) {
	if disk, isLocal := bucket.(local); isLocal {
		return disk.Current(ctx, keys)
	}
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
	return byKey(keys, objects), nil
}

// byKey takes an object for each key, which is nil for one that does not exist.
func byKey(keys []string, objects []*Object) map[string]Object {
	found := map[string]Object{}
	for i, object := range objects {
		if object != nil {
			found[keys[i]] = *object
		}
	}
	return found
}

// removeEach tries every one of a list, and returns what became of each.
func removeEach[T any](list []T, remove func(T) error) []error {
	outcomes := make([]error, len(list))
	_ = overlap.Each(len(list), parallelRequests, func(i int) error { // the errors are in outcomes
		outcomes[i] = remove(list[i])
		return nil
	})
	return outcomes
}

// Failure sums up the outcomes of a delete. It is nil if everything is gone.
func Failure(outcomes []error) error {
	failures := slices.DeleteFunc(slices.Clone(outcomes), isGone)
	if len(failures) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d deletes failed, the first with: %w", len(failures), len(outcomes), failures[0])
}

func isGone(outcome error) bool { return outcome == nil || errors.Is(outcome, fs.ErrNotExist) }

func checkRange(offset, length int64) error {
	if offset < 0 || length <= 0 {
		return fmt.Errorf("cannot read %d bytes from offset %d", length, offset)
	}
	return nil
}
