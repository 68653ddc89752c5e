package blob

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/logging"
	"gocloud.dev/blob/s3blob"

	"github.com/keeptil/keeptil/internal/config"
)

// maxBulkDelete is S3's limit for one DeleteObjects.
const maxBulkDelete = 1000

// s3Bucket adds what only S3 has to a cloud bucket.
type s3Bucket struct {
	cloud
	client *s3.Client
}

func newS3Client(ctx context.Context, options Options) (*s3.Client, error) {
	settings, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(options.Region), awsconfig.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, err
	}
	client := s3.NewFromConfig(settings, func(o *s3.Options) {
		o.Region = cmp.Or(o.Region, "us-east-1")
		if options.AccessKeyID != "" {
			o.Credentials = credentials.NewStaticCredentialsProvider(options.AccessKeyID.Reveal(), options.SecretAccessKey.Reveal(), "")
		}
		if !options.S3Endpoint.IsZero() {
			o.BaseEndpoint = aws.String(options.S3Endpoint.Reveal())
		}
		// Servers such as MinIO seldom have a DNS name for each bucket.
		o.UsePathStyle = *cmp.Or(options.PathStyle, new(o.BaseEndpoint != nil))
	})
	// The AWS variables and files can name an endpoint too.
	endpoint := client.Options().BaseEndpoint
	if endpoint != nil {
		if _, err := config.ParseURL(*endpoint); err != nil {
			return nil, fmt.Errorf("the S3 endpoint: %w", err)
		}
	}
	return client, nil
}

// S3Access is how to reach S3, once the policy's keys and the AWS variables, files and roles are resolved.
type S3Access struct {
	// Endpoint is empty for Amazon's own.
	Endpoint, Region                           string
	PathStyle                                  bool
	AccessKeyID, SecretAccessKey, SessionToken config.Secret
}

// ResolveS3 is for another program that is to reach a bucket just as Open does.
func ResolveS3(ctx context.Context, options Options) (S3Access, error) {
	client, err := newS3Client(ctx, options)
	if err != nil {
		return S3Access{}, err
	}
	resolved := client.Options()
	keys, err := resolved.Credentials.Retrieve(ctx)
	if err != nil {
		return S3Access{}, fmt.Errorf("find the credentials for S3: %w", err)
	}
	return S3Access{
		Endpoint: aws.ToString(resolved.BaseEndpoint), Region: resolved.Region, PathStyle: resolved.UsePathStyle,
		AccessKeyID: config.Secret(keys.AccessKeyID), SecretAccessKey: config.Secret(keys.SecretAccessKey), SessionToken: config.Secret(keys.SessionToken),
	}, nil
}

func openS3(ctx context.Context, place Place, options Options) (Bucket, error) {
	client, err := newS3Client(ctx, options)
	if err != nil {
		return nil, err
	}
	bucket, err := s3blob.OpenBucket(ctx, client, place.Bucket, &s3blob.Options{RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired})
	return s3Bucket{cloud: cloud{bucket: bucket, root: place.Root()}, client: client}, err
}

// Delete goes key by key wherever the bulk call fails: GCS's S3 interface, for one, has none.
func (b s3Bucket) Delete(ctx context.Context, keys []string) error {
	var singly []string
	for chunk := range slices.Chunk(keys, maxBulkDelete) {
		objects := make([]types.ObjectIdentifier, len(chunk))
		for i, key := range chunk {
			objects[i].Key = aws.String(key)
		}
		reply, err := b.client.DeleteObjects(ctx, &s3.DeleteObjectsInput{
			Bucket: aws.String(b.root.Bucket), Delete: &types.Delete{Objects: objects, Quiet: aws.Bool(true)},
		})
		if err != nil || len(reply.Errors) > 0 {
			singly = append(singly, chunk...)
		}
	}
	return b.cloud.Delete(ctx, singly)
}

func (b s3Bucket) Versioned(ctx context.Context) (bool, error) {
	reply, err := b.client.GetBucketVersioning(ctx, &s3.GetBucketVersioningInput{Bucket: aws.String(b.root.Bucket)})
	if err != nil {
		return false, b.wrapError("", err)
	}
	return reply.Status != "", nil // a suspended bucket keeps the versions that it has
}
