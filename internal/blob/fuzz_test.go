package blob_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/blob"
)

// Plans name files by their addresses, so one that read back as another place would delete another file.
func FuzzLocate(f *testing.F) {
	for _, seed := range []string{"a/../b/", "file:///a", "s3a://b/k%20", "gs://b", "abfs://c@@.core.", "az://a.dfs.core.@.core.", "abfss://c@a.dfs.core.windows.net/k", "https://a.blob.core.windows.net/c/k"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, address string) {
		place, err := blob.Locate(address, "/here")
		if err != nil {
			return
		}
		if again, err := blob.Locate(place.String(), "/elsewhere"); again != place || err != nil {
			t.Errorf("%q is %#v, and reads back as %#v (%v)", address, place, again, err)
		}
	})
}
