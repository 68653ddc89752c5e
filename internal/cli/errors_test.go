package cli

import (
	"os"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/folder"
)

func TestAnErrorNamesItsStore(t *testing.T) {
	d := newWorkdir(t)
	d.promise(", archive: {to: cold}, personal: [{find: {email: email}}]", "archives: {cold: {url: cold}}\n")
	d.run(0, "apply --yes")
	d.must(os.Rename("a", "away"))
	for _, line := range []string{
		"plan", "apply --yes", "explain a 1", "archive restore --store a --yes", "find --who " + someone, "erase add t --yes --who " + someone,
		"hold release h --unsafe-marker-in a --reason r", "hold add h --store a --reason r",
	} {
		d.run(1, line).err("store a")
	}
}

// The state opens, and fails only once a command writes to it, as one that is locked or read-only may.
func TestAnErrorNamesTheState(t *testing.T) {
	d := newPeopleDir(t)
	d.run(0, "hold add h --store a --match 1 --reason r")
	d.sql(`CREATE TRIGGER refuse BEFORE INSERT ON audit_records BEGIN SELECT RAISE(ABORT, 'no room'); END`)
	for _, line := range []string{"apply --yes", "hold add g --store a --reason r", "hold release h --reason r", "erase add t --yes --who " + someone, "audit rotate-key"} {
		d.run(1, line).err("state /", "state.db: ", "no room")
	}
}

func TestAnObligationThatIsNotMetSaysWhatToDo(t *testing.T) {
	d := newWorkdir(t)
	d.promise("", within("10y"))
	d.run(0, "prove").out("o: at risk", "no run has succeeded yet", "keep it running on the schedule")
	d.run(0, "apply --yes")
	d.write("a/data/odd", "no time")
	d.run(4, "prove").out("o: unknown", "such as odd", "`keeptil explain a odd` tells more")
	d.must(os.Remove("a/data/odd"))
	d.must(folder.Put("a", "ancient", fixedClock().AddDate(-20, 0, 0), ""))
	d.run(4, "prove").out("o: breached", "1 overdue, the oldest being ancient", "Run `keeptil apply a`")
	d.must(os.Rename("a", "away"))
	d.run(4, "prove").out("o: unknown", "could not be read", "Mend that in store a")
}
