package storetest

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
)

const victimVariable = "KEEPTIL_TEST_VICTIM"

// point is the first time that a stage gets to a call.
type point struct {
	Stage string
	Call  Call
}

// order tells a copy of the test program what to apply, and where to die.
type order struct {
	Dir, Policy string
	Env         map[string]string
	Now         time.Time
	DieAt       point
}

func runVictim(t *testing.T, kind config.Kind, text string) {
	var o order
	must(t, json.Unmarshal([]byte(text), &o))
	b := benchIn(t, o.Dir, []config.Kind{Intercept(kind, func(step Step) error {
		if (point{step.Stage, step.Call}) == o.DieAt {
			must(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
			select {}
		}
		return nil
	})})
	b.Env = o.Env
	b.SetNow(o.Now)
	b.Load(o.Policy).MustApply()
}

// killed ends a real process with SIGKILL at each step of each stage, runs again, and compares with a clean run.
func (s suite) killed(t *testing.T) {
	clean := s.start(t, 0)
	var points []point
	clean.at = func(step Step) error {
		p := (point{step.Stage, step.Call})
		if slices.Contains([]Call{Act, Acted, Committed, Looked}, p.Call) && !slices.Contains(points, p) {
			points = append(points, p)
		}
		return nil
	}
	cleanReport := clean.MustApply()

	parts := strings.Split(t.Name(), "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	for _, p := range points {
		t.Run(p.Stage+" "+string(p.Call), func(t *testing.T) {
			tr := s.start(t, 0)
			text, err := json.Marshal(order{tr.Dir, tr.Case.Policy, tr.Env, tr.Clock(), p})
			must(t, err)
			victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+strings.Join(parts[:len(parts)-1], "/"))
			victim.Env = append(os.Environ(), victimVariable+"="+string(text))
			output, err := victim.CombinedOutput()
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != -1 {
				t.Fatalf("the process was not killed (%v):\n%s", err, output)
			}
			tr.requireBetween("after the kill", tr.before, tr.Case.Want)
			if len(tr.openIntents()) == 0 {
				t.Error("the killed run left no open intent")
			}
			tr.MustApply()
			tr.requireContents("after the next run", tr.Case.Want)
			tr.requireNoOpenIntent()
			tr.requireLogged(cleanReport)
			tr.finish()
		})
	}
}

func (tr *trial) openIntents() map[int64]audit.Record {
	open := map[int64]audit.Record{}
	for _, record := range tr.Records() {
		if record.Type == audit.Intent {
			open[record.Seq] = record
		} else if record.Intent != nil {
			delete(open, *record.Intent)
		}
	}
	return open
}

func (tr *trial) requireNoOpenIntent() {
	tr.t.Helper()
	open := tr.openIntents()
	if len(open) > 0 {
		tr.t.Errorf("intents without an outcome: %+v", open)
	}
}

func (tr *trial) requireOpenIntent(step Step) {
	for _, record := range tr.openIntents() {
		if record.Stage == step.Stage && tr.Items(record).Includes(step.Batch) {
			return
		}
	}
	tr.t.Errorf("stage %s acts on a batch that no durable intent names", step.Stage)
}

// requireLogged checks that the log owns up to all that a clean run did.
func (tr *trial) requireLogged(clean *engine.Report) {
	tr.t.Helper()
	logged := map[string]int64{}
	for _, record := range tr.Records() {
		if record.Type == audit.Outcome {
			logged[record.Rule] += record.Done.Items
		}
	}
	for _, rule := range clean.Rules {
		if logged[rule.Rule] < rule.Done.Items {
			tr.t.Errorf("the log has %d items done by %s, and a clean run does %d", logged[rule.Rule], rule.Rule, rule.Done.Items)
		}
	}
}
