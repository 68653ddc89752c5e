package server

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
)

// maxSearched bounds the time of one search, however long the log.
const maxSearched = 100_000

type auditList struct {
	Records []audit.Record `json:"records"`
	// Next is the `before` that goes on from here. Without it, the search has reached the start of the log.
	Next int64 `json:"next,omitempty"`
}

func (s *Server) searchAudit(c call, v *view) (auditList, error) {
	found := auditList{Records: []audit.Record{}}
	limit, err := c.number("limit", defaultLimit, 1, maxLimit)
	if err != nil {
		return found, err
	}
	before, err := c.number("before", v.size, 0, math.MaxInt64)
	if err != nil {
		return found, err
	}
	query := c.URL.Query()
	words := strings.Fields(strings.ToLower(query.Get("q")))
	patterns, err := s.holdPatterns(c.Context())
	if err != nil {
		return found, err
	}
	is := func(name, value string) bool { return query.Get(name) == "" || query.Get(name) == value }
	found.Next = min(before, v.size)
	for last := max(found.Next-maxSearched, 0); found.Next > last; {
		first := max(found.Next-auditPage, last)
		records, err := readRecords(c.Context(), s.Engine.State, first, found.Next)
		if err != nil {
			return found, err
		}
		for _, r := range slices.Backward(records) {
			// A result names its stores in its facts.
			ofStore := is("store", r.Store) || r.Type == audit.Result && r.Facts[query.Get("store")] != ""
			if !ofStore || !is("type", string(r.Type)) || !is("run", r.Run) || !hasWords(r, patterns, words) {
				continue
			} else if int64(len(found.Records)) == limit {
				found.Next = r.Seq + 1
				return found, nil
			}
			found.Records = append(found.Records, r)
		}
		found.Next = first
	}
	return found, nil
}

// holdPatterns has each hold's pattern by its id. A record has only the digest, and should still be found by the pattern.
func (s *Server) holdPatterns(ctx context.Context) (map[string]string, error) {
	holds, err := s.engine().Holds(ctx)
	patterns := map[string]string{}
	for _, hold := range holds {
		patterns[hold.ID] = hold.Match.String()
	}
	return patterns, err
}

func hasWords(r audit.Record, patterns map[string]string, words []string) bool {
	if len(words) == 0 {
		return true
	}
	text := strings.ToLower(strings.Join([]string{retention.FormatTime(r.Time), string(r.Type), r.Actor, r.Run, r.Store, string(r.Action), r.Summary()}, " "))
	if r.Hold != nil {
		text += " " + strings.ToLower(patterns[r.Hold.ID])
	}
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
