package jobs

import (
	"strings"

	"github.com/keeptil/keeptil/internal/engine"
)

// gather adds the tasks' counts, notes and failures to the store's.
func (j *job) gather(store *engine.StorePlan, results []taskResult) {
	// If several parts have different notes on one topic, each note tells only of its own part, and so gets that part's name.
	parts := map[string]map[string]bool{}
	texts := map[string]map[string]bool{}
	for _, r := range results {
		for _, note := range r.Report.Notes {
			if parts[note.Topic] == nil {
				parts[note.Topic] = map[string]bool{}
				texts[note.Topic] = map[string]bool{}
			}
			parts[note.Topic][r.Part.Name] = true
			texts[note.Topic][note.Text] = true
		}
	}
	for _, r := range results {
		for _, note := range r.Report.Notes {
			if r.Part.Name != "" && len(parts[note.Topic]) > 1 && len(texts[note.Topic]) > 1 {
				note.Text += " [" + r.Part.Name + "]"
			}
			store.Report.Notes.Add(note)
		}
		if r.Report.Error != "" && len(store.Report.Error) < maxGatheredError && !strings.Contains(store.Report.Error, r.Report.Error) {
			store.Report.Fail(r.Report.Error)
		}
		for _, part := range r.Rules {
			for _, rule := range store.Rules {
				if rule.Stage == part.Stage && rule.Rule == part.Rule {
					rule.Add(part)
				}
			}
		}
	}
}

// maxGatheredError keeps a store's error short when a thousand tasks fail alike.
const maxGatheredError = 1000
