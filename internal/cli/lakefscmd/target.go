package lakefscmd

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
)

// targetFlags is the repository that a verb works on.
type targetFlags struct{ repository, store string }

func (t *targetFlags) addTo(cmd *cobra.Command) {
	cmdkit.TextFlag(cmd, &t.repository, "repo", "the `REPOSITORY`")
	cmdkit.TextFlag(cmd, &t.store, "store", "take the server and its settings from this `STORE` of the policy")
}

// scheme starts the names that lakectl takes.
const scheme = "lakefs://"

func (t targetFlags) name() string {
	return strings.TrimSuffix(strings.TrimPrefix(t.repository, scheme), "/")
}

// storeFor returns a store with that one repository, and no rule but the policy's gc.
// lakectl's settings choose the server. Where the policy has the repository too, its settings for it apply.
func storeFor(a *cmdkit.App, target targetFlags) (*policy.Policy, []policy.Store, *lakefs.Config, error) {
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
		lakectl, err = readLakectl()
		if err != nil {
			return nil, nil, nil, err
		}
	}
	store, err := storeInPolicy(p, target.store, repository.Prefix(), lakectl)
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

func storeInPolicy(p *policy.Policy, name, repository string, lakectl *lakefs.Config) (policy.Store, error) {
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
