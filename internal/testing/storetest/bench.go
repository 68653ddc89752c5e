// Package storetest is the conformance suite that every kind of store passes, and a bench
// for running the real engine in a kind's own tests. Only tests import it.
package storetest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// StoreName is what Policy calls its store.
const StoreName = "subject"

// Policy returns a policy with one store, whose keys are given unindented.
// More top-level keys can be appended to it.
func Policy(kind, keys string) string {
	return fmt.Sprintf("version: 1\nstores:\n  %s:\n    kind: %s\n    %s\n", StoreName, kind, strings.ReplaceAll(strings.TrimSpace(keys), "\n", "\n    "))
}

// Bench is an engine with a state of its own. Its methods fail the test on any error that they do not return.
type Bench struct {
	*engine.Engine
	// Dir holds the policy and the state.
	Dir string
	// Env is what ${NAME} reads.
	Env map[string]string
	// Output is every report that the engine gave, as JSON.
	Output bytes.Buffer

	t     testing.TB
	kinds []config.Kind
}

// NewBench makes a bench on the wall clock. Give it a policy with Load.
func NewBench(t testing.TB, kinds ...config.Kind) *Bench {
	t.Helper()
	return benchIn(t, t.TempDir(), kinds)
}

// BenchOn opens the state that a policy in dir has by default, to read what another process wrote there.
func BenchOn(t testing.TB, dir string) *Bench {
	t.Helper()
	b := benchIn(t, dir, nil)
	b.Policy = policy.Default(dir)
	return b
}

func benchIn(t testing.TB, dir string, kinds []config.Kind) *Bench {
	t.Helper()
	db, err := state.Open(t.Context(), policy.Default(dir).State)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	margins := session.DefaultMargins()
	margins.FirstRetry = time.Millisecond
	return &Bench{Engine: &engine.Engine{Env: session.Env{State: db, Clock: time.Now, Actor: "tester", Margins: margins}}, Dir: dir, t: t, kinds: kinds}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Parse reads a policy as Load would, and returns its problems.
func (b *Bench) Parse(text string) (*policy.Policy, error) {
	return policy.Parse(config.Source{File: "keeptil.yaml", Dir: b.Dir, LookupEnv: func(name string) (string, bool) {
		value, ok := b.Env[name]
		return value, ok
	}}, []byte(text), b.kinds)
}

// Load sets or replaces the policy.
func (b *Bench) Load(text string) *Bench {
	b.t.Helper()
	var err error
	b.Policy, err = b.Parse(text)
	must(b.t, err)
	return b
}

// SetNow moves the clock, which then runs on.
func (b *Bench) SetNow(now time.Time) {
	shift := time.Until(now)
	b.Clock = func() time.Time { return time.Now().Add(shift) }
}

func (b *Bench) keep(report any) {
	b.t.Helper()
	must(b.t, json.NewEncoder(&b.Output).Encode(report))
}

// MakePlan plans all stores. One that fails is in the plan's report.
func (b *Bench) MakePlan() *engine.Plan {
	b.t.Helper()
	plan, err := b.Plan(b.t.Context(), engine.PlanRequest{Stores: b.Policy.Stores})
	must(b.t, err)
	b.t.Cleanup(func() { _ = plan.Close() })
	b.keep(plan.Report())
	return plan
}

// SavedPlan makes a plan that must succeed, saves it and reads it back.
func (b *Bench) SavedPlan() *engine.Plan {
	b.t.Helper()
	plan := b.MakePlan()
	path := filepath.Join(b.t.TempDir(), "saved.plan")
	RequireOK(b.t, plan.Report())
	must(b.t, plan.Save(path))
	text, err := os.ReadFile(path)
	must(b.t, err)
	b.Output.Write(text)
	saved, err := engine.OpenPlan(path)
	must(b.t, err)
	b.t.Cleanup(func() { _ = saved.Close() })
	return saved
}

// Entries lists a plan's items.
func (b *Bench) Entries(plan *engine.Plan) (entries []engine.Entry) {
	b.t.Helper()
	must(b.t, plan.Each(func(e engine.Entry) error {
		entries = append(entries, e)
		return nil
	}))
	return entries
}

// Try applies, to all stores unless the request names some. A store that fails is in the report.
func (b *Bench) Try(request engine.ApplyRequest) *engine.Report {
	b.t.Helper()
	request.Command = "apply"
	if request.Stores == nil {
		request.Stores = b.Policy.Stores
	}
	report, err := erasure.Apply(b.t.Context(), b.Engine, request)
	must(b.t, err)
	b.keep(report)
	return report
}

// MustApply plans and applies, and every store must succeed.
func (b *Bench) MustApply() *engine.Report {
	b.t.Helper()
	return RequireOK(b.t, b.Try(engine.ApplyRequest{}))
}

// RequireOK fails the test unless every store succeeded.
func RequireOK(t testing.TB, report *engine.Report) *engine.Report {
	t.Helper()
	for _, store := range report.Stores {
		if store.Status != engine.OK {
			t.Fatalf("store %s is %s: %s %v", store.Name, store.Status, store.Error, store.OverLimit)
		}
	}
	return report
}

// Hold places a hold on the store that Policy names.
func (b *Bench) Hold(name, pattern string) *legalhold.Report {
	b.t.Helper()
	return b.HoldEach(name, pattern)
}

// HoldEach places a hold with several patterns at once.
func (b *Bench) HoldEach(name string, patterns ...string) *legalhold.Report {
	b.t.Helper()
	var parts []retention.Hold
	for _, pattern := range patterns {
		match, err := retention.ParsePattern(pattern)
		must(b.t, err)
		parts = append(parts, retention.Hold{Name: name, Owner: "legal", Reason: "a dispute", Match: match})
	}
	store, _ := b.Policy.Store(StoreName)
	report, err := legalhold.Add(b.t.Context(), &b.Engine.Env, store, parts...)
	must(b.t, err)
	b.keep(report)
	return report
}

// Release ends a hold.
func (b *Bench) Release(name string) {
	b.t.Helper()
	report, err := b.ReleaseHold(b.t.Context(), name, "settled")
	must(b.t, err)
	b.keep(report)
}

// Records verifies the audit log, and returns it.
func (b *Bench) Records() (records []audit.Record) {
	b.t.Helper()
	ctx := b.t.Context()
	log, err := audit.Open(ctx, b.State, b.Policy.Audit.SigningKey)
	must(b.t, err)
	must(b.t, b.State.Read(ctx, func(tx state.Tx) error {
		if _, err := audit.Verify(ctx, tx, log.PublicKey(), nil); err != nil {
			return err
		}
		return audit.Each(ctx, tx, func(r audit.Record) error {
			records = append(records, r)
			return nil
		})
	}))
	return records
}

// Items returns the item list of a record that has a digest.
func (b *Bench) Items(record audit.Record) (batch retention.Batch) {
	b.t.Helper()
	must(b.t, b.State.Read(b.t.Context(), func(tx state.Tx) (err error) {
		batch, err = audit.Items(b.t.Context(), tx, record)
		return err
	}))
	return batch
}
