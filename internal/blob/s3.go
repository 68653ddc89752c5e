package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// s3Bucket is a bucket in Amazon S3, or in a server that speaks its API.
type s3Bucket struct {
	name *string
	// client is replaced when the server says that the bucket is in another region.
	client atomic.Pointer[s3.Client]
}

func openS3(ctx context.Context, place Place, options Options) (*s3Bucket, error) {
	client, err := newS3Client(ctx, options)
	if err != nil {
		return nil, err
	}
	bucket := &s3Bucket{name: &place.Bucket}
	bucket.client.Store(client)
	return bucket, nil
}

// isDirectoryBucket is true in S3 Express One Zone, which has no versions and lists in no order.
func (b *s3Bucket) isDirectoryBucket() bool { return strings.HasSuffix(*b.name, "--x-s3") }

func (b *s3Bucket) traits() traits {
	return traits{canSeek: !b.isDirectoryBucket(), isUnordered: b.isDirectoryBucket()}
}

// s3Operation is a method of the client, such as (*s3.Client).HeadObject.
type s3Operation[In, Out any] func(*s3.Client, context.Context, In, ...func(*s3.Options)) (Out, error)

// send makes a request, and makes it again in the bucket's own region if the reply names another.
func send[In, Out any](ctx context.Context, b *s3Bucket, operation s3Operation[In, Out], input In, options ...func(*s3.Options)) (Out, error) {
	client := b.client.Load()
	output, err := operation(client, ctx, input, options...)
	reply, isReply := errors.AsType[*smithyhttp.ResponseError](err)
	if !isReply || reply.Response.Response == nil {
		return output, err
	}
	region := reply.Response.Header.Get("X-Amz-Bucket-Region")
	if region == "" || region == client.Options().Region {
		return output, err
	}
	client = derive(client, func(o *s3.Options) { o.Region = region })
	b.client.Store(client)
	return operation(client, ctx, input, options...)
}

// derive makes a client that differs from another by one change. It gets its own provider of S3 Express
// credentials, since the SDK writes to that as it makes a client, while the other's requests may be reading it.
func derive(client *s3.Client, change func(*s3.Options)) *s3.Client {
	options := client.Options()
	options.ExpressCredentials = nil
	return s3.New(options, change)
}

// withMD5 adds Content-MD5. A bucket with Object Lock takes no write without it, and older servers take no bulk delete.
func withMD5(o *s3.Options) {
	o.APIOptions = append(o.APIOptions, smithyhttp.AddContentChecksumMiddleware)
}

// shortError hides an SDK's long text, and still unwraps to its error.
type shortError struct {
	error
	text string
}

func (e shortError) Error() string { return e.text }
func (e shortError) Unwrap() error { return e.error }

// inShort leaves the request's ids out of a refusal of S3.
func inShort(err error) error {
	refusal, isRefusal := errors.AsType[smithy.APIError](err)
	call, isCall := errors.AsType[*smithy.OperationError](err)
	if !isRefusal || !isCall {
		return err
	}
	return shortError{err, fmt.Sprintf("the server answered %s with %d %s: %s", call.Operation(), s3Status(err), refusal.ErrorCode(), refusal.ErrorMessage())}
}

func s3Code(err error) string {
	refusal, isRefusal := errors.AsType[smithy.APIError](err)
	if !isRefusal {
		return ""
	}
	return refusal.ErrorCode()
}

func s3Status(err error) int {
	reply, isReply := errors.AsType[*smithyhttp.ResponseError](err)
	if !isReply || reply.Response.Response == nil {
		return 0
	}
	return reply.HTTPStatusCode()
}

// s3KeyError turns the server's "not found" about a key into fs.ErrNotExist. The reply to a HEAD has only the status, NotFound.
func s3KeyError(err error) error {
	switch s3Code(err) {
	case "NoSuchKey", "NoSuchVersion", "NoSuchUpload", "NotFound":
		return fs.ErrNotExist
	}
	return err
}

// s3Object describes a file. The same bytes written again have the same ETag, so the tag has the time too.
// That is in whole seconds, since a HEAD tells no more.
func s3Object(key string, size *int64, modified *time.Time, etag *string) Object {
	written := orZero(modified).UTC()
	tag := strconv.FormatInt(written.Unix(), 36) + " " + strings.Trim(orZero(etag), `"`)
	return Object{Key: key, Size: orZero(size), Modified: written, Tag: tag}
}

// etagIn returns the ETag in a tag, or nil if it has none.
func etagIn(tag string) *string {
	_, etag, _ := strings.Cut(tag, " ")
	if etag == "" {
		return nil
	}
	return new(`"` + etag + `"`)
}

func (b *s3Bucket) stat(ctx context.Context, key string) (Object, error) {
	reply, err := send(ctx, b, (*s3.Client).HeadObject, &s3.HeadObjectInput{Bucket: b.name, Key: &key})
	if err != nil {
		return Object{}, s3KeyError(err)
	}
	return s3Object(key, reply.ContentLength, reply.LastModified, reply.ETag), nil
}

func (b *s3Bucket) read(ctx context.Context, key, versionID string, offset, length int64) (io.ReadCloser, error) {
	input := &s3.GetObjectInput{Bucket: b.name, Key: &key, VersionId: unlessZero(versionID)}
	if length > 0 {
		input.Range = new(byteRange(offset, length))
	}
	reply, err := send(ctx, b, (*s3.Client).GetObject, input)
	if err != nil {
		return nil, s3KeyError(err)
	}
	return reply.Body, nil
}

// byteRange is the value of an HTTP Range header.
func byteRange(offset, length int64) string {
	return fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)
}

func (b *s3Bucket) create(ctx context.Context, key string, content io.Reader) error {
	client := b.client.Load()
	if !b.isDirectoryBucket() { // those refuse Content-MD5
		client = derive(client, withMD5)
	}
	uploader := transfermanager.New(client, func(o *transfermanager.Options) {
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	})
	_, err := uploader.UploadObject(ctx, &transfermanager.UploadObjectInput{
		Bucket: b.name, Key: &key, Body: content, ContentType: new(binaryType), IfNoneMatch: new("*"),
	})
	if s3Status(err) == http.StatusPreconditionFailed {
		return fs.ErrExist
	}
	return err
}

const binaryType = "application/octet-stream"
