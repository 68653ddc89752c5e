package lakefs

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
)

const workBranchStart = "keeptil-work-"

// A work branch is named after its run, so that no user's branch is taken for one.
var workBranchPattern = regexp.MustCompile(`^[_0]?` + workBranchStart + `\d{8}-\d{6}-[a-z2-7]{8}$`)

func isWorkBranch(name string) bool { return workBranchPattern.MatchString(name) }

// workBranchName returns a name that can be written to; nothing if there is none.
func (r *repository) workBranchName(ctx context.Context, run string) (string, error) {
	protection, err := r.Protection(ctx)
	for _, start := range []string{"", "_", "0"} {
		name := start + workBranchStart + run
		if err == nil && !protects(protection, name) {
			return name, nil
		}
	}
	return "", err
}

var alternatives = regexp.MustCompile(`\{[^{}]*\}`)

// maxAlternatives bounds the expansion of a pattern, which multiplies with each {a,b}.
const maxAlternatives = 6

// protects reads lakeFS's protection patterns, which also have {a,b}. One that it cannot read protects everything.
func protects(patterns []string, branch string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if strings.Count(pattern, "{") > maxAlternatives {
			return true
		}
		at := alternatives.FindStringIndex(pattern)
		if at != nil {
			choices := strings.Split(pattern[at[0]+1:at[1]-1], ",")
			for i, choice := range choices {
				choices[i] = pattern[:at[0]] + choice + pattern[at[1]:]
			}
			return protects(choices, branch)
		}
		g, err := retention.ParseGlob(pattern)
		return pattern != "" && (err != nil || g.Match(branch))
	})
}

// Recover deletes the work branches that a dead run left.
func (s *store) Recover(ctx context.Context, run retention.Run) error {
	for _, r := range s.selected {
		err := r.eachBranch(ctx, func(branch string) error {
			if r.ReadOnly || !isWorkBranch(branch) {
				return nil
			}
			if err := r.DeleteBranch(ctx, branch); err != nil {
				return fmt.Errorf("delete the work branch %s@%s: %w", r.Name, branch, err)
			}
			run.Infof("work_branch", "deleted %s@%s, which an earlier run left behind", r.Name, branch)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// workBranch is a hidden branch on which changes are prepared, so that nobody's staged changes are touched.
type workBranch struct {
	repository *repository
	name, run  string
	// base is the commit that it started from, and commit its own. Each is empty until then.
	base, commit string
}

// startAt makes the branch anew.
func (w *workBranch) startAt(ctx context.Context, base string) (err error) {
	if err := w.discard(ctx); err != nil {
		return err
	}
	w.name, err = w.repository.workBranchName(ctx, w.run)
	if err != nil {
		return err
	}
	if w.name == "" {
		return errors.New("branch protection covers every name that a work branch could have")
	}
	if err := w.repository.CreateBranch(ctx, api.NewBranch{Name: w.name, Source: base, Hidden: true}); err != nil {
		return fmt.Errorf("create the work branch: %w", err)
	}
	w.base = base
	return nil
}

// seal commits what is staged. The commit will dangle, and so is dated long ago:
// lakeFS's own GC would otherwise keep its parent's data for the default period.
func (w *workBranch) seal(ctx context.Context) error {
	made, err := w.repository.Commit(ctx, w.name, api.NewCommit{
		Message: "keeptil: work in progress", Date: 1, Metadata: map[string]string{history.RoleKey: history.Work, history.RunKey: w.run},
	})
	if err != nil {
		return fmt.Errorf("commit the work branch: %w", err)
	}
	w.commit = made.ID
	return nil
}

func (w *workBranch) discard(ctx context.Context) error {
	w.base, w.commit = "", ""
	if w.name == "" {
		return nil
	}
	if err := w.repository.DeleteBranch(ctx, w.name); err != nil {
		return fmt.Errorf("delete the work branch %s: %w", w.name, err)
	}
	w.name = ""
	return nil
}
