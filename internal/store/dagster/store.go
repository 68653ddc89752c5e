package dagster

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// store is an open instance.
type store struct {
	*Config
	write bool
	// central is the log that has every run's asset events, and runs holds the run records.
	// On a server they are one database. In a SQLite instance either may be nil.
	central, runs *sqlrows.DB
	passes        storekit.DeadlinePasses
	// leftOut are the files whose failures have been reported.
	leftOut []string
}

func (c *Config) Open(ctx context.Context, access retention.Access) (retention.Store, error) {
	s := &store{Config: c, write: access.Write}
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
	s.central, err = sqlrows.OpenServer(ctx, s.URL, s.LockTimeout.Fixed)
	if err != nil {
		return err
	}
	s.runs = s.central
	found, err := s.central.Has(ctx, eventsTable)
	if err == nil && !found {
		return fmt.Errorf("%s %w", s.URL, errNoEventLog)
	}
	return err
}

func (s *store) onPostgres() bool { return s.Home == "" && s.central.Dialect == sqldb.Postgres }

func (s *store) Close() error {
	var err error
	for _, db := range []*sqlrows.DB{s.central, s.runs} {
		if db != nil {
			err = errors.Join(err, db.Close())
		}
	}
	return err
}

// Stages has the events before the runs, so that each event goes by its own rule where it can.
func (s *store) Stages() []retention.Stage {
	return []retention.Stage{erasureStage{s}, stage{s}, runStage{s}, tickStage{s}}
}

func (s *store) Describe(ctx context.Context) (retention.Description, error) {
	d := retention.Description{Resolved: map[string]string{}}
	for _, r := range s.rules { // a variable may have set it
		d.Resolved[r.name+".older_than"] = r.window.String()
	}
	var err error
	d.Identity, err = s.identity(ctx)
	if err != nil {
		return d, fmt.Errorf("identify the instance: %w", err)
	}
	if s.Home == "" {
		d.Now, err = s.central.Now(ctx)
	}
	return d, err
}

// identity is Dagster's own id for the instance, which moves with its data. Without one, it is the place.
func (s *store) identity(ctx context.Context) (string, error) {
	found, err := s.runs.Has(ctx, "instance_info")
	var ids []string
	if found {
		ids, err = sqlrows.Column[string](ctx, s.runs, "SELECT run_storage_id FROM instance_info WHERE run_storage_id <> '' ORDER BY 1")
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

// stage applies every rule for events in a single pass over the log.
type stage struct{ *store }

func (s stage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: eventsTable, Names: storekit.NamedByID}
	for _, r := range s.rules {
		info.Rules = append(info.Rules, r.line())
	}
	if s.Reclaim != "" && len(s.rules) > 0 {
		info.Rules = append(info.Rules, s.Reclaim.Rule(eventsTable))
	}
	return info
}

// Features implements retention.Store.
func (s *store) Features() retention.Features {
	return retention.Features{
		CheckHold:  checkHold,
		Enforce:    s.enforce,
		CopiesHeld: true,
		Bypass:     bypass,
		Lift:       s.lift,
		Markers:    s.markers,
		Lifetimes:  s.observedLifetimes,
		Find:       s.find,
		FindText:   s.findText,
		Diagnose:   s.diagnose,
		Restore:    s.restore,
		Spread:     &retention.Spread{Split: s.split, ScanPart: s.scanPart, Sharing: s.sharing, OpenShare: s.openShare, Finish: s.finish},
	}
}
