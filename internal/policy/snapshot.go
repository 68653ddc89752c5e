package policy

import (
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/config"
)

// Snapshot is a policy as it once was, for the state to keep. It has no secrets, and so no addresses of servers either.
type Snapshot struct {
	Tree *config.Node `json:"tree"`
	// Variables are those that the kinds read by themselves.
	Variables map[string]string `json:"variables,omitempty"`
}

// snapshotKeys are the top-level keys that bear on what is deleted.
var snapshotKeys = []string{"version", "schedule", "archives", "stores", "obligations"}

// Snapshot returns the policy with its variables' values filled in, and its secrets left out.
func (p *Policy) Snapshot() Snapshot {
	tree := withoutSecrets(p.tree)
	tree.Children = slices.DeleteFunc(tree.Children, func(n *config.Node) bool { return !slices.Contains(snapshotKeys, n.Key) })
	snapshot := Snapshot{Tree: tree, Variables: map[string]string{}}
	for _, store := range p.Stores {
		maps.Copy(snapshot.Variables, store.variables)
	}
	return snapshot
}

func withoutSecrets(n *config.Node) *config.Node {
	clean := *n
	// A value with a variable that is not set was never decoded, so nothing has said whether it has a secret.
	if n.Sensitive || len(n.Unset) > 0 {
		clean.Text = ""
	}
	clean.Children = nil
	for _, child := range n.Children {
		clean.Children = append(clean.Children, withoutSecrets(child))
	}
	return &clean
}

// Earlier returns the policy of a snapshot, with this policy's secrets and state. A store may have been renamed
// from oldName to newName since. A secret that this policy lacks counts as a variable that is not set.
func (p *Policy) Earlier(snapshot Snapshot, oldName, newName string) (*Policy, error) {
	for _, top := range snapshot.Tree.Children {
		for _, entry := range top.Children {
			name := entry.Key
			if top.Key == "stores" && name == oldName {
				name = newName
			}
			copySecrets(entry, p.tree.Child(top.Key).Child(name))
		}
	}
	source := p.source
	source.LookupEnv = func(name string) (string, bool) {
		value, set := snapshot.Variables[name]
		return value, set
	}
	earlier, err := read(source, snapshot.Tree, p.kinds, "", nil)
	if err != nil {
		return nil, err
	}
	earlier.State = p.State
	earlier.StateURL = p.StateURL
	earlier.Audit = p.Audit
	earlier.Engine = p.Engine
	earlier.Erasure = p.Erasure
	earlier.Secrets = p.Secrets
	return earlier, nil
}

// copySecrets fills in a snapshot's secrets from the same places in another tree, which may be nil.
func copySecrets(to, from *config.Node) {
	if to.Sensitive && from != nil && from.Sensitive {
		to.Text = from.Text
	} else if to.Sensitive {
		to.Unset = []string{"a secret that the policy no longer has"}
	}
	for i, child := range to.Children {
		copySecrets(child, from.Child(to.ChildKey(i)))
	}
}
