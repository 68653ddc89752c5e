package audit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/state"
)

// Holds are the holds of the signed log, compared with their rows. Callers share them, and must not change them.
type Holds struct {
	// All has the released ones too, oldest first. If the log does not verify, they are what the rows say.
	All []state.Hold
	// Disagreements are in the order of their ids.
	Disagreements []Disagreement
	// Damage says why the log does not verify, if it does not.
	Damage error
	// Doubt says what is wrong and how to put it right. While it is not empty, nothing may be deleted or proved.
	Doubt string
	// Unsigned are the holds in force of which an older keeptil signed only a part.
	Unsigned []state.Hold

	// They were worked out from these.
	records tlog.Hash
	rows    []state.HoldRow
	salt    Salt
}

// Disagreement is a hold whose row is not as the log says.
type Disagreement struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Cause string `json:"cause"`
	// Lost are the parts that the log can confirm but not give back: "pattern", "pins" or "salt".
	Lost []string `json:"lost,omitempty"`
	// Signed is the hold as the log has it, and nil if it has none.
	Signed *state.Hold `json:"-"`
}

func (d Disagreement) String() string {
	return fmt.Sprintf("legal hold %q (id %q) %s", d.Name, d.ID, d.Cause)
}

// LacksOnlyPattern reports whether the hold is whole again once someone gives its pattern.
func (d Disagreement) LacksOnlyPattern() bool { return slices.Equal(d.Lost, []string{lostPattern}) }

// Disputes reports whether the row of the hold with an id disagrees with the log.
func (h *Holds) Disputes(id string) bool {
	_, found := slices.BinarySearchFunc(h.Disagreements, id, func(d Disagreement, id string) int { return cmp.Compare(d.ID, id) })
	return found
}

// ReadHolds compares the rows with the log. With no public key, it checks all but the signatures.
func ReadHolds(ctx context.Context, tx state.Tx, publicKey string) (*Holds, error) {
	known := remembered(tx)
	if known.ledger != nil {
		err := known.ledger.eachRecord(ctx, tx, func([]byte) {})
		if isUnverified(err) {
			tx.Cache().Store(verified{})
		} else if err != nil {
			return nil, err
		}
	}
	return RefreshHolds(ctx, tx, publicKey)
}

// RefreshHolds is ReadHolds for each batch of a run. It does not read again the records that this process has verified.
func RefreshHolds(ctx context.Context, tx state.Tx, publicKey string) (*Holds, error) {
	signed, damage := readLedger(ctx, tx, publicKey)
	if damage != nil && !isUnverified(damage) {
		return nil, damage
	}
	rows, err := tx.HoldRows(ctx)
	if err != nil {
		return nil, err
	}
	salt, err := tx.Salt(ctx)
	if err != nil {
		return nil, err
	}
	if damage != nil {
		return unverifiedHolds(signed, rows, salt, damage), nil
	}
	known := remembered(tx)
	last := known.holds
	if last != nil && last.records == signed.Digest && bytes.Equal(last.salt, salt) && slices.Equal(last.rows, rows) {
		return last, nil
	}
	known.holds = signed.compare(rows, salt)
	tx.Cache().Store(known)
	return known.holds, nil
}

// unverifiedHolds names the holds that the damage touches, as far as what is left of the log can tell.
func unverifiedHolds(claimed *ledger, rows []state.HoldRow, salt Salt, damage error) *Holds {
	holds := &Holds{All: state.ReadableHolds(rows), Damage: damage, Doubt: damage.Error()}
	if claimed != nil {
		holds.Disagreements = claimed.compare(rows, salt).Disagreements
	}
	if len(holds.Disagreements) > 0 {
		holds.Doubt += ", and " + listed(holds.Disagreements)
	}
	holds.Doubt += "; the holds in force are not known until the log is restored from a backup"
	return holds
}

