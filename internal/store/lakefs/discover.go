package lakefs

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit/draft"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// The variables in which lakectl takes a key.
const (
	LakectlKey    = "LAKECTL_CREDENTIALS_ACCESS_KEY_ID"
	LakectlSecret = "LAKECTL_CREDENTIALS_SECRET_ACCESS_KEY"
)

const (
	keyVariable         = "LAKEFS_ACCESS_KEY_ID"
	secretVariable      = "LAKEFS_SECRET_ACCESS_KEY"
	draftedRepositories = 50
	draftedFolders      = 5
)

// temporaryPrefixes are the usual starts of the names of branches that nobody means to keep.
var temporaryPrefixes = []string{"ci-", "tmp-", "temp-", "test-", "pr-"}

func discover(ctx context.Context, address string, at config.Environment) ([]config.Draft, error) {
	if scheme, _, _ := strings.Cut(strings.ToLower(address), "://"); scheme != "http" && scheme != "https" {
		return nil, nil
	}
	server, err := url.Parse(address)
	if err != nil {
		return nil, retention.Usagef("it is not a valid URL") // the cause would quote it
	}
	key, secret, variables, err := credentials(server.User, at)
	if err != nil {
		return nil, err
	}
	// An address from the browser leads to a page of the server's.
	server.Path, _, _ = strings.Cut(server.Path, "/repositories")
	endpoint := (&url.URL{Scheme: server.Scheme, Host: server.Host, Path: strings.TrimRight(server.Path, "/")}).String()
	client := api.New(endpoint, key, secret)
	defer client.Close()
	all, err := client.Repositories(ctx)
	if err != nil {
		return nil, err
	}
	d := &drafter{objects: &draft.Writer{}, branches: &draft.Writer{}}
	for _, r := range all[:min(len(all), draftedRepositories)] {
		if err := d.read(ctx, r); err != nil {
			return nil, fmt.Errorf("repository %s: %w", r.Name, err)
		}
	}
	if len(all) > draftedRepositories {
		d.comment("%d more repositories were not read, and are left out.", len(all)-draftedRepositories)
	}
	head := fmt.Sprintf("endpoint: %s\naccess_key_id: ${%s}\nsecret_access_key: ${%s}\n", config.Quote(endpoint), variables[0], variables[1])
	return []config.Draft{{Name: "lake", Text: head + d.finish(), Variables: variables}}, nil
}

// credentials returns the key from the address, or else from the environment, and the variables for the policy.
func credentials(user *url.Userinfo, at config.Environment) (key, secret string, variables []string, err error) {
	pairs := [][]string{{keyVariable, secretVariable}, {LakectlKey, LakectlSecret}}
	secret, _ = user.Password()
	if secret != "" {
		return user.Username(), secret, pairs[0], nil
	}
	for _, pair := range pairs {
		key, _ = at.LookupEnv(pair[0])
		secret, _ = at.LookupEnv(pair[1])
		key, secret = strings.TrimSpace(key), strings.TrimSpace(secret)
		if key != "" && secret != "" {
			return key, secret, pair, nil
		}
	}
	return "", "", nil, retention.Usagef("lakeFS needs a key: set %s and %s, or %s and %s", keyVariable, secretVariable, LakectlKey, LakectlSecret)
}

// drafter gathers what the repositories suggest.
type drafter struct {
	text             string
	names, withRules []string
	// folders are the top ones of all repositories, as REPOSITORY/FOLDER/.
	folders           []string
	local             bool
	objects, branches *draft.Writer
}

func (d *drafter) comment(format string, args ...any) {
	d.text += config.Comment(fmt.Sprintf(format, args...)) + "\n"
}

func (d *drafter) read(ctx context.Context, r api.Repository) error {
	if r.ReadOnly {
		d.comment("%s is read-only, and is left out.", r.Name)
		return nil
	}
	rules, err := r.GCRules(ctx)
	if err != nil {
		return err
	}
	heads, folders, err := r.Sample(ctx)
	if err != nil {
		return err
	}
	name, about := config.Quote(retention.EscapeGlob(r.Name)), "no GC rules"
	d.names = append(d.names, name)
	d.local = d.local || strings.HasPrefix(r.Namespace, localScheme)
	if rules != nil {
		d.withRules = append(d.withRules, name)
		about = "GC rules: " + describeRules(rules)
	}
	d.comment("%s is in %s, and has %s.", r.Name, r.Namespace, about)
	folders = slices.DeleteFunc(folders, func(folder string) bool { return isHook(folder) || strings.Contains(folder, "*") }) // no prefix can have a *
	for _, folder := range folders {
		d.folders = append(d.folders, r.Name+"/"+folder)
	}
	guard := newGuard(r, r.DefaultBranch)
	for _, folder := range folders[:min(len(folders), draftedFolders)] {
		owners, err := guard.Sample(ctx, folder)
		if err != nil {
			return err
		}
		if owners != nil {
			d.comment("No rule is guessed for %s in %s, since no rule deletes from the %s.", folder, r.Name, owners[0])
			continue
		}
		d.objects.Guess(r.Name+"_"+folder, fmt.Sprintf("repositories: [%s], branches: [%s], prefix: %s, older_than: 90d",
			name, config.Quote(r.DefaultBranch), config.Quote(folder)))
	}
	for _, start := range temporaryPrefixes {
		if slices.ContainsFunc(heads, func(head api.Ref) bool { return strings.HasPrefix(head.Name, start) }) {
			d.branches.Guess(r.Name+"_"+start, fmt.Sprintf("repositories: [%s], match: [%q], max_age: 7d, max_idle: 3d", name, start+"*"))
		}
	}
	return nil
}

func (d *drafter) finish() string {
	if d.names == nil {
		d.names = []string{`"*"`}
		d.comment("There is no repository to work on yet.")
	}
	d.text += "repositories: [" + strings.Join(d.names, ", ") + "]\n" + d.objects.Finish("objects").Text + d.branches.Finish("branches").Text
	d.text += personal.DraftFolderMatches(d.folders)
	gc := "gc: {}"
	switch {
	case d.withRules == nil:
		d.comment("Delete the files that nothing reaches any more, after keeping history for a while.")
		gc = config.Guess + "gc: {default_retention: 30d}"
	case d.local:
		d.comment("Delete the files that nothing reaches any more, by the repositories' own GC rules.")
		gc = config.Guess + gc // it cannot work without the folder
	default:
		d.comment("Delete the files that nothing reaches any more, by the repositories' own GC rules.")
	}
	if len(d.withRules) > 0 && len(d.withRules) < len(d.names) {
		gc = strings.Replace(gc, "{}", "{repositories: ["+strings.Join(d.withRules, ", ")+"]}", 1)
	}
	d.text += gc + "\n"
	if d.local {
		d.comment("gc needs the folder in which this machine sees the server's blockstore.local.path.")
		return d.text + config.Guess + "storage: {local_root: /srv/lakefs/block}\n"
	}
	d.comment("gc reads the storage with the cloud's usual credentials. For MinIO and the like, add storage: {s3_endpoint: URL}.")
	return d.text
}
