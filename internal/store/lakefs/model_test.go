package lakefs_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const payload = "planted-payload"

// modelRules are what the model below works out by brute force, from the API's listings alone.
const modelRules = `
objects: [{name: landing, branches: [main], prefix: landing/, older_than: 30d}]
branches: [{name: ci, match: ["ci-*"], max_age: 14d, max_idle: 7d}]
gc: {default_retention: 10d, branches: {main: 21d, short: 2d}, grace: %s}`

var modelDays = map[string]int{"main": 21, "short": 2}

// model is a random history, and every commit that it made.
type model struct {
	*lake
	random  *rand.Rand
	commits []string
	// restorable are the heads of the branches that keeptil deleted.
	restorable []string
	// grace is in days. Files on S3 cannot be back-dated, so there it is none.
	grace int
}

func (m *model) rules() string { return fmt.Sprintf(modelRules, fmt.Sprint(m.grace, "d")) }

func (m *model) put(branch, path string, at time.Time) string {
	return m.Put(branch, path, fmt.Sprint(payload, m.random.Uint64()), at)
}

func (m *model) commit(branch string, at time.Time) string {
	m.commits = append(m.commits, m.CommitAt(branch, at))
	return m.commits[len(m.commits)-1]
}

func pick[T any](m *model, from []T) T { return from[m.random.IntN(len(from))] }

// newModel starts with something for each stage, and goes on at random for the given number of steps.
func newModel(l *lake, seed uint64, steps int) *model {
	m := &model{lake: l, random: rand.New(rand.NewPCG(seed, 3)), grace: 1}
	if l.backend == realS3 {
		m.grace = 0
	}
	m.put("main", "landing/first", l.ago(130))
	m.put("main", "landing/second", l.ago(130))
	m.put("main", "tables/replaced", l.ago(130))
	m.commit("main", l.ago(130))
	m.put("main", "tables/replaced", l.ago(125))
	m.commit("main", l.ago(125))
	for _, name := range []string{"ci-first", "ci-second"} {
		m.Branch(name, "main")
		m.put(name, "tmp/"+name, l.ago(124))
		m.commit(name, l.ago(124))
	}
	m.Branch("short", "main")
	l.orphan(50)
	branches := []string{"main", "main", "short"}
	for step := range steps {
		branches = m.step(branches, step, l.ago(100-100*(step+1)/steps))
	}
	source := pick(m, branches)
	if source != "main" { // a merge cannot be back-dated
		merged, _ := m.Merge(l.t.Context(), source, "main", api.NewCommit{}) // it may conflict, or change nothing
		m.commits = slices.DeleteFunc(append(m.commits, merged), func(id string) bool { return id == "" })
	}
	m.Branch("dirty", "main")
	m.put("dirty", "staged/overwritten", l.ago(9))
	m.put("dirty", "staged/overwritten", l.ago(8))
	m.Put("dirty", "same", payload, l.ago(8))
	m.commit("dirty", l.ago(8))
	m.Put("dirty", "same", payload, l.ago(7)) // no diff shows it
	dirty := pick(m, branches)
	if dirty != "main" {
		m.put(dirty, "staged/new", l.ago(6))
	}
	l.orphan(0)
	check(l.t, l.Err)
	if l.backend == realS3 {
		time.Sleep(time.Second) // S3 may round a file's time up
	}
	return m
}

