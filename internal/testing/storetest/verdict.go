package storetest

import (
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

// Promise is a policy's key for one obligation on a rule of the store that Policy names, or with no rule on all of it.
func Promise(rule, keys string) string {
	return "obligations: [{name: promise, covers: [" + strings.TrimSuffix(StoreName+"/"+rule, "/") + "], " + keys + "}]\n"
}

// WantOffline checks the first obligation's verdict by the policy alone, and that its culprit has the given words.
func (b *Bench) WantOffline(verdict obligation.Verdict, culprit string) obligation.Result {
	b.t.Helper()
	return b.wantVerdict(obligation.Offline(b.Policy, b.Clock()), verdict, culprit)
}

// WantProof is WantOffline with a look at the stores.
func (b *Bench) WantProof(verdict obligation.Verdict, culprit string) obligation.Result {
	b.t.Helper()
	report, err := b.Prove(b.t.Context(), time.Time{}, time.Time{})
	must(b.t, err)
	b.keep(report)
	return b.wantVerdict(report, verdict, culprit)
}

func (b *Bench) wantVerdict(report *obligation.Report, verdict obligation.Verdict, culprit string) obligation.Result {
	b.t.Helper()
	got := report.Obligations[0]
	if got.Verdict != verdict || !strings.Contains(got.Culprit, culprit) {
		b.t.Errorf("the verdict is %+v, and should be %s by %q", got.Conclusion, verdict, culprit)
	}
	return got
}

// WantStanding explains an item of the store that Policy names, and checks where it stands.
func (b *Bench) WantStanding(item string, standing retention.Standing) *inspect.Story {
	b.t.Helper()
	store, _ := b.Policy.Store(StoreName)
	story, err := b.Explain(b.t.Context(), store, item)
	must(b.t, err)
	b.keep(story)
	if story.Standing != standing {
		b.t.Fatalf("%s should be %s: %+v", item, standing, story)
	}
	return story
}

// Drafted discovers the one store at an address, whose variables are all given that address.
// It returns the policy as it is drafted and with its guesses taken in, which must both be valid.
func (b *Bench) Drafted(kind config.Kind, address string) (plain, guessed string) {
	b.t.Helper()
	drafts, err := kind.Discover(b.t.Context(), address, config.Environment{Clock: b.Clock})
	must(b.t, err)
	if len(drafts) != 1 {
		b.t.Fatalf("the drafts are %+v", drafts)
	}
	b.Env = map[string]string{}
	for _, name := range drafts[0].Variables {
		b.Env[name] = address
	}
	plain = Policy(kind.Name, drafts[0].Text)
	guessed = strings.ReplaceAll(plain, "  "+config.Guess, "  ")
	b.Load(guessed).Load(plain)
	return plain, guessed
}
