package lakefs

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// monthsDiffer is the most by which one window in months can be longer than another.
const monthsDiffer = 3 * retention.Day

// witness looks at one repository for one rule.
type witness struct {
	tracer
	retention.Inquiry
	// With neither rule, it is about every file.
	objects  *objectRule
	branches *branchRule
	see      func(retention.Sighting)
	// versioned is the repository's bucket, if that is.
	versioned string
}

// Observe implements retention.Witness.
func (s *store) Observe(ctx context.Context, run retention.Run, inquiry retention.Inquiry, see func(retention.Sighting)) (retention.Method, error) {
	method := retention.Method{
		How: "listed the storage, and traced each file to the staged changes and commits that name it",
		NotObserved: []string{
			"bucket versions and soft-deleted files", "replicas", "backups", "unfinished multipart uploads", "the paths and user metadata in _lakefs/",
		},
	}
	rule, scope := witness{Inquiry: inquiry, see: see}, Scope{}
	if i := slices.IndexFunc(s.config.Objects, func(rule objectRule) bool { return rule.Name == inquiry.Rule }); i >= 0 {
		rule.objects, scope = &s.config.Objects[i], s.config.Objects[i].Scope
		method.NotObserved = append(method.NotObserved, "uploads that were dropped before a commit, which have no path and count under gc")
	} else if i := slices.IndexFunc(s.config.Branches, func(rule branchRule) bool { return rule.Name == inquiry.Rule }); i >= 0 {
		rule.branches, scope = &s.config.Branches[i], s.config.Branches[i].Scope
		method.NotObserved = append(method.NotObserved, "branches that this state has no record of deleting, whose files count under gc")
	} else if inquiry.Rule == gcStage {
		scope = s.config.gc().Scope
	}
	if len(s.selected) == 0 {
		return method, fmt.Errorf("no repository matches %s", patterns(s.config.Repositories))
	}
	for _, r := range s.selected {
		if !scope.covers(r.Name) || inquiry.Rule == "" && inquiry.From == retention.FromDeleted && s.config.collects(r) && !r.ReadOnly {
			continue
		}
		if err := s.observeIn(ctx, run, r, rule); err != nil {
			return method, fmt.Errorf("repository %s: %w", r.Name, err)
		}
	}
	return method, nil
}

func (s *store) observeIn(ctx context.Context, run retention.Run, r *repository, w witness) error {
	w.versioned = s.versionedBucket(ctx, r)
	w.chosen, w.wanted = func(string) bool { return true }, func(string) bool { return true }
	if w.objects != nil {
		w.chosen, w.wanted = w.objects.Branches.Match, w.objects.reaches
	} else if w.branches != nil {
		w.chosen = func(branch string) bool { return s.config.ruleFor(r, branch) == w.branches }
	}
	var files spill.Set
	defer files.Close()
	var nested nests
	return s.withTracer(ctx, run, r, &w.tracer, func() (err error) {
		if nested, err = s.nestedIn(r, w.namespace); err == nil {
			nested, err = w.namespace.list(ctx, &files, nested)
		}
		return err
	}, func() error {
		w.seeBranches()
		return w.seeFiles(&files, nested)
	})
}

func (w *witness) seeBranches() {
	for _, name := range slices.Sorted(maps.Keys(w.stays)) {
		stay := w.stays[name]
		if stay.rule != w.branches || w.From == retention.FromDeleted {
			continue
		}
		seen := retention.Sighting{Item: w.Name + "@" + name, Time: stay.Created, Hold: stay.hold}
		if w.From == retention.FromLastActivity {
			seen.Time = stay.active()
		}
		if stay.obstacle != "" {
			seen.Pin = "branch " + name + " (" + stay.obstacle + ")"
		}
		w.see(seen)
	}
}

