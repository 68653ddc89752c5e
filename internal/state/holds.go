package state

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// Hold is a hold with the store that it is on, and its history.
type Hold struct {
	retention.Hold
	// Store is the name that the store last had; Identity is what binds the hold to it.
	Store    string `json:"store"`
	Kind     string `json:"kind"`
	Identity string `json:"identity"`
	// Unresolved is set, and Identity is empty, until the store has answered for the hold.
	Unresolved    *Target   `json:"unresolved,omitempty"`
	PlacedAt      time.Time `json:"placed_at"`
	ReleasedAt    time.Time `json:"released_at,omitzero"`
	ReleasedBy    string    `json:"released_by,omitempty"`
	ReleaseReason string    `json:"release_reason,omitempty"`
	// Lifted is set once the store itself has been told of the release.
	Lifted bool `json:"-"`
}

// Target is what is known of a new hold's store without contacting it.
type Target struct {
	Address string `json:"address"`
	// LastIdentity is that of the store which keeptil last changed there, if it has.
	LastIdentity string `json:"last_identity,omitempty"`
}

// holdBody is what a hold's row keeps as JSON.
type holdBody struct {
	retention.Hold
	Unresolved *Target `json:"unresolved,omitempty"`
}

// Active reports whether the hold is still in force.
func (h Hold) Active() bool { return h.ReleasedAt.IsZero() }

// Holds returns every hold, released ones too, oldest first.
func (t Tx) Holds(ctx context.Context) ([]Hold, error) { return t.holdsWhere(ctx, "TRUE") }

// UnresolvedHolds returns the holds in force whose stores have not answered for them.
func (t Tx) UnresolvedHolds(ctx context.Context) ([]Hold, error) {
	return t.holdsWhere(ctx, "identity = '' AND released_at IS NULL")
}

// Hold returns the hold with an id.
func (t Tx) Hold(ctx context.Context, id string) (Hold, error) {
	holds, err := t.holdsWhere(ctx, "id = $1", id)
	if len(holds) == 0 {
		return Hold{}, cmp.Or(err, fmt.Errorf("the state has no hold %s", id))
	}
	return holds[0], err
}

func (t Tx) holdsWhere(ctx context.Context, condition string, args ...any) ([]Hold, error) {
	var holds []Hold
	err := sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var h Hold
		var text []byte
		var body holdBody
		err := rows.Scan(&text, &h.Store, &h.Kind, &h.Identity, micros{&h.PlacedAt}, micros{&h.ReleasedAt}, &h.ReleasedBy, &h.ReleaseReason, &h.Lifted)
		if err == nil {
			err = json.Unmarshal(text, &body)
		}
		h.Hold = body.Hold
		h.Unresolved = body.Unresolved
		holds = append(holds, h)
		return err
	}, `SELECT body, store, kind, identity, placed_at, released_at, released_by, release_reason, lifted FROM holds WHERE `+condition+` ORDER BY placed_at, id`, args...)
	return holds, err
}

// HoldsVersion grows whenever a hold on the store is resolved or released.
func (t Tx) HoldsVersion(ctx context.Context, identity string) (version int64, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT count(*) + count(released_at) FROM holds WHERE identity = $1`, identity).Scan(&version)
	return version, err
}

// AddHold stores a new hold.
func (t Tx) AddHold(ctx context.Context, h Hold) error {
	body, err := json.Marshal(holdBody{h.Hold, h.Unresolved})
	if err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO holds (id, name, store, kind, identity, body, placed_at) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		h.ID, h.Name, h.Store, h.Kind, h.Identity, string(body), h.PlacedAt.UnixMicro())
}

// ResolveHold stores a hold's identity and pins.
func (t Tx) ResolveHold(ctx context.Context, h Hold) error {
	body, err := json.Marshal(holdBody{Hold: h.Hold})
	if err != nil {
		return err
	}
	return t.exec(ctx, `UPDATE holds SET identity = $1, body = $2 WHERE id = $3`, h.Identity, string(body), h.ID)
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
