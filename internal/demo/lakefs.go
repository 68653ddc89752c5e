package demo

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
)

// lakefsSample is a server with half a year of daily loads, a tag, and some forgotten branches.
func lakefsSample(ctx context.Context, at workspace) (sample, error) {
	p, err := at.prepare(ctx, "lakeFS", "lakefs")
	if err != nil {
		return sample{}, err
	}
	lake := localserver.LakeFS{Program: p.program, Dir: p.dir, Port: p.port, Key: "demo-key", Secret: rand.Text()}
	server, err := lake.Start(ctx)
	if err != nil {
		return sample{}, err
	}
	client := api.New(lake.Endpoint(), lake.Key, lake.Secret)
	defer client.Close()
	r := seed.Create(ctx, client, "analytics", "local://analytics")
	r.Write = seed.WriteIn(filepath.Join(lake.Root(), "analytics"))
	fillAnalytics(r, at.now)
	if r.Err != nil {
		server.Stop()
		return sample{}, fmt.Errorf("fill the lakeFS sample: %w", r.Err)
	}
	return sample{stop: server.Stop, store: fmt.Sprintf(`
lake:
  kind: lakefs
  endpoint: %s
  access_key_id: %s
  secret_access_key: %s
  repositories: [analytics]
  storage: {local_root: lakefs/block}
  objects:
    - {name: landing, branches: [main], prefix: landing/, older_than: 90d}
  branches:
    - {name: ci, match: ["ci-*"], max_age: 7d, max_idle: 3d}
  gc: {default_retention: 21d, branches: {main: 28d}}
`, lake.Endpoint(), lake.Key, lake.Secret)}, nil
}

func fillAnalytics(r *seed.Repository, now time.Time) {
	rows := func(day time.Time, n int) string {
		return strings.Repeat(day.Format(time.DateOnly)+",order,19.90\n", n)
	}
	for days := 185; days > 0; days -= 15 {
		day := now.AddDate(0, 0, -days)
		r.Put("main", "landing/"+day.Format(time.DateOnly)+".csv", rows(day, 2000), day)
		r.Put("main", "tables/orders.csv", rows(day, 9000), day) // each load replaces it
		head := r.CommitAt("main", day)
		if days == 140 {
			r.Tag("q2-report", head)
		}
		if days <= 50 {
			branch := fmt.Sprint("ci-", 1000-days)
			r.Branch(branch, head)
			r.Put(branch, "tmp/test-output.csv", rows(day, 500), day)
			r.CommitAt(branch, day.Add(time.Hour))
		}
	}
	r.Pull("ci-980")
	r.Protect("main")
}
