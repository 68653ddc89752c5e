package audit

import (
	"encoding/json"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

func holdOnAPerson(t *testing.T) Record {
	pattern, err := retention.ParsePattern("run_someone@example.com*")
	must(t, err)
	return Record{Type: Hold, Hold: &retention.Hold{Name: "case", Match: pattern, Pins: []string{"someone"}}}
}

func TestAHoldsRecordHasOnlyADigestThatTheStateCanMakeAgain(t *testing.T) {
	ctx, b, record := t.Context(), newBook(t, "", 0), holdOnAPerson(t)
	must(t, b.db.Write(ctx, func(tx state.Tx) error {
		_, err := b.Append(ctx, tx, record, nil)
		return err
	}))
	must(t, b.db.Write(ctx, func(tx state.Tx) error {
		var export strings.Builder
		must(t, WriteExport(ctx, tx, b.PublicKey(), true, &export))
		salt, err := OpenSalt(ctx, tx)
		digest := salt.Pattern(record.Hold.Match)
		text := export.String()
		if !strings.Contains(text, digest) || strings.Contains(text, "someone") || strings.Contains(text, string(salt)) {
			t.Errorf("wanted only %s in: %s", digest, text)
		}
		return err
	}))
}

func TestAnExcerptLeavesOutAnOlderHoldsPattern(t *testing.T) {
	ctx, b := t.Context(), newBook(t, "", 0)
	body, err := json.Marshal(holdOnAPerson(t))
	must(t, err)
	hash := tlog.RecordHash(body)
	checkpoint, err := signCheckpoint(tlog.Tree{N: 1, Hash: hash}, b.key.Load())
	must(t, err)
	must(t, b.db.Write(ctx, func(tx state.Tx) error {
		must(t, tx.AddRecord(ctx, 0, body, 0, [][]byte{hash[:]}, checkpoint))
		_, err := verifyRecords(ctx, tx, b.PublicKey(), nil)
		must(t, err)
		excerpt, err := b.Excerpt(ctx, tx, nil)
		if len(excerpt.Records) > 0 || excerpt.Checkpoint == "" {
			t.Errorf("the excerpt is %s", excerpt.Checkpoint)
		}
		return err
	}))
}
