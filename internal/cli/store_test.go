package cli

import (
	"path/filepath"
	"testing"

	"github.com/keeptil/keeptil/internal/state"
)

func TestRetireAPlaceOfAStore(t *testing.T) {
	d := newWorkdir(t)
	d.run(0, "apply --yes")
	// A folder has no places of its own, so these are saved as a kind would save them.
	path, err := filepath.Abs(".keeptil/state.db")
	d.must(err)
	db, err := state.Open(t.Context(), path)
	d.must(err)
	d.must(db.Memos("places of folder:a").Save(t.Context(), map[string]string{"attic": "{}", "cellar": "{}"}))
	d.must(db.Close())

	d.run(2, "store retire a attic").err(`"reason"`)
	d.run(2, "store retire z attic --reason r").err(`no store named "z"`)
	d.run(2, "store retire a atic --reason r").err(`did you mean "attic"?`)
	d.run(0, "store retire a attic --reason demolished").out("Place attic of store a is retired.")
	d.run(2, "store retire a attic --reason r").err(`remembers no place "attic"`)
	d.run(0, "store retire a cellar --reason flooded --json").json(`{"store":"a","place":"cellar"}`)
	d.run(0, "audit list --store a").out("retirement", "attic", "demolished", "cellar", "flooded")
	d.run(0, "audit verify")
	d.wantFiles("a", "young")
}
