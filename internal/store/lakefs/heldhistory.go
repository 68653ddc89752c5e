package lakefs

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
)

// A hold's period keeps each version that was current at some moment in it. A version is current from its
// mtime for as long as a branch's head has it. So it takes the time at which each commit stopped being a head.

// tenure is how long a commit, or an entry of one, was current.
type tenure struct {
	// Left is the Unix second in which that ended, as far as is known. It is Never for a head.
	Left int64
	// Abandoned is set if a branch that had it was deleted or reset by someone else, since lakeFS does not say when.
	Abandoned bool
}

func (t tenure) and(other tenure) tenure {
	return tenure{Left: max(t.Left, other.Left), Abandoned: t.Abandoned || other.Abandoned}
}

// endOf is the Until of what was left in a second. A commit's date has no fraction, so all of that second counts.
func endOf(left int64) time.Time {
	if left == history.Never {
		return retention.StillCurrent
	}
	return time.Unix(left+1, 0).UTC()
}

// tenures has the tenure of every commit.
func (m *mark) tenures(now refs, dangling []string) map[*history.Commit]tenure {
	all := map[*history.Commit]tenure{}
	add := func(c *history.Commit, t tenure) { all[c] = all[c].and(t) }
	for _, c := range m.graph {
		add(c, tenure{Left: c.Date})
		if parent, known := m.graph[c.Parent]; known && c.Role != history.Work {
			add(parent, tenure{Left: c.Date})
		}
	}
	for _, head := range now.branches {
		if !isWorkBranch(head.Name) {
			add(m.graph[head.Commit], tenure{Left: history.Never})
		}
	}
	dated := map[string]bool{}
	for _, d := range m.deleted {
		dated[d.Head] = true
		add(m.graph[d.Head], tenure{Left: d.At.Unix()})
	}
	for _, tip := range dangling {
		add(m.graph[tip], tenure{Abandoned: !dated[tip]})
	}
	return all
}

// heldLine is the mainline of a branch or tag that some hold names.
type heldLine struct {
	// name has no times.
	name retention.Name
	tip  string
	// left is when the tip stopped being current.
	left int64
}

// heldLines returns the mainlines that holds on branches and tags cover: as they are now and
// as they were when the hold was placed, and what was added to those and then deleted.
func (m *mark) heldLines(now refs, dangling []string) (lines []heldLine) {
	addRef := func(ref api.Ref, left int64) {
		name := retention.Name{Text: m.Name + "@" + ref.Name}
		if len(m.holds.Matching(name)) > 0 {
			lines = append(lines, heldLine{name: name, tip: ref.Commit, left: left})
		}
	}
	for _, ref := range now.with(nil) {
		addRef(ref, history.Never)
	}
	// deletedAt has the heads that keeptil deleted, and that no ref is at.
	deletedAt := map[string]int64{}
	for _, key := range slices.Sorted(maps.Keys(m.deleted)) {
		d := m.deleted[key]
		addRef(api.Ref{Name: d.Branch, Commit: d.Head}, d.At.Unix())
		deletedAt[d.Head] = max(deletedAt[d.Head], d.At.Unix())
	}
	for _, ref := range now.with(nil) {
		delete(deletedAt, ref.Commit)
	}

	pinned := m.pinnedCommits()
	nearest := nearestPins{graph: m.graph, pinned: pinned, known: map[string]string{}}
	for _, tip := range slices.Concat(dangling, slices.Sorted(maps.Keys(pinned))) {
		left := cmp.Or(deletedAt[tip], history.Never)
		for commit := nearest.from(tip); commit != ""; commit = nearest.from(m.graph[commit].Parent) {
			// The branch's name may be gone, so the pin alone reaches it.
			lines = append(lines, heldLine{name: retention.Name{Text: m.Name, Pin: m.pin(commit)}, tip: tip, left: left})
		}
	}
	return lines
}

func (m *mark) pinnedCommits() map[string]bool {
	pinned, prefix := map[string]bool{}, m.pin("")
	for _, hold := range m.holds.All() {
		for _, pin := range hold.Pins {
			if commit, here := strings.CutPrefix(pin, prefix); here {
				pinned[commit] = true
			}
		}
	}
	return pinned
}

// nearestPins finds the first pinned commit on a mainline, and walks no commit twice.
type nearestPins struct {
	graph  history.Graph
	pinned map[string]bool
	known  map[string]string
}

