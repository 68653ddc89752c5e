package lakefs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
)

// minimum is a keep_at_least obligation in one repository. What it covers is told by the rules
// of the store that it names, which are not those of a verb or of a second store on the server.
type minimum struct {
	retention.Minimum
	repository *repository
	config     *Config
	namedRule
}

// minimums returns the obligations that cover something in the repository.
func (r *repository) minimums(run retention.Run) (all []minimum) {
	for _, given := range run.Minimums {
		m := minimum{Minimum: given, repository: r}
		m.config, _ = given.Config.(*Config)
		if m.config != nil {
			m.namedRule = m.config.rule(m.Rule)
		}
		if m.config == nil || m.config.Repositories.Match(r.Name) && m.covers(r.Name) {
			all = append(all, m)
		}
	}
	return all
}

func (m minimum) coversBranch(name string) bool {
	if m.branches != nil {
		return m.config.ruleFor(m.repository, name) == m.branches
	}
	return m.objects == nil || m.objects.Branches.Match(name)
}

func (m minimum) coversPath(path string) bool { return m.objects == nil || m.objects.reaches(path) }

// wantsItCurrent is false for a minimum that history can meet: one that counts from the deletion, or that is about gc alone.
func (m minimum) wantsItCurrent() bool { return m.From != retention.FromDeleted && m.Rule != gcStage }

// endFrom returns the Unix second at which the minimum lets go of something whose clock started at the given time.
func (m minimum) endFrom(start time.Time) int64 {
	if start.IsZero() {
		return history.Never
	}
	return m.Length.After(start).Unix()
}

// endOn is endFrom for an object that a branch has.
func (m minimum) endOn(o api.Object) int64 {
	if m.From == retention.FromDeleted {
		return history.Never
	}
	return m.endFrom(o.Time())
}

// obligation is the minimum that keeps something longest, and until which Unix second. The zero obligation keeps nothing.
type obligation struct {
	retention.Minimum
	until int64
}

func (o *obligation) add(m retention.Minimum, until int64) {
	if until > o.until {
		*o = obligation{m, until}
	}
}

func (o obligation) keeps(now time.Time) bool { return o.until > now.Unix() }

func (o obligation) keeper() retention.Keeper {
	return retention.Keeper{Kind: retention.ByObligation, Name: o.Obligation, Until: untilTime(o.until)}
}

// obligationOn returns what keeps an object on its branch, unless the default branch has it too.
func obligationOn(minimums []minimum, branch string, o api.Object) (longest obligation) {
	for _, m := range minimums {
		if m.wantsItCurrent() && m.coversBranch(branch) && m.coversPath(o.Path) {
			longest.add(m.Minimum, m.endOn(o))
		}
	}
	return longest
}

// objectDecider returns decide for the objects of one branch, with the guard and the minimums. They must come in the order of their paths.
func (r *repository) objectDecider(ctx context.Context, run retention.Run, branch, obstacle string) func(api.Object) (retention.Item, error) {
	minimums, trunk := r.minimums(run), r.Cursor(r.DefaultBranch+"@")
	return func(o api.Object) (retention.Item, error) {
		item := r.decide(branch, o, run.Holds, obstacle)
		owners, err := r.guardOn(ctx, branch).Keepers(ctx, o.Path)
		if err != nil {
			return item, err
		}
		if owners != nil && item.Status != retention.Held {
			return item.Block(owners[0].String()), nil
		}
		obliged := obligationOn(minimums, branch, o)
		if item.Status != retention.Due || !obliged.keeps(run.Now) {
			return item, nil
		}
		if branch != r.DefaultBranch {
			shared, err := trunk.At(ctx, o.Path)
			if err != nil || shared == o {
				return item, err
			}
		}
		return item.Block(obliged.Reason()), nil
	}
}

// obligationOnBranch returns what keeps a branch: a minimum on the branch itself, or on an object of which it has the last copy.
func (r *repository) obligationOnBranch(ctx context.Context, run retention.Run, branch string, dates branchDates) (longest obligation, err error) {
	for _, m := range r.minimums(run) {
		var until int64
		switch {
		case !m.coversBranch(branch):
		case m.wantsItCurrent() && m.branches != nil:
			until = m.endFrom(retention.Times{Created: dates.Created, LastActivity: dates.active()}.Start(m.From))
		case m.wantsItCurrent():
			until, err = m.endOnOwnObjects(ctx, branch, r.DefaultBranch+"@")
		case dates.Staged != "": // gc keeps what was committed, but staged changes go with their branch
			until, err = m.endOnOwnObjects(ctx, branch, branch+"@")
		}
		if err != nil {
			return longest, err
		}
		longest.add(m.Minimum, until)
	}
	return longest, nil
}

