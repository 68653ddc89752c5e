package faults

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"

	"github.com/keeptil/keeptil/internal/audit"
)

const holdName = "case"

func (tr *trial) holdCommand() []string {
	args := []string{"hold", "add", holdName, "--store", tr.main.name, "--reason", "a dispute", "--json"}
	for _, pattern := range tr.main.hold.patterns {
		args = append(args, "--match", pattern)
	}
	return args
}

var stillOpen = regexp.MustCompile(`intent (\d+) of run`)

// acknowledged reads the answer of `hold add`: whether the hold is in force, and which batches it says were in flight.
func acknowledged(r result) (inForce bool, inFlight []int64) {
	var report struct {
		Holds    []json.RawMessage
		InFlight []struct{ Intent int64 } `json:"in_flight"`
	}
	if r.killed || json.Unmarshal([]byte(r.stdout), &report) != nil {
		return false, nil
	}
	for _, batch := range report.InFlight {
		inFlight = append(inFlight, batch.Intent)
	}
	for _, match := range stillOpen.FindAllStringSubmatch(r.output, -1) {
		seq, _ := strconv.ParseInt(match[1], 10, 64) // the pattern allows only digits
		inFlight = append(inFlight, seq)
	}
	return len(report.Holds) > 0, inFlight
}

// recoverUnderHold checks that the hold keeps all that it names through the next run. It then releases the hold, and runs once more.
func (tr *trial) recoverUnderHold(s *strike) {
	w := tr.main
	if s.held.code > 1 || s.held.killed && tr.fault != killHold {
		tr.t.Errorf("hold add exited with %d", s.held.code)
	}
	inForce, inFlight := acknowledged(s.held)
	var bindsFrom int64
	if !inForce { // whoever gets no answer asks again
		bindsFrom = int64(len(tr.readLog()))
		inForce, inFlight = acknowledged(tr.try(tr.holdCommand()...))
	}
	if !inForce {
		tr.t.Fatal("the hold cannot be placed")
	}
	tr.besideWriter(false, tr.applyAgain)

	log := tr.readLog()[tr.since:]
	placed := log[slices.IndexFunc(log, func(e *entry) bool { return e.Type == audit.Hold })]
	tr.heldInMidRun = placed.Time.Before(s.applied.at)
	tr.metBatchInFlight = len(inFlight) > 0
	bindsFrom = max(bindsFrom, placed.Seq)
	promised := w.hold.covers
	for _, intent := range log {
		if !w.isWork(intent) {
			continue
		}
		outcome := outcomeOf(log, intent)
		wasOver := outcome != nil && outcome.Seq < bindsFrom
		if wasOver || intent.Seq < bindsFrom && slices.Contains(inFlight, intent.Seq) {
			promised = without(promised, w.thingsIn(intent, intent.list))
		}
	}
	kept := w.observe()
	if w.hold.onlyCopies {
		kept = tr.archiveCat(w)
	}
	tr.requireNone("held, and gone", without(promised, kept))

	tr.mustRun("hold", "release", holdName, "--reason", "settled", "--yes")
	tr.onHold = nil
	tr.applyAgain()
}
