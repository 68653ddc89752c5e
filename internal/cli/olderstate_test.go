package cli

import (
	"crypto/ed25519"
	"os"
	"testing"
)

// olderState starts from the dump of a state that an earlier release wrote. Such dumps are never made again.
func olderState(t *testing.T, path string) workdir {
	dump, err := os.ReadFile(path)
	d := newWorkdir(t)
	d.must(err)
	d.must(os.Mkdir(".keeptil", 0o700))
	d.saveKey(".keeptil/audit.key", ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	d.write(".keeptil/state.db", "")
	d.sql(string(dump))
	return d
}

// Each has a hold on file 1 of store a, whose name was another then, and a released hold.
var olderStates = map[string]string{
	"patterns in clear":      "../engine/testdata/format1/state.sql",
	"digests and resolution": "testdata/unsigned-rows.sql",
}

func TestAnOlderStateKeepsItsHolds(t *testing.T) {
	for name, path := range olderStates {
		t.Run(name, func(t *testing.T) {
			d := olderState(t, path)
			d.policy("a: path: a", "b: path: b")
			d.sql(`UPDATE holds SET body = json_set(body, '$.pins', json('["7"]')) WHERE body ->> 'match' = '1'`)
			d.run(0, "audit verify")
			d.run(0, "plan")
			d.run(0, "apply --yes")
			d.wantFiles("a", "1 young")
			d.run(0, "audit verify")

			// That run has signed the rest of the rows.
			d.sql(`UPDATE holds SET body = json_remove(body, '$.pins')`)
			d.run(4, "audit verify").err("its pins")
		})
	}
}

func TestAnOlderStatesRowsAreComparedFromTheStart(t *testing.T) {
	for name, path := range olderStates {
		t.Run(name, func(t *testing.T) {
			d := olderState(t, path)
			d.policy("a: path: a", "b: path: b")
			d.sql(`UPDATE holds SET released_at = 1, body = json_set(body, '$.match', '7') WHERE body ->> 'match' = '1'`)
			d.run(1, "apply --yes").err("its pattern and released_at")
			d.wantFiles("a", startingFiles)
			d.run(0, "state repair --match 1")
			d.run(0, "apply --yes")
			d.wantFiles("a", "1 young")
		})
	}
}

func TestAnOlderStatesUnresolvedHoldIsResolved(t *testing.T) {
	d := olderState(t, olderStates["digests and resolution"])
	d.policy("a: path: a", "b: path: b")
	d.run(0, "apply --yes")
	d.wantFiles("b", "3 young")
}
