package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	azblob "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"
)

// azureContainer is a container in Azure Blob Storage, with or without a hierarchical namespace (ADLS Gen2).
type azureContainer struct {
	withoutUploads
	account   *service.Client
	container *container.Client
}

func openAzure(place Place) (*azureContainer, error) {
	account, err := newAzureClient(place)
	if err != nil {
		return nil, err
	}
	return &azureContainer{account: account, container: account.NewContainerClient(place.Bucket)}, nil
}

func (*azureContainer) traits() traits { return traits{} }

// azureError shortens the SDK's page of text to a line, and leaves out the address, which may have a SAS token.
func azureError(err error) error {
	if refusal, isRefusal := errors.AsType[*azcore.ResponseError](err); isRefusal {
		return fmt.Errorf("the server answered %d %s (%s)", refusal.StatusCode, http.StatusText(refusal.StatusCode), refusal.ErrorCode)
	}
	if failure, hasAddress := errors.AsType[*url.Error](err); hasAddress {
		return failure.Err
	}
	return err
}

func azureKeyError(err error) error {
	if bloberror.HasCode(err, bloberror.BlobNotFound) {
		return fs.ErrNotExist
	}
	return azureError(err)
}

// isAzureFolder is for the empty blobs by which ADLS and Hadoop record folders.
func isAzureFolder(size *int64, metadata map[string]*string) bool {
	for name, value := range metadata {
		if strings.EqualFold(name, "hdi_isfolder") && strings.EqualFold(orZero(value), "true") {
			return orZero(size) == 0
		}
	}
	return false
}

// azureTag has no quotes, which a listing leaves out and a header does not.
func azureTag(etag *azcore.ETag) string { return strings.Trim(string(orZero(etag)), `"`) }

func (c *azureContainer) stat(ctx context.Context, key string) (Object, error) {
	reply, err := c.container.NewBlobClient(key).GetProperties(ctx, nil)
	if err != nil {
		return Object{}, azureKeyError(err)
	}
	if isAzureFolder(reply.ContentLength, reply.Metadata) {
		return Object{}, fs.ErrNotExist
	}
	return Object{Key: key, Size: orZero(reply.ContentLength), Modified: orZero(reply.LastModified).UTC(), Tag: azureTag(reply.ETag)}, nil
}

func (c *azureContainer) read(ctx context.Context, key, versionID string, offset, length int64) (io.ReadCloser, error) {
	options := &azblob.DownloadStreamOptions{Range: azblob.HTTPRange{Offset: offset, Count: length}}
	client, err := c.blob(key, versionID)
	if err != nil {
		return nil, azureError(err)
	}
	reply, err := client.DownloadStream(ctx, options)
	if err != nil {
		return nil, azureKeyError(err)
	}
	return reply.Body, nil
}

func (c *azureContainer) create(ctx context.Context, key string, content io.Reader) error {
	_, err := c.container.NewBlockBlobClient(key).UploadStream(ctx, content, &blockblob.UploadStreamOptions{
		BlockSize:        uploadPart,
		HTTPHeaders:      &azblob.HTTPHeaders{BlobContentType: new(binaryType)},
		AccessConditions: &azblob.AccessConditions{ModifiedAccessConditions: &azblob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}},
	})
	if bloberror.HasCode(err, bloberror.BlobAlreadyExists, bloberror.ConditionNotMet) {
		return fs.ErrExist
	}
	return azureError(err)
}

// snapshotID starts the ID of a snapshot, which is a time just as that of a version is.
const snapshotID = "snapshot:"

// blob addresses a version or a snapshot, or with no ID the current blob.
func (c *azureContainer) blob(key, versionID string) (*azblob.Client, error) {
	client := c.container.NewBlobClient(key)
	if snapshot, isSnapshot := strings.CutPrefix(versionID, snapshotID); isSnapshot {
		return client.WithSnapshot(snapshot)
	}
	if versionID != "" {
		return client.WithVersionID(versionID)
	}
	return client, nil
}

func (c *azureContainer) remove(ctx context.Context, targets []target) []error {
	return removeEach(targets, func(t target) error { return c.removeOne(ctx, t) })
}

func (c *azureContainer) removeOne(ctx context.Context, t target) error {
	client, err := c.blob(t.key, t.versionID)
	if err != nil {
		return azureError(err)
	}
	var condition azblob.ModifiedAccessConditions
	if t.tag != "" {
		condition.IfMatch = new(azcore.ETag(`"` + t.tag + `"`))
	}
	_, err = client.Delete(ctx, &azblob.DeleteOptions{AccessConditions: &azblob.AccessConditions{ModifiedAccessConditions: &condition}})
	switch {
	case bloberror.HasCode(err, bloberror.ConditionNotMet, bloberror.OperationNotAllowedOnRootBlob):
		return ErrChanged
	case bloberror.HasCode(err, bloberror.SnapshotsPresent):
		return fmt.Errorf("%w: it has snapshots", ErrLocked)
	case bloberror.HasCode(err, bloberror.LeaseIDMissing):
		return fmt.Errorf("%w: it has a lease", ErrLocked)
	case bloberror.HasCode(err, bloberror.BlobImmutableDueToPolicy, "BlobImmutableDueToLegalHold"):
		return fmt.Errorf("%w: it is immutable", ErrLocked)
	}
	return azureKeyError(err)
}
