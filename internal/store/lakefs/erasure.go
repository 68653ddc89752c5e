package lakefs

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// An erasure deletes the files first, and removes the paths after that. The other way round,
// a run that died in between would leave the file of an uncommitted upload with no path to find it by.
const (
	erasedFilesStage = retention.ErasureRule + ".files"
	erasedPathsStage = retention.ErasureRule
)

func personalOf(given retention.Config) *retention.Personal {
	c, isLakeFS := given.(*Config)
	if !isLakeFS {
		return nil
	}
	return c.Personal.Personal()
}

// repositoryOf returns the repository that an entry spells out, or nothing if it has a pattern there.
func repositoryOf(entry personal.Match) string {
	name, _, isSpelledOut := strings.Cut(entry.Match.Reach().Prefix(), "/")
	if !isSpelledOut {
		return ""
	}
	return name
}

func (c *Config) checkPersonal(section *config.Section) {
	for i, entry := range c.Personal {
		path, name := fmt.Sprint("personal.", i, ".match"), repositoryOf(entry)
		hasRepositories := c.Repositories != nil && !slices.ContainsFunc(c.Repositories, retention.Glob.IsZero)
		switch {
		case !strings.Contains(entry.Match.String(), "/") || strings.ContainsAny(name, ":@"):
			section.Failf(path, "must be REPOSITORY/PATH, with no lakefs:// before it and no branch in the path")
		case name != "" && hasRepositories && !c.Repositories.Match(name):
			section.Failf(path, "%q is not among the store's repositories", name)
		}
	}
}

// personalRepositories are those in which an entry can match. One that is spelled out must exist.
func (s *store) personalRepositories() ([]*repository, error) {
	for _, entry := range s.config.Personal {
		mayMatch := func(r *repository) bool { return entry.Match.Reach().MayMatchUnder(r.Name + "/") }
		if !slices.ContainsFunc(s.selected, mayMatch) {
			return nil, fmt.Errorf("personal entry %q matches no repository that this key can see", entry.Match)
		}
	}
	return storekit.Filter(s.selected, func(r *repository) bool {
		return slices.ContainsFunc(s.config.Personal, func(entry personal.Match) bool { return entry.Match.Reach().MayMatchUnder(r.Name + "/") })
	}), nil
}

func (s *store) whose(people retention.People, r *repository, path string) retention.Whose {
	_, whose := s.config.Personal.Whose(people, r.Name+"/"+path)
	return whose
}

func (r *repository) pathsPlace() string { return "branches of " + r.Name }
func (r *repository) filesPlace() string { return "files of all versions in " + r.Name }

// Find looks on every branch, and at the file of every version that any commit has.
func (s *store) Find(ctx context.Context, run retention.Run, search retention.Search, found func(retention.Hit) error) (retention.Searched, error) {
	searched := retention.Searched{
		Stays: []string{
			"The paths, sizes, checksums and user metadata of erased objects stay in lakeFS's commits. Reading such an object gives 410.",
			"A file stays if a branch also has it under a path that is not the person's.",
		},
		NotObserved: []string{"uploads that were dropped before a commit, which have no path and which gc deletes", "the storage of deleted repositories", "replicas", "backups"},
	}
	repositories, err := s.personalRepositories()
	for _, r := range repositories {
		searched.Places = append(searched.Places, r.pathsPlace(), r.filesPlace())
		if err == nil {
			err = s.findIn(ctx, run, r, search, found)
		}
	}
	return searched, err
}

func (s *store) findIn(ctx context.Context, run retention.Run, r *repository, search retention.Search, found func(retention.Hit) error) error {
	err := s.eachPersonalPath(ctx, r, search.People, func(branch string, o api.Object) error {
		hit, err := s.pathHit(ctx, run, r, search.People, branch, o)
		if err != nil {
			return err
		}
		return found(hit)
	})
	if err != nil {
		return err
	}
	return s.eachPersonalFile(ctx, run, r, search.People, func(file personalFile, ns *namespace) (err error) {
		if search.WithData {
			exported := personal.File{Name: retention.ID(file.Names.Own().Text), Version: file.key, Modified: file.Times.Created, Size: *file.Bytes}
			var open personal.Opener
			if file.isReadable {
				open = func() (io.ReadCloser, error) { return ns.bucket.Read(ctx, ns.at(file.key).Key) }
			}
			file.Data, err = exported.Export(open)
		}
		if err != nil {
			return err
		}
		return found(file.Hit)
	})
}

// FindText reads the paths that the branches have now.
func (s *store) FindText(ctx context.Context, _ retention.Run, people retention.People, found func(retention.Mention)) (retention.Method, error) {
	method := retention.Method{How: "listed the paths on every branch", NotObserved: []string{"the content of objects", "paths that only history has", "commit messages and metadata"}}
	for _, r := range s.selected {
		err := r.eachBranch(ctx, func(branch string) error {
			return storekit.Each(r.Objects(ctx, branch, ""), func(o api.Object) error {
				place, err := personal.File{Name: retention.ID(o.Path)}.Mention(people, nil)
				if place != "" {
					found(retention.Mention{Place: place + " in " + r.Name, Items: 1})
				}
				return err
			})
		})
		if err != nil {
			return method, fmt.Errorf("repository %s: %w", r.Name, err)
		}
	}
	return method, nil
}

// scanPersonal runs a scan on each repository in which people can be.
func (s *store) scanPersonal(scan func(*repository) error) error {
	repositories, err := s.personalRepositories()
	for _, r := range repositories {
		if err := scan(r); err != nil {
			return err
		}
	}
	return err
}

// endScan lets the other repositories go on after a fault that is only this one's.
func (r *repository) endScan(run retention.Run, stage string, err error) error {
	if err := r.contain(run, stage, err); err != nil {
		return fmt.Errorf("repository %s: %w", r.Name, err)
	}
	return nil
}

func (r *repository) readOnlyKeeper() retention.Keeper {
	return retention.Doubt("repository " + r.Name + ", which is read-only")
}
