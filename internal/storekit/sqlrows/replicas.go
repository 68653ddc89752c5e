package sqlrows

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// LagPoll is how often a replica that lags is asked again.
const LagPoll = 250 * time.Millisecond

// Pacing is the policy's keys that keep deletions out of the application's way. A kind embeds it.
type Pacing struct {
	LockTimeout   retention.Duration `json:"lock_timeout"`
	MaxReplicaLag retention.Duration `json:"max_replica_lag"`
	MaxPause      retention.Duration `json:"max_pause"`
	// Replicas are MySQL's, each of which must be asked itself. PostgreSQL's primary knows its own.
	Replicas []config.URL `json:"replicas"`
}

// DefaultPacing has the values of the keys that are left out.
var DefaultPacing = Pacing{
	LockTimeout:   retention.Span(2 * time.Second),
	MaxReplicaLag: retention.Span(10 * time.Second),
	MaxPause:      retention.Span(10 * time.Minute),
}

// Check reports the keys' problems. The dialect is empty where it is not known.
func (p Pacing) Check(s *config.Section, dialect sqldb.Dialect) {
	if p.LockTimeout.Months > 0 || p.LockTimeout.Fixed < time.Millisecond || p.LockTimeout.Fixed > time.Hour {
		s.Failf("lock_timeout", "must be from 1ms to 1h")
	}
	if len(p.Replicas) > 0 && dialect != sqldb.MySQL && dialect != "" {
		s.Failf("replicas", "is only for MySQL, whose primary cannot tell how far its replicas lag")
	}
	for i, replica := range p.Replicas {
		if dialect, err := sqldb.DialectOf(replica); err != nil || dialect != sqldb.MySQL {
			s.Failf("replicas."+strconv.Itoa(i), "the URL must start with mysql://")
		}
	}
}

// Replicas pace a run's deletions, so that no replica falls far behind.
type Replicas struct {
	limits  Pacing
	run     retention.Run
	primary *DB
	mysql   []*DB
	// gaveUp is why the run waits no more.
	gaveUp error
}

// OpenReplicas connects to the replicas of a primary. A SQLite file has none, and may be given as nil.
func OpenReplicas(ctx context.Context, run retention.Run, primary *DB, limits Pacing) (*Replicas, error) {
	r := &Replicas{limits: limits, run: run, primary: primary}
	for _, address := range limits.Replicas {
		replica, err := OpenServer(ctx, address, primary.lockTimeout)
		if err != nil {
			return nil, errors.Join(err, r.Close())
		}
		r.mysql = append(r.mysql, replica)
	}
	return r, nil
}

// Close leaves the primary open.
func (r *Replicas) Close() (err error) {
	for _, replica := range r.mysql {
		err = errors.Join(err, replica.Close())
	}
	return err
}

// Wait returns once no replica is more than MaxReplicaLag behind. After MaxPause it fails, and so does every later call.
func (r *Replicas) Wait(ctx context.Context) error {
	seconds := func(d retention.Duration) float64 { return d.After(r.run.Now).Sub(r.run.Now).Seconds() }
	for paused := time.Duration(0); r.gaveUp == nil; paused += LagPoll {
		lag, err := r.worstLag(ctx)
		if err != nil {
			return fmt.Errorf("read the replicas' lag: %w", err)
		}
		if lag <= seconds(r.limits.MaxReplicaLag) {
			return nil
		}
		r.run.Infof("replica_lag", "paused while a replica was more than %s behind (max_replica_lag)", r.limits.MaxReplicaLag)
		if paused.Seconds() >= seconds(r.limits.MaxPause) {
			r.gaveUp = fmt.Errorf("a replica has stopped, or lags by more than %s (max_replica_lag), and did not catch up in %s (max_pause); "+
				"the rest is left for the next run", r.limits.MaxReplicaLag, r.limits.MaxPause)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(LagPoll):
		}
	}
	return r.gaveUp
}

// worstLag is in seconds.
func (r *Replicas) worstLag(ctx context.Context) (worst float64, err error) {
	if r.primary != nil && r.primary.Dialect == sqldb.Postgres {
		// A backup or pg_receivewal streams too, and never replays.
		var hidden bool
		err = r.primary.QueryRowContext(ctx, `SELECT COALESCE(max(date_part('epoch', replay_lag)) FILTER (WHERE replay_lsn IS NOT NULL), 0),
			COALESCE(bool_or(state IS NULL), false) FROM pg_stat_replication`).Scan(&worst, &hidden)
		if hidden {
			r.run.Warnf("replica_lag", "Deletion will not wait for the server's replicas, since this user cannot see their lag. Grant it pg_read_all_stats.")
		}
	}
	for _, replica := range r.mysql {
		lag, err := replica.secondsBehind(ctx)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", replica.address, err)
		}
		worst = max(worst, lag)
	}
	return worst, err
}

// secondsBehind is infinite for a MySQL replica that has stopped.
func (d *DB) secondsBehind(ctx context.Context) (float64, error) {
	var lags []float64
	err := d.Each(ctx, func(rows *sql.Rows) error {
		status, err := ScanRow(rows)
		if err != nil {
			return err
		}
		lag := math.Inf(1)
		for _, column := range []string{"Seconds_Behind_Source", "Seconds_Behind_Master"} { // MySQL's and MariaDB's
			if status[column] != nil {
				lag, err = strconv.ParseFloat(status.Text(column), 64)
			}
		}
		lags = append(lags, lag)
		return err
	}, "SHOW REPLICA STATUS")
	if err != nil {
		return 0, err
	}
	if len(lags) == 0 {
		return 0, errors.New("it is not a replica")
	}
	return slices.Max(lags), nil
}
