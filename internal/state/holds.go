package state

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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

// HoldRow is a hold's row as text. It can be read whatever has been written to it, and compared cheaply.
type HoldRow struct {
	ID, Name string

	body, store, kind, identity                             string
	placedAt, releasedAt, releasedBy, releaseReason, lifted sql.NullString
}

// Parse gives the hold that the row describes. Only package audit can tell whether that is true.
func (r HoldRow) Parse() (Hold, error) {
	var body holdBody
	h := Hold{Store: r.store, Kind: r.kind, Identity: r.identity, ReleasedBy: r.releasedBy.String, ReleaseReason: r.releaseReason.String}
	h.Lifted = r.lifted.String == "1" || r.lifted.String == "true"
	err := errors.Join(json.Unmarshal([]byte(r.body), &body), parseMicros(r.placedAt, &h.PlacedAt), parseMicros(r.releasedAt, &h.ReleasedAt))
	h.Hold = body.Hold
	h.Unresolved = body.Unresolved
	if err != nil {
		// The cause is left out, since it may quote the pattern.
		return h, fmt.Errorf("the row of hold %s cannot be read", r.ID)
	}
	return h, nil
}

func parseMicros(text sql.NullString, into *time.Time) error {
	if !text.Valid {
		return nil
	}
	return micros{into}.Scan(text.String)
}

// HoldRows returns the row of every hold, released ones too, in the order of their ids.
func (t Tx) HoldRows(ctx context.Context) ([]HoldRow, error) { return t.holdRows(ctx, "TRUE") }

// HoldRow returns the row of the hold with an id, or nil.
func (t Tx) HoldRow(ctx context.Context, id string) (*HoldRow, error) {
	rows, err := t.holdRows(ctx, "id = $1", id)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	return &rows[0], nil
}

func (t Tx) holdRows(ctx context.Context, condition string, args ...any) ([]HoldRow, error) {
	fields := func(r *HoldRow) []any {
		return []any{&r.ID, &r.Name, &r.body, &r.store, &r.kind, &r.identity, &r.placedAt, &r.releasedAt, &r.releasedBy, &r.releaseReason, &r.lifted}
	}
	return sqldb.All(ctx, t.q, fields, `SELECT coalesce(id, ''), name, body, store, kind, identity, placed_at, released_at, released_by, release_reason, lifted
		FROM holds WHERE `+condition+` ORDER BY id`, args...)
}

// UnresolvedHolds returns what the rows say of the holds in force whose stores have not answered for them, oldest first.
func (t Tx) UnresolvedHolds(ctx context.Context) ([]Hold, error) {
	rows, err := t.holdRows(ctx, "identity = '' AND released_at IS NULL")
	return slices.DeleteFunc(ReadableHolds(rows), func(h Hold) bool { return h.Unresolved == nil }), err
}

// ReadableHolds parses the rows that can be, and gives their holds oldest first.
func ReadableHolds(rows []HoldRow) (holds []Hold) {
	for _, row := range rows {
		if h, err := row.Parse(); err == nil {
			holds = append(holds, h)
		}
	}
	SortHolds(holds)
	return holds
}

// SortHolds puts the oldest first.
func SortHolds(holds []Hold) {
	slices.SortFunc(holds, func(a, b Hold) int { return cmp.Or(a.PlacedAt.Compare(b.PlacedAt), cmp.Compare(a.ID, b.ID)) })
}

// AddHold stores a new hold.
func (t Tx) AddHold(ctx context.Context, h Hold) error {
	body, err := json.Marshal(holdBody{h.Hold, h.Unresolved})
	if err != nil {
		return err
	}
	releasedAt := sql.NullInt64{Int64: h.ReleasedAt.UnixMicro(), Valid: !h.Active()}
	return t.exec(ctx, `INSERT INTO holds (id, name, store, kind, identity, body, placed_at, released_at, released_by, release_reason, lifted)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		h.ID, h.Name, h.Store, h.Kind, h.Identity, string(body), h.PlacedAt.UnixMicro(), releasedAt, h.ReleasedBy, h.ReleaseReason, h.Lifted)
}

// SaveHold stores a hold in place of its row, if it has one.
func (t Tx) SaveHold(ctx context.Context, h Hold) error {
	if err := t.DropHold(ctx, h.ID); err != nil {
		return err
	}
	return t.AddHold(ctx, h)
}

// DropHold deletes a hold's row.
func (t Tx) DropHold(ctx context.Context, id string) error {
	if id == "" { // SQLite lets a key be null
		return t.exec(ctx, `DELETE FROM holds WHERE id IS NULL OR id = ''`)
	}
	return t.exec(ctx, `DELETE FROM holds WHERE id = $1`, id)
}

// MarkLifted notes that the store has been told of a release.
func (t Tx) MarkLifted(ctx context.Context, id string) error {
	return t.exec(ctx, `UPDATE holds SET lifted = TRUE WHERE id = $1`, id)
}
