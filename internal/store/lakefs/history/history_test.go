package history_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
)

func seconds(n int) history.Period {
	return history.Period{Length: retention.Span(time.Duration(n) * time.Second)}
}

func commit(id string, date int64, parents ...string) api.Commit {
	return api.Commit{ID: id, Date: date, Parents: parents, Version: 1}
}

func graph(commits ...api.Commit) history.Graph {
	g := history.Graph{}
	for _, c := range commits {
		g.Add(c)
	}
	return g
}

func TestForkPointLastsUntilItsLatestChild(t *testing.T) {
	g := graph(commit("fork", 0), commit("side", 10, "fork"), commit("main", 99, "fork"))
	for _, tips := range [][2]string{{"side", "main"}, {"main", "side"}} {
		end := g.Ends([]history.Line{{Tip: tips[0], Period: seconds(14)}, {Tip: tips[1], Period: seconds(14)}})[g["fork"]]
		if end != 99+14 {
			t.Errorf("walking %v, the fork point ends at %d", tips, end)
		}
	}
}

func TestEndsEqualAWalkThatNeverStops(t *testing.T) {
	for seed := range uint64(200) {
		random, g := rand.New(rand.NewPCG(seed, 0)), graph(commit("0", 0))
		for n := 1; n < 30; n++ {
			g.Add(commit(fmt.Sprint(n), random.Int64N(1000), fmt.Sprint(n-1-random.IntN(min(n, 4)))))
		}
		var lines []history.Line
		want := map[*history.Commit]int64{}
		for range 6 {
			line := history.Line{Tip: fmt.Sprint(random.IntN(30)), Period: seconds(100 * random.IntN(3))}
			line.Period.Forever = random.IntN(20) == 0
			lines = append(lines, line)
			for c := range g.Mainline(line.Tip) {
				want[c] = max(want[c], line.Period.End(c.Date))
				parent := g[c.Parent]
				if parent != nil {
					want[parent] = max(want[parent], line.Period.End(c.Date))
				}
			}
		}
		if !maps.Equal(g.Ends(lines), want) {
			t.Fatalf("seed %d differs", seed)
		}
	}
}

func TestOldMergesListTheirSourceFirst(t *testing.T) {
	old := commit("old", 0, "source", "target")
	old.Version = 0
	g := graph(old, commit("new", 0, "target", "source"))
	if g["old"].Parent != "target" || g["new"].Parent != "target" {
		t.Errorf("the mainline parents are %s and %s", g["old"].Parent, g["new"].Parent)
	}
}

func TestDangling(t *testing.T) {
	work := commit("work", 1, "deleted")
	work.Metadata = map[string]string{history.RoleKey: history.Work}
	g := graph(commit("root", 0), commit("merged", 0, "root"), commit("head", 0, "root", "merged"), commit("deleted", 0, "root"), work)
	got := slices.Sorted(slices.Values(g.Dangling([]api.Ref{{Name: "main", Commit: "head"}})))
	if !slices.Equal(got, []string{"deleted", "merged"}) {
		t.Errorf("the dangling tips are %v", got)
	}
}

func TestOwn(t *testing.T) {
	g := graph(commit("root", 0), commit("a1", 0, "root"), commit("a2", 0, "a1"), commit("a3", 0, "a2"), commit("b", 0, "a1"),
		commit("twin", 0, "root"), commit("merge", 0, "root", "a3"))
	got := map[string]string{}
	for name, commits := range g.Own([]api.Ref{
		{Name: "main", Commit: "merge"}, {Name: "a", Commit: "a3"}, {Name: "b", Commit: "b"},
		{Name: "empty", Commit: "root"}, {Name: "left", Commit: "twin"}, {Name: "right", Commit: "twin"},
	}) {
		for _, c := range commits {
			got[name] += c.ID
		}
	}
	if !maps.Equal(got, map[string]string{"main": "merge", "a": "a3a2", "b": "b"}) {
		t.Errorf("the branches' own commits are %v", got)
	}
}
