package folder

import (
	"context"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// pinWord in a file's payload stands for what a real store could have pinning an item.
const pinWord = "pinned"

func (c *Config) Lifetimes(q retention.Question) []retention.Lifetime {
	window := q.Wait("the rule's window", "older_than", c.OlderThan)
	longest := retention.ChainOf(window, q.NextRun("deletes it"))
	shortest := retention.ChainOf(window)
	if c.archive != "" {
		longest.Terms = append(longest.Terms, q.InArchive(c.archive), q.NextRun("expires the segment"))
		shortest.Terms = append(shortest.Terms, q.InArchive(c.archive))
	}
	return []retention.Lifetime{{Rule: c.Rule, TakenBy: []string{c.Rule}, Longest: []retention.Chain{longest}, Shortest: []retention.Chain{shortest}}}
}

// finding is all that is known of a file. Both Inspect and the plan go by it.
func (c *Config) finding(run retention.Run, name, text string) retention.Finding {
	word, payload, _ := strings.Cut(text, " ")
	at, err := retention.ParseTime(word)
	f := retention.Finding{
		Names: retention.Named(name, at), Rules: []string{c.Rule}, Standing: retention.Live, Current: true,
		Times: retention.Times{Created: at, LastActivity: at}, Bytes: new(int64(len(text))),
	}
	held, _ := c.read(run.HeldPeople, text)
	f.Names = append(f.Names, retention.PersonNames(held.By, at)...)
	if err != nil {
		f.Keepers = []retention.Keeper{retention.Doubt("unreadable time")}
		return f
	}
	storekit.KeepForWindow(&f, run, "older_than", c.OlderThan, at)
	if payload == pinWord {
		f.Keepers = append(f.Keepers, retention.Keeper{Kind: "pin", Name: "on " + name})
	}
	if c.archive == "" {
		f.Keepers = append(f.Keepers, run.Minimums.Keepers(retention.Times{Created: at, LastActivity: at, Deleted: run.Now}, run.Now)...)
	}
	f.Keepers = append(f.Keepers, run.Restored.Keepers(retention.ID(name), run.Now)...)
	return f
}

// Inspect reads every file, whatever the query: a folder has no index to narrow by.
func (s store) Inspect(_ context.Context, run retention.Run, _ retention.Query, found func(retention.Finding)) (retention.Method, error) {
	files, err := Read(s.Path, "data")
	for name, text := range files {
		found(s.finding(run, name, text))
	}
	return retention.Method{How: "read every file", NotObserved: []string{"backups"}}, err
}
