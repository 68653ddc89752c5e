package everywhere

import (
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func init() { platforms["lake"] = platform{kind: lakefs.Kind, plant: plantLakeFS} }

// plantLakeFS gives each person a tagged version, a current one, and an upload that is staged on another branch.
func plantLakeFS(t *testing.T, now time.Time, people []person) planted {
	root := t.TempDir()
	server := httptest.NewServer(standin.New(root, testserver.AccessKeyID, testserver.Password, time.Now))
	t.Cleanup(server.Close)
	client := api.New(server.URL, testserver.AccessKeyID, testserver.Password)
	t.Cleanup(client.Close)
	r := seed.Create(t.Context(), client, "analytics", "local://analytics")
	r.Write = seed.WriteIn(filepath.Join(root, "analytics"))
	putAll := func(branch, name string, at time.Time) {
		for _, p := range people {
			r.Put(branch, "uploads/"+p.user+"/"+name, p.marker+at.String(), at)
		}
	}
	putAll("main", "profile", now.AddDate(0, 0, -2))
	r.CommitAt("main", now.AddDate(0, 0, -2))
	r.Tag("v1", "main")
	putAll("main", "profile", now.AddDate(0, 0, -1))
	r.CommitAt("main", now.AddDate(0, 0, -1))
	r.Branch("work", "main")
	putAll("work", "draft", now)
	if r.Err != nil {
		t.Fatal(r.Err)
	}
	dump := func() string {
		var all strings.Builder
		err := filepath.WalkDir(filepath.Join(root, "analytics", "data"), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := os.ReadFile(path)
			fmt.Fprintln(&all, string(content))
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		return all.String()
	}
	return planted{dump: dump, keys: fmt.Sprintf(`endpoint: %s
access_key_id: %s
secret_access_key: %s
repositories: [analytics]
storage: {local_root: %q}
personal: [{match: "analytics/uploads/{user}/*"}]`, server.URL, testserver.AccessKeyID, testserver.Password, root)}
}
