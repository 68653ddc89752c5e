package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

// isAbout reports whether a finding's reason is the one that an example gave.
func isAbout(f obligation.RuleResult, example obligation.Example) bool {
	return f.Basis == obligation.Observed && (strings.Contains(f.Reason, "being "+example.Item+" from ") ||
		strings.HasPrefix(f.Reason, example.Item+" is kept by ") || strings.HasSuffix(f.Reason, "such as "+example.Item))
}

// remedy says what to do about a finding that is not met.
func (a *app) remedy(f obligation.RuleResult) string {
	store := storeOf(f)
	observed := cmp.Or(f.Observation, &obligation.Observation{}).Examples()
	about := slices.IndexFunc(observed, func(example obligation.Example) bool { return isAbout(f, example) })
	switch {
	case len(f.Fixes) > 0 && strings.HasSuffix(f.Reason, f.Fixes[0].Advice(f.Promise)):
		return "In the policy, " + f.Fixes[0].Advice(f.Promise) + "."
	case strings.Contains(f.Reason, "could not be read: "):
		return "Mend that in store " + store + ", and prove again."
	case about >= 0 && observed[about].Pin != "":
		return fmt.Sprintf("Remove what keeps it, or hold it if it must stay. `%s` tells more.", a.Again("explain", store, observed[about].Item))
	case about >= 0 && observed[about].Time.IsZero():
		return fmt.Sprintf("Correct its time, or delete it. `%s` tells more.", a.Again("explain", store, observed[about].Item))
	case f.Runs != nil && f.Runs.Late && f.Culprit == f.Runs.Setting && f.Basis == obligation.Observed && strings.HasSuffix(f.Reason, f.Runs.String()):
		return fmt.Sprintf("Run `%s`, and keep it running on the schedule with `keeptil serve` or cron.", a.Again("apply", store))
	case about >= 0:
		return fmt.Sprintf("Run `%s`, and see whether a limit or an error stops it.", a.Again("apply", store))
	case strings.HasPrefix(f.Culprit, "archive "):
		return fmt.Sprintf("Run `%s`, and put the segments back from a backup.", a.Again("archive", "verify"))
	case strings.HasPrefix(f.Culprit, "audit record "):
		return "The data is lost, and " + f.Culprit + " has the details. Restore it from a backup if you have one."
	case slices.ContainsFunc(f.Terms, func(t retention.Term) bool { return t.Setting != "" && t.Setting == f.Culprit }):
		return "Set " + f.Culprit + " in the policy so that the sum fits, or change the obligation. --verbose shows the sum."
	}
	return "Change the store's rules, or the obligation. --verbose shows the sum."
}
