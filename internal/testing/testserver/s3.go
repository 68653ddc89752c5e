package testserver

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/localserver"
)

// AccessKeyID goes with Password on the S3 server.
const AccessKeyID = "keeptil-test-key"

// Bucket is an empty bucket of one test's own, on SeaweedFS or MinIO.
type Bucket struct {
	Name string
	// Address is host:port; the server speaks plain HTTP, with the bucket in the path.
	Address string
	Client  *s3.Client
	// DataDir is where MinIO has a folder for each of its buckets.
	DataDir string
}

// Endpoint is the server's URL.
func (b Bucket) Endpoint() string { return "http://" + b.Address }

// Place is a key in the bucket.
func (b Bucket) Place(key string) blob.Place {
	return blob.Place{Scheme: "s3", Bucket: b.Name, Key: key}
}

// Options are the storage keys that reach the bucket.
func (b Bucket) Options() blob.Options {
	endpoint, _ := config.ParseURL(b.Endpoint()) // a host and a port always parse
	return blob.Options{S3Endpoint: endpoint, AccessKeyID: AccessKeyID, SecretAccessKey: Password}
}

func bucketAt(address string) Bucket {
	bucket := Bucket{Address: address}
	bucket.Client = s3.New(s3.Options{
		BaseEndpoint: aws.String(bucket.Endpoint()), Region: "us-east-1", UsePathStyle: true,
		Credentials: credentials.NewStaticCredentialsProvider(AccessKeyID, Password, ""),
	})
	return bucket
}

// S3 returns a new bucket on SeaweedFS.
func S3(t testing.TB) Bucket {
	t.Helper()
	bucket := seaweed(t)
	bucket.Name = Name()
	if _, err := bucket.Client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &bucket.Name}); err != nil {
		t.Fatal(err)
	}
	return bucket
}

var seaweed = Share("weed", func(ctx context.Context, dir, weed string) (Bucket, []*localserver.Server, error) {
	identities := fmt.Sprintf(`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}],
		"actions": ["Admin", "Read", "Write", "List", "Tagging"]}]}`, AccessKeyID, Password)
	if err := os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600); err != nil {
		return Bucket{}, nil, err
	}
	ports, err := localserver.FreePorts(ctx, 8)
	if err != nil {
		return Bucket{}, nil, err
	}
	args := []string{
		"server", "-dir=" + dir, "-ip=" + localserver.Host, "-ip.bind=" + localserver.Host, "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=64", "-volume.max=2000", "-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0",
		"-filer.localSocket=" + dir + "/filer.socket", "-s3.localSocket=" + dir + "/s3.socket",
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
	}
	bucket := bucketAt(localserver.Host + ":" + ports[0])
	bucket.Name = "ready"
	server, err := localserver.Start(ctx, localserver.Spec{Program: weed, Args: args, Dir: dir, StopSignal: syscall.SIGKILL,
		Ready: func(ctx context.Context) error {
			if err := localserver.Listening(ports[0])(ctx); err != nil {
				return err
			}
			// Only a write shows that the volume server is up too. The bucket exists from the second try on.
			_, _ = bucket.Client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &bucket.Name})
			_, err := bucket.Client.PutObject(ctx, &s3.PutObjectInput{Bucket: &bucket.Name, Key: aws.String("ready"), Body: strings.NewReader("ready")})
			return err
		}})
	return bucket, []*localserver.Server{server}, err
})