func (n nearestPins) from(tip string) (commit string) {
	var walked []string
	for c := range n.graph.Mainline(tip) {
		if under, known := n.known[c.ID]; known {
			commit = under
			break
		}
		if n.pinned[c.ID] {
			commit = c.ID
			break
		}
		walked = append(walked, c.ID)
	}
	for _, id := range walked {
		n.known[id] = commit
	}
	return commit
}

// stay says until when something was current on the held lines that have one key.
type stay struct {
	Key  int
	Left int64
	// Hold is the number of a hold that names the line on which it stayed longest. Only the mark sets it.
	Hold int
}

// stays are in the order of their keys. One that has been shared never changes.
type stays []stay

func (s stays) and(other stays) stays {
	if s.covers(other) {
		return s
	}
	if other.covers(s) {
		return other
	}
	both := slices.Concat(s, other)
	slices.SortStableFunc(both, func(a, b stay) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(b.Left, a.Left)) })
	return slices.CompactFunc(both, func(a, b stay) bool { return a.Key == b.Key })
}

// covers reports whether the other stays add nothing.
func (s stays) covers(other stays) bool {
	for _, wanted := range other {
		for len(s) > 0 && s[0].Key < wanted.Key {
			s = s[1:]
		}
		if len(s) == 0 || s[0].Key != wanted.Key || s[0].Left < wanted.Left {
			return false
		}
	}
	return true
}

// commitStays are filled in the order of the keys.
type commitStays map[*history.Commit]stays

// walk gives a stay to each commit on a line. It ends where another line with the same key has been.
func (all commitStays) walk(graph history.Graph, line heldLine, key, hold int) {
	left := line.left
	for c := range graph.Mainline(line.tip) {
		here := stay{Key: key, Left: max(left, c.Date), Hold: hold}
		last := len(all[c]) - 1
		if last >= 0 && all[c][last].Key == key {
			if here.Left > all[c][last].Left {
				all[c][last] = here
			}
			return
		}
		all[c] = append(all[c], here)
		left = c.Date
	}
}

// staysByPeriod is for the mark, which needs only one hold on each file. All the holds with
// the same period share a key, so the history that their branches have in common is walked once.
func (m *mark) staysByPeriod(lines []heldLine) commitStays {
	type period struct{ from, to time.Time }
	keys := map[period]int{}
	for _, hold := range m.holds.All() {
		keys[period{hold.From.UTC(), hold.To.UTC()}] = m.holds.numbers[hold.ID]
	}
	type walk struct {
		line      heldLine
		key, hold int
	}
	var walks []walk
	for _, line := range lines {
		for _, hold := range m.holds.Matching(line.name) {
			walks = append(walks, walk{line, keys[period{hold.From.UTC(), hold.To.UTC()}], m.holds.numbers[hold.ID]})
		}
	}
	slices.SortStableFunc(walks, func(a, b walk) int { return cmp.Compare(a.key, b.key) })
	all := commitStays{}
	for _, w := range walks {
		all.walk(m.graph, w.line, w.key, w.hold)
	}
	return all
}

// holdOnEntry is the holds' claim on an entry of a commit.
func (m *mark) holdOnEntry(how reach, o api.Object) claim {
	if hold, held := m.holds.Covering(m.objectName(o, endOf(how.tenure.Left))); held {
		return claim{hold: surelyHeld | (m.holds.numbers[hold.ID] + 1)}
	}
	for _, s := range how.stays {
		if m.holds.All()[s.Hold].Overlaps(retention.Name{Time: o.Time(), Until: endOf(s.Left)}) {
			return claim{hold: surelyHeld | (s.Hold + 1)}
		}
	}
	if hold, doubt := m.holdInDoubt(o, how.tenure); doubt {
		return claim{hold: m.holds.numbers[hold.ID] + 1}
	}
	return claim{}
}

// holdInDoubt returns a hold that covers a version if an abandoned branch had it for long enough.
func (m *mark) holdInDoubt(o api.Object, t tenure) (retention.Hold, bool) {
	if !t.Abandoned {
		return retention.Hold{}, false
	}
	return m.holds.Covering(m.objectName(o, retention.StillCurrent))
}

func perhapsHeld(hold string) string {
	return "a branch that had it went at an unknown time, so it may have been current in the period of hold " + hold
}
