package blob

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/keeptil/keeptil/internal/config"
)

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
		// Many servers refuse the checksums that the SDK adds by default. Writes carry Content-MD5, which all take.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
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
func ResolveS3(ctx context.Context, folder Place, options Options) (S3Access, error) {
	bucket, err := openS3(ctx, folder, options)
	if err != nil {
		return S3Access{}, err
	}
	// Any request finds the bucket's region, even one that is refused.
	for range (&cloud{provider: bucket, root: folder.Root()}).entries(ctx, query{prefix: folder.Key, isOneLevel: true, isShort: true}) {
		break
	}
	resolved := bucket.client.Load().Options()
	keys, err := resolved.Credentials.Retrieve(ctx)
	if err != nil {
		return S3Access{}, fmt.Errorf("find the credentials for S3: %w", err)
	}
	return S3Access{
		Endpoint: aws.ToString(resolved.BaseEndpoint), Region: resolved.Region, PathStyle: resolved.UsePathStyle,
		AccessKeyID: config.Secret(keys.AccessKeyID), SecretAccessKey: config.Secret(keys.SecretAccessKey), SessionToken: config.Secret(keys.SessionToken),
	}, nil
}
