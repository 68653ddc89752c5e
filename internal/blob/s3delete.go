package blob

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keeptil/keeptil/internal/overlap"
)

// maxBulkDelete is S3's limit for one DeleteObjects.
const maxBulkDelete = 1000

// bulkDeletesAtOnce stays near the 3,500 deletes a second that Amazon allows under one prefix.
const bulkDeletesAtOnce = 2

// remove goes key by key wherever the bulk call fails: GCS's S3 interface, for one, has none.
func (b *s3Bucket) remove(ctx context.Context, targets []target) []error {
	chunks := slices.Collect(slices.Chunk(targets, maxBulkDelete))
	outcomes := make([][]error, len(chunks))
	_ = overlap.Each(len(chunks), bulkDeletesAtOnce, func(i int) error { // the errors are in outcomes
		removed := b.removeInBulk(ctx, chunks[i])
		outcomes[i] = removeEach(chunks[i], func(t target) error {
			if removed[t.key] {
				return nil
			}
			return b.removeOne(ctx, t)
		})
		return nil
	})
	return slices.Concat(outcomes...)
}

// fitsXML is false for a key that would arrive as another key.
func fitsXML(key string) bool {
	return utf8.ValidString(key) && !strings.ContainsFunc(key, func(r rune) bool { return unicode.IsControl(r) || r == 0xFFFE || r == 0xFFFF })
}

// removeInBulk returns the keys of which every target was removed.
func (b *s3Bucket) removeInBulk(ctx context.Context, targets []target) map[string]bool {
	var objects []types.ObjectIdentifier
	removed := make(map[string]bool, len(targets))
	for _, t := range targets {
		if fitsXML(t.key) {
			objects = append(objects, types.ObjectIdentifier{Key: &t.key, VersionId: unlessZero(t.versionID), ETag: etagIn(t.tag)})
			removed[t.key] = true
		}
	}
	if len(objects) == 0 {
		return nil
	}
	var options []func(*s3.Options)
	if !b.isDirectoryBucket() {
		options = append(options, withMD5)
	}
	input := &s3.DeleteObjectsInput{Bucket: b.name, Delete: &types.Delete{Objects: objects, Quiet: new(true)}}
	reply, err := send(ctx, b, (*s3.Client).DeleteObjects, input, options...)
	if err != nil {
		return nil
	}
	for _, failure := range reply.Errors {
		if _, isKnown := removed[orZero(failure.Key)]; !isKnown {
			return nil
		}
		removed[orZero(failure.Key)] = false
	}
	return removed
}

func (b *s3Bucket) removeOne(ctx context.Context, t target) error {
	input := &s3.DeleteObjectInput{Bucket: b.name, Key: &t.key, VersionId: unlessZero(t.versionID), IfMatch: etagIn(t.tag)}
	_, err := send(ctx, b, (*s3.Client).DeleteObject, input)
	if s3Status(err) == http.StatusNotImplemented && input.IfMatch != nil {
		// This server has no conditional delete. The look just before has to do.
		input.IfMatch = nil
		_, err = send(ctx, b, (*s3.Client).DeleteObject, input)
	}
	switch {
	case err == nil:
		return nil
	case s3Status(err) == http.StatusPreconditionFailed:
		return ErrChanged
	// Neither Amazon nor MinIO has a code of its own for a locked version.
	case strings.Contains(err.Error(), "protected by object lock"), strings.Contains(err.Error(), "WORM protected"):
		return fmt.Errorf("%w: Object Lock", ErrLocked)
	}
	return s3KeyError(err)
}

func (b *s3Bucket) AbortUploads(ctx context.Context, uploads []Upload) []error {
	return removeEach(uploads, func(upload Upload) error {
		input := &s3.AbortMultipartUploadInput{Bucket: b.name, Key: &upload.Key, UploadId: unlessZero(upload.ID)}
		_, err := send(ctx, b, (*s3.Client).AbortMultipartUpload, input)
		return s3KeyError(err)
	})
}
