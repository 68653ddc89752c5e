package jetstream

import (
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/storekit"
)

// route is one way by which a stream gets copies of another's messages.
type route struct {
	Origin   string `json:"origin"`
	IsMirror bool   `json:"mirror,omitempty"`
	// Transforms select the messages, and may give them new subjects. With none, all come as they are.
	Transforms []js.SubjectTransformConfig `json:"transforms,omitempty"`
	// Input has the stream's own transform, if any, which comes after those.
	Input []js.SubjectTransformConfig `json:"input,omitempty"`
	// Subjects are all that the origin can have, where that is known.
	Subjects subjectFilters `json:"subjects,omitempty"`
}

// lineage has the routes into each stream, by its name. A copy is someone's if its original is.
type lineage map[string][]route

// lineageOf leaves out origins in other accounts and domains, where the same names may be other people's.
func lineageOf(streams []covered) lineage {
	listening := map[string]subjectFilters{}
	for _, c := range streams {
		if c.Mirror == nil && len(c.Sources) == 0 && c.Transform == nil {
			listening[c.Name] = storekit.Map(c.Subjects, func(subject string) subjectFilter { return subjectFilter(subject) })
		}
	}
	routes := lineage{}
	for _, c := range streams {
		origins := c.Sources
		if c.Mirror != nil {
			origins = []source{*c.Mirror}
		}
		for _, from := range origins {
			r := route{Origin: from.Name, IsMirror: c.Mirror != nil, Transforms: from.Transforms, Subjects: listening[from.Name]}
			if c.Transform != nil {
				r.Input = []js.SubjectTransformConfig{*c.Transform}
			}
			if from.Filter != "" {
				r.Transforms = []js.SubjectTransformConfig{{Source: from.Filter}}
			}
			if from.External == nil {
				routes[c.Name] = append(routes[c.Name], r)
			}
		}
	}
	return routes
}

// ancestry lists a stream, and all those of which it can have copies. Sources can form a cycle.
func (l lineage) ancestry(stream string) []string {
	names := []string{stream}
	for i := 0; i < len(names); i++ {
		for _, r := range l[names[i]] {
			names = storekit.Union(names, r.Origin)
		}
	}
	return names
}

// sourceHeader is what the server adds to a sourced message. It starts with the name of the last stream that it came from.
const sourceHeader = "Nats-Stream-Source"

// maxHops ends a cycle of sources that change the subject each time round.
const maxHops = 16

// names gives a message's STREAM/SUBJECT, and then those that it had in the streams that it was copied from.
func (l lineage) names(stream, subject, sourcedFrom string) []string {
	names := []string{stream + "/" + subject}
	lastSource, _, _ := strings.Cut(sourcedFrom, " ")
	var follow func(stream, subject string, hops int, headerTells bool)
	follow = func(stream, subject string, hops int, headerTells bool) {
		for _, r := range l[stream] {
			if hops == maxHops || !r.IsMirror && headerTells && r.Origin != lastSource {
				continue
			}
			for _, original := range r.originals(subject) {
				name := r.Origin + "/" + original
				isGuess := !r.IsMirror && !headerTells
				if slices.Contains(names, name) || isGuess && !r.Subjects.match(original) {
					continue
				}
				names = append(names, name)
				follow(r.Origin, original, hops+1, headerTells && r.IsMirror)
			}
		}
	}
	follow(stream, subject, 0, true)
	return names
}

// originals gives the subjects that a message can have had in the route's origin.
func (r route) originals(subject string) (originals []string) {
	for _, transform := range r.Input {
		before, fits := undo(transform, subject)
		if fits {
			subject = before
		}
	}
	if len(r.Transforms) == 0 {
		return []string{subject}
	}
	for _, transform := range r.Transforms {
		original, fits := undo(transform, subject)
		if fits {
			originals = append(originals, original)
		}
	}
	return originals
}

// losesSubjects reports whether the route drops or changes a part of the subject for good.
func (r route) losesSubjects() bool {
	return slices.ContainsFunc(slices.Concat(r.Transforms, r.Input), func(transform js.SubjectTransformConfig) bool {
		sample := strings.NewReplacer("*", "x", ">", "x").Replace(sourceOf(transform))
		_, fits := undo(transform, applied(transform, sample))
		return !fits
	})
}
