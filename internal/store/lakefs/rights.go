package lakefs

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// warnOfRights says where lakeFS or the file system would refuse what apply changes. It only reads.
func (s *store) warnOfRights(ctx context.Context, run retention.Run) {
	writable := storekit.Filter(s.selected, func(r *repository) bool { return !r.ReadOnly })
	for _, r := range writable {
		if s.config.collects(r) || s.erasesIn(run, r) {
			s.warnOfLockedFolder(run, r)
		}
	}
	if len(s.config.Objects)+len(s.config.Branches) == 0 && run.Erasing.Len() == 0 {
		return
	}
	policies, err := s.client.OwnPolicies(ctx)
	if err != nil || len(policies) == 0 { // the server does not tell
		return
	}
	for _, r := range writable {
		heads, err := r.Branches(ctx)
		if err != nil { // the stages meet the same fault, and report it
			continue
		}
		lacking := s.lackingActions(run, r, heads, policies)
		if len(lacking) > 0 {
			run.Warnf("rights", "`apply` will fail, since this key's user lacks %s in repository %s. Allow that in one of the user's lakeFS policies.",
				english.WordSeries(lacking, "and"), r.Name)
		}
	}
}

func (s *store) erasesIn(run retention.Run, r *repository) bool {
	mayMatch := func(entry personal.Match) bool { return entry.Match.Reach().MayMatchUnder(r.Name + "/") }
	return run.Erasing.Len() > 0 && slices.ContainsFunc(s.config.Personal, mayMatch)
}

// lackingActions lists those that the rules need on the repository's present branches, and that the policies refuse.
func (s *store) lackingActions(run retention.Run, r *repository, heads []api.Ref, policies api.Policies) []string {
	lacking := map[string]bool{}
	need := func(action, inRepository string) {
		if policies.Refuse(action, "repository/"+r.Name+inRepository) {
			lacking[action] = true
		}
	}
	// Objects are deleted on a work branch, which is then merged.
	needToClean := func(branch, prefix string) {
		for _, action := range []string{"fs:CreateBranch", "fs:CreateCommit", "fs:DeleteBranch"} {
			need(action, "/branch/"+workBranchStart+run.ID)
		}
		need("fs:CreateCommit", "/branch/"+branch)
		if policies.RefuseUnder("fs:DeleteObject", "repository/"+r.Name+"/object/"+prefix) {
			lacking["fs:DeleteObject"] = true
		}
	}
	if s.erasesIn(run, r) {
		needToClean(r.DefaultBranch, "")
	}
	for _, head := range heads {
		for _, rule := range s.config.objectRulesOn(r, head.Name) {
			needToClean(head.Name, string(rule.Prefix))
		}
		if s.config.ruleFor(r, head.Name) != nil {
			need("fs:DeleteBranch", "/branch/"+head.Name)
			need("fs:UpdateRepository", "") // for the restore window
		}
	}
	return slices.Sorted(maps.Keys(lacking))
}

// warnOfLockedFolder looks at data/ of a local blockstore and the folders in it, where lakeFS puts the files.
func (s *store) warnOfLockedFolder(run retention.Run, r *repository) {
	place, err := s.config.Storage.locate(r.Namespace)
	if err != nil || !place.IsLocal() {
		return
	}
	data := filepath.Join(place.Key, dataFolder)
	entries, _ := os.ReadDir(data) // gc reports a folder that cannot be read
	var folders []string
	for _, entry := range entries {
		if entry.IsDir() {
			folders = append(folders, filepath.Join(data, entry.Name()))
		} else if !slices.Contains(folders, data) {
			folders = append(folders, data)
		}
	}
	for _, folder := range folders {
		if blob.Unwritable(folder) {
			run.Warnf("rights", "`apply` will fail to delete files of repository %s, since this user cannot write to %s. Give it write access to all of %s, or run keeptil as lakeFS's own user.",
				r.Name, folder, data)
			return
		}
	}
}
