package audit

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// Row is what a hold's row has besides the hold, its store and its identity.
type Row struct {
	Kind     string    `json:"kind"`
	PlacedAt time.Time `json:"placed_at"`
	// Address is where its store is looked for, until that has answered for the hold.
	Address string `json:"address,omitempty"`
	// Pins is a digest. Salt is the digest of nothing, which shows when the state's salt has changed.
	Pins string `json:"pins,omitempty"`
	Salt string `json:"salt"`
}

// RecordOf returns a hold, resolution or amendment record that signs a hold's row. tx must be one that writes.
func RecordOf(ctx context.Context, tx state.Tx, kind Type, h state.Hold) (Record, error) {
	salt, err := OpenSalt(ctx, tx)
	if err != nil {
		return Record{}, err
	}
	row := &Row{Kind: h.Kind, PlacedAt: h.PlacedAt.UTC().Truncate(time.Microsecond), Pins: salt.pins(h.Pins), Salt: salt.check()}
	record := Record{Type: kind, Store: h.Store, Identity: h.Identity, Row: row}
	if h.Unresolved != nil {
		row.Address = h.Unresolved.Address
		record.Identity = h.Unresolved.LastIdentity
	}
	if kind == Hold {
		record.Hold = &h.Hold
		record.Reason = h.Reason
	} else {
		record.Facts = map[string]string{HoldFact: h.ID}
	}
	return record, nil
}

// loggedHold is what the log says of one hold.
type loggedHold struct {
	hold       retention.Hold
	recordedAt time.Time
	store      string
	// identity is only the last one at the store's address, until the hold is resolved.
	identity string
	resolved bool
	// row is nil for a hold of an older keeptil, until an amendment has signed its row.
	row *Row

	releasedAt                time.Time
	releasedBy, releaseReason string
}

func placedBy(r Record) *loggedHold {
	// The first keeptil asked the store before it recorded a hold. Its record has the count, and no resolution follows.
	return &loggedHold{hold: *r.Hold, recordedAt: r.Time, store: r.Store, identity: r.Identity, resolved: r.Items != nil, row: r.Row}
}

// after returns the hold as a later record leaves it.
func (l loggedHold) after(r Record) *loggedHold {
	switch {
	case r.Type == Resolution && !l.resolved:
		l.resolved = true
		l.identity = r.Identity
		l.row = r.Row
	case r.Type == Amendment:
		l.store = r.Store
		l.row = r.Row
	// With a flag, it only took a marker out of a store, which may be a copy of the hold's own.
	case r.Type == Release && r.Facts["flag"] == "":
		l.releasedAt = r.Time
		l.releasedBy = r.Actor
		l.releaseReason = r.Reason
	}
	return &l
}

// The parts of a hold that the log can confirm, but not give back.
const (
	lostPattern = "pattern"
	lostPins    = "pins"
	lostSalt    = "salt"
)

// releaseSlack allows for the clock being read once for a row and once for its record.
const releaseSlack = time.Minute

// confirm returns the hold as the log has it, with those parts of the row that the log confirms. row is nil if there is none.
// Where the pattern is lost its digest stands for it, and matches nothing.
func (l *loggedHold) confirm(row *state.Hold, salt Salt) (h state.Hold, lost []string) {
	var stored state.Hold
	if row != nil {
		stored = *row
	}
	h = state.Hold{Hold: l.hold, Store: sameText(l.store, stored.Store), Lifted: stored.Lifted}
	signed := l.row
	if signed == nil {
		signed = l.unsignedRow(row, salt)
	}
	h.Kind = signed.Kind
	h.PlacedAt = signed.PlacedAt
	if l.resolved {
		h.Identity = sameText(l.identity, stored.Identity)
	} else {
		h.Unresolved = &state.Target{Address: signed.Address, LastIdentity: l.identity}
	}
	released := !l.releasedAt.IsZero()
	if released {
		h.ReleasedAt = l.releasedAt.Truncate(time.Microsecond)
		if stored.ReleasedAt.Sub(l.releasedAt).Abs() < releaseSlack {
			h.ReleasedAt = stored.ReleasedAt
		}
		h.ReleasedBy = sameText(l.releasedBy, stored.ReleasedBy)
		h.ReleaseReason = sameText(l.releaseReason, stored.ReleaseReason)
	}
	// The log does not follow the name of a released hold's store, and an older keeptil's followed none.
	if row != nil && (released || l.row == nil) {
		h.Store = row.Store
	}
	// Under another salt nothing can be confirmed. The row is then still the best guide to what must be saved.
	otherSalt := row != nil && signed.Salt != salt.check()
	if otherSalt {
		lost = append(lost, lostSalt)
	}
	logged := l.hold.Match.String()
	switch {
	case !IsDigest(logged):
	case otherSalt || salt.Pattern(stored.Match) == logged:
		h.Match = stored.Match
	default:
		lost = append(lost, lostPattern)
	}
	switch {
	case signed.Pins == "":
	case otherSalt || salt.pins(stored.Pins) == signed.Pins:
		h.Pins = stored.Pins
	default:
		lost = append(lost, lostPins)
	}
	if released {
		return h, nil // it keeps nothing, so nothing is missed
	}
	return h, lost
}

// unsignedRow takes the row's word for what an older keeptil did not sign.
func (l *loggedHold) unsignedRow(row *state.Hold, salt Salt) *Row {
	unsigned := &Row{PlacedAt: l.recordedAt.Truncate(time.Microsecond), Pins: "unknown", Salt: salt.check()}
	unsigned.Kind, _, _ = strings.Cut(l.identity, ":")
	if row == nil {
		return unsigned
	}
	if !l.resolved {
		unsigned.Kind = row.Kind
	}
	unsigned.PlacedAt = row.PlacedAt
	unsigned.Pins = salt.pins(row.Pins)
	if row.Unresolved != nil {
		unsigned.Address = row.Unresolved.Address
	}
	return unsigned
}

// sameText prefers the column's bytes if the log has the same text, since JSON replaces those that are not UTF-8.
func sameText(logged, column string) string {
	if asInJSON(column) == logged {
		return column
	}
	return logged
}

// differences names the parts in which a row is not the hold.
func differences(h state.Hold, row state.HoldRow, stored state.Hold) (parts []string) {
	differs := func(part string, same bool) {
		if !same {
			parts = append(parts, part)
		}
	}
	differs("id", h.ID == stored.ID)
	differs("name", h.Name == stored.Name && h.Name == asInJSON(row.Name))
	differs("owner", h.Owner == stored.Owner)
	differs("reason", h.Reason == stored.Reason)
	differs(lostPattern, h.Match.String() == stored.Match.String())
	differs("period", h.From.Equal(stored.From) && h.To.Equal(stored.To))
	differs(lostPins, slices.Equal(h.Pins, stored.Pins))
	differs("store", h.Store == stored.Store)
	differs("kind", h.Kind == stored.Kind)
	differs("identity", h.Identity == stored.Identity)
	differs("unresolved", h.Unresolved == stored.Unresolved || h.Unresolved != nil && stored.Unresolved != nil && *h.Unresolved == *stored.Unresolved)
	differs("placed_at", h.PlacedAt.Equal(stored.PlacedAt))
	differs("released_at", h.ReleasedAt.Equal(stored.ReleasedAt))
	differs("released_by", h.ReleasedBy == stored.ReleasedBy)
	differs("release_reason", h.ReleaseReason == stored.ReleaseReason)
	return parts
}
