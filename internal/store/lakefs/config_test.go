package lakefs_test

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestPolicyProblems(t *testing.T) {
	t.Parallel()
	bench := storetest.NewBench(t, lakefs.Kind)
	rules := func(text string) string { return policyText("http://lake.invalid", "analytics", "", text) }
	for words, policy := range map[string]string{
		"must start with http://":                policyText("lakefs://lake.invalid", "analytics", "", ""),
		"with no credentials":                    policyText("http://key:secret@lake.invalid", "analytics", "", ""),
		"needs both access_key_id":               policyText("http://lake.invalid", "analytics", "access_key_id: a", ""),
		"prefix: is required":                    rules("objects: [{branches: main, older_than: 1d}]"),
		"branches: is required":                  rules("objects: [{prefix: a/, older_than: 1d}]"),
		"is not a prefix":                        rules("objects: [{branches: main, prefix: a/*, older_than: 1d}]"),
		"needs max_age, max_idle or both":        rules("branches: [{match: ci-*}]"),
		`"feature/*" can match no branch`:        rules("branches: [{match: feature/*, max_age: 1d}]"),
		`"v1.0" can match no branch`:             rules("gc: {branches: {v1.0: 1d}}"),
		"is not one of all, any":                 rules("branches: [{match: a, max_age: 1d, when: either}]"),
		"is not one of protected, pull_request":  rules("branches: [{match: a, max_age: 1d, even_if: default}]"),
		"is not among the store's repositories":  rules("gc: {repositories: other}"),
		"write {} for its defaults, or remove i": rules("gc:"),
	} {
		if _, err := bench.Parse(policy); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("the problem is %v, and should say %q", err, words)
		}
	}
}
