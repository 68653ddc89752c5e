package blob

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

var errNoNextPage = errors.New("the server cut its listing short, and did not say where it goes on")

// paged yields the entries of one page after another. next returns a page, and whether more follow.
func paged[T any](next func() (page []T, hasMore bool, err error)) iter.Seq2[T, error] {
	pages := func(yield func([]T, error) bool) {
		for {
			page, hasMore, err := next()
			if !yield(page, err) || err != nil || !hasMore {
				return
			}
		}
	}
	return retention.Walking(func(emit func(T) error) error { return overlap.Drain(pages, emit) })
}

// keyDecoder reads the keys of a listing. They are asked for percent-encoded, since XML cannot carry every key. Some servers ignore that.
type keyDecoder struct {
	encoding types.EncodingType
	err      error
}

func (d *keyDecoder) decode(key *string) string {
	if d.encoding != types.EncodingTypeUrl {
		return orZero(key)
	}
	decoded, err := url.QueryUnescape(orZero(key))
	d.err = cmp.Or(d.err, err)
	return decoded
}

func (b *s3Bucket) listInput(q query) *s3.ListObjectsV2Input {
	return &s3.ListObjectsV2Input{
		Bucket: b.name, Prefix: unlessZero(q.prefix), StartAfter: unlessZero(q.after), Delimiter: unlessZero(q.delimiter()),
		MaxKeys: new(q.pageSize()), EncodingType: types.EncodingTypeUrl,
	}
}

func (b *s3Bucket) files(ctx context.Context, q query) iter.Seq2[Object, error] {
	input := b.listInput(q)
	return paged(func() ([]Object, bool, error) {
		reply, err := send(ctx, b, (*s3.Client).ListObjectsV2, input)
		if err != nil {
			return nil, false, err
		}
		keys := keyDecoder{encoding: reply.EncodingType}
		page := make([]Object, 0, len(reply.Contents))
		for _, file := range reply.Contents {
			page = append(page, s3Object(keys.decode(file.Key), file.Size, file.LastModified, file.ETag))
		}
		for _, folder := range reply.CommonPrefixes {
			page = append(page, Object{Key: keys.decode(folder.Prefix)})
		}
		hasMore := orZero(reply.IsTruncated)
		if hasMore && orZero(reply.NextContinuationToken) == "" {
			return nil, false, errNoNextPage
		}
		input.ContinuationToken = reply.NextContinuationToken
		return page, hasMore, keys.err
	})
}

func (b *s3Bucket) versions(ctx context.Context, q query) iter.Seq2[Version, error] {
	if b.isDirectoryBucket() {
		return b.onlyVersions(ctx, q)
	}
	input := &s3.ListObjectVersionsInput{
		Bucket: b.name, Prefix: unlessZero(q.prefix), KeyMarker: unlessZero(q.after), Delimiter: unlessZero(q.delimiter()),
		MaxKeys: new(q.pageSize()), EncodingType: types.EncodingTypeUrl,
	}
	return paged(func() ([]Version, bool, error) {
		reply, err := send(ctx, b, (*s3.Client).ListObjectVersions, input)
		if err != nil {
			return nil, false, err
		}
		keys := keyDecoder{encoding: reply.EncodingType}
		var page []Version
		for _, v := range reply.Versions {
			file := s3Object(keys.decode(v.Key), v.Size, v.LastModified, v.ETag)
			page = append(page, Version{Object: file, ID: orZero(v.VersionId), IsCurrent: orZero(v.IsLatest)})
		}
		// Markers come second. One from the same second as a version then counts as older, which can only keep that version longer.
		for _, m := range reply.DeleteMarkers {
			marker := s3Object(keys.decode(m.Key), nil, m.LastModified, nil)
			page = append(page, Version{Object: marker, ID: orZero(m.VersionId), IsCurrent: orZero(m.IsLatest), IsMarker: true})
		}
		input.KeyMarker = unlessZero(keys.decode(reply.NextKeyMarker))
		sortByKey(page, orZero(input.KeyMarker))
		input.VersionIdMarker = unlessZero(orZero(reply.NextVersionIdMarker))
		hasMore := orZero(reply.IsTruncated)
		if hasMore && input.KeyMarker == nil {
			return nil, false, errNoNextPage
		}
		return page, hasMore, keys.err
	})
}

// sortByKey leaves one key at the end, since the next page may have more of its versions.
func sortByKey(page []Version, last string) {
	slices.SortStableFunc(page, func(a, b Version) int {
		switch {
		case a.Key == b.Key:
			return 0
		case a.Key == last:
			return 1
		case b.Key == last:
			return -1
		}
		return strings.Compare(a.Key, b.Key)
	})
}

// onlyVersions is the listing of versions for a bucket that cannot have any.
func (b *s3Bucket) onlyVersions(ctx context.Context, q query) iter.Seq2[Version, error] {
	return func(yield func(Version, error) bool) {
		for file, err := range b.files(ctx, q) {
			if !yield(Version{Object: file, IsCurrent: true}, err) {
				return
			}
		}
	}
}

// ListUploads asks for the whole bucket if the prefix gives nothing, since MinIO takes a prefix for one exact key.
func (b *s3Bucket) ListUploads(ctx context.Context, prefix string) iter.Seq2[Upload, error] {
	return retention.Walking(func(emit func(Upload) error) error {
		found := 0
		for _, asked := range slices.Compact([]string{prefix, ""}) {
			for upload, err := range b.uploadsUnder(ctx, asked) {
				isWanted := err == nil && strings.HasPrefix(upload.Key, prefix)
				if isWanted && asked == "" {
					isWanted, err = b.hasUpload(ctx, upload)
				}
				if isWanted {
					found++
					err = emit(upload)
				}
				if err != nil {
					return err
				}
			}
			if found > 0 {
				break
			}
		}
		return nil
	})
}

// hasUpload asks for one key's uploads, since MinIO answers a listing of a whole bucket with those of all its buckets.
func (b *s3Bucket) hasUpload(ctx context.Context, wanted Upload) (bool, error) {
	for upload, err := range b.uploadsUnder(ctx, wanted.Key) {
		if err != nil || upload.ID == wanted.ID {
			return err == nil, err
		}
	}
	return false, nil
}

func (b *s3Bucket) uploadsUnder(ctx context.Context, prefix string) iter.Seq2[Upload, error] {
	input := &s3.ListMultipartUploadsInput{Bucket: b.name, Prefix: unlessZero(prefix), EncodingType: types.EncodingTypeUrl}
	return paged(func() ([]Upload, bool, error) {
		reply, err := send(ctx, b, (*s3.Client).ListMultipartUploads, input)
		if err != nil {
			return nil, false, err
		}
		keys := keyDecoder{encoding: reply.EncodingType}
		var page []Upload
		for _, upload := range reply.Uploads {
			page = append(page, Upload{Key: keys.decode(upload.Key), ID: orZero(upload.UploadId), Started: orZero(upload.Initiated).UTC()})
		}
		input.KeyMarker = unlessZero(keys.decode(reply.NextKeyMarker))
		input.UploadIdMarker = unlessZero(orZero(reply.NextUploadIdMarker))
		hasMore := orZero(reply.IsTruncated)
		if hasMore && input.KeyMarker == nil && input.UploadIdMarker == nil {
			return nil, false, errNoNextPage
		}
		return page, hasMore, keys.err
	})
}
