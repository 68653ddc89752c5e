package lakefs

import (
	"context"
	"iter"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/managed"
)

// newGuard keeps object rules out of the tables and lakes on a branch.
func newGuard(r api.Repository, branch string) *managed.Guard {
	return &managed.Guard{Keys: func(ctx context.Context, folder string) iter.Seq2[string, error] {
		return retention.Walking(func(emit func(string) error) error {
			return storekit.Each(r.Objects(ctx, branch, folder), func(o api.Object) error { return emit(o.Path) })
		})
	}}
}

// guardOn returns a branch's guard. An archive or a lake that writes through the S3 gateway has the address s3://REPOSITORY/BRANCH/PATH.
func (r *repository) guardOn(ctx context.Context, branch string) *managed.Guard {
	if r.guards[branch] != nil {
		return r.guards[branch]
	}
	g := newGuard(r.Repository, branch)
	gateway := blob.Place{Scheme: "s3", Bucket: r.Name, Key: branch + "/"}
	for _, f := range r.footprints.List(ctx, false) {
		place, err := blob.Locate(f.Address, "/")
		if err == nil && gateway.Contains(place.AsFolder()) {
			f.Address = place.At(place.AsFolder().Key[len(gateway.Key):]).String()
			f.Plain = false
			g.Avoid([]retention.Footprint{f}, gateway, "")
		}
	}
	r.guards[branch] = g
	return g
}

// isGuarded makes no request, and so only knows of objects that the branch's guard has been asked about.
func (r *repository) isGuarded(branch, path string) bool {
	return r.guards[branch] != nil && r.guards[branch].KnownKeepers(path) != nil
}

// askGuards asks about a file on each branch from which an object rule would take it.
func (t *tracer) askGuards(ctx context.Context, found trace) error {
	for _, branch := range found.branches {
		if t.windowEnd(branch, found.object()).IsZero() {
			continue
		}
		if _, err := t.guardOn(ctx, branch).Keepers(ctx, found.object().Path); err != nil {
			return err
		}
	}
	return nil
}

// footprints has the server's namespaces. Where it cannot be asked, each still shows by its _lakefs/ folder.
func footprints(ctx context.Context, config retention.Config, ask bool) (all []retention.Footprint) {
	c, isLakeFS := config.(*Config)
	if !isLakeFS || !ask {
		return nil
	}
	client := c.connect()
	defer client.Close()
	repositories, _ := client.Repositories(ctx) // the lakeFS store itself reports a failure
	for _, r := range repositories {
		place, err := c.Storage.locate(r.Namespace)
		if err == nil {
			all = append(all, retention.Footprint{Address: place.String()})
		}
	}
	return all
}
