package dagster

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// store is an open instance.
type store struct {
	*Config
	write bool
	// central is the log that has every run's asset events, and runs holds the run records.
	// On a server they are one database. In a SQLite instance either may be nil.
	central, runs *database
	// surveys has what Observe found, by the cutoff, so that one pass serves all rules.
	surveys map[int64]survey
}

func (c *Config) Open(ctx context.Context, access retention.Access) (retention.Store, error) {
	s := &store{Config: c, write: access.Write, surveys: map[int64]survey{}}
	open := s.connect
	if c.Home != "" {
		open = s.openHome
	}
	if err := open(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

var errNoEventLog = errors.New("has no table event_logs, so it is not Dagster's event log storage")

func (s *store) connect(ctx context.Context) (err error) {
	if s.central, err = openServer(ctx, s.URL, s.LockTimeout.Fixed); err != nil {
		return err
	}
	s.runs = s.central
	found, err := s.central.has(ctx, "event_logs")
	if err == nil && !found {
		return fmt.Errorf("%s %w", s.URL, errNoEventLog)
	}
	return err
}

func (s *store) Close() error {
	var err error
	for _, db := range []*database{s.central, s.runs} {
		if db != nil {
			err = errors.Join(err, db.Close())
		}
	}
	return err
}

func (s *store) Stages() []retention.Stage { return []retention.Stage{stage{s}} }

func (s *store) Describe(ctx context.Context) (retention.Description, error) {
	d := retention.Description{Resolved: map[string]string{}}
	for _, r := range s.rules { // a variable may have set it
		d.Resolved[r.name+".older_than"] = r.window.String()
	}
	var err error
	if d.Identity, err = s.identity(ctx); err != nil {
		return d, fmt.Errorf("identify the instance: %w", err)
	}
	if s.Home == "" {
		d.Now, err = s.central.Now(ctx)
	}
	return d, err
}

// identity is Dagster's own id for the instance, which moves with its data. Without one, it is the place.
func (s *store) identity(ctx context.Context) (string, error) {
	found, err := s.runs.has(ctx, "instance_info")
	var ids []string
	if found {
		ids, err = column[string](ctx, s.runs, "SELECT run_storage_id FROM instance_info WHERE run_storage_id <> '' ORDER BY 1")
	}
	switch {
	case err != nil:
		return "", err
	case len(ids) > 0:
		return ids[0], nil
	case s.Home != "":
		return filepath.EvalSymlinks(s.Home)
	}
	place := "SELECT CONCAT_WS('/', 'mysql', @@hostname, @@port, DATABASE())"
	if s.central.Dialect == sqldb.Postgres {
		place = `SELECT concat_ws('/', 'postgres', system_identifier, d.oid, c.relnamespace)
			FROM pg_control_system(), pg_database d, pg_class c WHERE datname = current_database() AND c.oid = 'event_logs'::regclass`
	}
	var identity string
	err = s.central.QueryRowContext(ctx, place).Scan(&identity)
	return identity, err
}

// stage is the one stage: every rule in a single pass over the log.
type stage struct{ *store }

func (s stage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: "event_logs"}
	for _, r := range s.rules {
		info.Rules = append(info.Rules, retention.Rule{
			Name: r.name, Action: retention.Delete, Summary: r.summary(), Limits: r.limits, Archive: r.archive,
		})
	}
	return info
}

// Inspect implements retention.Store.
func (s *store) Inspect(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (retention.Method, error) {
	return retention.InspectThree(ctx, s, run, query, found)
}

// Features implements retention.Store.
func (s *store) Features() retention.Features {
	return retention.Features{
		Enforce:   s.Enforce,
		Lift:      s.Lift,
		Markers:   s.Markers,
		Lifetimes: s.Lifetimes,
		Restore:   s.Restore,
		Spread:    &retention.Spread{Split: s.Split, ScanPart: s.ScanPart, Sharing: s.Sharing, OpenShare: s.OpenShare, Finish: s.Finish},
	}
}
