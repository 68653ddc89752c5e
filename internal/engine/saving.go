package engine

import (
	"iter"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

func canRescue(info retention.StageInfo) bool {
	return slices.ContainsFunc(info.Rules, func(rule retention.Rule) bool { return rule.Rescues })
}

// onlyCopies reports whether a stage does nothing but archive.
func onlyCopies(info retention.StageInfo) bool {
	return !slices.ContainsFunc(info.Rules, func(rule retention.Rule) bool { return rule.Action != retention.Archive })
}

// pass is one walk through a store's plan.
type pass int

const (
	// rescuing comes first in every run.
	rescuing pass = iota
	// ordinary is all the rest.
	ordinary
	// copying takes the place of ordinary where something stops deletion, since the server goes on expiring data.
	copying
)

func (p pass) visits(info retention.StageInfo) bool {
	switch p {
	case rescuing:
		return canRescue(info)
	case copying:
		return onlyCopies(info)
	}
	return true
}

// of leaves out the batches of another pass.
func (p pass) of(info retention.StageInfo, batches iter.Seq2[retention.Batch, error]) iter.Seq2[retention.Batch, error] {
	return func(yield func(retention.Batch, error) bool) {
		for batch, err := range batches {
			rescues := slices.ContainsFunc(info.Rules, func(rule retention.Rule) bool { return rule.Name == batch.Rule && rule.Rescues })
			if (err != nil || rescues == (p == rescuing)) && !yield(batch, err) {
				return
			}
		}
	}
}
