package jobs

import (
	"strings"

	"github.com/keeptil/keeptil/internal/engine"
)

// gather adds the tasks' counts, notes and failures to the store's.
func (j *job) gather(store *engine.StorePlan, results []taskResult) {
	// Where parts say different things on one topic, each has counted only its own.
	sayers, texts := map[string]map[string]bool{}, map[string]map[string]bool{}
	for _, r := range results {
		for _, note := range r.Report.Notes {
			if sayers[note.Topic] == nil {
				sayers[note.Topic], texts[note.Topic] = map[string]bool{}, map[string]bool{}
			}
			sayers[note.Topic][r.Part.Name], texts[note.Topic][note.Text] = true, true
		}
	}
	for _, r := range results {
		for _, note := range r.Report.Notes {
			if r.Part.Name != "" && len(sayers[note.Topic]) > 1 && len(texts[note.Topic]) > 1 {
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
