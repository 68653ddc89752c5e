package blob_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/stall"
)

func TestSilentCloudEndsEveryCall(t *testing.T) {
	t.Setenv(stall.Variable, "1s")
	ctx := t.Context()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodHead && strings.HasSuffix(r.URL.Path, "/new"):
			w.WriteHeader(http.StatusNotFound)
			return
		case strings.HasSuffix(r.URL.Path, "/half"):
			w.Header().Set("Content-Length", "8")
			_, _ = io.WriteString(w, "half")
			_ = http.NewResponseController(w).Flush()
		}
		<-ctx.Done()
	}))
	t.Cleanup(server.Close)
	endpoint, err := config.ParseURL(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	bucket, err := blob.Open(ctx, blob.Place{Scheme: "s3", Bucket: "b"}, blob.Options{S3Endpoint: endpoint, AccessKeyID: "k", SecretAccessKey: "s"})
	if err != nil {
		t.Fatal(err)
	}
	read := func(key string) error {
		file, err := bucket.Read(ctx, key)
		if err == nil {
			defer file.Close()
			_, err = io.ReadAll(file)
		}
		return err
	}
	var calls sync.WaitGroup
	for name, call := range map[string]func() error{
		"list": func() (err error) {
			for _, err = range bucket.List(ctx, "") {
			}
			return err
		},
		"stat":      func() error { _, err := bucket.Stat(ctx, "a"); return err },
		"versioned": func() error { _, err := bucket.Versioning(ctx); return err },
		"open":      func() error { return read("a") },
		"read":      func() error { return read("half") },
		"create":    func() error { return bucket.Create(ctx, "new", strings.NewReader("x")) },
		"delete":    func() error { return bucket.Delete(ctx, slices.Repeat([]string{"a"}, 1500)) },
	} {
		calls.Go(func() {
			if err := call(); !errors.Is(err, stall.Err) {
				t.Errorf("%s gave %v", name, err)
			}
		})
	}
	calls.Wait()
}
