package lakefs

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/draft"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// The variables in which lakectl takes a key.
const (
	LakectlKey    = "LAKECTL_CREDENTIALS_ACCESS_KEY_ID"
	LakectlSecret = "LAKECTL_CREDENTIALS_SECRET_ACCESS_KEY"
)

const (
	lakectlEndpoint     = "LAKECTL_SERVER_ENDPOINT_URL"
	keyVariable         = "LAKEFS_ACCESS_KEY_ID"
	secretVariable      = "LAKEFS_SECRET_ACCESS_KEY"
	draftedRepositories = 50
	draftedFolders      = 5
)

// temporaryPrefixes are the usual starts of the names of branches that nobody means to keep.
var temporaryPrefixes = []string{"ci-", "tmp-", "temp-", "scratch-", "pr-"}

// transientFolder matches a folder whose last word says that its objects are of use only for a while.
var transientFolder = regexp.MustCompile(`(?i)(^|[^a-z])(tmp|temp|temporary|scratch|cache|landing|incoming|inbox|logs?)[^a-z]*$`)

// serverAddress returns the address of the server that a lakefs:// URI is on, and the URI's repository.
func serverAddress(uri string, at config.Environment) (address, repository string, err error) {
	repository, _, _ = strings.Cut(uri[len(uriScheme):], "/")
	address, _ = at.LookupEnv(lakectlEndpoint)
	if strings.TrimSpace(address) == "" {
		return "", "", retention.Usagef("a %s URI names no server: set %s, or give the server's own http:// or https:// address", uriScheme, lakectlEndpoint)
	}
	return address, repository, nil
}

func discover(ctx context.Context, address string, at config.Environment) (_ []config.Draft, err error) {
	var only string
	scheme, _, isURL := strings.Cut(strings.ToLower(address), "://")
	switch {
	case !isURL:
		return nil, nil
	case scheme == "http", scheme == "https":
	case scheme == "lakefs":
		address, only, err = serverAddress(address, at)
		if err != nil {
			return nil, err
		}
	default:
		return nil, nil
	}
	given, err := config.ParseURL(address)
	if err != nil {
		return nil, retention.UsageError{Err: err}
	}
	server, err := url.Parse(given.Reveal())
	if err != nil {
		return nil, retention.Usagef("it is not a valid URL") // the cause would quote it
	}
	key, secret, variables, err := credentials(server.User, at)
	if err != nil {
		return nil, err
	}
	endpoint := readEndpoint(given)
	client := api.New(endpoint.server, key, secret)
	defer client.Close()
	all, err := client.Repositories(ctx)
	if err != nil {
		return nil, err
	}
	only = cmp.Or(only, endpoint.repository)
	if only != "" {
		all = slices.DeleteFunc(all, func(r api.Repository) bool { return r.Name != only })
		if len(all) == 0 {
			return nil, fmt.Errorf("the server has no repository %q that this key can see", only)
		}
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
	head := fmt.Sprintf("endpoint: %s\naccess_key_id: ${%s}\nsecret_access_key: ${%s}\n", config.Quote(endpoint.server), variables[0], variables[1])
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
	transient := storekit.Filter(folders, transientFolder.MatchString)
	lasting := slices.DeleteFunc(folders, transientFolder.MatchString)
	if len(lasting) > 0 {
		d.comment("No rule is guessed for %s in %s, since data sets stay in use however old their objects are.", storekit.FirstFew(lasting), r.Name)
	}
	guard := newGuard(r, r.DefaultBranch)
	for _, folder := range transient[:min(len(transient), draftedFolders)] {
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
		if slices.ContainsFunc(heads, func(head api.Ref) bool { return head.Name != r.DefaultBranch && strings.HasPrefix(head.Name, start) }) {
			d.branches.Guess(r.Name+"_"+start, fmt.Sprintf("repositories: [%s], match: [%q], max_age: 7d, max_idle: 3d", name, start+"*"))
		}
	}
	return nil
}

func (d *drafter) finish() string {
	if d.names == nil { // a retention guessed now would replace the GC rules of the repositories to come
		d.comment("There is no repository to work on yet.")
		return d.text + "repositories: [\"*\"]\n"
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
