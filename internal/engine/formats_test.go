package engine_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"testing"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/state"
)

// relocated is a store whose location is the same on every machine.
type relocated struct{ retention.Config }

func (relocated) Location() string { return "a" }

// formatRig has the location and the signing key that the files in testdata were made with.
func formatRig(t *testing.T) *rig {
	r := newRig(t)
	r.Policy.Stores[0].Config = relocated{r.Policy.Stores[0].Config}
	der, err := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	r.must(err)
	r.Policy.Audit.SigningKey = config.Secret(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	return r
}

// The files in testdata/format1 are never made again. They hold a hold on file 1, a released one, a run
// that deleted files 2 and 3 and left its intent open, and a plan made after that.
func TestFormat1StillOpens(t *testing.T) {
	ctx, r := t.Context(), formatRig(t)
	dump, err := os.ReadFile("testdata/format1/state.sql")
	r.must(errors.Join(err, os.WriteFile(r.path("old.db"), nil, 0o600), os.Remove(r.path("a/data/2")), os.Remove(r.path("a/data/3"))))
	raw, err := sqldb.OpenSQLite(ctx, r.path("old.db"), true)
	r.must(err)
	_, err = raw.ExecContext(ctx, string(dump))
	r.must(errors.Join(err, raw.Close()))
	r.State, err = state.Open(ctx, r.path("old.db"))
	r.must(err)
	defer r.State.Close()

	plan, err := engine.OpenPlan("testdata/format1/saved.plan")
	r.must(err)
	defer plan.Close()
	r.wantCounts(r.Try(engine.ApplyRequest{Saved: plan}).Rules[0], "due 3 held 1 done 3 failed 0 skipped 0")
	r.wantFiles("a", "1 young")
	r.wantMarkers("a", 1)
	r.wantLog("hold hold release run intent result amendment run outcome intent outcome intent outcome result")
	settled := r.recordsOf(audit.Outcome)[0]
	if !settled.Settled || settled.Done.Items != 2 {
		t.Errorf("the old intent's outcome is %+v", settled)
	}

	file, err := os.Open("testdata/format1/audit.json")
	r.must(err)
	defer file.Close()
	export, err := audit.ReadExport(file)
	r.must(err)
	if got, err := export.Verify(export.PublicKey, nil); got.Records != 6 || err != nil {
		t.Errorf("the export gives %+v (%v)", got, err)
	}
	r.must(r.State.Read(ctx, func(tx state.Tx) error {
		_, err := audit.Verify(ctx, tx, export.PublicKey, [][]byte{[]byte(export.Checkpoint)})
		return err
	}))
}
