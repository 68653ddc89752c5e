package session

import (
	"context"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// RepairRequest is what the log cannot know.
type RepairRequest struct {
	// Patterns are tried against the digests of those that are lost.
	Patterns []retention.Pattern
	// DropUnknown deletes the rows of which the log has no record.
	DropUnknown bool
}

// RepairReport lists the disagreements that there were.
type RepairReport struct {
	Repaired []audit.Disagreement `json:"repaired"`
	Left     []audit.Disagreement `json:"left"`
}

// RepairHolds writes the holds' rows again as the log has them. It cannot end or change a hold of the log.
func (e *Env) RepairHolds(ctx context.Context, request RepairRequest) (*RepairReport, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	report := &RepairReport{Repaired: []audit.Disagreement{}, Left: []audit.Disagreement{}}
	err := e.State.Write(ctx, func(tx state.Tx) error {
		signed, err := e.signedHolds(ctx, tx)
		if err != nil {
			return err
		}
		if signed.Damage != nil {
			return audit.VerifyError{Of: "state", Cause: signed.Doubt}
		}
		salt, err := tx.Salt(ctx)
		if err != nil {
			return err
		}
		byDigest := map[string]retention.Pattern{}
		for _, pattern := range request.Patterns {
			byDigest[audit.Salt(salt).Pattern(pattern)] = pattern
		}
		for _, d := range signed.Disagreements {
			repaired, err := repairRow(ctx, tx, d, byDigest, request.DropUnknown)
			if err != nil {
				return err
			}
			if !repaired {
				report.Left = append(report.Left, d)
				continue
			}
			report.Repaired = append(report.Repaired, d)
			record := audit.Record{Type: audit.Repair, Reason: d.Cause, Facts: map[string]string{audit.HoldFact: d.ID}}
			if _, err := e.Append(ctx, tx, record, nil); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return report, nil
}

func repairRow(ctx context.Context, tx state.Tx, d audit.Disagreement, byDigest map[string]retention.Pattern, dropUnknown bool) (bool, error) {
	if d.Signed == nil && dropUnknown {
		return true, tx.DropHold(ctx, d.ID)
	}
	if d.Signed == nil {
		return false, nil
	}
	h := *d.Signed
	pattern, given := byDigest[h.Match.String()]
	if given && d.LacksOnlyPattern() {
		h.Match = pattern
	} else if len(d.Lost) > 0 {
		return false, nil
	}
	return true, tx.SaveHold(ctx, h)
}
