package cli

import (
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/obligation"
)

type validation struct {
	Valid      bool     `json:"valid"`
	File       string   `json:"file"`
	PolicyHash string   `json:"policy_hash"`
	Stores     []string `json:"stores"`
	Rules      []string `json:"rules"`
	// Contradictions leave the policy valid: it can be applied, but cannot keep all its promises.
	Contradictions []obligation.Contradiction `json:"contradictions,omitempty"`
}

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "validate", Short: "Check the policy and its variables, without contacting any store",
		Example: "  keeptil validate -f prod.yaml", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			p, err := a.Policy()
			if err != nil {
				return err
			}
			unset := p.Unset()
			if len(unset) > 0 {
				return unset
			}
			result := validation{Valid: true, File: p.File, PolicyHash: p.Hash, Rules: []string{}}
			for _, store := range p.Stores {
				result.Stores = append(result.Stores, store.Name)
				for _, rule := range store.Rules {
					result.Rules = append(result.Rules, store.Name+"/"+rule)
				}
			}
			result.Contradictions = obligation.Contradictions(p)
			for _, contradiction := range result.Contradictions {
				a.Warn("One promise will be broken, since %s. Change one of the two windows.", contradiction.Reason)
			}
			a.warnOfBreaches(p)
			a.warnOfSharedKey(p)
			if a.JSON {
				return a.Emit(result)
			}
			a.Say("%s is valid: %s, %s.", p.File, cmdkit.Plural(int64(len(result.Stores)), "store"), cmdkit.Plural(int64(len(result.Rules)), "rule"))
			return nil
		},
	}
}
