package lakefs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	objectsStage = "objects"
	hooksFolder  = "_lakefs_actions/"
)

// batchSize is a variable only for the tests.
var batchSize = 5000

// objectRule removes old objects from branches.
type objectRule struct {
	Scope
	Name      string             `json:"name"`
	Branches  retention.Globs    `json:"branches" policy:"required"`
	Prefix    retention.Prefix   `json:"prefix" policy:"required"`
	OlderThan retention.Duration `json:"older_than" policy:"required"`
}

func isHook(path string) bool { return strings.HasPrefix(path, hooksFolder) }

// reaches leaves out hooks: removing one for its age would silently switch off the repository's checks.
func (rule *objectRule) reaches(path string) bool {
	return strings.HasPrefix(path, string(rule.Prefix)) && (!isHook(path) || isHook(string(rule.Prefix)))
}

// selects includes an object with no time, which decide then blocks.
func (rule *objectRule) selects(o api.Object, now time.Time) bool {
	return rule.reaches(o.Path) && o.Time().Before(rule.OlderThan.Before(now))
}

func (c *Config) objectRulesOn(r *repository, branch string) (rules []*objectRule) {
	for i := range c.Objects {
		rule := &c.Objects[i]
		if rule.covers(r.Name) && rule.Branches.Match(branch) && !isWorkBranch(branch) {
			rules = append(rules, rule)
		}
	}
	return rules
}

// decide gives the item for an object that a rule selects. obstacle is what stops any cleanup of its branch.
func (r *repository) decide(branch string, o api.Object, holds retention.Holds, obstacle string) retention.Item {
	item := retention.Item{ID: retention.ID(r.Name + "/" + o.Path), Version: fmt.Sprintf("%016x", version(o)), Time: o.Time(), Bytes: &o.Size}
	hold, held := r.holdOn(holds, branch, o)
	switch {
	case held:
		return item.Hold(hold.Name)
	case item.Time.IsZero():
		return item.Block("it has no mtime")
	case api.Garbled(o.Path):
		return item.Block("its path is not UTF-8")
	case obstacle != "":
		return item.Block(obstacle)
	}
	return item
}

// version changes with any rewrite: even the same content is uploaded to a new address.
func version(o api.Object) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", o.Mtime, o.Address))
	return binary.BigEndian.Uint64(sum[:])
}

func (r *repository) pathOf(item retention.Item) string {
	return strings.TrimPrefix(string(item.ID), r.Name+"/")
}

// objects is the stage that removes expired objects from branches, one commit for each rule and branch.
type objects struct{ *store }

func (s objects) Info() retention.StageInfo {
	info := retention.StageInfo{Name: objectsStage, Names: func(batch retention.Batch, item retention.Item) retention.Names {
		return retention.Names{
			{Text: string(item.ID), Time: item.Time, Until: retention.StillCurrent}, {Text: batch.Scope, Time: item.Time, Until: retention.StillCurrent},
		}
	}}
	for _, rule := range s.config.Objects {
		info.Rules = append(info.Rules, retention.Rule{
			Name: rule.Name, Action: retention.Unlink, Limits: rule.Limits,
			Summary: fmt.Sprintf("objects under %s on %s, older than %s%s; frees no storage until gc",
				cmp.Or(string(rule.Prefix), "any prefix"), storekit.Patterns(rule.Branches), rule.OlderThan, rule.describe()),
		})
	}
	return info
}

func (s objects) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scanEach(run, objectsStage, func(r *repository) error {
		heads, err := r.Branches(ctx)
		if err != nil {
			return err
		}
		s.warnOfMissingTargets(run, r, heads)
		for _, head := range heads {
			rules := s.config.objectRulesOn(r, head.Name)
			for i, rule := range rules {
				if err := s.scanBranch(ctx, run, r, head, rule, rules[:i], emit); err != nil && !r.Vanished(ctx, head.Name, err) {
					return err
				}
			}
		}
		return nil
	})
}

