package lakefs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// versionsShown is how many versions of a path explain describes.
const versionsShown = 20

// inspection is one call of Inspect.
type inspection struct {
	*store
	run   retention.Run
	query retention.Query
	// item is the query's Name, taken apart.
	item  itemName
	found func(retention.Finding)
	// holds are the run's and the query's.
	holds retention.Holds
	// versions are the files that the item's path has had, in storage or not.
	versions []pathVersion
	anyFound bool
}

// pathVersion is one of the files that a path has had.
type pathVersion struct {
	key     string
	finding retention.Finding
}

// Inspect implements retention.Store. A repository that cannot be read does not hide what the others have.
func (s *store) Inspect(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (retention.Method, error) {
	in := &inspection{store: s, run: run, query: query, found: found, holds: run.Holds.With(query.Holds)}
	departed, err := s.departedPlaces(ctx, run)
	if err == nil && query.Name != "" {
		in.item, err = s.parseName(query.Name, departed)
	}
	if err != nil {
		return in.method(), err
	}

	var failures []error
	if len(s.selected) == 0 && query.Deadline != nil {
		failures = append(failures, fmt.Errorf("no repository matches %s", storekit.Patterns(s.config.Repositories)))
	}
	for _, r := range s.selected {
		if err := in.inspectRepository(ctx, r); err != nil {
			failures = append(failures, fmt.Errorf("repository %s: %w", r.Name, err))
		}
	}
	for _, p := range departed {
		failures = append(failures, in.inspectPlace(ctx, p))
	}
	if query.Name != "" {
		found(in.summary())
		s.explained = in
	}
	return in.method(), errors.Join(failures...)
}

func (in *inspection) method() retention.Method {
	notObserved := []string{
		"replicas", "backups", "unfinished multipart uploads", "the paths and user metadata in _lakefs/",
	}
	rule := in.deadlineRule()
	switch {
	case rule.objects != nil:
		notObserved = append(notObserved, "uploads that were dropped before a commit, which have no path and count under gc")
	case rule.branches != nil:
		notObserved = append(notObserved, "what a branch lost by a reset, or got after the last run before someone else deleted it, which counts under gc")
	}
	return retention.Method{How: "listed the storage, and traced each file to the staged changes and commits that name it", NotObserved: notObserved}
}

// deadlineRule is the zero rule, which has every repository, unless the query is about one rule's deadline.
func (in *inspection) deadlineRule() namedRule {
	if in.query.Deadline == nil {
		return namedRule{}
	}
	return in.config.rule(in.query.Deadline.Rule)
}

// narrow says what the query needs of a repository: its branches and tags, and the files of which paths, if any.
func (in *inspection) narrow(r *repository) (needsRefs bool, paths *pathFilter) {
	holds, rule := in.query.Holds.Where(r.concerns), in.deadlineRule()
	switch {
	case !rule.covers(r.Name), in.query.ForHolds() && holds.Len() == 0, in.query.Name != "" && in.item.repository != r.Name:
		return false, nil
	case holds.Where(r.namesFiles).Len() > 0: // that a file has no path shows only when all are traced
		return true, &pathFilter{}
	case in.item.ref != "", in.query.ForHolds() && holds.Where(r.holdsPaths).Len() == 0:
		return true, nil
	case in.query.ForHolds():
		return true, &pathFilter{prefix: r.heldPrefix(holds.Where(r.holdsPaths).Reach()), match: func(path string) bool { return len(holds.Matching(retention.Name{Text: r.Name + "/" + path})) > 0 }}
	case in.item.path != "":
		return true, &pathFilter{prefix: in.item.path, match: func(path string) bool { return path == in.item.path }}
	case rule.objects != nil:
		return true, &pathFilter{prefix: string(rule.objects.Prefix), match: rule.objects.reaches}
	}
	return true, &pathFilter{}
}

func (in *inspection) inspectRepository(ctx context.Context, r *repository) error {
	needsRefs, paths := in.narrow(r)
	if !needsRefs {
		return nil
	}
	now, err := r.refs(ctx)
	if err != nil {
		return err
	}
	statuses, err := in.branchStatuses(ctx, in.run, r, now.branches)
	if err != nil {
		return err
	}
	if paths != nil {
		err = in.inspectFiles(ctx, r, *paths, statuses)
	}
	return errors.Join(err, in.inspectRefs(ctx, r, now, statuses))
}

// report passes on a finding of data.
func (in *inspection) report(f retention.Finding) {
	in.anyFound = in.anyFound || f.Names.Has(in.query.Name)
	in.found(f)
}

// reportIfNamed is for what is not data, such as a tag or a hook. It can be held and explained, but no deadline is about it.
func (in *inspection) reportIfNamed(f retention.Finding) {
	if in.query.Name != "" || in.query.ForHolds() {
		in.report(f)
	}
}

// summary has a sentence for each version of the path that was asked for. If nothing was found, it has the rules that would cover the name.
func (in *inspection) summary() retention.Finding {
	f := retention.Finding{Names: retention.Names{{Text: in.query.Name}}, Standing: retention.Gone}
	slices.SortStableFunc(in.versions, func(a, b pathVersion) int { return b.finding.Times.Created.Compare(a.finding.Times.Created) })
	for _, v := range in.versions[:min(len(in.versions), versionsShown)] {
		f.Details = append(f.Details, v.describe(in.run))
	}
	if len(in.versions) > versionsShown {
		f.Details = append(f.Details, fmt.Sprintf("%d earlier versions are not listed", len(in.versions)-versionsShown))
	}
	for _, r := range in.selected {
		if r.Name == in.item.repository && !in.anyFound {
			f.Rules = in.config.rulesOver(r, in.item)
		}
	}
	return f
}

func (v pathVersion) describe(run retention.Run) string {
	f := v.finding
	text := fmt.Sprintf("the version of %s, in file %s, is %s", retention.FormatTime(f.Times.Created), strings.TrimPrefix(v.key, outside), f.Standing)
	var keepers []string
	for _, keeper := range slices.Concat(run.Holds.Keepers(f.Names), f.Keepers) {
		keepers = append(keepers, keeper.String())
	}
	if len(keepers) == 0 || f.Standing == retention.Gone {
		return text
	}
	return text + ", and kept by " + strings.Join(keepers, "; ")
}

// Trace finds a path in gc's batches too, which name only its files.
func (s *store) Trace(ctx context.Context, run retention.Run, name string, _ []retention.Record) (retention.Selector, error) {
	if s.explained == nil || s.explained.query.Name != name {
		if _, err := s.Inspect(ctx, run, retention.Query{Name: name}, func(retention.Finding) {}); err != nil {
			return nil, err
		}
	}
	item := s.explained.item
	files := map[retention.ID]bool{retention.ID(item.file): true}
	for _, v := range s.explained.versions {
		files[retention.ID(v.key)] = true
	}
	return func(stage string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(listed retention.Item) bool {
			if stage == sweep.StageVersions {
				return batch.Facts["repository"] == item.repository && files[dataFolder+listed.ID]
			}
			if stage == gcStage {
				return batch.Scope == item.repository && files[listed.ID]
			}
			return string(listed.ID) == name
		})
	}, nil
}
