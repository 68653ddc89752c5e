package cli

import "github.com/keeptil/keeptil/internal/session"

func (a *app) printMemoRepair(report *session.MemoRepairReport) {
	for _, memo := range report.Rebuilt {
		a.Say("Repaired: the damaged memo %q of %s. Nothing depends on what it had.", memo.Key, memo.Scope)
	}
	for _, memo := range report.Dropped {
		a.Say("Dropped: the damaged memo %q of %s.", memo.Key, memo.Scope)
	}
	for _, memo := range report.Left {
		a.Say("Not repaired: the damaged memo %q of %s. Only it knew %s.", memo.Key, memo.Scope, memo.Lost)
	}
	if len(report.Left) > 0 {
		a.Say("Restore those rows of the table `memos` from a backup. Or give --drop-memos, which leaves a doubt in their place.")
	}
	for _, d := range report.Doubts {
		a.Say("Doubt %s: keeptil no longer knows %s. For %s, %s.", d.ID, d.Lost, d.Scope, whatWaits(d))
	}
	if len(report.Doubts) > 0 {
		a.Say("Make sure that nothing depends on that. Then end each doubt with --clear ID --reason TEXT.")
	}
	if len(report.Left)+len(report.Doubts) == 0 {
		a.Say("The memos can all be read.")
	}
}

func whatWaits(d session.Doubt) string {
	switch {
	case d.Deletion:
		return "nothing is deleted and `prove` gives no verdict"
	case d.Erasure:
		return "no erasure counts as done and `prove` gives no verdict"
	}
	return "`prove` gives no verdict"
}
