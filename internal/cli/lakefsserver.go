package cli

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v4"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
)

// lakefsTarget is the repository that a lakefs command works on.
type lakefsTarget struct{ repository, store string }

func (t *lakefsTarget) addTo(cmd *cobra.Command) {
	cmdkit.TextFlag(cmd, &t.repository, "repo", "the `REPOSITORY`")
	cmdkit.TextFlag(cmd, &t.store, "store", "take the server and its settings from this `STORE` of the policy")
}

// lakefsScheme starts the names that lakectl takes.
const lakefsScheme = "lakefs://"

func (t lakefsTarget) name() string {
	return strings.TrimSuffix(strings.TrimPrefix(t.repository, lakefsScheme), "/")
}

// lakefsStore returns a store with that one repository, and no rule but the policy's gc.
// lakectl's settings choose the server. Where the policy has the repository too, its settings for it apply.
func (a *app) lakefsStore(target lakefsTarget) (*policy.Policy, []policy.Store, *lakefs.Config, error) {
	repository, err := retention.ParseGlob(target.name())
	if err != nil || !repository.IsLiteral() {
		return nil, nil, nil, retention.Usagef("%q is not the name of one repository", target.repository)
	}
	p, err := a.PolicyOrDefault()
	if err != nil {
		return nil, nil, nil, err
	}
	var lakectl *lakefs.Config
	if target.store == "" {
		if lakectl, err = readLakectl(); err != nil {
			return nil, nil, nil, err
		}
	}
	store, err := lakefsInPolicy(p, target.store, repository.Prefix(), lakectl)
	if err != nil {
		return nil, nil, nil, err
	}
	found, _ := store.Config.(*lakefs.Config)
	config := found.Only(repository)
	if lakectl != nil {
		config.AccessKeyID, config.SecretAccessKey = lakectl.AccessKeyID, lakectl.SecretAccessKey
		p.Secrets = append(p.Secrets, lakectl.SecretAccessKey.Reveal())
		a.Secrets = append(a.Secrets, lakectl.SecretAccessKey.Reveal())
	}
	store.Config = config
	return p, []policy.Store{store}, config, nil
}

func lakefsInPolicy(p *policy.Policy, name, repository string, lakectl *lakefs.Config) (policy.Store, error) {
	var names []string
	for _, store := range p.Stores {
		config, isLakeFS := store.Config.(*lakefs.Config)
		switch {
		case !isLakeFS || name != "" && store.Name != name || !config.Repositories.Match(repository):
		case lakectl == nil || len(store.Unset) == 0 && config.Location() == lakectl.Location():
			names = append(names, store.Name)
		}
	}
	switch {
	case len(names) > 1:
		return policy.Store{}, retention.Usagef("stores %s all have repository %s; choose one with --store", strings.Join(names, ", "), repository)
	case len(names) == 1:
		stores, err := p.Select(names...)
		return append(stores, policy.Store{})[0], err
	case name != "":
		return policy.Store{}, retention.Usagef("the policy has no lakefs store %s with repository %s", name, repository)
	case lakectl == nil:
		return policy.Store{}, retention.Usagef("no lakeFS server is known: run `lakectl config` to write ~/.lakectl.yaml, or set %s, %s and %s",
			lakectlEndpoint, lakefs.LakectlKey, lakefs.LakectlSecret)
	}
	return policy.Store{Name: lakefs.Kind.Name, Kind: lakefs.Kind.Name, Config: lakectl}, nil
}

const lakectlEndpoint = "LAKECTL_SERVER_ENDPOINT_URL"

type lakectlFile struct {
	Credentials struct {
		Key    string `yaml:"access_key_id"`
		Secret string `yaml:"secret_access_key"`
	} `yaml:"credentials"`
	Server struct {
		Endpoint string `yaml:"endpoint_url"`
	} `yaml:"server"`
}

// readLakectl reads lakectl's settings as it does: each variable wins over the file. It returns nil if there are none.
func readLakectl() (*lakefs.Config, error) {
	home, _ := os.UserHomeDir() // without one, there is no such file
	named := os.Getenv("LAKECTL_CONFIG_FILE")
	path := cmp.Or(named, filepath.Join(cmp.Or(home, "/"), ".lakectl.yaml"))
	text, err := os.ReadFile(path)
	if err != nil && (named != "" || !errors.Is(err, fs.ErrNotExist)) {
		return nil, retention.Usagef("read lakectl's settings: %w", err)
	}
	var file lakectlFile
	if yaml.Unmarshal(text, &file) != nil { // its message could quote the secret
		return nil, retention.Usagef("%s is not the YAML that lakectl writes", path)
	}
	var values []string
	var missing []string
	for _, setting := range []struct{ variable, key, value string }{
		{lakectlEndpoint, "server.endpoint_url", file.Server.Endpoint},
		{lakefs.LakectlKey, "credentials.access_key_id", file.Credentials.Key},
		{lakefs.LakectlSecret, "credentials.secret_access_key", file.Credentials.Secret},
	} {
		value := strings.TrimSpace(cmp.Or(os.Getenv(setting.variable), setting.value))
		if values = append(values, value); value == "" {
			missing = append(missing, setting.variable+" (or "+setting.key+" in "+path+")")
		}
	}
	if len(missing) == len(values) {
		return nil, nil
	} else if len(missing) > 0 {
		return nil, retention.Usagef("lakectl's settings lack %s", strings.Join(missing, " and "))
	}
	endpoint, err := config.ParseURL(values[0])
	if err != nil || lakefs.CheckEndpoint(endpoint) != nil {
		return nil, retention.Usagef("lakectl's endpoint %w", lakefs.CheckEndpoint(endpoint))
	}
	return &lakefs.Config{Endpoint: endpoint, AccessKeyID: config.Secret(values[1]), SecretAccessKey: config.Secret(values[2])}, nil
}
