package bucket

import (
	"context"
	"maps"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/keep"
	"github.com/keeptil/keeptil/internal/storekit/managed"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// clockSlack is how far ahead of ours a writer's clock may be before its times count as wrong.
const clockSlack = time.Hour

// survey has what one pass over the store learns beside the entry in hand. It learns each thing when it is first needed.
type survey struct {
	*store
	run    retention.Run
	guard  *managed.Guard
	spared map[*rule]map[string]string
	// lastFolder is the latest one that checkWritable has looked at, and isRefused is set once one was not writable.
	lastFolder string
	isRefused  bool
}

func (s *store) newSurvey(run retention.Run) *survey {
	return &survey{store: s, run: run, guard: s.readersGuard, spared: map[*rule]map[string]string{}}
}

// takerOf returns the rule that would delete an entry, if any.
func (s *store) takerOf(e entry) (name string, window *age) {
	switch {
	case e.isUpload && s.Uploads != nil:
		return uploadsStage, s.Uploads
	case e.isObject():
		r := s.ruleFor(s.nameOf(e.Key))
		if r != nil {
			return r.Name, &r.age
		}
	case !e.isUpload && s.Versions != nil:
		return versionsStage, s.Versions
	}
	return "", nil
}

// rulesOver has the taker, and the rule that matches the name: its promises are about old versions and uploads too.
func (c *Config) rulesOver(name string, e entry) (rules []string) {
	r := c.ruleFor(name)
	if r != nil {
		rules = append(rules, r.Name)
	}
	switch {
	case e.isUpload && c.Uploads != nil:
		return append(rules, uploadsStage)
	case !e.isUpload && !e.isObject() && c.Versions != nil:
		return append(rules, versionsStage)
	}
	return rules
}

func (v *survey) canTrust(at time.Time) bool {
	return !at.IsZero() && at.Before(retention.Latest(v.run.Now, v.run.Clock()).Add(clockSlack))
}

// describe is an entry's finding, without keepers.
func (v *survey) describe(e entry) retention.Finding {
	f := retention.Finding{Names: v.namesOf(e), Rules: v.rulesOver(v.nameOf(e.Key), e), Bytes: v.itemOf(e).Bytes, Current: e.isObject() || e.isUpload}
	written := sweep.Written(e.Object)
	if v.canTrust(written) {
		f.Times = retention.Times{Created: written, LastActivity: written}
	} else {
		f.Names[0].Time = time.Time{}
	}
	f.Times.Deleted = e.NoncurrentSince
	switch {
	case e.isObject():
		f.Standing = retention.Live
	case e.isUpload || e.IsSoftDeleted:
		f.Standing = retention.Unreferenced
	default:
		f.Standing = retention.Expired
	}
	return f
}

// finding has all that keeps a rule from deleting an entry. Both Inspect and the plan go by it.
func (v *survey) finding(ctx context.Context, e entry) (retention.Finding, error) {
	f := v.describe(e)
	taker, window := v.takerOf(e)
	switch {
	case window == nil && e.isUpload:
		f.Keepers = []retention.Keeper{{Kind: retention.ByRule, Name: "uploads is not set"}}
	case window == nil && e.isObject(), e.IsSoftDeleted:
	case window == nil:
		f.Keepers = []retention.Keeper{{Kind: retention.ByRule, Name: "versions is not set"}}
	case e.since().IsZero():
		f.Keepers = []retention.Keeper{sweep.Undated}
	case !v.canTrust(e.since()):
		f.Keepers = []retention.Keeper{retention.Doubt("a time in the future")}
	case e.isObject():
		storekit.KeepForWindow(&f, v.run, "older_than", window.OlderThan, e.since())
	default:
		f.Keepers = keep.Cutoff{Age: &window.OlderThan}.Keepers(v.run, taker+".older_than", e.since())
	}
	if window == nil && !e.IsSoftDeleted {
		return f, nil
	}
	if e.isObject() {
		r := v.ruleFor(v.nameOf(e.Key))
		spared, err := storekit.Cached(v.spared, r, func() (map[string]string, error) { return v.sparedBy(ctx, r) })
		if err != nil {
			return f, err
		}
		if spared[e.Key] != "" {
			f.Standing = retention.Live
			f.Keepers = append(f.Keepers, retention.Keeper{Kind: retention.ByRule, Name: spared[e.Key]})
		}
	} else if !e.isUpload {
		f.Keepers = append(f.Keepers, v.storage.Obstacles(ctx, v.folder.At(e.Key), e.Version)...)
	}
	owners, err := v.owners(ctx, e)
	if owners != nil && e.isObject() {
		f.Standing = retention.Live
	}
	f.Keepers = append(append(f.Keepers, owners...), v.minimums(e, f.Times, v.versioning.On)...)
	return f, err
}

func (v *survey) owners(ctx context.Context, e entry) ([]retention.Keeper, error) {
	if v.guard == nil {
		v.guard = v.newGuard(ctx)
	}
	if !v.writes {
		v.readersGuard = v.guard
	}
	return v.guard.Keepers(ctx, e.Key)
}

// minimums has the obligations that keep an entry. Where a deleted object stays as a version, one that counts from the delete keeps only that.
func (v *survey) minimums(e entry, times retention.Times, staysAsVersion bool) []retention.Keeper {
	if e.IsMarker {
		return nil
	}
	minimums := storekit.MinimumsOn(v.run, func(obliged *Config, rule string) bool {
		return retention.Finding{Rules: obliged.rulesOver(v.nameOf(e.Key), e)}.Under(rule)
	})
	if e.isObject() && staysAsVersion {
		minimums = minimums.Where(func(m retention.Minimum) bool { return m.From != retention.FromDeleted })
	}
	if e.isObject() || e.isUpload {
		times.Deleted = v.run.Now
	}
	return minimums.Keepers(times, v.run.Now)
}

// sparedBy has, by their keys, the objects that a rule's keep_* keys spare.
//
// What may be no good dump must not take the place of one. So an object with no time, one from the future and
// a file of some table do not count. A failed dump is often empty, so the keys spare as many again that are not.
func (v *survey) sparedBy(ctx context.Context, r *rule) (map[string]string, error) {
	if r.Counts == (keep.Counts{}) {
		return nil, nil
	}
	all, filled := keep.Series{Counts: r.Counts}, keep.Series{Counts: r.Counts}
	now := retention.Earliest(v.run.Now, v.run.Clock())
	err := v.eachUnderRule(ctx, r, func(e entry) error {
		owners, err := v.owners(ctx, e)
		if owners != nil || e.since().IsZero() || e.since().After(now) {
			return err
		}
		all.Add(e.Key, e.since())
		if e.Size > 0 {
			filled.Add(e.Key, e.since())
		}
		return err
	})
	spared := all.Spared()
	maps.Copy(spared, filled.Spared())
	return spared, err
}
