package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/folder"
)

const someone = "email=someone@example.com"

// newPeopleDir has the person u7 in the stores a and b, beside u70.
func newPeopleDir(t *testing.T) workdir {
	d := newWorkdir(t)
	d.policy("a: path: a, personal: [{find: {email: email}, learn: {user: id}}]", "b: path: b, personal: [{find: {user: by}}]")
	for _, file := range [][3]string{
		{"a", "hers", "email=Someone@example.com id=u7"}, {"a", "his", "email=other@example.com id=u70"},
		{"b", "hers", "by=u7 <b>note</b>"}, {"b", "his", "by=u70"}, {"b", "missed", "cc=u7"},
	} {
		d.must(folder.Put(file[0], file[1], fixedClock(), file[2]))
	}
	return d
}

func (s printed) lacks(parts ...string) printed {
	s.Helper()
	for _, part := range parts {
		if strings.Contains(s.stdout+s.stderr, part) {
			s.Errorf("%q is in:\n%s%s", part, s.stdout, s.stderr)
		}
	}
	return s
}

func TestARequestFromAddToReceipt(t *testing.T) {
	d := newPeopleDir(t)
	d.run(2, "erase add ticket-1 --who", someone).err("add --yes")
	d.wantIn(d.onTerminal(1, "erase add ticket-1 --who "+someone, "n\n", ""), "REMAINING", "user (1 value)", "nothing was changed")
	d.run(0, "erase list").err("There are no requests.")
	d.run(0, "erase add <i>ticket-1 --yes --received 2029-12-20 --who", " email = someone@example.com ").out("due by 2030-01-20").lacks("someone@")
	d.run(0, "erase list").out("<i>ticket-1", "open", "19", "Requests: 1 open.")
	d.run(0, "plan").out("a/erasure", "b/erasure")
	d.wantFiles("a", "1 2 3 4 hers his young")
	d.run(0, "apply --yes").out("Erasure <i>ticket-1 is done.")
	d.wantFiles("a", "his young")
	d.wantFiles("b", "his missed young")
	d.run(0, "plan").lacks("erasure")
	d.run(0, "erase show <i>ticket-1 --json").json(`"name":"<i>ticket-1","status":"done","received":"2029-12-20T00:00:00Z","deadline":"2030-01-20T00:00:00Z"`,
		`{"store":"b","place":"files","erased":1,"held":0,"remaining":0}`)

	key := strings.TrimSpace(d.run(0, "audit key").stdout)
	for _, file := range []string{"receipt.html", "receipt.json"} {
		d.run(0, "erase show <i>ticket-1 --out", file)
		d.run(0, "audit verify --bundle", file, "--key", key).out("is done", "Not observed: 3 places")
		d.run(0, "audit verify --verbose --bundle", file, "--key", key).out("is done", "Not observed in a: backups")
		receipt := d.read(file)
		if strings.Contains(receipt, "someone@") || strings.Contains(receipt, "<i>") {
			t.Errorf("%s has an identifier, or markup from the request's name", file)
		}
		d.write(file, strings.Replace(receipt, "files", "filez", 1))
		d.run(4, "audit verify --bundle", file, "--key", key)
	}
	d.run(2, "erase show <i>ticket-1 --out keeptil.yaml").err("is not replaced")
	d.run(0, "audit list --json").out("ticket-1").lacks("someone@", `"u7"`)
	d.run(2, "erase add <i>ticket-1 --yes --who", someone).err("needs a new name")
	d.run(2, "erase cancel <i>ticket-1 --reason late").err("has ended")
}

func TestBadRequestsAreRefusedWithoutQuotingThePerson(t *testing.T) {
	d := newPeopleDir(t)
	for who, want := range map[string]string{
		"emial=someone@example.com": `did you mean "email"`, "someone@example.com": "IDENTIFIER=VALUE", "email= ": "is empty",
		"email=\u200bsomeone@example.com": "invisible character",
	} {
		d.run(2, "erase add ticket-1 --yes --who", who).err(want).lacks("=\u200bsomeone", "emial=")
	}
	d.run(2, "erase add for-SOMEONE@example.com --yes --who", someone).err("must not have the person's identifier")
	d.run(2, "erase add ticket-1 --yes --received +3d --who", someone).err("in the future")
	d.run(2, "erase add ticket-1 --yes").err("who")
	d.run(2, "erase show ticket-1").err("no request of that name")
	d.policy("a: path: a")
	d.run(2, "erase add ticket-1 --yes --who", someone).err("no store in the policy has a `personal` key")
}

