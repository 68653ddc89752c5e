package cli

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func (d workdir) promise(keys, rest string) {
	d.policy("a: path: a" + keys)
	d.write("keeptil.yaml", d.read("keeptil.yaml")+"schedule: 1h\n"+rest)
}

func within(window string) string {
	return "obligations: [{name: o, covers: [a/old], gone_within: " + window + "}]\n"
}

func TestProveOfflineNeedsNoSecretsAndLeavesNoState(t *testing.T) {
	d := newWorkdir(t)
	secrets := "audit: {signing_key: '${KEY}'}\n"
	d.promise(", password: '${PASSWORD}'", secrets+within("31d"))
	brief := d.run(0, "prove --offline").stdout
	if brief != "o: met (gone within 31d from created)\nObligations: 1 met. No store was looked at.\n" {
		t.Errorf("a met obligation should take one line:\n%s", brief)
	}
	d.run(0, "prove --offline --verbose").out("o: met (basis: policy)", "30d  the rule's window", "+      1h  until a run deletes it", "=  30d 1h")
	d.run(2, "prove").err("${KEY}", "${PASSWORD}")
	d.promise("", within("30d"))
	d.run(4, "prove --offline --json").json(`"name":"o","verdict":"breached","basis":"policy"`, `"culprit":"stores.a.older_than"`, `"value":"29d 23h"`)
	d.run(4, "prove --offline").out("  a/old: the worst case, 30d 1h, is over 30d.\n    In the policy, set stores.a.older_than to at most 29d 23h.\n")
	if _, err := os.Stat(".keeptil"); err == nil {
		t.Error("it left a state")
	}
	for _, command := range []string{"validate", "plan"} {
		d.run(0, command).err("will breach obligation o", "at most 29d 23h")
	}
	d.write("keeptil.yaml", strings.Replace(d.read("keeptil.yaml"), "older_than: 30d", "older_than: '${WINDOW}'", 1))
	d.run(4, "prove --offline").out("o: unknown", "${WINDOW} is not set")
	d.promise("", "")
	d.run(2, "prove").err("no obligations")
}

func TestEvidenceVerifiesElsewhereUntilItIsChanged(t *testing.T) {
	d := newWorkdir(t)
	d.promise(", password: hunter2", within("60d"))
	d.must(folder.Put("a", "<b>x", fixedClock().AddDate(-5, 0, 0), "payload"))
	d.run(4, "prove --out e.json").out("5 overdue, the oldest being <b>x", "Run `keeptil apply a`", "Not observed: 1 place")
	d.run(4, "prove --names --out e.html")
	d.run(2, "prove --out keeptil.yaml").err("not replaced")
	key, bundle, page := strings.TrimSpace(d.run(0, "audit key").stdout), d.read("e.json"), d.read("e.html")
	d.wantIn(page, "<svg", "&lt;b&gt;x", "Not observed: backups", "stores.a.older_than", "prove found it breached")
	if strings.Contains(bundle+page, "hunter2") || strings.Contains(page, "<b>x") || strings.Contains(page, "://") {
		t.Error("the evidence has a secret, markup from a name, or a link")
	}

	d = newWorkdir(t)
	d.must(os.Remove("keeptil.yaml"))
	verify := func(code int, text string) printed {
		d.write("file", text)
		return d.run(code, "audit verify --bundle file --key", key)
	}
	verify(0, bundle).out("o: breached")
	verify(0, "\ufeff"+strings.ReplaceAll(page, "\n", "\r\n"))
	verify(4, strings.Replace(bundle, `"breached"`, `"met"`, 1)).err("was changed")
	verify(4, strings.Replace(page, ">breached<", ">met<", 1)).err("page's text was changed")
	verify(4, page+"<p>All is well.")
	d.run(2, "audit verify --bundle file").err("needs --key")
	if _, err := os.Stat(".keeptil"); err == nil {
		t.Error("it made a state")
	}
}

