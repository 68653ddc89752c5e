package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	storage "google.golang.org/api/storage/v1"

	"github.com/keeptil/keeptil/internal/retry"
)

// gcsBucket is a bucket in Google Cloud Storage, by its JSON API.
type gcsBucket struct {
	withoutUploads
	name    string
	service *storage.Service
}

func openGCS(ctx context.Context, place Place) (*gcsBucket, error) {
	options := []option.ClientOption{option.WithScopes(storage.DevstorageReadWriteScope), option.WithTelemetryDisabled()}
	emulator := os.Getenv("STORAGE_EMULATOR_HOST")
	if emulator != "" {
		if !strings.Contains(emulator, "://") {
			emulator = "http://" + emulator
		}
		options = append(options, option.WithoutAuthentication(), option.WithEndpoint(strings.TrimRight(emulator, "/")+"/storage/v1/"))
	}
	// The client renews its token with this context, long after Open has returned.
	service, err := storage.NewService(context.WithoutCancel(ctx), options...)
	return &gcsBucket{name: place.Bucket, service: service}, err
}

func (*gcsBucket) traits() traits { return traits{canSeek: true} }

// gcsRetries is needed since Google's client tries only uploads again.
var gcsRetries = retry.Policy{First: 250 * time.Millisecond, Tries: 5, While: func(err error) bool {
	_, isNetwork := errors.AsType[*net.OpError](err)
	status := gcsStatus(err)
	isBusy := status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
	return isBusy || isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}}

// gcsSend takes a call's Do or Download.
func gcsSend[T any](ctx context.Context, do func(...googleapi.CallOption) (T, error)) (T, error) {
	return retry.Value(ctx, gcsRetries, func() (T, error) { return do() })
}

// gcsRefusal returns the server's reply in an error. A refusal of the credentials comes wrapped, and is not one.
func gcsRefusal(err error) *googleapi.Error {
	refusal, isRefusal := err.(*googleapi.Error) //nolint:errorlint // see above
	if !isRefusal {
		return &googleapi.Error{}
	}
	return refusal
}

func gcsStatus(err error) int { return gcsRefusal(err).Code }

func gcsKeyError(err error) error {
	if gcsStatus(err) == http.StatusNotFound {
		return fs.ErrNotExist
	}
	return err
}

// parseTime gives zero for a time that is left out.
func parseTime(text string) time.Time {
	parsed, _ := time.Parse(time.RFC3339Nano, text)
	return parsed.UTC()
}

func gcsObject(stored *storage.Object) Object {
	return Object{Key: stored.Name, Size: int64(stored.Size), Modified: parseTime(stored.Updated), Tag: strconv.FormatInt(stored.Generation, 10)}
}

func (b *gcsBucket) stat(ctx context.Context, key string) (Object, error) {
	stored, err := gcsSend(ctx, b.service.Objects.Get(b.name, key).Context(ctx).Do)
	if err != nil {
		return Object{}, gcsKeyError(err)
	}
	return gcsObject(stored), nil
}

func (b *gcsBucket) read(ctx context.Context, key, versionID string, offset, length int64) (io.ReadCloser, error) {
	call := b.service.Objects.Get(b.name, key).Context(ctx)
	if versionID != "" {
		generation, err := strconv.ParseInt(versionID, 10, 64)
		if err != nil {
			return nil, err
		}
		call.Generation(generation)
	}
	if length > 0 {
		call.Header().Set("Range", byteRange(offset, length))
	}
	reply, err := gcsSend(ctx, call.Download)
	if err != nil {
		return nil, gcsKeyError(err)
	}
	// GCS ignores the range for a file that is stored with Content-Encoding: gzip.
	if offset > 0 && reply.StatusCode != http.StatusPartialContent {
		return nil, errors.Join(errors.New("the server sent the whole file in place of a range"), reply.Body.Close())
	}
	return reply.Body, nil
}

// uploadPart is how much of a file is sent at once.
const uploadPart = 8 << 20

func (b *gcsBucket) create(ctx context.Context, key string, content io.Reader) error {
	call := b.service.Objects.Insert(b.name, &storage.Object{Name: key}).IfGenerationMatch(0).Context(ctx)
	_, err := call.Media(content, googleapi.ContentType(binaryType), googleapi.ChunkSize(uploadPart)).WithRetry(nil, nil).Do()
	if gcsStatus(err) == http.StatusPreconditionFailed {
		return fs.ErrExist
	}
	return err
}

func (b *gcsBucket) remove(ctx context.Context, targets []target) []error {
	return removeEach(targets, func(t target) error { return b.removeOne(ctx, t) })
}

func (b *gcsBucket) removeOne(ctx context.Context, t target) error {
	call := b.service.Objects.Delete(b.name, t.key).Context(ctx)
	var err error
	var generation int64
	switch {
	case t.versionID != "":
		generation, err = strconv.ParseInt(t.versionID, 10, 64)
		call.Generation(generation)
	case t.tag != "":
		generation, err = strconv.ParseInt(t.tag, 10, 64)
		call.IfGenerationMatch(generation)
	}
	if err == nil {
		err = retry.Do(ctx, gcsRetries, func() error { return call.Do() })
	}
	refusal := gcsRefusal(err)
	isLocked := slices.ContainsFunc(refusal.Errors, func(item googleapi.ErrorItem) bool {
		return item.Reason == "retentionPolicyNotMet" || item.Reason == "objectUnderActiveHold"
	})
	switch {
	case refusal.Code == http.StatusPreconditionFailed:
		return ErrChanged
	case isLocked:
		return fmt.Errorf("%w: %s", ErrLocked, refusal.Message)
	}
	return gcsKeyError(err)
}
