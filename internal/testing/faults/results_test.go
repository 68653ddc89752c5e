package faults

import (
	"fmt"
	"time"
)

// outcome is what became of a trial.
type outcome struct {
	recipe
	at                 moment
	ran, fired, failed bool
	// repeat is the command that runs a failed trial again.
	repeat string
	// stalledFor is the time from a stall to the end of its run.
	stalledFor                     time.Duration
	heldInMidRun, metBatchInFlight bool
	// verdicts counts those after the fault, and then those after the recovery.
	verdicts [2]verdicts
}

// verdicts counts the bad ones, and then the good ones.
type verdicts struct{ obligations, requests [2]int }

// sum adds up a number for each trial whose fault fired.
func sum(outcomes []outcome, number func(outcome) int) (total int) {
	for _, o := range outcomes {
		if o.fired {
			total += number(o)
		}
	}
	return total
}

// printResults prints the tables of docs/faults.md.
func printResults(outcomes []outcome, took time.Duration) {
	fired := func(is func(outcome) bool) int { return sum(outcomes, func(o outcome) int { return count(is(o)) }) }
	printScenarios(outcomes)

	fmt.Print("\n| Fault | Fired |")
	for _, l := range allLinks {
		fmt.Printf(" At the %s |", l)
	}
	fmt.Print(" Did not fire |\n|---|---|---|---|---|---|---|\n")
	for _, f := range allFaults {
		fmt.Printf("| `%s` | %d |", f.name, fired(func(o outcome) bool { return o.fault == f }))
		for _, l := range allLinks {
			fmt.Printf(" %d |", fired(func(o outcome) bool { return o.fault == f && o.link == l }))
		}
		missed := 0
		for _, o := range outcomes {
			missed += count(o.fault == f && !o.fired)
		}
		fmt.Printf(" %d |\n", missed)
	}

	fmt.Print("\n| Verdicts checked | Nothing overdue | Breached or unknown | Erasure done | Erasure open |\n|---|---|---|---|---|\n")
	for i, when := range []string{"After the fault", "After the next run"} {
		fmt.Printf("| %s | %d | %d | %d | %d |\n", when,
			sum(outcomes, func(o outcome) int { return o.verdicts[i].obligations[1] }), sum(outcomes, func(o outcome) int { return o.verdicts[i].obligations[0] }),
			sum(outcomes, func(o outcome) int { return o.verdicts[i].requests[1] }), sum(outcomes, func(o outcome) int { return o.verdicts[i].requests[0] }))
	}

	fmt.Printf("\n%d holds were recorded before their run had ended, and %d named a batch in flight.\n",
		fired(func(o outcome) bool { return o.heldInMidRun }), fired(func(o outcome) bool { return o.metBatchInFlight }))
	failed := 0
	for _, o := range outcomes {
		if o.failed {
			failed++
			fmt.Printf("Failed: %s: %s\n", o.recipe, o.repeat)
		}
	}
	fmt.Printf("%d faults fired in %d trials, of which %d failed. It took %v.\n", fired(func(outcome) bool { return true }), len(outcomes), failed, took.Round(time.Second))
}

func printScenarios(outcomes []outcome) {
	fmt.Print("\n| Scenario | Faults |")
	for _, trait := range allTraits {
		fmt.Printf(" `%s` |", trait.name)
	}
	fmt.Print(" Longest time from a stall to the exit |\n|---|---|---|---|---|---|---|---|---|---|\n")
	row := func(name string, isIn func(outcome) bool) {
		fmt.Printf("| %s | %d |", name, sum(outcomes, func(o outcome) int { return count(isIn(o)) }))
		for _, trait := range allTraits {
			fmt.Printf(" %d |", sum(outcomes, func(o outcome) int { return count(isIn(o) && o.has(trait.traits)) }))
		}
		var longest time.Duration
		for _, o := range outcomes {
			if isIn(o) {
				longest = max(longest, o.stalledFor)
			}
		}
		fmt.Printf(" %.0f s |\n", longest.Seconds())
	}
	for _, t := range targets {
		row("`"+t.name+"`", func(o outcome) bool { return o.target == t })
	}
	row("All", func(outcome) bool { return true })
}
