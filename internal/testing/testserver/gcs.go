package testserver

import (
	"context"
	"syscall"
	"testing"

	"google.golang.org/api/option"
	storage "google.golang.org/api/storage/v1"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/localserver"
)

// GCSBucket is an empty bucket of one test's own, on fake-gcs-server. That has versions, but no soft delete, locks or lifecycle rules.
type GCSBucket struct {
	Name string
	// Address is host:port; the server speaks plain HTTP.
	Address string
}

// Place is a key in the bucket.
func (b GCSBucket) Place(key string) blob.Place {
	return blob.Place{Scheme: "gs", Bucket: b.Name, Key: key}
}

// GCS returns a new bucket, which is Plain or Versioned, and points the test's environment at its server.
func GCS(t testing.TB, protection Protection) GCSBucket {
	t.Helper()
	bucket := GCSBucket{Name: Name(), Address: fakeGCS(t)}
	UseGCSAt(t, bucket.Address)
	service, err := storage.NewService(t.Context(), option.WithoutAuthentication(), option.WithEndpoint("http://"+bucket.Address+"/storage/v1/"))
	if err == nil {
		settings := &storage.Bucket{Name: bucket.Name, Versioning: &storage.BucketVersioning{Enabled: protection != Plain}}
		_, err = service.Buckets.Insert("test", settings).Context(t.Context()).Do()
	}
	if err != nil {
		t.Fatal(err)
	}
	return bucket
}

// UseGCSAt points the test's environment at fake-gcs-server, or at a proxy before it.
func UseGCSAt(t testing.TB, address string) { t.Setenv("STORAGE_EMULATOR_HOST", address) }

var fakeGCS = Share("fake-gcs-server", func(ctx context.Context, dir, program string) (string, []*localserver.Server, error) {
	ports, err := localserver.FreePorts(ctx, 1)
	if err != nil {
		return "", nil, err
	}
	address := localserver.Host + ":" + ports[0]
	server, err := localserver.Start(ctx, localserver.Spec{
		Program: program, Dir: dir, StopSignal: syscall.SIGKILL, Ready: localserver.Listening(ports[0]),
		Args: []string{
			"-backend=memory", "-scheme=http", "-host=" + localserver.Host, "-port=" + ports[0],
			"-external-url=http://" + address, "-public-host=" + address, "-log-level=error",
		},
	})
	return address, []*localserver.Server{server}, err
})
