package erasure

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"html/template"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

//go:embed receipt.html
var receiptHTML string

var receiptPage = template.Must(template.New("").Funcs(template.FuncMap{"time": retention.FormatTime, "text": retention.Printable}).Parse(receiptHTML))

// Receipt signs a report as evidence is signed: as a page, or as a bundle. It proves the request's records to be in the audit log.
func Receipt(ctx context.Context, e *session.Env, report Report, asPage bool) ([]byte, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	report = report.withoutItems()
	settings := e.Policy.Settings()
	maps.DeleteFunc(settings, func(key, _ string) bool {
		return !strings.Contains(key, ".personal.") && !strings.HasSuffix(key, ".kind")
	})
	evidence := obligation.Evidence{
		Report: obligation.Report{Time: e.Clock().UTC(), PolicyHash: e.Policy.Hash, Obligations: []obligation.Result{}},
		Actor:  e.Actor, Policy: obligation.PolicyCopy{File: e.Policy.File, Settings: settings},
	}
	var signer *audit.Log
	err := e.State.Read(ctx, func(tx state.Tx) (err error) {
		signer, err = e.Log().Signer(ctx, tx)
		if err == nil {
			evidence.Audit, err = signer.Excerpt(ctx, tx, report.Records)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := checkAgainstLog(report, evidence.Audit, signer.PublicKey()); err != nil {
		return nil, err
	}
	evidence.PublicKey = signer.PublicKey()
	evidence.Receipt, err = json.Marshal(report)
	if err != nil {
		return nil, err
	}
	if !asPage {
		return evidence.Bundle(signer)
	}
	var page bytes.Buffer
	err = receiptPage.Execute(&page, struct {
		Request  Report
		Evidence obligation.Evidence
	}{report, evidence})
	if err != nil {
		return nil, err
	}
	return evidence.SignPage(signer, page.Bytes())
}

// checkAgainstLog keeps a changed row of the state from getting a signature for a status or a deadline that the log does not have.
func checkAgainstLog(report Report, excerpt audit.Excerpt, publicKey string) error {
	if err := excerpt.Verify(publicKey); err != nil {
		return err
	}
	events := map[string]bool{}
	for _, proved := range excerpt.Records {
		var r audit.Record
		if err := json.Unmarshal(proved.Record, &r); err != nil {
			return err
		}
		isSame := r.Facts["request"] == report.Name && r.Facts["received"] == retention.FormatTime(report.Received) && r.Facts["deadline"] == retention.FormatTime(report.Deadline)
		if r.Type == audit.Erasure && isSame {
			events[r.Facts["event"]] = true
		}
	}
	if !events[eventAdded] || events[eventDone] != (report.Status == Done) || events[eventCancelled] != (report.Status == Cancelled) {
		return audit.VerifyError{Of: "request", Cause: "the state does not say of it what the audit log does"}
	}
	return nil
}

var quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// withoutItems leaves out what can name somebody else's items: the stores' errors, and whatever a reason quotes.
func (r Report) withoutItems() Report {
	r.Failures = storekit.Map(r.Failures, func(f Failure) Failure {
		if f.Error != neverSearched && f.Error != leftPolicy {
			f.Error = audit.Cause(f.Error)
		}
		return f
	})
	r.Places = slices.Clone(r.Places)
	for i, place := range r.Places {
		r.Places[i].BlockedBy = storekit.Map(place.BlockedBy, func(reason string) string { return quoted.ReplaceAllString(reason, `"..."`) })
	}
	return r
}
