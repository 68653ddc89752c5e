package testserver

import (
	"context"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keeptil/keeptil/internal/localserver"
)

// Protection is what a new bucket does with deleted files.
type Protection int

// A bucket with ObjectLock is versioned too. It locks nothing until LockByDefault.
const (
	Plain Protection = iota
	Versioned
	ObjectLock
)

// MinIO returns a new bucket.
func MinIO(t testing.TB, protection Protection) Bucket {
	t.Helper()
	bucket := minio(t)
	bucket.Name = Name()
	_, err := bucket.Client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &bucket.Name, ObjectLockEnabledForBucket: new(protection == ObjectLock)})
	if err == nil && protection == Versioned {
		_, err = bucket.Client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
			Bucket: &bucket.Name, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
		})
	}
	if err != nil {
		t.Fatal(err)
	}
	return bucket
}

// LockByDefault makes an ObjectLock bucket lock each new file, in compliance mode.
func (b Bucket) LockByDefault(t testing.TB, days int32) {
	t.Helper()
	_, err := b.Client.PutObjectLockConfiguration(t.Context(), &s3.PutObjectLockConfigurationInput{
		Bucket: &b.Name,
		ObjectLockConfiguration: &types.ObjectLockConfiguration{
			ObjectLockEnabled: types.ObjectLockEnabledEnabled,
			Rule:              &types.ObjectLockRule{DefaultRetention: &types.DefaultRetention{Mode: types.ObjectLockRetentionModeCompliance, Days: &days}},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
}

var minio = Share("minio", func(ctx context.Context, dir, program string) (Bucket, []*localserver.Server, error) {
	ports, err := localserver.FreePorts(ctx, 1)
	if err != nil {
		return Bucket{}, nil, err
	}
	bucket := bucketAt(localserver.Host + ":" + ports[0])
	bucket.DataDir = dir + "/data"
	server, err := localserver.Start(ctx, localserver.Spec{
		Program: program, Dir: dir, StopSignal: syscall.SIGKILL,
		Args: []string{"server", "--quiet", "--address", bucket.Address, "--certs-dir", dir + "/certs", bucket.DataDir},
		Env: []string{
			"MINIO_ROOT_USER=" + AccessKeyID, "MINIO_ROOT_PASSWORD=" + Password,
			"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
		},
		Ready: func(ctx context.Context) error {
			if err := localserver.Listening(ports[0])(ctx); err != nil {
				return err
			}
			_, err := bucket.Client.ListBuckets(ctx, &s3.ListBucketsInput{})
			return err
		},
	})
	return bucket, []*localserver.Server{server}, err
})
