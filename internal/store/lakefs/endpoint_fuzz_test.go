package lakefs

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/config"
)

// FuzzPageAddress expects any page of a repository to lead to the same server.
func FuzzPageAddress(f *testing.F) {
	for _, seed := range []string{"", "/objects?ref=main&path=a/b", "/commits/0a1b#top", "/object?path=api/v1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		address, err := config.ParseURL("https://lake.internal/proxy/repositories/sales/" + strings.TrimPrefix(rest, "/"))
		// An address that ends like the API's is taken for that, behind a proxy with an odd prefix.
		if err != nil || CheckEndpoint(address) != nil || strings.Contains(address.String(), apiPath) {
			return
		}
		got := readEndpoint(address)
		if got != (endpoint{server: "https://lake.internal/proxy", isPage: true, repository: "sales"}) {
			t.Errorf("%s is %+v", address, got)
		}
	})
}
