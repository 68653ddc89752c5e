package engine

import (
	"iter"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// pass is one walk through a store's plan. Rules that rescue data have the first to themselves.
type pass bool

const (
	rescuing pass = true
	ordinary pass = false
)

func canRescue(info retention.StageInfo) bool {
	return slices.ContainsFunc(info.Rules, func(rule retention.Rule) bool { return rule.Rescues })
}

// of leaves out the batches of the other pass.
func (p pass) of(info retention.StageInfo, batches iter.Seq2[retention.Batch, error]) iter.Seq2[retention.Batch, error] {
	return func(yield func(retention.Batch, error) bool) {
		for batch, err := range batches {
			rescues := slices.ContainsFunc(info.Rules, func(rule retention.Rule) bool { return rule.Name == batch.Rule && rule.Rescues })
			if (err != nil || pass(rescues) == p) && !yield(batch, err) {
				return
			}
		}
	}
}
