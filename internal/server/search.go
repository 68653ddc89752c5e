package server

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
)

// maxSearched bounds the time of one search, however long the log.
const maxSearched = 100_000

type auditList struct {
	Records []audit.Record `json:"records"`
	// Next is the `before` that goes on from here. Without it, the search has reached the start of the log.
	Next       int64     `json:"next,omitempty"`
	ItemsSince time.Time `json:"items_since,omitzero" doc:"The item lists of some batches up to this time have expired, so they were not searched"`
}

type auditQuery struct {
	Words  string `query:"q" doc:"Words that must all be in the record or name an item of its batch, in any letter case"`
	Store  string `query:"store" doc:"Only those of this store"`
	Type   string `query:"type" doc:"Only records of this type"`
	Run    string `query:"run" doc:"Only those of this run"`
	Before int64  `query:"before" doc:"Only records numbered below this: the next of the page before" minimum:"0"`
	Limit  int    `query:"limit" doc:"The most to return" minimum:"1" maximum:"1000" default:"50"`
}

// Resolve implements huma.Resolver. Without before, a search starts at the end of the log; with before=0, it is over.
func (q *auditQuery) Resolve(ctx huma.Context) []error {
	if ctx.Query("before") == "" {
		q.Before = math.MaxInt64
	}
	return nil
}

// selects compares a record with all of the query but its words.
func (q *auditQuery) selects(r audit.Record) bool {
	// A run and its result name their stores in their facts.
	inFacts := r.Type == audit.Run && r.Facts[storeFact] == q.Store || r.Type == audit.Result && r.Facts[q.Store] != ""
	ofStore := q.Store == "" || q.Store == r.Store || inFacts
	return ofStore && (q.Type == "" || q.Type == string(r.Type)) && (q.Run == "" || q.Run == r.Run)
}

func (s *Server) searchAudit(ctx context.Context, query *auditQuery) (auditList, error) {
	found := auditList{Records: []audit.Record{}}
	log, err := s.summaries.read(ctx, &s.Engine.Env)
	if err != nil {
		return found, err
	}
	patterns, err := s.holdPatterns(ctx)
	if err != nil {
		return found, err
	}
	search := wordSearch{phrase: strings.ToLower(strings.TrimSpace(query.Words)), patterns: patterns}
	search.items = itemSearch{db: s.Engine.State, seesErasures: canWrite(ctx)}
	found.Next = min(query.Before, log.size)
	oldest := max(found.Next-maxSearched, 0)
	for found.Next > oldest {
		first := max(found.Next-auditPage, oldest)
		records, err := readRecords(ctx, s.Engine.State, first, found.Next)
		if err != nil {
			return found, err
		}
		for _, r := range slices.Backward(records) {
			if !query.selects(r) {
				continue
			}
			matches, err := search.matches(ctx, r)
			if err != nil {
				return found, err
			}
			found.ItemsSince = search.items.expired
			if matches && len(found.Records) == query.Limit {
				found.Next = r.Seq + 1
				return found, nil
			}
			if matches {
				found.Records = append(found.Records, r)
			}
			if search.items.read >= maxItemsSearched {
				found.Next = r.Seq
				return found, nil
			}
		}
		found.Next = first
	}
	return found, nil
}

// holdPatterns has each hold's pattern by its id. A record has only the digest, and should still be found by the pattern.
// That is not so for a person, since a search is in a URL and needs no write token.
func (s *Server) holdPatterns(ctx context.Context) (map[string]string, error) {
	holds, err := s.engine().Holds(ctx)
	patterns := map[string]string{}
	isOnPerson := holdsOnPeople(holds)
	for _, hold := range holds {
		if !isOnPerson[hold.Name] {
			patterns[hold.ID] = hold.Match.String()
		}
	}
	return patterns, err
}

// wordSearch compares records with what was typed, in lower case.
type wordSearch struct {
	phrase   string
	patterns map[string]string
	items    itemSearch
}

func (s *wordSearch) matches(ctx context.Context, r audit.Record) (bool, error) {
	if s.phrase == "" {
		return true, nil
	}
	text := strings.ToLower(strings.Join([]string{retention.FormatTime(r.Time), string(r.Type), r.Actor, r.Run, r.Store, string(r.Action), r.Summary()}, " "))
	if r.Hold != nil {
		text += " " + strings.ToLower(s.patterns[r.Hold.ID])
	}
	missing := slices.DeleteFunc(strings.Fields(s.phrase), func(word string) bool { return strings.Contains(text, word) })
	if len(missing) == 0 {
		return true, nil
	}
	names, err := s.items.namesIn(ctx, r)
	isNoName := func(word string) bool { return !hasName(names, word) }
	return hasName(names, s.phrase) || !slices.ContainsFunc(missing, isNoName), err
}
