package engine_test

import (
	"errors"
	"io"
	"os"
	"testing"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestADeleteThatLandsAfterItsConnectionWasLostIsLogged(t *testing.T) {
	r := newRig(t)
	r.once(storetest.Act, func() error { return io.ErrUnexpectedEOF })
	r.wantFailure(r.apply().Stores[0], "may yet")
	r.wantLog("run intent result")

	r.must(errors.Join(os.Remove(r.path("a/data/1")), os.Remove(r.path("a/data/2"))))
	r.MustApply()
	settled := r.recordsOf(audit.Outcome)[0]
	if !settled.Settled || settled.Done.Items != 2 {
		t.Errorf("the outcome is %+v", settled)
	}
}
