package inspect

import (
	"context"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// Evidence signs a report, with digests in place of the items' names: as a page, or as a bundle.
func Evidence(ctx context.Context, e *session.Env, report *obligation.Report, page bool) ([]byte, error) {
	report, err := WithDigests(ctx, e, report)
	if err != nil {
		return nil, err
	}
	return sign(ctx, e, report, page, true)
}

// EvidenceWithNames is Evidence for a reader who may know the names.
func EvidenceWithNames(ctx context.Context, e *session.Env, report *obligation.Report, page bool) ([]byte, error) {
	return sign(ctx, e, report, page, false)
}

// WithDigests returns a report of Prove's as it may be sent away.
func WithDigests(ctx context.Context, e *session.Env, report *obligation.Report) (*obligation.Report, error) {
	var salt audit.Salt
	err := e.State.Write(ctx, func(tx state.Tx) (err error) {
		salt, err = audit.OpenSalt(ctx, tx)
		return err
	})
	if err != nil {
		return nil, err
	}
	digested := report.WithDigests(salt)
	digested.Erasures = report.Erasures
	return digested, nil
}

func sign(ctx context.Context, e *session.Env, report *obligation.Report, page, digests bool) ([]byte, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	var evidence obligation.Evidence
	var signer *audit.Log
	err := e.State.Read(ctx, func(tx state.Tx) (err error) {
		signer, err = e.Log().Signer(ctx, tx)
		if err != nil {
			return err
		}
		evidence, err = obligation.Gather(ctx, tx, signer, e.Policy, report, e.Actor)
		return err
	})
	if err != nil {
		return nil, err
	}
	evidence.Digests = digests
	if page {
		return evidence.Page(signer)
	}
	return evidence.Bundle(signer)
}
