package storekit

import (
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// DeadlinePasses is for a store that must read all its items to answer a Deadline. prove asks about one rule after
// another, so the first pass is kept for the others, with the findings that are alike merged to bound the memory.
// It is not for findings that have Expires or MayBeOlder. The zero value is ready, and must not outlive the open store.
type DeadlinePasses struct {
	passes map[retention.Deadline]*mergedFindings
}

// Report gives the findings of all rules. It calls pass, which must add them all, once for each start and cutoff.
func (p *DeadlinePasses) Report(run retention.Run, deadline retention.Deadline, found func(retention.Finding), pass func(add func(retention.Finding)) error) error {
	deadline.Rule = ""
	merged, known := p.passes[deadline]
	if !known {
		merged = &mergedFindings{deadline: deadline, holds: run.Holds, positions: map[likeness]int{}}
		if err := pass(merged.add); err != nil {
			return err
		}
		if p.passes == nil {
			p.passes = map[retention.Deadline]*mergedFindings{}
		}
		p.passes[deadline] = merged
	}
	for _, f := range merged.findings {
		found(f)
	}
	return nil
}

// mergedFindings has the oldest of each set of findings that a deadline treats alike, with the count and size of them all.
//
// Each keeps its own keepers. With a younger item's later Until, the oldest would seem to be kept past its deadline.
// That is sound where a keeper has no end, or ends as long after one item's time as after another's. A restore does neither.
type mergedFindings struct {
	deadline  retention.Deadline
	holds     retention.Holds
	findings  []retention.Finding
	positions map[likeness]int
}

// likeness is the same for findings that can be merged.
type likeness struct {
	rules, keepers            string
	standing                  retention.Standing
	current, undated, overdue bool
}

func (m *mergedFindings) likenessOf(f retention.Finding) likeness {
	start := f.Times.Start(m.deadline.From)
	like := likeness{
		rules: strings.Join(f.Rules, " "), standing: f.Standing, current: f.Current,
		undated: start.IsZero(), overdue: start.Before(m.deadline.Cutoff),
	}
	for _, keeper := range append(m.holds.Keepers(f.Names), f.Keepers...) {
		like.keepers += string(keeper.Kind) + " " + keeper.Name + "\n"
		if keeper.Kind == retention.ByRestore {
			like.keepers += keeper.Until.String()
		}
	}
	return like
}

func (m *mergedFindings) add(f retention.Finding) {
	like := m.likenessOf(f)
	i, known := m.positions[like]
	if !known {
		m.positions[like] = len(m.findings)
		m.findings = append(m.findings, f)
		return
	}
	oldest := &m.findings[i]
	sum := oldest.Tally()
	sum.Add(f.Tally())
	if f.Times.Start(m.deadline.From).Before(oldest.Times.Start(m.deadline.From)) {
		*oldest = f
	}
	oldest.Count = sum.Items
	oldest.Bytes = nil
	if !sum.Unsized {
		oldest.Bytes = new(sum.Bytes)
	}
}
