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

// A chunk is what a store is handed at once.
const (
	chunkRecords = 1000
	chunkBytes   = 4 << 20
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
	var chunk []retention.Record
	var size int
	sources := map[retention.ID]string{}
	request.Remember = func(ctx context.Context, records []retention.Record) error {
		return s.RememberRestored(ctx, records, sources, request.Until)
	}
	flush := func() error {
		if len(chunk) == 0 {
			return nil
		}
		restored, err := s.Features.Restore(ctx, s.Run, chunk, request)
		total.Written = total.Written + restored.Written
		total.Present = total.Present + restored.Present
		chunk = nil
		size = 0
		clear(sources)
		s.ShowProgress(session.Progress{Store: s.Config.Name, Stage: "restore", Done: total.Written + total.Present, Total: answer.Records})
		return err
	}
	isBeingErased := s.BeingErased()
	err := answer.Each(ctx, func(found archive.Found) error {
		isErased, err := isBeingErased(found.Record)
		if isErased {
			s.Run.Warnf("being_erased", "The records of people whose erasure is requested were left out. Run `keeptil erase list` to see the requests.")
		}
		if err != nil || isErased {
			return err
		}
		// A full chunk waits for the next record, so that the last one is known as such.
		if len(chunk) >= chunkRecords || size >= chunkBytes {
			err = flush()
		}
		chunk = append(chunk, found.Record)
		size += len(found.ID) + len(found.Name) + len(found.Data)
		sources[found.ID] = found.Segment
		return err
	})
	if err == nil {
		request.IsLast = true
		err = flush()
	}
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
