package cmdkit

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"

	"github.com/keeptil/keeptil/internal/cluster"
	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// Policy loads the policy file, which must exist.
func (a *App) Policy() (*policy.Policy, error) {
	p, err := policy.Load(a.File, a.Kinds, os.LookupEnv)
	if errors.Is(err, fs.ErrNotExist) && !a.FileGiven {
		return nil, retention.Usagef("%w; name one with -f, or try `keeptil demo`", err)
	} else if err != nil {
		return nil, err
	}
	a.Secrets = append(a.Secrets, p.Secrets...)
	return p, nil
}

// PolicyOrDefault is for a command that also works with no policy file, on the default state.
func (a *App) PolicyOrDefault() (*policy.Policy, error) {
	p, err := a.Policy()
	if !errors.Is(err, fs.ErrNotExist) || a.FileGiven {
		return p, err
	}
	dir, err := os.Getwd()
	return policy.Default(dir), err
}

// WithEngine runs work on the policy's state, which it makes if there is none.
func (a *App) WithEngine(ctx context.Context, p *policy.Policy, work func(*engine.Engine) error) error {
	db, err := state.OpenFor(ctx, p)
	if err != nil {
		return err
	}
	if err := a.checkNothingLeftBehind(ctx, p, db); err != nil {
		return errors.Join(err, db.Close())
	}
	e := &engine.Engine{Env: session.Env{Policy: p, State: db, Clock: a.Clock, Actor: Actor(), Margins: session.DefaultMargins()}}
	if p.Engine.Temporal != "" {
		workers := cluster.New(p.Engine)
		defer workers.Close()
		e.Workers = jobs.Workers{Queue: workers}
	}
	if IsTerminal(a.Stderr) {
		e.OnProgress = a.showProgress
	}
	defer a.bar.clear()
	return errors.Join(work(e), db.Close())
}

// WithReadingEngine is WithEngine for work that has nothing to remember: where there is no state, it leaves none behind.
func (a *App) WithReadingEngine(ctx context.Context, p *policy.Policy, work func(*engine.Engine) error) error {
	if !p.StateURL.IsZero() || state.Exists(p.State) {
		return a.WithEngine(ctx, p, work)
	}
	dir, err := os.MkdirTemp("", "keeptil-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	scratch := *p
	scratch.State = filepath.Join(dir, "state.db")
	return a.WithEngine(ctx, &scratch, work)
}

// Actor is who the audit log says did it.
func Actor() string {
	name := "unknown"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // a name alone will do
	return cmp.Or(os.Getenv("KEEPTIL_ACTOR"), name+"@"+host)
}

// PolicyWithState is PolicyOrDefault for a command that reads the state. It fails in a folder with
// neither a policy nor a state, where an empty answer would pass for "no holds" or "nothing to verify".
func (a *App) PolicyWithState() (*policy.Policy, error) {
	p, err := a.PolicyOrDefault()
	if err == nil && p.File == "" && !state.Exists(p.State) {
		return a.Policy()
	}
	return p, err
}
