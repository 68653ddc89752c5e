package lakefs

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Freed is what gc frees by three dates. Each figure includes the one before.
type Freed struct {
	Now      retention.Tally `json:"now"`
	In30Days retention.Tally `json:"in_30_days"`
	In90Days retention.Tally `json:"in_90_days"`
}

// Forecast is the data of the note on that topic. It supposes that the plan is applied, and nothing else changes.
type Forecast struct {
	Repository string `json:"repository"`
	Freed
	// The parts of it that this plan's earlier stages lead to.
	AfterObjects  Freed `json:"after_objects"`
	AfterBranches Freed `json:"after_branches"`
}

// Pins is the data of the note on that topic: what is kept with no end, and is not on the default branch.
type Pins struct {
	Repository string `json:"repository"`
	// Most has the largest first.
	Most []Pin `json:"most"`
	// Shared is kept by refs at more than one commit, so that deleting any one frees none of it.
	Shared retention.Tally `json:"shared"`
}

// Pin is what only the refs at one commit keep.
type Pin struct {
	Branches []string        `json:"branches,omitempty"`
	Tags     []string        `json:"tags,omitempty"`
	Pinned   retention.Tally `json:"pinned"`
}

const pinsShown = 5

type forecast struct {
	mark    *mark
	figures Forecast
	pinned  map[pin]retention.Tally
	// waiting are the files that only the wait for the next search keeps.
	waiting retention.Tally
}

func newForecast(m *mark) *forecast {
	return &forecast{mark: m, figures: Forecast{Repository: m.Name}, pinned: map[pin]retention.Tally{}}
}

// count takes a file, and what decide made of it.
func (f *forecast) count(file blob.Object, c claim, item retention.Item, selected bool) {
	one := retention.Tally{Items: 1, Bytes: file.Size}
	if c.pin >= pinnedBySeveral {
		tally := f.pinned[c.pin]
		tally.Add(one)
		f.pinned[c.pin] = tally
	}
	if c.until == history.Never || c.hold > 0 || item.Status != retention.Due && c.minimum == 0 {
		return
	}
	shares := []*Freed{&f.figures.Freed}
	if c.is(afterCleanup) {
		shares = append(shares, &f.figures.AfterObjects)
	} else if c.is(afterDeletion) {
		shares = append(shares, &f.figures.AfterBranches)
	}
	now := f.mark.run.Now
	ready := retention.Latest(untilTime(c.until), f.mark.periods.policy.grace().After(file.Modified))
	free := f.mark.search.freeAt(file, c.until, ready, now).Unix()
	if !ready.After(now) && free > now.Unix() {
		f.waiting.Add(one)
	}
	for _, share := range shares {
		if selected && c.minimum == 0 {
			share.Now.Add(one)
		}
		if free <= now.AddDate(0, 0, 30).Unix() {
			share.In30Days.Add(one)
		}
		if free <= now.AddDate(0, 0, 90).Unix() {
			share.In90Days.Add(one)
		}
	}
}

func size(t retention.Tally) string { return humanize.IBytes(uint64(t.Bytes)) }

func (f *forecast) report() {
	m, all := f.mark, f.figures
	text := fmt.Sprintf("in %s gc frees %s now, %s within 30 days and %s within 90", m.Name, size(all.Now), size(all.In30Days), size(all.In90Days))
	if len(m.cleaned) > 0 || slices.Contains(slices.Collect(maps.Values(m.deleting)), true) {
		text += fmt.Sprintf("; of that, %s follows from the objects that this plan removes and %s from its branches",
			size(all.AfterObjects.In90Days), size(all.AfterBranches.In90Days))
	}
	if !m.keepsDeleted {
		storekit.Notef(m.run, retention.Info, "forecast", all, "%s", text)
	}
	if f.waiting.Items > 0 {
		storekit.Notef(m.run, retention.Info, "waiting", f.waiting, "in %s, %s may be unused, and waits for the search of the branches that is due on %s",
			m.Name, size(f.waiting), retention.FormatTime(m.search.after(m.search.Last.At)))
	}
	if len(f.pinned) > 0 && !m.periods.fallback().Forever {
		f.reportPins()
	}
}

