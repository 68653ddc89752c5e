package lakefs

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// inspectFiles reports each file that has, or had, one of the paths.
func (in *inspection) inspectFiles(ctx context.Context, r *repository, paths pathFilter, statuses map[string]branchStatus) error {
	inspect := func(source fileSource) error {
		t := &tracer{config: in.config, paths: paths, statuses: statuses, source: source}
		defer t.close()
		if err := t.read(ctx, in.store, in.run, r); err != nil {
			return err
		}
		return in.reportFiles(ctx, t)
	}
	switch {
	case in.item.path != "":
		return inspect(fromStats)
	case !in.query.ForHolds():
		return inspect(fromListing)
	case in.config.GC != nil && inspect(fromListing) == nil:
		return nil
	}
	// Missing or damaged storage must not stand in the way of a hold. gc deletes nothing while that lasts.
	if err := inspect(fromServer); err != nil {
		in.run.Warnf("not_counted", "The objects in %s will be held, but could not be counted (%v). Mend that, and run `keeptil hold list` for the count.", r.Name, err)
	}
	return ctx.Err()
}

func (in *inspection) reportFiles(ctx context.Context, t *tracer) error {
	// Where another repository cannot be read, the files are still reported, so that overdue ones are not lost in the doubt.
	var unread error
	report := func(found trace, file blob.Object) retention.Finding {
		var holder string
		if len(found.branches) == 0 && !in.query.ForHolds() && t.config.collects(t.repository) && unread == nil {
			holder, unread = in.references.holderOf(ctx, t.repository, found.key)
		}
		return in.reportFile(ctx, t, found, file, holder)
	}
	err := t.eachTrace(func(found trace) error {
		if err := t.askGuards(ctx, found); err != nil {
			return err
		}
		file, err := t.stat(ctx, found)
		var f retention.Finding
		switch {
		case errors.Is(err, fs.ErrNotExist):
			f = retention.Finding{Standing: retention.Gone, Times: retention.Times{Created: found.object().Time()}}
		case err != nil:
			return err
		default:
			f = report(found, file)
		}
		if in.item.path != "" {
			in.versions = append(in.versions, pathVersion{key: found.key, finding: f})
		}
		return nil
	})
	if err == nil && t.paths.match == nil {
		err = t.eachUntraced(func(file blob.Object) { report(trace{key: file.Key}, file) })
	}
	if t.oldErr != nil && !in.query.ForHolds() {
		in.report(sweep.Unlisted(t.namespace.place, cmp.Or(in.query.Name, t.Name), in.config.rulesIn(t.Name)))
	}
	return errors.Join(err, unread)
}

// reportFile builds the finding of one file. holder is another repository that has it.
func (in *inspection) reportFile(ctx context.Context, t *tracer, found trace, file blob.Object, holder string) retention.Finding {
	f := retention.Finding{Names: t.names(found, file), Bytes: new(file.Size), Part: found.objects == nil && !in.asksForFile(t, file)}
	held := in.holds.Cover(f.Names...)
	f.Keepers = t.keepers(found, file, holder, held)
	f.Standing = t.standing(found, f.Keepers, held)
	t.asOldVersion(ctx, &f, found.key)
	found.setTimes(&f, file)
	objectRules, branchRules := t.rulesOver(found)
	f.Rules = objectRules
	if t.config.collects(t.repository) {
		f.Rules = append(f.Rules, gcStage)
	}
	if slices.ContainsFunc(f.Keepers, isBeyondRules) {
		f.Rules = append(f.Rules, "")
	}
	if len(objectRules) == 0 && len(found.branches) > 0 && isHook(found.object().Path) {
		in.reportIfNamed(f)
	} else {
		in.report(f)
	}

	// Under a branch rule the last activity is the branch's and not the object's, so that takes a second finding.
	if len(branchRules) > 0 {
		part := f
		part.Rules = branchRules
		part.Part = true
		part.Times.LastActivity = time.Unix(found.active, 0).UTC()
		if found.isRestored() {
			part.Times.LastActivity = found.origin.Active
		}
		in.report(part)
	}
	return f
}

// asksForFile reports whether the query is for a hold that spells out a file's name, which then counts as an item.
func (in *inspection) asksForFile(t *tracer, file blob.Object) bool {
	return in.query.ForHolds() && slices.ContainsFunc(in.query.Holds.Matching(fileNames(t.Name, file.Key, time.Time{})...), t.namesFiles)
}

// names has the file's paths, and then the branches and tags through which a hold reaches it.
func (t *tracer) names(found trace, file blob.Object) (names retention.Names) {
	if found.objects == nil {
		return fileNames(t.Name, file.Key, sweep.Written(file))
	}
	for i, o := range found.objects {
		names = append(names, t.objectName(o, endOf(found.tenures[i].Left)))
	}
	for _, o := range found.objects {
		for _, s := range found.stays {
			name := t.heldNames[s.Key]
			name.Time = o.Time()
			name.Until = endOf(s.Left)
			names = append(names, name)
		}
	}
	return names
}

func (t *tracer) standing(found trace, keepers []retention.Keeper, held bool) retention.Standing {
	for _, branch := range found.branches {
		if !t.isDue(branch, found.object()) && !t.statuses[branch].stale {
			return retention.Live
		}
	}
	reachable := slices.ContainsFunc(keepers, func(k retention.Keeper) bool {
		return k.Kind == retention.ByObligation || k.IsReference() && k.Kind != byStorage
	})
	if reachable || len(found.branches) > 0 || held && found.objects != nil {
		return retention.Expired
	}
	return retention.Unreferenced
}

func (found trace) setTimes(f *retention.Finding, file blob.Object) {
	if found.objects == nil { // it was dropped at some time after its upload
		written := sweep.Written(file)
		f.Times = retention.Times{Created: written, LastActivity: written, Deleted: written}
		f.MayBeYounger = []retention.Start{retention.FromDeleted}
		return
	}
	left := max(found.left, found.abandoned)
	switch {
	case found.leftTrunk > 0: // deleted there, it is deleted, whatever other branch still has it
		left = found.leftTrunk
	case found.isRestored():
		left = min(left, found.origin.Deleted.Unix())
	case found.abandoned > found.left:
		f.MayBeYounger = []retention.Start{retention.FromDeleted}
	}
	mtime := found.object().Time()
	f.Times = retention.Times{Created: mtime, LastActivity: mtime}
	f.Current = left == history.Never
	if left > 0 {
		f.Times.Deleted = untilTime(left)
	}
	if found.isOutside() { // keeptil cannot see whether an import's file is still there
		f.MayBeYounger = []retention.Start{retention.FromCreated, retention.FromLastActivity, retention.FromDeleted}
	}
}

// rulesOver returns the rules that answer for a file. History that no live branch leads to may have been any branch's.
func (t *tracer) rulesOver(found trace) (objectRules, branchRules []string) {
	for i := range t.config.Objects {
		rule := &t.config.Objects[i]
		onRule, elsewhere := found.wasOn(func(class *branchClass) bool { return slices.Contains(class.objectRules, rule) })
		reached := slices.ContainsFunc(found.objects, func(o api.Object) bool { return rule.reaches(o.Path) })
		if reached && rule.covers(t.Name) && (onRule || !elsewhere) {
			objectRules = append(objectRules, rule.Name)
		}
	}
	for i := range t.config.Branches {
		rule := &t.config.Branches[i]
		onRule, elsewhere := found.wasOn(func(class *branchClass) bool { return class.branchRule == rule })
		if onRule && (!elsewhere || found.isRestored()) {
			branchRules = append(branchRules, rule.Name)
		}
	}
	return objectRules, branchRules
}