func TestManyRequestsFromAFile(t *testing.T) {
	d := newPeopleDir(t)
	for text, want := range map[string]string{
		`{"name": "t1", "who": {"user": "u7"}}` + "\n{oops u70}":                             "line 2",
		`{"name": "t1", "who": {"user": 1.2e18}}`:                                            "whole number",
		`{"name": "t1", "who": {"user": null}}`:                                              "whole number",
		`{"name": "t1", "who": {"user": "u7"}, "asked": "2029-01-01"}`:                       "other than name",
		"{\"name\": \"t1\", \"who\": {\"email\": \"ren\xe9@example.com\"}}":                  "not UTF-8",
		`{"name": "t1", "who": {"user": "u7"}}` + "\n" + `{"name": "t1", "who": "user=u70"}`: "same name",
		"\n": "not 0",
	} {
		d.write("bad.jsonl", text)
		d.run(2, "erase add --from bad.jsonl --yes").err(want).lacks("u70")
	}
	d.run(0, "erase list").err("There are no requests.")
	d.write("requests.jsonl", "\ufeff"+`{"name": "t1", "who": {"user": [7, "u7"]}, "received": "2029-11-01"}`+"\r\n\r\n"+`{"name": 2, "who": ["user=u70"]}`)
	for range 2 {
		d.run(0, "erase add --from requests.jsonl --yes").out("2 requests are recorded", "overdue")
	}
	d.run(4, "prove").out("Erasure t1: overdue", "1 overdue")
	d.run(0, "apply --yes")
	d.wantFiles("b", "missed young")
	d.run(0, "prove")
}

func TestARequestThatRunsAwayIsApprovedByName(t *testing.T) {
	d := newPeopleDir(t)
	for i := range 6 {
		d.must(folder.Put("a", fmt.Sprint("guest", i), fixedClock(), fmt.Sprint("email=none@example.com id=g", i)))
	}
	d.run(3, "find --who email=none@example.com").err("stopped learning")
	d.run(1, "find --who email=none@example.com --out export.jsonl").err("nothing is exported")
	d.run(3, "erase add ticket-1 --yes --who email=none@example.com").err("keeptil erase approve ticket-1")
	d.run(3, "apply --yes").out("waits for approval")
	d.wantIn(d.onTerminal(0, "erase approve ticket-1", "y\n", ""), "user (6 values)")
	d.run(0, "apply --yes")
	d.wantFiles("a", "hers his young")
}

func TestFindCountsExportsAndShowsWhatThePolicyMissed(t *testing.T) {
	d := newPeopleDir(t)
	d.run(0, "find --json --who", someone).json(`{"store":"a","place":"files","items":1},{"store":"b","place":"files","items":1}`)
	d.run(0, "find --json --everywhere --who", someone).json(`"mentions":[{"store":"a","place":"files","items":1},{"store":"b","place":"files","items":2}]`)
	d.run(0, "find --out export.jsonl --who", someone).out("Found 2 items.")
	export := d.read("export.jsonl")
	info, err := os.Stat("export.jsonl")
	d.must(err)
	if strings.Count(export, "\n") != 2 || !strings.Contains(export, "by=u7 ") || info.Mode().Perm() != 0o600 {
		t.Errorf("the export has the mode %v, and:\n%s", info.Mode(), export)
	}
	d.run(2, "find --out keeptil.yaml --who", someone).err("is not replaced")
	d.must(os.Rename("b", "away"))
	d.run(1, "find --who", someone).err("store b could not be searched")
}

func TestOneCommandHoldsAPerson(t *testing.T) {
	d := newPeopleDir(t)
	d.must(folder.Put("b", "old", fixedClock().AddDate(-1, 0, 0), "by=u7"))
	d.run(2, "hold add case --reason claim --store a --who", someone)
	d.run(0, "hold add case --reason claim --who", someone).out("in a, b. It matches 3 items now")
	d.run(0, "apply --yes")
	d.wantFiles("b", "hers his missed old young")
	d.run(0, "audit list --json").lacks("someone@", "=u7")
	d.run(0, "hold release case --reason settled")
	d.run(0, "apply --yes")
	d.wantFiles("b", "hers his missed young")
}
