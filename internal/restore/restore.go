// Package restore puts archived records back in a store.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// DefaultKeep is how long restored data stays unless the user says otherwise.
const DefaultKeep = 7 * retention.Day

// Request says what to put back.
type Request struct {
	Store policy.Store
	// Catalog may have other stores' segments too.
	Catalog archive.Catalog
	Query   archive.Query
	// Into is another place than the kind's usual one.
	Into string
	// Keep is how long the restored data stays. Zero means DefaultKeep.
	Keep retention.Duration
	// Confirm, if set, learns how many records were found before anything changes. Its error ends the restore.
	Confirm func(records int64) error
}

// Report is the result of a restore.
type Report struct {
	Store string `json:"store"`
	Found int64  `json:"found"`
	retention.Restored
	// Until is how long the restored data stays.
	Until time.Time `json:"until"`
	archive.Caveats
	Notes retention.Notes `json:"notes,omitempty"`
}

// Run puts archived records back. It returns a report whenever the store may have changed, even with an error.
func Run(ctx context.Context, e *session.Env, request Request) (report *Report, err error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	id := e.NewID()
	leases, err := e.NewLeases(ctx, id)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, leases.Close(ctx)) }()
	var notes retention.Notes
	err = e.WithSession(ctx, request.Store, session.ReadWrite, &notes, func(s *session.Session) error {
		if s.Features.Restore == nil {
			return retention.Usagef("a %s store has no archive to restore from", s.Config.Kind)
		}
		request.Query.Newest = true
		answer, err := request.Catalog.Of(e.Policy, s.Config.Name, s.Identity).OfKind(s.Config.Kind).Search(ctx, request.Query)
		if err != nil {
			return err
		}
		defer answer.Close()
		if answer.Records > 0 && request.Confirm != nil {
			if err := request.Confirm(answer.Records); err != nil {
				return err
			}
		}
		// An open intent is settled by looking, so it must not find the restored items.
		s.Run.ID = id
		if err := leases.Acquire(ctx, s.Identity); err != nil {
			return err
		} else if err := s.Settle(ctx); err != nil {
			return err
		}
		keep := cmp.Or(request.Keep, retention.Span(DefaultKeep))
		report = &Report{Store: s.Config.Name, Found: answer.Records, Until: keep.After(e.Clock()), Caveats: answer.Caveats}
		return writeBack(ctx, s, &notes, answer, retention.Restoration{Into: request.Into, Until: report.Until}, &report.Restored)
	})
	if report != nil {
		report.Notes = notes
	}
	return report, cmp.Or(err, notes.Err())
}

func writeBack(ctx context.Context, s *session.Session, notes *retention.Notes, answer *archive.Answer, request retention.Restoration, total *retention.Restored) error {
	record := audit.Record{
		Type: audit.Run, Run: s.Run.ID, Store: s.Config.Name, Identity: s.Identity,
		Items: &retention.Tally{Items: answer.Records, Unsized: true}, Facts: map[string]string{"command": "archive restore", "until": retention.FormatTime(request.Until)},
	}
	if err := s.Record(ctx, record); err != nil {
		return err
	}
	w := writer{session: s, answer: answer, request: request, total: total}
	err := w.writeAll(ctx)
	record.Type = audit.Result
	record.Facts[s.Config.Name] = string(engine.OK)
	record.Done = &retention.Tally{Items: total.Written, Unsized: true}
	record.Skipped = &retention.Tally{Items: total.Present, Unsized: true}
	if err != nil || notes.Err() != nil {
		record.Facts[s.Config.Name] = string(engine.Failed)
	}
	if err != nil {
		err = fmt.Errorf("restore: %w", errors.Join(session.Interrupted(ctx), err))
	}
	return errors.Join(err, s.Record(context.WithoutCancel(ctx), record))
}
