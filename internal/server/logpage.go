package server

import (
	"context"
	"math"
	"net/url"
	"strconv"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// recordTypes are those that the log's form offers.
var recordTypes = []audit.Type{
	audit.Run, audit.Intent, audit.Outcome, audit.Result, audit.Repeat, audit.Approval, audit.Segment, audit.Proof,
	audit.Hold, audit.Release, audit.Erasure,
}

type logDetails struct {
	auditQuery
	Rows       []logRow
	Asked      time.Time
	ItemsSince time.Time
	Stores     []string
	Types      []audit.Type
	// Newest, Older and Explain are addresses. Each is empty where there is nowhere to go.
	Newest, Older, Explain string
}

type logRow struct {
	audit.Record
	What string
	// Link is the address of the run, hold or request that the record is about.
	Link string
}

func (s *Server) logScreen(ctx context.Context, query *auditQuery) (logDetails, error) {
	e := s.engine()
	details := logDetails{auditQuery: *query, Asked: s.now(), Stores: storeNames(e.Policy), Types: recordTypes}
	found, err := s.searchAudit(ctx, query)
	if err != nil {
		return details, err
	}
	holds, err := e.Holds(ctx)
	if err != nil {
		return details, err
	}
	parts := partsByID(holds)
	for _, record := range found.Records {
		details.Rows = append(details.Rows, rowOf(record, parts))
	}
	details.ItemsSince = found.ItemsSince
	if query.Before != math.MaxInt64 {
		details.Newest = query.address(0)
	}
	if found.Next > 0 {
		details.Older = query.address(found.Next)
	}
	if query.Words != "" {
		details.Explain = "#/why?" + url.Values{"store": {query.Store}, "item": {query.Words}}.Encode()
	}
	return details, nil
}

// address is that of the same search, from another position. The position 0 is the newest record's.
func (q *auditQuery) address(before int64) string {
	values := url.Values{}
	for key, value := range map[string]string{"q": q.Words, "store": q.Store, "type": q.Type, "run": q.Run} {
		if value != "" {
			values.Set(key, value)
		}
	}
	if before > 0 {
		values.Set("before", strconv.FormatInt(before, 10))
	}
	return "#/log?" + values.Encode()
}

func partsByID(holds []state.Hold) map[string]holdPart {
	parts := map[string]holdPart{}
	isOnPerson := holdsOnPeople(holds)
	for _, hold := range holds {
		var part holdPart
		part.Hold = hold
		if isOnPerson[hold.Name] {
			part.PersonIn = []string{hold.Store}
		}
		parts[hold.ID] = part
	}
	return parts
}

// rowOf describes a hold by its own row, since its record has only a digest of the pattern.
func rowOf(r audit.Record, parts map[string]holdPart) logRow {
	row := logRow{Record: r, What: retention.Printable(r.Summary())}
	id := r.Facts[audit.HoldFact]
	if r.Hold != nil {
		id = r.Hold.ID
	}
	part, isOfHold := parts[id]
	switch {
	case isOfHold && r.Hold != nil:
		row.Link = link("holds", part.Name)
		row.What = retention.Printable(part.Name) + ": " + part.Covers() + ". Reason: " + retention.Printable(r.Reason)
	case isOfHold:
		row.Link = link("holds", part.Name)
	case r.Type == audit.Erasure:
		row.Link = link("requests", r.Facts["request"])
	case r.Run != "" && r.Type != audit.Segment: // a hold's copies are written under no run
		row.Link = link("runs", r.Run)
	}
	return row
}