func (m *model) step(branches []string, step int, at time.Time) []string {
	branch := pick(m, branches)
	ordinary := branch != "main" && branch != "short"
	n := m.random.IntN(14)
	switch {
	case n < 3:
		name := fmt.Sprint(pick(m, []string{"ci-", "ci-", "dev-"}), step)
		m.Branch(name, pick(m, []string{branch, pick(m, m.commits)}))
		return append(branches, name, name)
	case n == 3 && ordinary:
		m.Drop(branch)
		return slices.DeleteFunc(branches, func(name string) bool { return name == branch })
	case n == 4:
		m.Tag(fmt.Sprint("v", step), pick(m, m.commits[1:]))
	case n == 5 && ordinary:
		m.Call(http.MethodPut, "/branches/"+branch+"/hard_reset", url.Values{"ref": {pick(m, m.commits[1:])}}, nil, nil)
	default:
		path := func() string { return fmt.Sprint(pick(m, []string{"landing/", "tables/"}), m.random.IntN(4)) }
		m.Remove(branch, path())
		m.put(branch, path(), at)
		m.put(branch, path(), at)
		if n == 6 { // a client whose clock is wrong
			at = at.AddDate(0, 0, -40)
		}
		m.commit(branch, at)
	}
	return branches
}

// snapshot is the repository as the API shows it.
type snapshot struct {
	heads   map[string]string
	commits map[string]api.Commit
	// entries has each commit's, and each branch's.
	entries map[string]map[string]api.Object
}

func (m *model) snapshot() snapshot {
	s := snapshot{heads: m.heads(), commits: map[string]api.Commit{}, entries: map[string]map[string]api.Object{}}
	for _, tip := range slices.Concat(slices.Collect(maps.Values(s.heads)), m.commits) {
		if _, known := s.commits[tip]; known {
			continue
		}
		for _, c := range must(m.Log(m.t.Context(), tip, api.MaxPage)) {
			s.commits[c.ID] = c
		}
	}
	for ref := range s.commits {
		s.entries[ref] = m.entries(ref)
	}
	for ref := range s.heads {
		s.entries[ref] = m.entries(ref)
	}
	return s
}

func (s snapshot) mainline(id string) (line []api.Commit) {
	for c, found := s.commits[id]; found; c, found = s.commits[c.Mainline()] {
		line = append(line, c)
	}
	return line
}

func (m *model) within(days int, unix int64) bool {
	return unix > m.started.AddDate(0, 0, -days).Unix()
}

// retained returns the commits and branches whose objects must stay readable.
func (m *model) retained(s snapshot) map[string]bool {
	kept := map[string]bool{}
	walk := func(tip string, days int) {
		for _, c := range s.mainline(tip) {
			if m.within(days, c.Date) {
				kept[c.ID], kept[c.Mainline()] = true, true
			}
		}
	}
	continued := map[string]bool{}
	for name, head := range s.heads {
		days, named := modelDays[name]
		if !named {
			days = 10
		}
		walk(head, days)
		kept[name], kept[head], continued[head] = true, true, true
	}
	for _, c := range s.commits {
		continued[c.Mainline()] = true
	}
	for id := range s.commits {
		if !continued[id] || slices.Contains(m.restorable, id) {
			walk(id, 10)
		}
	}
	for _, tag := range must(m.Tags(m.t.Context())) {
		kept[tag.Commit] = true
	}
	for _, head := range m.restorable {
		kept[head] = true
	}
	return kept
}

// stale is the rule for a first run: a branch goes by the commits that no other has on its mainline.
func (m *model) stale(s snapshot, branch string) bool {
	own := s.mainline(s.heads[branch])
	for other, head := range s.heads {
		for _, c := range s.mainline(head) {
			own = slices.DeleteFunc(own, func(mine api.Commit) bool { return other != branch && mine.ID == c.ID })
		}
	}
	return strings.HasPrefix(branch, "ci-") && len(own) > 0 && !m.within(14, own[len(own)-1].Date) &&
		!slices.ContainsFunc(own, func(c api.Commit) bool { return m.within(7, c.Date) }) && !must(m.Dirty(m.t.Context(), branch))
}

// cleanupsInOneRun is the most commits that any run has made. What a hold kept takes another run, and another commit.
func (m *model) cleanupsInOneRun() (most int) {
	byRun := map[string]int{}
	for _, c := range m.cleanups("main") {
		byRun[c.Metadata["keeptil.run"]]++
		most = max(most, byRun[c.Metadata["keeptil.run"]])
	}
	return most
}

