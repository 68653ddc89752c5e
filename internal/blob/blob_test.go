package blob_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, address, endpoint string) (blob.Bucket, string) {
	t.Helper()
	place, err := blob.Locate(address, "/")
	must(t, err)
	url, _ := config.ParseURL(endpoint)
	bucket, err := blob.Open(t.Context(), place, blob.Options{S3Endpoint: url, AccessKeyID: testserver.AccessKeyID, SecretAccessKey: testserver.Password})
	must(t, err)
	t.Cleanup(func() { _ = bucket.Close() })
	return bucket, place.AsFolder().Key
}

func list(t *testing.T, bucket blob.Bucket, prefix string) (names []string, err error) {
	for object, err := range bucket.List(t.Context(), prefix) {
		if err != nil {
			return names, err
		}
		names = append(names, strings.TrimPrefix(object.Key, prefix))
	}
	return names, nil
}

func TestS3ListsAndDeletesPastOnePage(t *testing.T) {
	server := testserver.S3(t)
	proxy := storetest.NewProxy(t, server.Address)
	bucket, _ := open(t, "s3://"+server.Name, "http://"+proxy.Address)
	var keys []string
	for i := range 1010 {
		keys = append(keys, fmt.Sprintf("%04d", i))
		_, err := server.Client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &server.Name, Key: &keys[i]})
		must(t, err)
	}
	for cut := range int64(3) {
		proxy.Cut(cut)
		if got, err := list(t, bucket, ""); !slices.Equal(got, keys) && (err == nil || cut == 0) {
			t.Errorf("with reply %d cut, listed %d of %d keys: %v", cut, len(got), len(keys), err)
		}
	}
	proxy.Cut(0)
	for _, wanted := range [][]string{keys, {"0000", "0500x", "1009"}, {"0999", "1000", "2000"}} {
		found, err := bucket.Current(t.Context(), wanted)
		want := slices.DeleteFunc(slices.Clone(wanted), func(key string) bool { return !slices.Contains(keys, key) })
		if !slices.Equal(slices.Sorted(maps.Keys(found)), want) {
			t.Errorf("found %d of %d keys: %v", len(found), len(want), err)
		}
	}
	must(t, bucket.Delete(t.Context(), keys))
	if got, err := list(t, bucket, ""); len(got) > 0 || err != nil {
		t.Errorf("%d keys are left: %v", len(got), err)
	}
}

func TestS3Versioning(t *testing.T) {
	server := testserver.S3(t)
	bucket, _ := open(t, "s3://"+server.Name, server.Endpoint())
	for _, want := range []blob.Versioning{blob.VersioningOff, blob.VersioningOn} {
		if got, err := bucket.Versioning(t.Context()); got != want || err != nil {
			t.Errorf("Versioning = %v, %v; want %v", got, err, want)
		}
		_, err := server.Client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
			Bucket: &server.Name, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
		})
		must(t, err)
	}
}

func TestLocalListing(t *testing.T) {
	bucket, prefix := open(t, t.TempDir(), "")
	for _, name := range []string{"a/x", "a.b", "a0"} {
		must(t, bucket.Create(t.Context(), prefix+name, strings.NewReader("")))
	}
	must(t, os.Symlink(filepath.Join(prefix, "a"), prefix+"link"))
	if got, err := list(t, bucket, prefix); !slices.Equal(got, []string{"a.b", "a/x", "a0"}) {
		t.Errorf("listed %q, %v; want byte order and no links", got, err)
	}
	if _, err := list(t, bucket, prefix+"missing/"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing folder gave %v", err)
	}
}

func TestLongLocalListing(t *testing.T) {
	bucket, prefix := open(t, t.TempDir(), "")
	var want []blob.Object
	for i := range 2500 {
		key := fmt.Sprintf("%s%04d", prefix, i)
		if i%1100 < 2 { // folders fall at the start of a chunk and inside one
			must(t, os.Mkdir(key, 0o700))
			key += "/inner"
		}
		must(t, os.WriteFile(key, make([]byte, i%3), 0o600))
		want = append(want, blob.Object{Key: key, Size: int64(i % 3)})
	}
	var objects, keys []blob.Object
	for object, err := range bucket.List(t.Context(), prefix) {
		must(t, err)
		objects = append(objects, object)
	}
	for object, err := range blob.Keys(t.Context(), bucket, prefix) {
		must(t, err)
		keys = append(keys, object)
	}
	if !slices.EqualFunc(objects, want, func(a, b blob.Object) bool { return a.Key == b.Key && a.Size == b.Size && !a.Modified.IsZero() }) {
		t.Errorf("List gives %d files, or gives them wrongly", len(objects))
	}
	if !slices.EqualFunc(keys, want, func(a, b blob.Object) bool { return a.Key == b.Key }) {
		t.Errorf("Keys gives %d files, or gives them wrongly", len(keys))
	}
}