func (l *ledger) compare(rows []state.HoldRow, salt Salt) *Holds {
	holds := &Holds{records: l.Digest, rows: rows, salt: salt}
	byID := map[string]*state.HoldRow{}
	for id := range l.holds {
		byID[id] = nil
	}
	for i, row := range rows {
		byID[row.ID] = &rows[i]
	}
	for id, row := range byID {
		h, disagreement := l.compareRow(id, row, salt)
		if disagreement != nil {
			holds.Disagreements = append(holds.Disagreements, *disagreement)
		}
		if h == nil {
			continue
		}
		holds.All = append(holds.All, *h)
		if disagreement == nil && h.Active() && l.holds[id].row == nil {
			holds.Unsigned = append(holds.Unsigned, *h)
		}
	}
	state.SortHolds(holds.All)
	state.SortHolds(holds.Unsigned)
	slices.SortFunc(holds.Disagreements, func(a, b Disagreement) int { return cmp.Compare(a.ID, b.ID) })
	if len(holds.Disagreements) > 0 {
		holds.Doubt = listed(holds.Disagreements) + "; restore the state's rows from a backup, or run `keeptil state repair`"
	}
	return holds
}

// compareRow returns the hold as the log has it, or nil. The log or the state must know the id.
func (l *ledger) compareRow(id string, row *state.HoldRow, salt Salt) (*state.Hold, *Disagreement) {
	logged, known := l.holds[id]
	if !known {
		return nil, &Disagreement{ID: id, Name: row.Name, Cause: "has a row in the state, but no record in the signed audit log"}
	}
	var stored *state.Hold
	var unreadable error
	if row != nil {
		stored = &state.Hold{}
		*stored, unreadable = row.Parse()
	}
	if unreadable != nil && stored.ID == "" { // nothing of its body is left
		stored = nil
	}
	h, lost := logged.confirm(stored, salt)
	var cause string
	switch {
	case row == nil:
		cause = "is in the signed audit log, but has no row in the state"
	case unreadable != nil:
		cause = "is in the signed audit log, but its row in the state cannot be read"
	case slices.Contains(lost, lostSalt):
		cause = "cannot be compared with the signed audit log, since the state's salt has changed"
	default:
		parts := slices.Compact(slices.Sorted(slices.Values(append(differences(h, *row, *stored), lost...))))
		if len(parts) == 0 {
			return &h, nil
		}
		cause = "disagrees with the signed audit log in its " + english.WordSeries(parts, "and")
	}
	return &h, &Disagreement{ID: id, Name: h.Name, Cause: cause, Lost: lost, Signed: &h}
}

// maxListed keeps a message short. `state repair` names them all.
const maxListed = 3

func listed(disagreements []Disagreement) string {
	var texts []string
	for _, d := range disagreements[:min(len(disagreements), maxListed)] {
		texts = append(texts, d.String())
	}
	if len(disagreements) > maxListed {
		texts = append(texts, fmt.Sprintf("%d more disagree", len(disagreements)-maxListed))
	}
	return strings.Join(texts, "; ")
}

// OneHold is a hold as the log has it.
type OneHold struct {
	state.Hold
	// Disagreement is nil if the row says the same.
	Disagreement *Disagreement
	// Damage says why the log does not verify, if it does not.
	Damage error
}

// ReadHold compares one row with the log, without reading the others.
func ReadHold(ctx context.Context, tx state.Tx, publicKey, id string) (OneHold, error) {
	signed, damage := readLedger(ctx, tx, publicKey)
	if signed == nil {
		return OneHold{}, damage
	}
	if signed.holds[id] == nil {
		return OneHold{}, errors.Join(damage, fmt.Errorf("the signed audit log has no hold with the id %q; see `keeptil state repair`", id))
	}
	row, err := tx.HoldRow(ctx, id)
	if err != nil {
		return OneHold{}, err
	}
	salt, err := tx.Salt(ctx)
	if err != nil {
		return OneHold{}, err
	}
	h, disagreement := signed.compareRow(id, row, salt)
	return OneHold{Hold: *h, Disagreement: disagreement, Damage: damage}, nil
}
