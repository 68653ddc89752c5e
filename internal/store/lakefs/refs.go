package lakefs

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
)

// refs are a repository's branches and tags at one moment.
type refs struct{ branches, tags []api.Ref }

func (r *repository) refs(ctx context.Context) (all refs, err error) {
	all.branches, err = r.Branches(ctx)
	if err != nil {
		return all, err
	}
	if _, found := all.branch(r.DefaultBranch); !found {
		return all, fmt.Errorf("the list of branches lacks the default branch %s, so it cannot be whole", r.DefaultBranch)
	}
	all.tags, err = r.Tags(ctx)
	return all, err
}

func (r refs) equal(other refs) bool {
	return slices.Equal(r.branches, other.branches) && slices.Equal(r.tags, other.tags)
}

func (r refs) branch(name string) (api.Ref, bool) {
	for _, branch := range r.branches {
		if branch.Name == name {
			return branch, true
		}
	}
	return api.Ref{}, false
}

// with returns the refs, and the branches that keeptil deleted.
func (r refs) with(deleted map[string]deletion) []api.Ref {
	all := slices.Concat(r.branches, r.tags)
	for _, d := range deleted {
		all = append(all, api.Ref{Name: d.Branch, Commit: d.Head})
	}
	return all
}

// eachBranch visits every branch. It excuses a visit that fails because someone has just deleted the branch.
func (r *repository) eachBranch(ctx context.Context, visit func(branch string) error) error {
	heads, err := r.Branches(ctx)
	for _, head := range heads {
		if err := visit(head.Name); err != nil && !r.Vanished(ctx, head.Name, err) {
			return err
		}
	}
	return err
}

// eachChange visits a branch's staged changes, and reports whether it has any. A removal has the zero Object.
func (r *repository) eachChange(ctx context.Context, branch string, visit func(path string, o api.Object) error) (dirty bool, err error) {
	cursor := r.Cursor(branch)
	for change, err := range r.Staged(ctx, branch) {
		var o api.Object
		if err == nil && change.Type != api.Removed {
			o, err = cursor.At(ctx, change.Path)
		}
		if err == nil {
			dirty = true
			err = visit(change.Path, o)
		}
		if err != nil {
			return dirty, err
		}
	}
	return dirty, nil
}

// eachStaged is eachChange without the removals.
func (r *repository) eachStaged(ctx context.Context, branch string, visit func(api.Object) error) (dirty bool, err error) {
	return r.eachChange(ctx, branch, func(_ string, o api.Object) error {
		if o.Path == "" {
			return nil
		}
		return visit(o)
	})
}

// eachUnshared visits the wanted objects under a prefix that a ref has, and that another lacks or has in another version.
func (r *repository) eachUnshared(ctx context.Context, ref, other, prefix string, wanted func(api.Object) bool, visit func(api.Object) error) error {
	elsewhere := r.Cursor(other)
	return storekit.Each(r.Objects(ctx, ref, prefix), func(o api.Object) error {
		if !wanted(o) {
			return nil
		}
		shared, err := elsewhere.At(ctx, o.Path)
		if err != nil || shared == o {
			return err
		}
		return visit(o)
	})
}
