package bench

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sort"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
)

// generatedLake answers as lakeFS and as S3 for a repository of one commit. Only its range files exist.
type generatedLake struct {
	*lakeFiles
	live, expired []int
}

// eachOnPage writes up to a page of lines from a position, and returns the next one; 0 after the last.
func eachOnPage(start, total int, line func(n int)) (next int) {
	for next = start; next < min(start+api.MaxPage, total); next++ {
		line(next)
	}
	return next % total
}

func (g generatedLake) listBranch(w http.ResponseWriter, r *http.Request) {
	out, comma := bufio.NewWriterSize(w, 1<<16), ""
	defer out.Flush()
	fmt.Fprint(out, `{"results":[`)
	entry := func(n int) (path, key string) { return g.entry(g.live[n/g.perLoad], n%g.perLoad) }
	total, last := len(g.live)*g.perLoad, ""
	start := sort.Search(total, func(n int) bool {
		path, _ := entry(n)
		return path > r.FormValue("after")
	})
	next := eachOnPage(start, total, func(n int) {
		path, key := entry(n)
		fmt.Fprintf(out, `%s{"checksum":"d41d8cd98f00b204e9800998ecf8427e","content_type":"application/octet-stream","mtime":%d,"path":"%s","path_type":"object",`+
			`"physical_address":"s3://bucket/bench/%s","size_bytes":0}`, comma, g.written.Unix(), path, key)
		comma, last = ",", path
	})
	fmt.Fprintf(out, `],"pagination":{"has_more":%t,"next_offset":"%s"}}`, next > 0, last)
}

func (g generatedLake) listBucket(w http.ResponseWriter, r *http.Request) {
	out, modified := bufio.NewWriterSize(w, 1<<16), g.written.UTC().Format(time.RFC3339)
	defer out.Flush()
	if r.URL.Query().Has("versioning") {
		fmt.Fprint(out, "<VersioningConfiguration/>")
		return
	}
	fmt.Fprint(out, "<ListBucketResult>")
	start, _ := strconv.Atoi(r.FormValue("continuation-token")) // the first page has none
	next := eachOnPage(start, (len(g.live)+len(g.expired))*g.perLoad, func(n int) {
		fmt.Fprintf(out, "<Contents><Key>bench/%s</Key><LastModified>%s</LastModified><Size>0</Size></Contents>", g.key(n/g.perLoad, n%g.perLoad), modified)
	})
	if next > 0 {
		fmt.Fprintf(out, "<IsTruncated>true</IsTruncated><NextContinuationToken>%d</NextContinuationToken>", next)
	}
	fmt.Fprint(out, "</ListBucketResult>")
}

func (g generatedLake) handler() http.Handler {
	head := strings.Repeat("c", 64)
	commit := standin.NewRecord(head, "", standin.Message{}.Time(4, g.written.Unix()).Text(5, g.tree(g.live)))
	dump := g.writeTable([]standin.Record{g.writeRange(head, head, []standin.Record{commit})})
	list := func(results string) string { return `{"pagination":{"has_more":false},"results":[` + results + `]}` }
	mux := http.NewServeMux()
	for path, reply := range map[string]string{
		"":                          list(`{"id":"bench","default_branch":"main","storage_namespace":"s3://bucket/bench"}`),
		"/bench/branches":           list(`{"id":"main","commit_id":"` + head + `"}`),
		"/bench/branches/main/diff": list(""),
		"/bench/tags":               list(""),
		"/bench/metadata":           "{}",
		"/bench/dump":               `{"id":"task","done":true,"refs":{"commits_meta_range_id":"` + dump + `"}}`,
	} {
		mux.HandleFunc("/api/v1/repositories"+path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, reply) })
	}
	mux.HandleFunc("/api/v1/repositories/bench/refs/main/objects/ls", g.listBranch)
	mux.HandleFunc("/bucket", g.listBucket)
	mux.Handle("/bucket/bench/", http.StripPrefix("/bucket/bench", http.FileServer(http.Dir(g.folder))))
	return mux
}

func planGenerated(t *testing.T, addresses int) cost {
	perLoad := min(addresses/100, 10_000)
	g := generatedLake{lakeFiles: newLakeFiles(t, t.TempDir(), perLoad)}
	g.live, g.expired = withATenthExpired(addresses / perLoad)
	server := httptest.NewServer(g.handler())
	defer server.Close()
	p := newProject(t, fmt.Sprint("lakefs-large-", addresses), lakePolicy, server.URL, "bench-key", "bench-secret",
		fmt.Sprintf("s3_endpoint: %q, region: us-east-1, access_key_id: bench-key, secret_access_key: bench-secret", server.URL), "")
	ours, rule := p.plan("--out", savedPlan)
	same(t, "files that the plan covers", int(rule.Covered), (len(g.live)+len(g.expired))*perLoad)
	p.requireDue(g.keys(g.expired))
	return ours
}

func TestLakeFS_large(t *testing.T) {
	tenth := scaled(t, 1_000_000)
	baseline, ours := planGenerated(t, tenth), planGenerated(t, 10*tenth)
	printRow(fmt.Sprintf("lakeFS: mark %s addresses, from generated listings", count(10*tenth)), ours, baseline.of("keeptil on "+count(tenth)),
		slowdown(ours, baseline, 12), memory(ours, 512))
}