func TestLookingAtManyLocalFiles(t *testing.T) {
	bucket, root := open(t, t.TempDir(), "")
	var keys, there []string
	for i := range 700 {
		keys = append(keys, fmt.Sprintf("%s%s/%03d", root, []string{"long", "short", "missing"}[max(i-400, 0)/100], i))
		if i%3 == 0 && i < 600 {
			there = append(there, keys[i])
			must(t, errors.Join(os.MkdirAll(filepath.Dir(keys[i]), 0o700), os.WriteFile(keys[i], nil, 0o600)))
		}
	}
	found, err := blob.StatAll(t.Context(), bucket, keys)
	if err != nil || !slices.Equal(slices.Sorted(maps.Keys(found)), there) {
		t.Errorf("found %d of %d files: %v", len(found), len(there), err)
	}
	if _, err := blob.StatAll(t.Context(), bucket, []string{there[0] + "/a", there[0] + "/b"}); err == nil {
		t.Error("files whose folder cannot be opened passed for gone")
	}
}

func TestAFoldersAddressHasNoSecret(t *testing.T) {
	for _, address := range []string{
		"s3://key:hunter2@bucket/a", "s3:/key:hunter2@bucket/a", "key:hunter2@bucket/a", "file://me:hunter2@host/a", "me:hunter2://bucket",
		"s3://bucket/a?s3_secret_access_key=hunter2", "https://account.blob.core.windows.net/container/a?sig=hunter2",
	} {
		if place, err := blob.LocateFolder(address, "/base"); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s is %s (%v)", address, place, err)
		}
	}
	for address, want := range map[string]string{"./a:b@c": "/base/a:b@c/", "me@corp/a": "/base/me@corp/a/", " s3://bucket/me@corp\n": "s3://bucket/me@corp/"} {
		if place, err := blob.LocateFolder(address, "/base"); err != nil || place.String() != want {
			t.Errorf("%s is %s (%v)", address, place, err)
		}
	}
}

func TestLocate(t *testing.T) {
	for address, want := range map[string]string{
		"data/":                 "/base/data/",
		"./a/../b":              "/base/b",
		"file:///srv/x":         "/srv/x",
		"S3A://bucket/a%20b/":   "s3://bucket/a%20b/",
		"gcs://bucket/x":        "gs://bucket/x",
		"az://box/x":            "azblob://box/x",
		"hdfs://host/x":         "",
		"s3://key:secret@b/x":   "",
		"https://example.org/x": "",

		"abfss://box@acct.dfs.core.windows.net/x":        "azblob://acct.blob.core.windows.net/box/x",
		"https://acct.blob.core.chinacloudapi.cn/box/x":  "azblob://acct.blob.core.chinacloudapi.cn/box/x",
		"az://acct.blob.core.example.org/box/x":          "",
		"abfss://box@onelake.dfs.fabric.microsoft.com/x": "",
	} {
		place, err := blob.Locate(address, "/base")
		if place.String() != want || (err != nil) != (want == "") {
			t.Errorf("Locate(%q) = %q, %v; want %q", address, place, err, want)
		}
	}
}

func TestKeysThatDoNotApplyAreRefused(t *testing.T) {
	t.Setenv("AWS_ENDPOINT_URL", "")
	t.Setenv("AWS_ENDPOINT_URL_S3", "")
	versions := blob.Options{Versions: blob.VersionOptions{OlderThan: new(retention.Span(retention.Day))}}
	for _, c := range []struct {
		address string
		options blob.Options
		want    string
	}{
		{"s3://b/a", blob.Options{Region: "eu-west-1"}, ""},
		{"s3://b/a", blob.Options{AccessKeyID: "id"}, "needs both"},
		{"gs://b/a", blob.Options{AccessKeyID: "id", SecretAccessKey: "secret"}, "remove access_key_id, secret_access_key"},
		{"az://b/a", blob.Options{PathStyle: new(false)}, "remove path_style"},
		{"/a", blob.Options{Region: "eu-west-1"}, "remove region"},
		{"/a", versions, "remove versions"},
		{"gs://b/a", versions, ""},
		{"r2://b/a", blob.Options{}, "needs s3_endpoint"},
		{"r2://b/a", testserver.Bucket{Address: "localhost:1"}.Options(), ""},
	} {
		place, err := blob.LocateFolder(c.address, "/")
		must(t, err)
		err = errors.Join(c.options.Check(place), c.options.CheckEndpoint(c.address))
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s gave %v, want %q", c.address, err, c.want)
		}
	}
}
