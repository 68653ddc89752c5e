package jetstream

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// FindText implements retention.Features.
func (s *store) FindText(ctx context.Context, _ retention.Run, people retention.People, found func(retention.Mention)) (retention.Method, error) {
	method := retention.Method{
		How: "read the subject, the headers and the payload of every message in every stream",
		NotObserved: []string{
			"payloads that are compressed or encoded", "a value that lies across two chunks of an object", "consumers", "other accounts or domains",
		},
	}
	streams, err := s.streams(ctx, anyStream)
	for i := 0; err == nil && i < len(streams); i++ {
		err = s.findTextIn(ctx, streams[i].stream, people, found)
	}
	return method, err
}

func (c *client) findTextIn(ctx context.Context, s *stream, people retention.People, found func(retention.Mention)) error {
	mention := func(part string, isMentioned bool) {
		if isMentioned {
			found(retention.Mention{Place: fmt.Sprintf("%s of stream %s", part, people.Redact(s.Name)), Items: 1})
		}
	}
	mention("the config", personal.MentionedInJSON(people, storekit.Encode(s.Raw)))
	pass := c.allOf(s)
	pass.headersOnly = false
	pass.visit = func(m message) error {
		inHeaders := people.MentionedIn(string(m.rawHeader))
		for name, values := range m.header {
			inHeaders = inHeaders || people.MentionedIn(name) || slices.ContainsFunc(values, people.MentionedIn)
		}
		mention("subjects", people.MentionedIn(m.subject))
		mention("headers", inHeaders)
		mention("payloads", personal.MentionedInJSON(people, m.payload))
		return nil
	}
	return pass.read(ctx)
}