func (s objects) warnOfMissingTargets(run retention.Run, r *repository, heads []api.Ref) {
	for _, rule := range s.config.Objects {
		if rule.covers(r.Name) && !slices.ContainsFunc(heads, func(head api.Ref) bool { return rule.Branches.Match(head.Name) }) {
			run.Warnf("no_branch", "Rule %s will remove nothing, since no branch of %s matches %s. Correct its branches, or narrow its repositories.", rule.Name, r.Name, storekit.Patterns(rule.Branches))
		}
	}
}

// scanBranch lists the head commit, which leaves out what is staged. An object goes to the first rule that selects it.
func (s objects) scanBranch(ctx context.Context, run retention.Run, r *repository, head api.Ref, rule *objectRule, earlier []*objectRule, emit retention.Emit) error {
	obstacle, err := r.obstacleToCleanup(ctx, head.Name, run.ID)
	if err != nil {
		return err
	}
	scope := r.Name + "@" + head.Name
	batcher := storekit.Batcher{
		Batch: retention.Batch{Rule: rule.Name, Scope: scope, Group: rule.Name + " " + scope, Data: storekit.Encode(r.location(head.Name))},
		Size:  batchSize, Emit: emit,
	}
	anyDue, decide := false, r.objectDecider(ctx, run, head.Name, obstacle)
	for o, err := range r.Objects(ctx, head.Commit, string(rule.Prefix)) {
		if err != nil {
			return err
		}
		batcher.Batch.Covered++
		if !rule.selects(o, run.Now) || selectedBy(earlier, o, run.Now) {
			continue
		}
		item, err := decide(o)
		if err != nil {
			return err
		}
		anyDue = anyDue || item.Status == retention.Due
		if err := batcher.Add(item); err != nil {
			return err
		}
	}
	if anyDue {
		r.cleaned[head.Name] = append(r.cleaned[head.Name], rule)
		if !s.config.collects(r) {
			run.Infof("frees_nothing", "removing objects from %s frees no storage: they stay in earlier commits, and no gc rule covers it", r.Name)
		}
	}
	return batcher.Flush()
}

func selectedBy(rules []*objectRule, o api.Object, now time.Time) bool {
	return slices.ContainsFunc(rules, func(rule *objectRule) bool { return rule.selects(o, now) })
}

func reasonDirty(branch string) string { return "branch " + branch + " has staged changes" }

// obstacleToCleanup says why nothing can be merged into a branch now, if anything.
func (r *repository) obstacleToCleanup(ctx context.Context, branch, run string) (string, error) {
	if dirty, err := r.Dirty(ctx, branch); err != nil || dirty {
		return reasonDirty(branch), err
	}
	if name, err := r.workBranchName(ctx, run); err != nil || name == "" {
		return "the branch protection of " + r.Name + " covers every name that a work branch could have, such as " + workBranchStart + "*", err
	}
	return "", nil
}

// unchanged returns the batch's items that a ref has as they were planned, each decided again by the function.
func (r *repository) unchanged(ctx context.Context, ref string, batch retention.Batch, decide func(api.Object) (retention.Item, error)) (retention.Batch, error) {
	var items []retention.Item
	cursor := r.Cursor(ref)
	for _, planned := range slices.SortedFunc(slices.Values(batch.Items), byID) {
		o, err := cursor.At(ctx, r.pathOf(planned))
		if err != nil {
			return batch, err
		}
		if o.Path == "" {
			continue
		}
		item, err := decide(o)
		if err != nil {
			return batch, err
		}
		if item.Version == planned.Version {
			items = append(items, item)
		}
	}
	return batch.With(items), nil
}

func byID(a, b retention.Item) int { return cmp.Compare(a.ID, b.ID) }

func (s objects) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := s.locate(batch)
	if err != nil || r == nil {
		return batch.With(nil), err
	}
	head, err := r.Head(ctx, at.Branch)
	if err != nil || head == "" {
		return batch.With(nil), err
	}
	return r.unchanged(ctx, head, batch, func(o api.Object) (retention.Item, error) { return r.decide("", o, retention.Holds{}, ""), nil })
}
