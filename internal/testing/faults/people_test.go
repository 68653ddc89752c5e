package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// person has records in every store of an erasure. Only the store of accounts leads from their email to this number.
type person int

const (
	request         = "ticket"
	accounts        = "accounts"
	erased   person = 9007
)

// Their numbers are no key of another row, since keeptil drops each item list that has a word of the person's.
var everybody = []person{erased, 9008, 90070}

func (p person) email() string { return fmt.Sprintf("person%d@example.com", p) }

// mark is in one record of the person, and in nobody else's.
func (p person) mark(record string) string { return fmt.Sprintf("MARK%d%sEND", p, record) }

var (
	anyMark    = regexp.MustCompile(`MARK\d+[a-z]+END`)
	erasedMark = regexp.MustCompile(erased.mark("[a-z]+"))
)

// people is a scenario's part in an erasure. Their records are not among its things.
type people struct {
	// keys say where they are.
	keys string
	// earlierRules archive each person's record "old", if the kind can archive. They leave all else alone.
	earlierRules string
	// dump reads all that the store has of them, and more.
	dump func() (string, error)
}

func (tr *trial) archiveSomeOfEachPerson() {
	tr.writePolicy(tr.policy(tr.stores, "merge: false", func(w *scenario) string { return w.people.earlierRules + "\n" + w.people.keys }))
	tr.mustRun("apply", "--yes")
	tr.marks = tr.findMarks()
	for place, marks := range tr.marks {
		if !slices.ContainsFunc(marks, erasedMark.MatchString) {
			tr.t.Fatalf("%s has nothing to erase", place)
		}
	}
}

// findMarks searches each store and its archive.
func (tr *trial) findMarks() map[string][]string {
	marks := map[string][]string{}
	for _, w := range tr.stores {
		marks[w.name] = anyMark.FindAllString(patiently(w.t, w.people.dump), -1)
		if w.people.earlierRules != "" {
			marks["the archive of "+w.name] = anyMark.FindAllString(patiently(w.t, func() (string, error) { return dumpFiles(w.archiveIn(tr.dir)) }), -1)
		}
	}
	return marks
}

func (tr *trial) checkErasure(hasRecovered bool) {
	tr.t.Helper()
	var report struct{ Status string }
	tr.ask(&report, "erase", "show", request)
	isDone := report.Status == "done"
	tr.verdicts[count(hasRecovered)].requests[count(isDone)]++
	if !isDone && (hasRecovered || report.Status != "open") {
		tr.t.Errorf("the request is %q", report.Status)
	}
	for place, marks := range tr.findMarks() {
		// A store may keep the bytes of a record that it has archived, but need not.
		mayGo := func(mark string) bool {
			return erasedMark.MatchString(mark) || strings.Contains(mark, "old") && !strings.HasPrefix(place, "the archive")
		}
		tr.requireNone("other people's records that "+place+" has lost", without(slices.DeleteFunc(slices.Clone(tr.marks[place]), mayGo), marks))
		if isDone {
			tr.requireNone("the request is done, and these are in "+place, erasedMark.FindAllString(strings.Join(marks, " "), -1))
		}
	}
	if isDone && strings.Contains(tr.dumpState(), erased.email()) {
		tr.t.Error("the request is done, and the state has the person's address")
	}
}

func (tr *trial) dumpState() string {
	if !tr.has(postgresState) {
		text, err := dumpFiles(filepath.Join(tr.dir, stateFolder))
		must(tr.t, err)
		return text
	}
	// keeptil promises nothing about the server's free pages.
	return patiently(tr.t, func() (string, error) {
		rows, err := onServer(tr.state).texts(tr.t.Context(), "SELECT schema_to_xml('keeptil', true, false, '')::text")
		return strings.Join(rows, ""), err
	})
}

// dumpFiles joins the files under a folder, unpacked.
func dumpFiles(dir string) (string, error) {
	var all strings.Builder
	err := eachFile(dir, func(path string) error {
		content, err := os.ReadFile(path)
		all.Write(content)
		all.Write(unpack(content))
		return err
	})
	return all.String(), err
}