func (f *forecast) reportPins() {
	m := f.mark
	pins := Pins{Repository: m.Name, Shared: f.pinned[pinnedBySeveral], Most: []Pin{}}
	commits := slices.SortedFunc(maps.Keys(m.pins), func(a, b string) int {
		return cmp.Or(cmp.Compare(f.pinned[m.pins[b]].Bytes, f.pinned[m.pins[a]].Bytes), strings.Compare(a, b))
	})
	var parts []string
	for _, commit := range commits {
		p := Pin{Pinned: f.pinned[m.pins[commit]]}
		if p.Pinned.Items == 0 || len(pins.Most) == pinsShown {
			continue
		}
		var names []string
		for _, ref := range m.marked.branches {
			if ref.Commit == commit && ref.Name != m.DefaultBranch && !m.deleting[ref.Name] {
				p.Branches = append(p.Branches, ref.Name)
				names = append(names, "branch "+ref.Name)
			}
		}
		for _, ref := range m.keepingTags(m.marked) {
			if ref.Commit == commit {
				p.Tags = append(p.Tags, ref.Name)
				names = append(names, "tag "+ref.Name)
			}
		}
		if len(names) > 3 {
			names = append(names[:2], fmt.Sprintf("%d more", len(names)-2))
		}
		if len(names) > 0 { // or it moved while it was read
			pins.Most = append(pins.Most, p)
			parts = append(parts, strings.Join(names, " and ")+" "+size(p.Pinned))
		}
	}
	if pins.Shared.Items > 0 {
		parts = append(parts, "several refs together "+size(pins.Shared))
	}
	storekit.Notef(m.run, retention.Info, "pins", pins, "in %s these pin the most: %s", m.Name, strings.Join(parts, ", "))
}

// advise says what a reader of the plan should know about the repository's settings and storage.
func (m *mark) advise(ctx context.Context, nested nestedFolders) {
	run, rule := m.run, m.periods.policy
	own := m.periods.own
	switch {
	case m.periods.fallback().Forever:
		run.Infof("no_rules", "%s has no GC rules and no default retention is given, so its history stays, and only files that were never committed go", m.Name)
	case rule.DefaultRetention == nil:
		run.Infof("rules", "%s has its own GC rules: %s", m.Name, describeRules(own))
	case m.periods.shortens(m.marked.branches):
		run.Warnf("rules", "History will go sooner than the GC rules of %s allow (%s), since the retention given replaces them. Lengthen it, or leave it out, to follow those rules.", m.Name, describeRules(own))
	}
	for _, pattern := range rule.patterns {
		if pattern.IsLiteral() && !slices.ContainsFunc(m.marked.with(m.deleted), func(ref api.Ref) bool { return pattern.Match(ref.Name) }) {
			run.Warnf("no_branch", "The retention that gc.branches gives %s will keep nothing, since %s has no such branch. Correct the name, or remove it.", pattern, m.Name)
		}
	}
	if rule.graceIsShort() {
		run.Infof("short_grace", "grace is %s, but a file that was never committed stays for 24 hours, in which lakeFS lets an upload be linked", rule.grace())
	}
	if m.foreign[""] > run.Now.Unix() {
		run.Warnf("restorable", "No committed data of %s will go for now, since another keeptil state has deleted more branches than it could list. Wait until their restore windows end.", m.Name)
	}
	m.noteNested(nested)
	place := m.namespace.place
	versioning := m.namespace.versioning(ctx)
	m.keepsDeleted = !versioning.Frees()
	switch {
	case len(versioning.Keepers()) == 0:
		versioning.Warn(run)
	case versioning.On:
		run.Warnf("versioned", "Deletes will free nothing, since %s is versioned. Set %s, or give the bucket a lifecycle rule.", place.Root(), versioning.Setting)
	default:
		run.Warnf("versioning_unknown", "Deletes may free nothing, since keeptil cannot tell whether %s keeps versions or soft-deleted files. Let these credentials read the bucket's settings.", place.Root())
	}
}

func (m *mark) noteNested(nested nestedFolders) {
	for _, folder := range nested {
		m.run.Infof("nested", "%s of %s is another repository's namespace, and is left alone", folder, m.Name)
	}
}