func (m *model) observe() storetest.Contents {
	contents := storetest.Contents{"cleanups": fmt.Sprint(m.cleanupsInOneRun())}
	for branch := range m.heads() {
		if strings.HasPrefix(branch, "keeptil-work-") {
			continue
		}
		contents["@"+branch] = "branch"
		for path, o := range m.entries(branch) {
			contents[branch+"/"+path] = o.Address
		}
	}
	for key := range m.files() {
		contents[key] = "file"
	}
	return contents
}

// after returns what one apply leaves, with or without a hold on all of landing/.
func (m *model) after(s snapshot, held bool) storetest.Contents {
	want := m.observe()
	isHeld := func(path string) bool { return held && strings.HasPrefix(path, "landing/") }
	for path, o := range s.entries["main"] {
		if strings.HasPrefix(path, "landing/") && !m.within(30, o.Mtime) && !held {
			delete(want, "main/"+path)
			want["cleanups"] = "1"
		}
	}
	for branch := range s.heads {
		goes := m.stale(s, branch)
		for path, o := range s.entries[branch] {
			goes = goes && (!isHeld(path) || s.entries["main"][path] == o)
		}
		maps.DeleteFunc(want, func(name, _ string) bool { return goes && (name == "@"+branch || strings.HasPrefix(name, branch+"/")) })
	}
	needed, named, retained := map[string]bool{}, map[string]bool{}, m.retained(s)
	for ref, entries := range s.entries {
		for path, o := range entries {
			named[o.Address], needed[o.Address] = true, needed[o.Address] || retained[ref] || isHeld(path)
		}
	}
	for key, file := range m.files() {
		young := m.grace > 0 && m.within(m.grace, file.Modified.Unix())
		linkable := !named[key] && m.within(1, file.Modified.Unix())
		if !needed[key] && !young && !linkable && (named[key] || !held) {
			delete(want, key)
		}
	}
	return want
}

// history returns the files that a branch has or had, each with when it left; zero while the branch still has it.
func (s snapshot) history(branch string) map[string]time.Time {
	left := map[string]time.Time{}
	line := s.mainline(s.heads[branch])
	for i, c := range slices.Backward(line) {
		for _, o := range s.entries[c.ID] {
			left[o.Address] = time.Time{}
			if i > 0 {
				left[o.Address] = time.Unix(max(c.Date, line[i-1].Date), 0)
			}
		}
	}
	for _, o := range s.entries[branch] {
		left[o.Address] = time.Time{}
	}
	return left
}

// data says what each file in storage is. first is the snapshot from before any run, which still has every branch.
func (m *model) data(first snapshot) (data []storetest.Datum) {
	now := m.snapshot()
	objects := map[string]api.Object{}
	for _, s := range []snapshot{first, now} {
		for _, entries := range s.entries {
			for _, o := range entries {
				objects[o.Address] = o
			}
		}
	}
	onlyOnCI := map[string]bool{}
	for branch := range first.heads {
		for key := range first.history(branch) {
			only, known := onlyOnCI[key]
			onlyOnCI[key] = strings.HasPrefix(branch, "ci-") && (only || !known)
		}
	}
	onMain := now.history("main")
	for key, file := range m.files() {
		o, named := objects[key]
		left, wasOnMain := onMain[key]
		datum := storetest.Datum{Name: key, Rule: "gc", Times: retention.Times{Created: o.Time(), Deleted: left}, Held: strings.HasPrefix(o.Path, "landing/")}
		if !named {
			datum.Times.Created = file.Modified
		}
		data = append(data, datum)
		if wasOnMain && datum.Held {
			datum.Rule = "landing"
			datum.Times.LastActivity = o.Time()
			data = append(data, datum)
		}
		if onlyOnCI[key] {
			datum.Rule = "ci"
			data = append(data, datum)
		}
	}
	return data
}
