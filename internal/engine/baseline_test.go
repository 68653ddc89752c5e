package engine_test

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestBaselineHasNoSecretOfAStoreThatLacksAVariable(t *testing.T) {
	r := newRig(t).stores("subject a password: own-secret", "second b password: 'typed-secret-${NOT_SET}'")
	storetest.RequireOK(t, r.Try(engine.ApplyRequest{Stores: r.Policy.Stores[:1]}))
	baselines, err := r.State.Memos("baselines").Load(t.Context(), "")
	r.must(err)
	if !strings.Contains(baselines["subject"], "second") || strings.Contains(baselines["subject"], "-secret") {
		t.Errorf("the baseline is %s", baselines["subject"])
	}
}
