package testserver

import (
	"context"
	"maps"
	"sync/atomic"
	"testing"

	"github.com/keeptil/keeptil/internal/localserver"
)

// LakeFS returns the package's lakeFS server on a local blockstore. Without the program the test is skipped.
func LakeFS(t testing.TB) localserver.LakeFS {
	t.Helper()
	Optional(t, "lakefs")
	return lakeFSOnDisk(t)
}

// LakeFSOnS3 returns the package's lakeFS server on SeaweedFS, and a new bucket there.
func LakeFSOnS3(t testing.TB) (localserver.LakeFS, Bucket) {
	t.Helper()
	Optional(t, "lakefs")
	bucket := S3(t)
	s3ForLakeFS.Store(&bucket)
	return lakeFSOnS3(t), bucket
}

var (
	s3ForLakeFS  atomic.Pointer[Bucket]
	lakeFSOnDisk = shareLakeFS(func() map[string]string { return nil })
	lakeFSOnS3   = shareLakeFS(func() map[string]string {
		return map[string]string{
			"blockstore.type": "s3", "blockstore.s3.endpoint": s3ForLakeFS.Load().Endpoint(),
			"blockstore.s3.force_path_style": "true", "blockstore.s3.discover_bucket_region": "false",
			"blockstore.s3.credentials.access_key_id": AccessKeyID, "blockstore.s3.credentials.secret_access_key": Password,
		}
	})
)

func shareLakeFS(settings func() map[string]string) func(testing.TB) localserver.LakeFS {
	return Share("lakefs", func(ctx context.Context, dir, program string) (localserver.LakeFS, []*localserver.Server, error) {
		ports, err := localserver.FreePorts(ctx, 1)
		if err != nil {
			return localserver.LakeFS{}, nil, err
		}
		// Small ranges, so that a few dozen objects fill several.
		l := localserver.LakeFS{Program: program, Dir: dir, Port: ports[0], Key: AccessKeyID, Secret: Password, Settings: map[string]string{
			"committed.permanent.range_raggedness_entries": "12", "database.local.sync_writes": "false",
		}}
		maps.Copy(l.Settings, settings())
		server, err := l.Start(ctx)
		return l, []*localserver.Server{server}, err
	})
}
