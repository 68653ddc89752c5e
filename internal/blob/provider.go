package blob

import (
	"context"
	"io"
	"iter"
	"time"
)

// provider is one cloud's own API. What all clouds share is in cloud.
// It gives fs.ErrNotExist for a "not found" about one key, and never from a listing.
type provider interface {
	traits() traits
	// files yields files and folders. A folder's key ends in /.
	files(ctx context.Context, q query) iter.Seq2[Object, error]
	// versions yields the versions of one key together.
	versions(ctx context.Context, q query) iter.Seq2[Version, error]
	// date is the Date header of a listing, or zero.
	date(ctx context.Context, q query) (time.Time, error)
	stat(ctx context.Context, key string) (Object, error)
	// read reads the whole file if length is zero, and the current one if versionID is empty.
	read(ctx context.Context, key, versionID string, offset, length int64) (io.ReadCloser, error)
	create(ctx context.Context, key string, content io.Reader) error
	remove(ctx context.Context, targets []target) []error
	lockOf(ctx context.Context, version Version) (Lock, error)

	Uploads
	Protections
}

// traits are the ways in which listings differ.
type traits struct {
	// canSeek says that a listing can start at query.after.
	canSeek bool
	// isUnordered says that listings come in no order at all.
	isUnordered bool
}

// query is what to list.
type query struct {
	prefix string
	// after lets the listing leave out the keys before it.
	after string
	// isOneLevel leaves out what is in the folders under the prefix.
	isOneLevel bool
	// isShort asks for small pages, since only the first few entries are wanted.
	isShort bool
}

const (
	longPage  = 1000
	shortPage = 20
)

func (q query) pageSize() int32 {
	if q.isShort {
		return shortPage
	}
	return longPage
}

func (q query) delimiter() string {
	if q.isOneLevel {
		return "/"
	}
	return ""
}

// target is what to delete: the current file, the current file if it has a tag, or one version.
type target struct {
	key       string
	tag       string
	versionID string
}

func openProvider(ctx context.Context, place Place, options Options) (provider, error) {
	switch place.Scheme {
	case "s3":
		return openS3(ctx, place, options)
	case "gs":
		return openGCS(ctx, place)
	case "azblob":
		return openAzure(place)
	}
	return nil, ErrUnknownScheme
}

// unlessZero is for the optional fields of a request.
func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// orZero is for the optional fields of a reply.
func orZero[T any](field *T) (value T) {
	if field != nil {
		return *field
	}
	return value
}