// seeFiles goes through the listing and the traces together. Both are in the order of their keys.
func (w *witness) seeFiles(files *spill.Set, nested nests) error {
	next, stop := iter.Pull2(w.traces())
	defer stop()
	found, err, more := next()
	for record, listErr := range files.All() {
		for more && err == nil && found.key < string(record.Key) { // collected already
			found, err, more = next()
		}
		switch file := listedFile(record); {
		case err != nil || listErr != nil:
			return cmp.Or(err, listErr)
		case nested.contain(record.Key):
		case found.key == file.Key:
			w.seeFile(found, file)
		case w.objects == nil && w.branches == nil:
			w.seeFile(trace{key: file.Key}, file)
		}
	}
	for ; more && err == nil; found, err, more = next() {
		if found.isOutside() {
			w.seeFile(found, blob.Object{})
		}
	}
	return err
}

// covers reports whether a file is the rule's. History that no branch leads to may have been any branch's.
func (w *witness) covers(found trace, keepers []retention.Keeper) bool {
	switch {
	case w.objects != nil:
		return found.chosen || !found.others
	case w.branches != nil:
		return found.chosen && !found.others
	case len(found.branches) > 0 && isHook(found.paths[0]): // settings, and no data
		return false
	case w.Rule == "" && w.From != retention.FromDeleted:
		return slices.ContainsFunc(keepers, func(k retention.Keeper) bool { return k.Until.IsZero() && (k.Kind == byBranch || k.Kind == byStorage) })
	}
	return true
}

// start returns when the inquiry's clock started for a file: Never if it has not, and 0 if that cannot be read.
// Where it is not exact, the clock started at some time since.
func (w *witness) start(found trace, file blob.Object) (second int64, exact bool) {
	switch {
	case found.paths == nil:
		return max(file.Modified.Unix(), 0), w.From != retention.FromDeleted
	case w.From == retention.FromLastActivity && w.branches != nil:
		return found.active, true
	case w.From != retention.FromDeleted:
		return max(found.mtime, 0), true
	case found.leftTrunk > 0: // deleted there, it is deleted, whatever other branch still has it
		return found.leftTrunk, true
	}
	return max(found.left, found.abandoned), found.left >= found.abandoned
}

func (w *witness) seeFile(found trace, file blob.Object) {
	keepers := w.keepers(found, file)
	second, exact := w.start(found, file)
	if second == history.Never || !w.covers(found, keepers) {
		return
	}
	seen := retention.Sighting{Item: w.Name + ", file " + file.Key}
	if found.paths != nil {
		seen.Item = w.Name + "/" + found.paths[0]
	}
	// Without an exact start, or a sight of the file, it can be told only that it is not overdue.
	if since := time.Unix(second, 0).UTC(); second > 0 && (exact && !found.isOutside() || !since.Before(w.Cutoff)) {
		seen.Time = since
	}
	deadline := w.run.Now.Add(time.Unix(second, 0).Sub(w.Cutoff))
	for _, k := range keepers {
		switch {
		case k.Kind == byHold:
			seen.Hold = cmp.Or(seen.Hold, k.Name)
		case k.Until.IsZero():
			seen.Pin = cmp.Or(seen.Pin, string(k.Kind)+" "+k.Name)
		}
	}
	for _, k := range keepers { // what lets go by itself pins only if that is too late
		if seen.Pin == "" && k.Until.After(deadline.Add(monthsDiffer)) && !w.awaitsRun(found, k) {
			seen.Pin = string(k.Kind) + " " + k.Name
		}
	}
	if seen.Pin == "" && w.versioned != "" {
		seen.Pin = "versioned bucket " + w.versioned
	}
	w.see(seen)
}

// awaitsRun reports whether all that a branch needs to let go of a file is a run. Then the schedule is at fault, and not the branch.
func (w *witness) awaitsRun(found trace, k retention.Keeper) bool {
	if k.Kind != byBranch {
		return false
	}
	due := w.dueOn(k.Name, found.object())
	return !due.IsZero() && due.Before(w.run.Now) || w.stays[k.Name].stale
}
