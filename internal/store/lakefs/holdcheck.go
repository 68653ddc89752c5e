package lakefs

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// bypass is all else that can remove held data.
const bypass = "lakeFS's own GC job, or a user who deletes a branch, a repository or its storage"

// repositoryStart matches what a repository's name can start with.
var repositoryStart = regexp.MustCompile(`^([a-z0-9][a-z0-9-]*)?$`)

func misspelt(pattern retention.Pattern, why, right string) error {
	return retention.Usagef("%q can match nothing: a hold in lakeFS names REPO/PATH or REPO@BRANCH, %s; write '%s'", pattern, why, right)
}

// CheckHold refuses the patterns that can match nothing, although they look as if they did.
func (s *store) CheckHold(_ context.Context, run retention.Run, hold retention.Hold) error {
	if err := s.checkPattern(run, hold.Match); err != nil {
		return err
	}
	if slices.ContainsFunc(s.selected, func(r *repository) bool { return r.concerns(hold) }) {
		run.Warnf("other_tools", "The server's own GC job and its users will still be able to delete what the hold covers. Stop that job, and tell the users, while the hold lasts.")
	}
	return nil
}

// checkPattern goes by the pattern's literal start. After a wildcard, anything may match.
func (s *store) checkPattern(run retention.Run, pattern retention.Pattern) error {
	start := pattern.Prefix()
	cut := strings.IndexAny(start, "/@,")
	if cut < 0 {
		return s.checkBareName(pattern)
	}
	name, rest := start[:cut], start[cut:]
	r := storekit.First(s.all, func(r *repository) bool { return r.Name == name })
	switch {
	case strings.HasSuffix(name, ":") && strings.HasPrefix(rest, "//"):
		return misspelt(pattern, "with no "+name+"// before it and no branch in the path", fromURI(pattern.String()))
	case r == nil && (name == "" || !repositoryStart.MatchString(name) || !s.config.Repositories.Match(name)):
		return s.withoutRepository(pattern, name)
	case pattern.IsLiteral() && (rest == "/" || rest == "@"):
		return misspelt(pattern, "and this has nothing after the repository", start+"*")
	case rest[0] == ',' && !strings.HasPrefix(rest, fileSeparator) && !strings.HasPrefix(fileSeparator, rest):
		return misspelt(pattern, "and no list of them", name+"[/@]*")
	case rest[0] == '@' && strings.Contains(rest, "/"): // no branch or tag has a slash in its name
		return misspelt(pattern, "but not both", fromURI("://"+strings.Replace(pattern.String(), "@", "/", 1)))
	case r == nil:
		run.Warnf("no_repository", "The hold will keep nothing yet, since the server has no repository %q. Unless that comes later, start the pattern with the right repository.", name)
	case strings.HasPrefix(rest, "/"+r.DefaultBranch+"/"): // it may really be a folder
		run.Warnf("branch_in_path", "The hold will take %[1]s/%[2]s/ as a folder, since a path has no branch in it. For the branch's objects leave out %[2]s/, or hold %[1]s@%[2]s.", name, r.DefaultBranch)
	}
	return nil
}

// checkBareName is for a pattern whose literal start has no separator.
func (s *store) checkBareName(pattern retention.Pattern) error {
	start := pattern.Prefix()
	switch {
	case pattern.IsLiteral() && slices.ContainsFunc(s.all, func(r *repository) bool { return r.Name == start }):
		return misspelt(pattern, "and this is a whole repository", start+"[/@]*")
	case pattern.IsLiteral() || !repositoryStart.MatchString(start):
		return s.withoutRepository(pattern, start)
	}
	return nil
}

func (s *store) withoutRepository(pattern retention.Pattern, name string) error {
	names := storekit.Map(s.selected, func(r *repository) string { return r.Name })
	right := "REPO"
	if len(names) == 1 {
		right = names[0]
	}
	if !strings.HasPrefix(pattern.String(), "/") && !strings.HasPrefix(pattern.String(), "@") {
		right += "/"
	}
	why := "and this starts with none of the store's repositories"
	if name != "" {
		why += retention.Suggest(name, names)
	}
	return misspelt(pattern, why, right+pattern.String())
}

// fromURI spells lakefs://REPO/REF/PATH, or the same through the S3 gateway, as a pattern.
func fromURI(uri string) string {
	_, rest, _ := strings.Cut(uri, "://")
	name, rest, _ := strings.Cut(rest, "/")
	ref, path, _ := strings.Cut(rest, "/")
	switch {
	case ref == "" || ref == "*" && (path == "" || path == "*"):
		return name + "[/@]*"
	case path == "" || path == "*":
		return name + "@" + ref
	}
	return name + "/" + path
}