func TestExplainFollowsAnItemToTheEnd(t *testing.T) {
	d := newWorkdir(t)
	d.promise(", archive: {to: cold}", "archives: {cold: {url: cold, keep: 1y}}\n")
	d.run(0, "explain a young").out("young in a: live", "a/old", "from 2030-01-31")
	d.run(0, "hold add case --store a --match 2 --reason dispute")
	d.run(0, "apply --yes")
	d.run(0, "explain a 2").out("Kept by   hold case", "cannot go as things stand")
	d.run(0, "explain a 1").out("1 in a: gone", "delete of 1 item by rule a/old, in run 2030", "1 record in archive cold, segment a/old/", "until 2031-01-01")
	d.run(0, "explain a never --json").json(`"standing":"gone"`, `"history":[]`, `"archived":[]`)
	d.run(2, "explain c 1").err("no store")
}

func TestTheSharedExampleMeetsItsObligationsOffline(t *testing.T) {
	file := testserver.Fixture(t, "keeptil.example.yaml")
	newWorkdir(t).run(0, "prove --offline -f", file).out("Obligations: 3 met")
}

func TestOnlyTheOperatorSeesNames(t *testing.T) {
	const overdue, held = "run_someone@example.com", "run_held@example.com"
	d := newWorkdir(t)
	d.promise(", archive: {to: cold}", within("10y")+"archives: {cold: {url: cold, keep: 1y}}\n")
	d.must(folder.Put("a", overdue, fixedClock().AddDate(-11, 0, 0), "payload"))
	d.must(folder.Put("a", held, fixedClock().AddDate(-11, 0, 0), "payload"))
	digestOf := func(item string) string {
		t.Helper()
		var story struct{ Digest string }
		d.must(json.Unmarshal([]byte(d.run(0, "explain --json a", item).stdout), &story))
		return story.Digest
	}
	withoutState := digestOf(overdue)
	if withoutState != "" {
		t.Errorf("with no state, the digest is %s", withoutState)
	}
	d.run(0, "hold add case --store a --reason dispute --match", held)
	d.run(0, "hold add wide --store a --reason dispute --match ann*@example.com")
	d.run(0, "hold release wide --reason settled")
	d.run(4, "prove --json --out e.json").out(overdue, held)
	d.run(4, "prove --out e.html").out(overdue, "apart from 1 item under hold case")
	d.run(4, "prove --verbose").out(overdue, held)
	digest, export := digestOf(overdue), d.run(0, "audit export").stdout
	d.wantIn(d.read("e.json"), digest, digestOf(held), `"digests":true`)
	d.wantIn(d.read("e.html"), digest, digestOf(held))
	d.wantIn(export, `"match":"`+digestOf(held))
	key := strings.TrimSpace(d.run(0, "audit key").stdout)
	insidePage := d.run(0, "audit verify --json --bundle e.html --key", key).stdout
	sent := d.read("e.json") + d.read("e.html") + insidePage + export
	if strings.Contains(sent, "example.com") {
		t.Errorf("a name is in:\n%s", sent)
	}
	d.run(4, "prove --names --out e.json")
	d.wantIn(d.read("e.json"), overdue, held)
	d.run(0, "audit verify --bundle e.json --key", key)

	// The name is found in the store, then in an item list, and at last only in the archive.
	d.run(0, "explain a --verbose", digest).out(overdue+" in a: expired", "Digest    "+digest)
	d.run(0, "apply --yes")
	d.run(0, "explain a", digest).out(overdue + " in a: gone")
	path, err := filepath.Abs(".keeptil/state.db")
	d.must(err)
	db, err := state.Open(t.Context(), path)
	d.must(err)
	d.must(errors.Join(db.Write(t.Context(), func(tx state.Tx) error { return tx.ExpireItemLists(t.Context(), fixedClock().Add(time.Hour)) }), db.Close()))
	d.run(0, "explain a", digest).out(overdue + " in a: gone")
	d.run(0, "explain a", digestOf(held)).out("Kept by   hold case")
	d.run(2, "explain a", digestOf("ann*@example.com")).err("ann*@example.com, the pattern of hold wide")
	d.run(2, "explain a", digestOf("never")).err("no name that this state knows")

	d = newWorkdir(t)
	d.run(0, "apply --yes")
	if digestOf(overdue) == digest {
		t.Error("another state gives the same digest, so anyone can test a guess")
	}
}
