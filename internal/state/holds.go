package state

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// Hold is a hold with the store that it is on, and its history.
type Hold struct {
	retention.Hold
	// Store is the name that the store last had; Identity is what binds the hold to it.
	Store         string    `json:"store"`
	Kind          string    `json:"kind"`
	Identity      string    `json:"identity"`
	PlacedAt      time.Time `json:"placed_at"`
	ReleasedAt    time.Time `json:"released_at,omitzero"`
	ReleasedBy    string    `json:"released_by,omitempty"`
	ReleaseReason string    `json:"release_reason,omitempty"`
	// Lifted is set once the store itself has been told of the release.
	Lifted bool `json:"-"`
}

// Active reports whether the hold is still in force.
func (h Hold) Active() bool { return h.ReleasedAt.IsZero() }

// Holds returns every hold, released ones too, oldest first.
func (t Tx) Holds(ctx context.Context) ([]Hold, error) {
	var holds []Hold
	err := sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var h Hold
		var body []byte
		err := rows.Scan(&body, &h.Store, &h.Kind, &h.Identity, micros{&h.PlacedAt}, micros{&h.ReleasedAt}, &h.ReleasedBy, &h.ReleaseReason, &h.Lifted)
		if err == nil {
			err = json.Unmarshal(body, &h.Hold)
		}
		holds = append(holds, h)
		return err
	}, `SELECT body, store, kind, identity, placed_at, released_at, released_by, release_reason, lifted FROM holds ORDER BY placed_at, id`)
	return holds, err
}

// HoldsVersion grows whenever a hold on the store is added or released.
func (t Tx) HoldsVersion(ctx context.Context, identity string) (version int64, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT count(*) + count(released_at) FROM holds WHERE identity = $1`, identity).Scan(&version)
	return version, err
}

// AddHold stores a new hold.
func (t Tx) AddHold(ctx context.Context, h Hold) error {
	body, err := json.Marshal(h.Hold)
	if err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO holds (id, name, store, kind, identity, body, placed_at) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		h.ID, h.Name, h.Store, h.Kind, h.Identity, string(body), h.PlacedAt.UnixMicro())
}

// ReleaseHold stores a hold's release fields.
func (t Tx) ReleaseHold(ctx context.Context, h Hold) error {
	return t.exec(ctx, `UPDATE holds SET released_at = $1, released_by = $2, release_reason = $3 WHERE id = $4`,
		h.ReleasedAt.UnixMicro(), h.ReleasedBy, h.ReleaseReason, h.ID)
}

// MarkLifted notes that the store has been told of a release.
func (t Tx) MarkLifted(ctx context.Context, id string) error {
	return t.exec(ctx, `UPDATE holds SET lifted = TRUE WHERE id = $1`, id)
}

// RenameHeldStore follows a store's new name.
func (t Tx) RenameHeldStore(ctx context.Context, identity, name string) error {
	return t.exec(ctx, `UPDATE holds SET store = $1 WHERE identity = $2`, name, identity)
}
