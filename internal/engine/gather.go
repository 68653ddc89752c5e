package engine

import (
	"maps"
	"slices"
	"strings"
)

// gather adds the tasks' counts, notes and failures to the store's.
func (j *job) gather(store *storePlan, results []taskResult) {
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
			store.Report.note(note)
		}
		if r.Report.Error != "" && len(store.Report.Error) < maxGatheredError && !strings.Contains(store.Report.Error, r.Report.Error) {
			store.Report.fail(r.Report.Error)
		}
		for _, part := range r.Rules {
			for _, rule := range store.Rules {
				if rule.Stage == part.Stage && rule.Rule == part.Rule {
					rule.add(part)
				}
			}
		}
	}
}

// maxGatheredError keeps a store's error short when a thousand tasks fail alike.
const maxGatheredError = 1000

// add takes one task's counts: those of a scan, or what applying changed.
func (r *RuleReport) add(part *RuleReport) {
	r.Held.Add(part.Held)
	r.Blocked.Add(part.Blocked)
	for _, reason := range slices.Sorted(maps.Keys(part.Reasons)) {
		r.addReason(reason, part.Reasons[reason])
	}
	if part.Outcome == nil {
		r.Covered += part.Covered
		r.Due.Add(part.Due)
		return
	}
	r.Due = r.Due.Without(part.Held).Without(part.Blocked)
	r.Done.Add(part.Done)
	r.Failed.Add(part.Failed)
	r.Skipped.Add(part.Skipped)
}
