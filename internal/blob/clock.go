package blob

import (
	"context"
	"net/http"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// Now rounds up, since the header has whole seconds and a server that is on time must not seem to be behind.
func (c *cloud) Now(ctx context.Context, prefix string) (time.Time, error) {
	q := query{prefix: prefix, isOneLevel: true, isShort: true}
	date, err := watch(ctx, c, prefix, func(ctx context.Context) (time.Time, error) { return c.provider.date(ctx, q) })
	if err != nil || date.IsZero() {
		return time.Time{}, err
	}
	return date.Add(time.Second), nil
}

func (b *s3Bucket) date(ctx context.Context, q query) (time.Time, error) {
	reply, err := send(ctx, b, (*s3.Client).ListObjectsV2, b.listInput(q))
	if err != nil {
		return time.Time{}, err
	}
	date, _ := awsmiddleware.GetServerTime(reply.ResultMetadata)
	return date, nil
}

func (b *gcsBucket) date(ctx context.Context, q query) (time.Time, error) {
	reply, err := gcsSend(ctx, b.listCall(ctx, q).Do)
	if err != nil {
		return time.Time{}, err
	}
	date, _ := http.ParseTime(reply.Header.Get("Date"))
	return date, nil
}

func (c *azureContainer) date(ctx context.Context, q query) (time.Time, error) {
	reply, err := c.flatPage(ctx, q, container.ListBlobsInclude{}, nil)
	return orZero(reply.Date), azureError(err)
}
