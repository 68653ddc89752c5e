package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/folder"
)

func TestAHoldTakesPastedNames(t *testing.T) {
	d := newWorkdir(t)
	for _, name := range []string{"[chat][tenant][42]", "a[b", `back\slash`} {
		d.must(folder.Put("a", name, fixedClock().AddDate(-1, 0, 0), "payload"))
	}
	d.run(0, `hold add --reason dispute --match [chat][tenant][42] --match a[b --match back\slash`, " case ", "--match", " 1\t", "--store", "a ").
		out("Hold case is in force on a. [chat][tenant][42] matches 1 item now.", "on a. 1 matches 1 item now.")
	d.run(0, "apply --yes")
	d.wantFiles("a", `1 [chat][tenant][42] a[b back\slash young`)
	d.run(0, "hold release --reason settled", "case ")
}

func TestARefusedPatternLeavesTheOthersInForce(t *testing.T) {
	d := newWorkdir(t)
	d.run(2, "hold add case --store a --reason dispute --match 1 --match data/2").out("1 matches 1 item").err("the other patterns are in force", "with no /")
	d.run(2, "hold add other --store a --reason dispute --match data/3").err("with no /")
	d.run(0, "apply --yes")
	d.wantFiles("a", "1 young")
}

func TestAddingToANameSaysSo(t *testing.T) {
	d := newWorkdir(t)
	first := d.run(0, "hold add case --store a --reason dispute --match 1")
	if first.stderr != "" {
		t.Errorf("a new hold says %q", first.stderr)
	}
	d.run(0, "hold add case --store a --reason dispute --match 1").err("nothing was added")
	d.run(0, "hold add case --store a --reason another --match 2").err("Hold case exists, placed by ann", `"1" in a`)
}

func TestAHoldIsReleasedInParts(t *testing.T) {
	d := newWorkdir(t)
	d.policy("a: path: a", "b: path: b")
	d.run(0, "hold add case --store a --reason dispute --match 1 --match 2 --match 3")
	d.run(0, "hold add case --store b --reason dispute --match 1 --match 2")
	d.run(2, "hold release case --reason r --match *").err("no part with the very pattern", `"1" in a`)
	d.run(2, "hold release case --reason r --store b --match 1 --match 3").err("nothing was released")
	d.run(2, "hold release case --reason r --store c").err("no part on store")
	d.run(2, "hold release case --reason r --store", "")
	d.run(2, "hold release case --reason r --match", "")
	d.run(0, "hold release case --reason r --store a --match 1").out("on a (1) is released").err("stays in force")
	d.run(0, "hold release case --reason r --match 2").out("on a (2)", "on b (2)")
	d.run(0, "apply --yes")
	d.wantFiles("a", "3 young")
	d.wantFiles("b", "1 young")
	d.run(0, "hold release case --reason r --store b")
	d.run(0, "apply --yes")
	d.wantFiles("a", "3 young")
	d.wantFiles("b", "young")
}

func TestAReleaseAsksAtATerminal(t *testing.T) {
	d := newWorkdir(t)
	d.run(0, "hold add case --store a --reason dispute --match 1 --match you*")
	d.wantIn(d.onTerminal(1, "hold release case --reason settled", "\n", ""), "This ends 2 parts of hold case", "you*", "dispute", "nothing was changed")
	d.run(0, "hold list").out("you*")
	d.onTerminal(0, "hold release case --reason settled --match 1 --yes", "", "")
	d.onTerminal(0, "hold release case --reason settled", "y\n", "")
	d.run(0, "hold list").err("There are no holds.")
}

func TestHoldListCountsWhatIsKeptNow(t *testing.T) {
	d := newWorkdir(t)
	d.policy("a: path: a, copies_held: true, hold_archive: second", "b: path: b")
	d.write("keeptil.yaml", d.read("keeptil.yaml")+"archives:\n  first: {url: first}\n  second: {url: second}\n")
	d.run(0, "hold add copied --store a --reason r --match [12]").out("Archive second has 2 records copied for it")
	d.run(0, "hold add bare --store b --reason r --match 3")
	d.must(os.Remove("a/data/1"))
	d.must(os.Remove("b/data/3"))

	list := d.run(0, "hold list").out("In b, held data can still be removed by whoever", "There is no copy.", "2 holds in force; 1 part with no match.")
	d.run(0, "hold list --verbose").out("PLACED", "In a, held data can still be removed by whoever", "stays in archive second")
	d.wantIn(strings.Join(strings.Fields(list.stdout), " "), "copied a [12] 1 2 in second", "bare b 3 matches nothing none, so other programs can delete")
	d.run(0, "hold list --json").json(`"copied":2,"copies_to":"second"`, `"matches_nothing":true`)
	d.run(0, "archive list").out("a/old.@holds/", "at release")
	d.run(0, "explain a 1").out("as a hold's copy; hold copied keeps 1 of them")

	d.must(os.Rename("b", "away"))
	down := d.run(0, "hold list --json").err("The holds on store b could not be counted")
	quiet := d.run(0, "hold list --no-counts")
	if strings.Contains(down.stdout, "matches_nothing") || quiet.stderr != "" {
		t.Errorf("a store that is down gives %s, and without counts %q", down.stdout, quiet.stderr)
	}
}

func TestAnUnknownHoldArchiveIsRefused(t *testing.T) {
	d := newWorkdir(t)
	d.policy("a: path: a, hold_archive: clod")
	d.write("keeptil.yaml", d.read("keeptil.yaml")+"archives:\n  cold: {url: cold}\n")
	d.run(2, "validate").err("hold_archive", `no archive named "clod"`)
}

func TestHoldCopiesCanBeTurnedOff(t *testing.T) {
	d := newWorkdir(t)
	d.policy("a: path: a, copies_held: true, hold_archive: none")
	d.write("keeptil.yaml", d.read("keeptil.yaml")+"archives:\n  cold: {url: cold}\n")
	d.run(0, "hold add case --store a --reason r")
	d.run(0, "hold list").out("none, so other programs can delete")
}
