package blob

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

// azureObjects leaves out folders.
func azureObjects(items []*container.BlobItem) iter.Seq2[Object, *container.BlobItem] {
	return func(yield func(Object, *container.BlobItem) bool) {
		for _, item := range items {
			p := orZero(item.Properties)
			if orZero(p.ResourceType) == "directory" || isAzureFolder(p.ContentLength, item.Metadata) {
				continue
			}
			object := Object{Key: orZero(item.Name), Size: orZero(p.ContentLength), Modified: orZero(p.LastModified).UTC(), Tag: azureTag(p.ETag)}
			if !yield(object, item) {
				return
			}
		}
	}
}

// flatPage lists at every depth.
func (c *azureContainer) flatPage(ctx context.Context, q query, include container.ListBlobsInclude, marker *string) (container.ListBlobsFlatResponse, error) {
	options := &container.ListBlobsFlatOptions{Prefix: unlessZero(q.prefix), MaxResults: new(q.pageSize()), Include: include, Marker: marker}
	return c.container.NewListBlobsFlatPager(options).NextPage(ctx)
}

func (c *azureContainer) files(ctx context.Context, q query) iter.Seq2[Object, error] {
	if q.isOneLevel {
		return c.level(ctx, q)
	}
	var marker *string
	return paged(func() (page []Object, hasMore bool, err error) {
		reply, err := c.flatPage(ctx, q, container.ListBlobsInclude{Metadata: true}, marker)
		for object := range azureObjects(orZero(reply.Segment).BlobItems) {
			page = append(page, object)
		}
		marker = reply.NextMarker
		return page, orZero(marker) != "", azureError(err)
	})
}

func (c *azureContainer) level(ctx context.Context, q query) iter.Seq2[Object, error] {
	options := &container.ListBlobsHierarchyOptions{Prefix: unlessZero(q.prefix), MaxResults: new(q.pageSize()), Include: container.ListBlobsInclude{Metadata: true}}
	pages := c.container.NewListBlobsHierarchyPager(q.delimiter(), options)
	return paged(func() (page []Object, hasMore bool, err error) {
		reply, err := pages.NextPage(ctx)
		for object := range azureObjects(orZero(reply.Segment).BlobItems) {
			page = append(page, object)
		}
		for _, folder := range orZero(reply.Segment).BlobPrefixes {
			page = append(page, Object{Key: orZero(folder.Name)})
		}
		return page, orZero(reply.NextMarker) != "", azureError(err)
	})
}

// versions lists at every depth, since Azure takes no delimiter with snapshots.
func (c *azureContainer) versions(ctx context.Context, q query) iter.Seq2[Version, error] {
	include := container.ListBlobsInclude{Metadata: true, Deleted: true, Versions: true, Snapshots: true}
	var marker *string
	return paged(func() (page []Version, hasMore bool, err error) {
		reply, err := c.flatPage(ctx, q, include, marker)
		isRefused := bloberror.HasCode(err, bloberror.InvalidQueryParameterValue, "InvalidQueryParameter", "FeatureNotYetSupportedForHierarchicalNamespaceAccounts")
		if isRefused && c.isHierarchical(ctx) { // such an account has neither
			include.Versions, include.Snapshots = false, false
			reply, err = c.flatPage(ctx, q, include, marker)
		}
		for object, item := range azureObjects(orZero(reply.Segment).BlobItems) {
			page = append(page, azureVersion(object, item, orZero(reply.Date)))
		}
		marker = reply.NextMarker
		return page, orZero(marker) != "", azureError(err)
	})
}

func azureVersion(object Object, item *container.BlobItem, listedAt time.Time) Version {
	version := Version{Object: object, ID: orZero(item.VersionID), IsSoftDeleted: orZero(item.Deleted)}
	snapshot := strings.TrimSpace(orZero(item.Snapshot))
	switch {
	case snapshot != "":
		version.ID = snapshotID + snapshot
		version.IsSnapshot = true
		version.NoncurrentSince = parseTime(snapshot)
	case version.IsSoftDeleted:
		version.NoncurrentSince = orZero(orZero(item.Properties).DeletedTime).UTC()
	default:
		version.IsCurrent = version.ID == "" || orZero(item.IsCurrentVersion)
	}
	if version.IsSoftDeleted { // Azure tells only the whole days that are left
		version.PurgedAt = listedAt.Add(days(orZero(orZero(item.Properties).RemainingRetentionDays) + 1)).UTC()
	}
	return version
}
