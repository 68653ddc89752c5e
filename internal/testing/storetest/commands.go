package storetest

import (
	"context"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// These are the commands beside plan and apply, on the bench's own state.

// Prove is inspect.Prove.
func (b *Bench) Prove(ctx context.Context, from, to time.Time) (*obligation.Report, error) {
	return inspect.Prove(ctx, &b.Engine.Env, from, to)
}

// Explain is inspect.Explain.
func (b *Bench) Explain(ctx context.Context, store policy.Store, name string) (*inspect.Story, error) {
	return inspect.Explain(ctx, b.Engine, store, name)
}

// VerifyArchive is inspect.VerifyArchive.
func (b *Bench) VerifyArchive(ctx context.Context, catalog archive.Catalog) (*inspect.ArchiveCheck, error) {
	return inspect.VerifyArchive(ctx, &b.Engine.Env, catalog)
}

// AddHold is legalhold.Add.
func (b *Bench) AddHold(ctx context.Context, store policy.Store, hold retention.Hold) (*legalhold.Report, error) {
	return legalhold.Add(ctx, &b.Engine.Env, store, hold)
}

// ReleaseHold is legalhold.Release.
func (b *Bench) ReleaseHold(ctx context.Context, name, reason string) (*legalhold.Report, error) {
	return legalhold.Release(ctx, &b.Engine.Env, legalhold.Releasing{Name: name, Reason: reason})
}

// Restore is restore.Run.
func (b *Bench) Restore(ctx context.Context, request restore.Request) (*restore.Report, error) {
	return restore.Run(ctx, &b.Engine.Env, request)
}

// Findings inspects the store that Policy names.
func (b *Bench) Findings(query retention.Query) (findings []retention.Finding) {
	b.t.Helper()
	b.withSession(func(s *session.Session) error {
		_, err := s.Inspect(b.t.Context(), query, func(f retention.Finding) { findings = append(findings, f) })
		return err
	})
	return findings
}

func (b *Bench) withSession(work func(*session.Session) error) {
	b.t.Helper()
	store, _ := b.Policy.Store(StoreName)
	var notes retention.Notes
	must(b.t, b.WithSession(b.t.Context(), store, session.ReadOnly, &notes, func(s *session.Session) error {
		s.DropMemoWrites()
		return work(s)
	}))
	must(b.t, notes.Err())
}
