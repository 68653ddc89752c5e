package testserver

import (
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// OldVersions asks the server itself for the noncurrent versions under a prefix that are no delete markers.
func (b Bucket) OldVersions(t testing.TB, prefix string) []types.ObjectVersion {
	t.Helper()
	reply, err := b.Client.ListObjectVersions(t.Context(), &s3.ListObjectVersionsInput{Bucket: &b.Name, Prefix: &prefix})
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(reply.Versions, func(version types.ObjectVersion) bool { return *version.IsLatest })
}
