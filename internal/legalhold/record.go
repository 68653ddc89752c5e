package legalhold

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// wording is all that a person states of a hold's part.
type wording struct{ name, owner, reason, match, from, to string }

func wordingOf(h retention.Hold) wording {
	return wording{h.Name, h.Owner, h.Reason, h.Match.String(), h.From.UTC().String(), h.To.UTC().String()}
}

// record stores the parts together. One that is in force on the store already, word for word, is not stored again.
func (p *placing) record(ctx context.Context, parts []retention.Hold) error {
	last, err := p.LastIdentity(ctx, p.config)
	if err != nil {
		return err
	}
	target := &state.Target{Address: session.AddressOf(p.config), LastIdentity: last}
	name := strings.TrimSpace(parts[0].Name)
	var earlier []state.Hold
	added := 0
	err = p.State.Write(ctx, func(tx state.Tx) error {
		all, err := p.HoldsIn(ctx, tx)
		if err != nil {
			return err
		}
		earlier = named(all, name)
		if p.onlyExtends && len(earlier) == 0 {
			return nil
		}
		existing := onTarget(earlier, *target)
		taken := map[wording]bool{}
		p.rows = nil
		added = 0
		for _, part := range parts {
			part.Name = name
			words := wordingOf(part)
			if taken[words] {
				continue
			}
			taken[words] = true
			row, exists := existing[words]
			if !exists {
				part.ID = p.NewID()
				part.Pins = nil
				row = state.Hold{Hold: part, Store: p.config.Name, Kind: p.config.Kind, Unresolved: target, PlacedAt: p.Clock().UTC()}
				added++
				if err := p.RecordHold(ctx, tx, row); err != nil {
					return err
				}
			}
			p.rows = append(p.rows, row)
		}
		return p.noteInFlight(ctx, tx)
	})
	if err == nil && len(earlier) > 0 && !p.contacted {
		p.existing.Add(existingNote(name, earlier, added))
	}
	return err
}

// named returns the parts in force of the hold with a name.
func named(all []state.Hold, name string) []state.Hold {
	return storekit.Filter(all, func(h state.Hold) bool { return h.Active() && strings.TrimSpace(h.Name) == name })
}

func onTarget(rows []state.Hold, target state.Target) map[wording]state.Hold {
	byWording := map[wording]state.Hold{}
	for _, h := range rows {
		if h.Unresolved == nil && h.Identity == target.LastIdentity || h.Unresolved != nil && h.Unresolved.Address == target.Address {
			byWording[wordingOf(h.Hold)] = h
		}
	}
	return byWording
}

// existingNote is for a name that is in use: two people may have chosen it for two cases, and one release would end both.
func existingNote(name string, earlier []state.Hold, added int) retention.Note {
	if added == 0 {
		return retention.Note{Level: retention.Info, Topic: "already_held", Text: fmt.Sprintf("hold %s was in force already, just so, and nothing was added to it", name)}
	}
	first := earlier[0]
	return retention.Note{Level: retention.Warning, Topic: "existing_name", Text: fmt.Sprintf(
		"Hold %s exists, placed by %s on %s with %s, and one release will now end both. Release with --store or --match to end only one part.",
		name, first.Owner, retention.FormatTime(first.PlacedAt), describeParts(earlier))}
}

func describeParts(rows []state.Hold) string {
	parts := storekit.Map(rows, func(h state.Hold) string { return fmt.Sprintf("%q in %s", h.Match.String(), h.Store) })
	return storekit.FirstFew(slices.Compact(parts))
}