// endOnOwnObjects returns when the minimum lets go of all that a branch has and another ref lacks.
func (m minimum) endOnOwnObjects(ctx context.Context, branch, other string) (until int64, err error) {
	var prefix string
	if m.objects != nil {
		prefix = string(m.objects.Prefix)
	}
	endsLater := func(o api.Object) bool { return m.coversPath(o.Path) && m.endOn(o) > until }
	err = m.repository.eachUnshared(ctx, branch, other, prefix, endsLater, func(o api.Object) error {
		until = m.endOn(o)
		return nil
	})
	return until, err
}

// minimumEnds has, for each of a mark's minimums, the Unix second to which it keeps the entries of some commits.
// It is Never where each entry's own mtime decides, and the list is nil where no minimum keeps any.
type minimumEnds []int64

// and changes neither of its arguments, which many commits share.
func (e minimumEnds) and(other minimumEnds) minimumEnds {
	if e.covers(other) {
		return e
	}
	both := slices.Clone(other)
	for i := range e {
		both[i] = max(both[i], e[i])
	}
	return both
}

func (e minimumEnds) covers(other minimumEnds) bool {
	for i := range other {
		if e == nil || other[i] > e[i] {
			return false
		}
	}
	return true
}

// obligedCommits returns the commits whose entries a minimum may keep for longer than the given retention does.
func (m *mark) obligedCommits(now refs, dangling []string, retained map[*history.Commit]int64) map[*history.Commit]minimumEnds {
	obliged := map[*history.Commit]minimumEnds{}
	for i, minimum := range m.minimums {
		for c, end := range minimum.endsIn(m.graph, now.branches, m.deleted, dangling) {
			if end <= max(retained[c], m.run.Now.Unix()) {
				continue
			}
			if obliged[c] == nil {
				obliged[c] = make(minimumEnds, len(m.minimums))
			}
			obliged[c][i] = end
		}
	}
	return obliged
}

// endsIn walks the history that the minimum covers. What no branch leads to, and keeptil did not delete, may have been any branch's.
func (m minimum) endsIn(graph history.Graph, branches []api.Ref, deleted map[string]deletion, dangling []string) map[*history.Commit]int64 {
	period := history.Period{Length: m.Length, Forever: m.From != retention.FromDeleted}
	var lines []history.Line
	named := map[string]bool{}
	for _, ref := range (refs{branches: branches}).with(deleted) {
		named[ref.Commit] = true
		if m.branches == nil && m.coversBranch(ref.Name) {
			lines = append(lines, history.Line{Tip: ref.Commit, Period: period})
		}
	}
	for _, tip := range dangling {
		if m.branches == nil && !named[tip] {
			lines = append(lines, history.Line{Tip: tip, Period: period})
		}
	}
	ends := graph.Ends(lines)
	// A minimum on a branch rule covers only this: what each branch had when it was deleted.
	for _, d := range deleted {
		if !m.coversBranch(d.Branch) {
			continue
		}
		head := graph[d.Head]
		lastCommit := time.Unix(head.Date, 0)
		times := retention.Times{Created: cmp.Or(d.Created, lastCommit), LastActivity: cmp.Or(d.Active, lastCommit), Deleted: d.At}
		ends[head] = max(ends[head], m.endFrom(times.Start(m.From)))
	}
	return ends
}

// obligationOnEntry returns what keeps an entry of some commits, and that minimum's index.
func (m *mark) obligationOnEntry(ends minimumEnds, o api.Object) (longest obligation, index int) {
	for i, end := range ends {
		minimum := m.minimums[i]
		if end == history.Never {
			end = minimum.endFrom(o.Time())
		}
		if end > longest.until && minimum.coversPath(o.Path) {
			longest, index = obligation{minimum.Minimum, end}, i
		}
	}
	return longest, index
}

func reasonsOf(minimums []minimum) []string { return storekit.Map(minimums, minimum.Reason) }
