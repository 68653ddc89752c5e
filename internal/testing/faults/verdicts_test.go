package faults

import (
	"encoding/json"
	"slices"
)

// checkVerdicts compares what `prove` and `erase show` say with what the test sees. Once a trial has recovered, they must also say the best that is true.
//
// keeptil speaks first. A worker may still be deleting, so only what is there afterwards shows that a verdict was false.
func (tr *trial) checkVerdicts(hasRecovered bool) {
	tr.t.Helper()
	var report struct {
		Obligations []struct{ Name, Verdict, Reason string }
	}
	tr.ask(&report, "prove")
	for _, w := range tr.stores {
		anywhere := w.observe()
		if w.archived != nil {
			anywhere = append(anywhere, w.inSegments(tr.dir)...)
		}
		for _, p := range w.promises {
			at := slices.IndexFunc(report.Obligations, func(o struct{ Name, Verdict, Reason string }) bool { return o.Name == p.nameIn(w) })
			if at < 0 {
				tr.t.Fatalf("prove gives no verdict on %s", p.nameIn(w))
			}
			said := report.Obligations[at]
			overdue := among(p.overdue, anywhere)
			if w == tr.main {
				overdue = without(overdue, tr.onHold)
			}
			// At risk means that nothing is overdue yet.
			isGood := said.Verdict == "met" || said.Verdict == "at_risk"
			tr.verdicts[count(hasRecovered)].obligations[count(isGood)]++
			switch {
			case len(overdue) > 0 && len(without(overdue, w.rightlySpared())) == 0: // the store has lost their ages
			case len(overdue) > 0 && isGood:
				tr.t.Errorf("%s is %s, though %d things are overdue, such as %s", said.Name, said.Verdict, len(overdue), overdue[0])
			case hasRecovered && len(overdue) > 0 && said.Verdict != "breached", hasRecovered && len(overdue) == 0 && said.Verdict != "met":
				tr.t.Errorf("after the next run %d things are overdue, and %s is %s: %s", len(overdue), said.Name, said.Verdict, said.Reason)
			}
		}
	}
	if tr.has(erasing) {
		tr.checkErasure(hasRecovered)
	}
}

// ask reads a command's answer, whatever its exit code.
func (sh *shell) ask(answer any, args ...string) {
	sh.t.Helper()
	r := sh.try(append(args, "--json")...)
	if err := json.Unmarshal([]byte(r.stdout), answer); err != nil {
		sh.t.Fatalf("keeptil %v gives no JSON (%v):\n%s", args, err, r.output)
	}
}
