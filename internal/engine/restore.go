package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// A chunk is what a store is handed at once.
const (
	chunkRecords = 1000
	chunkBytes   = 16 << 20
)

// DefaultRestoreKeep is how long restored data stays unless the user says otherwise.
const DefaultRestoreKeep = 7 * retention.Day

// RestoreRequest says what to put back.
type RestoreRequest struct {
	Store policy.Store
	// Catalog may have other stores' segments too.
	Catalog archive.Catalog
	Query   archive.Query
	// Into is another place than the kind's usual one.
	Into string
	// Keep is how long the restored data stays. Zero means DefaultRestoreKeep.
	Keep retention.Duration
	// Confirm, if set, learns how many records were found before anything changes. Its error ends the restore.
	Confirm func(records int64) error
}

// RestoreReport is the result of a restore.
type RestoreReport struct {
	Store string `json:"store"`
	Found int64  `json:"found"`
	retention.Restored
	// Until is how long the restored data stays.
	Until time.Time `json:"until"`
	archive.Caveats
	Notes []retention.Note `json:"notes,omitempty"`
}

// Restore puts archived records back. It returns a report whenever the store may have changed, even with an error.
func (e *Engine) Restore(ctx context.Context, request RestoreRequest) (report *RestoreReport, err error) {
	if err := e.openLog(ctx); err != nil {
		return nil, err
	}
	id := e.newID()
	leases, err := e.NewLeases(ctx, id)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, leases.Close(ctx)) }()
	var notes StoreReport
	err = e.withSession(ctx, request.Store, true, &notes, func(s *session) error {
		restorer, restores := retention.As[retention.Restorer](s.store)
		if !restores {
			return retention.Usagef("a %s store has no archive to restore from", s.config.Kind)
		}
		request.Query.Newest = true
		answer, err := request.Catalog.Of(e.Policy, s.config.Name, s.identity).OfKind(s.config.Kind).Search(ctx, request.Query)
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
		s.run.ID = id
		if err := leases.Acquire(ctx, s.identity); err != nil {
			return err
		} else if err := s.settle(ctx); err != nil {
			return err
		}
		keep := cmp.Or(request.Keep, retention.Span(DefaultRestoreKeep))
		report = &RestoreReport{Store: s.config.Name, Found: answer.Records, Until: keep.After(e.Clock()), Caveats: answer.Caveats}
		return s.restore(ctx, restorer, answer, retention.Restoration{Into: request.Into, Until: report.Until}, &report.Restored)
	})
	if report != nil {
		report.Notes = notes.Notes
	}
	if err == nil && notes.Error != "" {
		err = errors.New(notes.Error)
	}
	return report, err
}

func (s *session) restore(ctx context.Context, to retention.Restorer, answer *archive.Answer, request retention.Restoration, total *retention.Restored) error {
	record := audit.Record{
		Type: audit.Run, Run: s.run.ID, Store: s.config.Name, Identity: s.identity,
		Items: &retention.Tally{Items: answer.Records, Unsized: true}, Facts: map[string]string{"command": "archive restore", "until": retention.FormatTime(request.Until)},
	}
	if err := s.record(ctx, record); err != nil {
		return err
	}
	var chunk []retention.Record
	var size int
	sources := map[retention.ID]string{}
	request.Remember = func(ctx context.Context, records []retention.Record) error {
		return s.rememberRestored(ctx, records, sources, request.Until)
	}
	flush := func() error {
		if len(chunk) == 0 {
			return nil
		}
		restored, err := to.Restore(ctx, s.run, chunk, request)
		total.Written, total.Present = total.Written+restored.Written, total.Present+restored.Present
		chunk, size = nil, 0
		clear(sources)
		s.progress(Progress{Store: s.config.Name, Stage: "restore", Done: total.Written + total.Present, Total: answer.Records})
		return err
	}
	err := answer.Each(ctx, func(found archive.Found) error {
		chunk = append(chunk, found.Record)
		size += len(found.Data)
		sources[found.ID] = found.Segment
		if len(chunk) < chunkRecords && size < chunkBytes {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	record.Type, record.Facts[s.config.Name] = audit.Result, string(OK)
	record.Done, record.Skipped = &retention.Tally{Items: total.Written, Unsized: true}, &retention.Tally{Items: total.Present, Unsized: true}
	if s.report.conclude(); err != nil || s.report.Status == Failed {
		record.Facts[s.config.Name] = string(Failed)
	}
	if err != nil {
		err = fmt.Errorf("restore: %w", errors.Join(interrupted(ctx), err))
	}
	return errors.Join(err, s.record(context.WithoutCancel(ctx), record))
}
