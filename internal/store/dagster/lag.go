package dagster

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// lagGuard holds the next batch back while a replica is too far behind.
type lagGuard struct {
	*store
	run retention.Run
	// replicas are MySQL's, each of which must be asked itself.
	replicas []*database
	// gaveUp is why the run waits no more.
	gaveUp error
}

const lagPoll = 250 * time.Millisecond

func (s *store) newLagGuard(ctx context.Context, run retention.Run) (*lagGuard, error) {
	g := &lagGuard{store: s, run: run}
	for _, address := range s.Replicas {
		replica, err := openServer(ctx, address, s.LockTimeout.Fixed)
		if err != nil {
			return nil, errors.Join(err, g.close())
		}
		g.replicas = append(g.replicas, replica)
	}
	return g, nil
}

func (g *lagGuard) close() (err error) {
	for _, replica := range g.replicas {
		err = errors.Join(err, replica.Close())
	}
	return err
}

func (g *lagGuard) wait(ctx context.Context) error {
	seconds := func(d retention.Duration) float64 { return d.After(g.run.Now).Sub(g.run.Now).Seconds() }
	for paused := time.Duration(0); g.gaveUp == nil; paused += lagPoll {
		lag, err := g.worstLag(ctx)
		if err != nil {
			return fmt.Errorf("read the replicas' lag: %w", err)
		}
		if lag <= seconds(g.MaxReplicaLag) {
			return nil
		}
		g.run.Infof("replica_lag", "paused while a replica was more than %s behind (max_replica_lag)", g.MaxReplicaLag)
		if paused.Seconds() >= seconds(g.MaxPause) {
			g.gaveUp = fmt.Errorf("a replica has stopped, or lags by more than %s (max_replica_lag), and did not catch up in %s (max_pause); "+
				"the rest is left for the next run", g.MaxReplicaLag, g.MaxPause)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lagPoll):
		}
	}
	return g.gaveUp
}

// worstLag is in seconds.
func (g *lagGuard) worstLag(ctx context.Context) (worst float64, err error) {
	if g.Home == "" && g.central.Dialect == sqldb.Postgres {
		// A backup or pg_receivewal streams too, and never replays.
		var hidden bool
		err = g.central.QueryRowContext(ctx, `SELECT COALESCE(max(date_part('epoch', replay_lag)) FILTER (WHERE replay_lsn IS NOT NULL), 0),
			COALESCE(bool_or(state IS NULL), false) FROM pg_stat_replication`).Scan(&worst, &hidden)
		if hidden {
			g.run.Warnf("replica_lag", "the server has replicas whose lag this user cannot see, so deletion does not wait for them; grant it pg_read_all_stats")
		}
	}
	for i, replica := range g.replicas {
		lag, err := replica.secondsBehind(ctx)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", g.Replicas[i], err)
		}
		worst = max(worst, lag)
	}
	return worst, err
}

// secondsBehind is infinite for a MySQL replica that has stopped.
func (d *database) secondsBehind(ctx context.Context) (float64, error) {
	var lags []float64
	err := d.each(ctx, func(rows *sql.Rows) error {
		values, err := scanTexts(rows)
		if err != nil {
			return err
		}
		lag := math.Inf(1)
		for _, name := range []string{"Seconds_Behind_Source", "Seconds_Behind_Master"} { // MySQL's and MariaDB's
			if text := values[name]; text != nil {
				lag, err = strconv.ParseFloat(string(*text), 64)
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
