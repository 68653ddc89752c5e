package everywhere

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/keeptil/keeptil/internal/store/bucket"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func init() { platforms["exports"] = platform{kind: bucket.Kind, plant: plantBucket} }

// plantBucket gives each person a replaced avatar, a deleted upload and a current one, in a versioned bucket.
func plantBucket(t *testing.T, _ time.Time, people []person) planted {
	b := testserver.MinIO(t, testserver.Versioned)
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	put := func(p person, key string) error {
		_, err := b.Client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &b.Name, Key: &key, Body: strings.NewReader(p.marker)})
		return err
	}
	for _, p := range people {
		deleted := "uploads/" + p.user + "/deleted"
		for _, key := range []string{"avatars/" + p.user + ".png", "avatars/" + p.user + ".png", "uploads/" + p.user + "/current", deleted} {
			check(put(p, key))
		}
		_, err := b.Client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: &b.Name, Key: &deleted})
		check(err)
	}
	dump := func() string {
		var all strings.Builder
		for pages := s3.NewListObjectVersionsPaginator(b.Client, &s3.ListObjectVersionsInput{Bucket: &b.Name}); pages.HasMorePages(); {
			page, err := pages.NextPage(t.Context())
			check(err)
			for _, version := range page.Versions {
				object, err := b.Client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: &b.Name, Key: version.Key, VersionId: version.VersionId})
				check(err)
				content, err := io.ReadAll(object.Body)
				check(err)
				check(object.Body.Close())
				fmt.Fprintln(&all, *version.Key, string(content))
			}
		}
		return all.String()
	}
	return planted{
		keys: fmt.Sprintf(`url: s3://%s
storage: {s3_endpoint: %q, region: us-east-1, access_key_id: %s, secret_access_key: %s}
personal: [{match: "avatars/{user}.png"}, {match: "uploads/{user}/*"}]`, b.Name, b.Endpoint(), testserver.AccessKeyID, testserver.Password),
		dump:  dump,
		write: func(p person) error { return put(p, "uploads/"+p.user+"/"+testserver.Name()) },
	}
}
