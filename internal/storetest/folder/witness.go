package folder

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// pinWord in a file's payload stands for what a real store could have pinning an item.
const pinWord = "pinned"

func (c *config) Lifetimes(q retention.Question) []retention.Lifetime {
	window := q.Wait("the rule's window", "older_than", c.OlderThan)
	longest, shortest := retention.ChainOf(window, q.NextRun("deletes it")), retention.ChainOf(window)
	if c.archive != "" {
		longest.Terms = append(longest.Terms, q.InArchive(c.archive), q.NextRun("expires the segment"))
		shortest.Terms = append(shortest.Terms, q.InArchive(c.archive))
	}
	return []retention.Lifetime{{Rule: rule, TakenBy: []string{rule}, Longest: []retention.Chain{longest}, Shortest: []retention.Chain{shortest}}}
}

func (s store) Lifetimes(_ context.Context, _ retention.Run, q retention.Question) ([]retention.Lifetime, error) {
	return s.config.Lifetimes(q), nil
}

func sighting(run retention.Run, name, text string) retention.Sighting {
	word, payload, _ := strings.Cut(text, " ")
	seen := retention.Sighting{Item: name}
	seen.Time, _ = retention.ParseTime(word) // zero if it cannot be read
	if hold, held := run.Holds.Covering(name, seen.Time); held {
		seen.Hold = hold.Name
	} else if payload == pinWord {
		seen.Pin = "a pin"
	}
	return seen
}

func (s store) Observe(_ context.Context, run retention.Run, _ retention.Inquiry, see func(retention.Sighting)) (retention.Method, error) {
	files, err := Read(s.Path, "data")
	for name, text := range files {
		see(sighting(run, name, text))
	}
	return retention.Method{How: "read every file", NotObserved: []string{"backups"}}, err
}

func (s store) Explain(_ context.Context, run retention.Run, name string) (retention.Explanation, error) {
	e := retention.Explanation{Standing: retention.Gone, Rules: []string{rule}, In: func(_ string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(item retention.Item) bool { return string(item.ID) == name })
	}}
	text, err := os.ReadFile(filepath.Join(s.Path, "data", name))
	if errors.Is(err, fs.ErrNotExist) {
		return e, nil
	}
	seen := sighting(run, name, string(text))
	if e.Standing, e.Time = retention.Live, seen.Time; seen.Hold != "" {
		e.KeptBy = []retention.Keeper{{Kind: "hold", Name: seen.Hold}}
	} else {
		e.Earliest = s.OlderThan.After(seen.Time)
	}
	return e, err
}

func discover(_ context.Context, address string, _ retention.Prospect) ([]retention.Draft, error) {
	if _, err := os.Stat(filepath.Join(address, "identity")); err != nil {
		return nil, nil //nolint:nilerr // it is of another kind
	}
	text := "path: " + retention.Quote(address) + "\nolder_than: 30d\npassword: ${FOLDER_PASSWORD}\n" + retention.Guess + "ordered: true\n"
	return []retention.Draft{{Name: "files", Text: text, Variables: []string{"FOLDER_PASSWORD"}}}, nil
}
