package cli

import (
	"context"
	"io"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestApplyGivesItsWorkToAWorker(t *testing.T) {
	address, database := testserver.Temporal(t), testserver.Postgres(t)
	d := newWorkdir(t)
	d.run(2, "worker").err("no engine.temporal")
	d.policy("a: path: a", "b: path: b, limits: {max_items: 1}")
	d.write("keeptil.yaml", d.read("keeptil.yaml")+"state: "+database.URL()+"\nengine: {temporal: '"+address+"', plans: shared}\n")
	d.run(2, "worker --tasks 0").err("at least 1")
	d.run(0, "plan --json").json(`"due":{"items":4`) // with no worker yet

	ctx, stop := context.WithCancel(t.Context())
	code := make(chan int)
	go func() {
		code <- Run(ctx, Process{Args: []string{"worker"}, Stdout: io.Discard, Stderr: io.Discard, Clock: fixedClock})
	}()
	d.run(3, "apply --yes").err("--plan state:")
	d.wantFiles("a", "young")
	d.wantFiles("b", startingFiles)
	d.run(0, "audit list").out("worker=ann")
	d.run(0, "audit verify")
	stop()
	if <-code != 0 {
		t.Error("the worker did not stop cleanly")
	}
}
